//! What an expression may ask of the program that evaluates it.

use serde_json::{Value, json};

use crate::{
    Error,
    lookup::{Collection, Source},
};

pub trait Host {
    /// The collection must have every field that the expression reads.
    fn collection(&self, source: &Source) -> Result<&Collection, Error>;

    fn authorize(&self, check: &AccessCheck) -> Result<AccessDecision, Error>;
}

/// What `authorizer` and its methods have said so far. As in Kubernetes, empty means unset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessCheck {
    /// Without one, the check is for the request's caller.
    pub service_account: Option<ServiceAccount>,
    /// A check is about a path or about a resource.
    pub path: String,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub field_selector: String,
    pub label_selector: String,
    pub verb: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessDecision {
    pub is_allowed: bool,
    pub reason: String,
    /// What went wrong in the authorizer, which may have decided all the same.
    pub error: String,
}

impl AccessCheck {
    /// The spec of the SubjectAccessReview that answers this. `caller` is a request's `userInfo`.
    pub fn review_spec(&self, caller: &Value) -> Value {
        let mut spec = match &self.service_account {
            Some(ServiceAccount { namespace, name }) => json!({
                "user": format!("system:serviceaccount:{namespace}:{name}"),
                "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
            }),
            None => json!({
                "user": caller["username"],
                "uid": caller["uid"],
                "groups": caller["groups"],
                "extra": caller["extra"],
            }),
        };

        if self.path.is_empty() {
            spec["resourceAttributes"] = self.resource_attributes();
        } else {
            spec["nonResourceAttributes"] = json!({"path": self.path, "verb": self.verb});
        }
        spec
    }

    fn resource_attributes(&self) -> Value {
        let mut attributes = json!({
            "group": self.group,
            "version": "*",
            "resource": self.resource,
            "subresource": self.subresource,
            "namespace": self.namespace,
            "name": self.name,
            "verb": self.verb,
        });

        for (key, selector) in [
            ("fieldSelector", &self.field_selector),
            ("labelSelector", &self.label_selector),
        ] {
            if !selector.is_empty() {
                attributes[key] = json!({"rawSelector": selector});
            }
        }
        attributes
    }
}
