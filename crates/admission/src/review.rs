//! One admission request, read in place.

use serde_json::{Value, json};
use windlass_api::{
    defaults::NAME_LABEL,
    json::{Lenient, split_api_version},
    matching::Match,
    workload::Workload,
};

use crate::Facts;

/// An AdmissionRequest, read in place.
#[derive(Clone, Copy, Debug)]
pub struct Review<'a> {
    /// The request's fields other than its two objects.
    pub request: &'a Value,
    pub object: &'a Value,
    pub old_object: &'a Value,
    pub operation: &'a str,
    pub group: &'a str,
    pub version: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    /// This is empty for a cluster-scoped object, a Namespace included.
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Review<'a> {
    pub fn new(request: &'a Value, object: &'a Value, old_object: &'a Value) -> Self {
        let [group, version, resource] =
            ["group", "version", "resource"].map(|key| request["resource"][key].text());
        let is_namespace = group.is_empty() && resource == "namespaces";

        Self {
            request,
            object,
            old_object,
            operation: request["operation"].text(),
            group,
            version,
            resource,
            subresource: request["subResource"].text(),
            namespace: if is_namespace {
                ""
            } else {
                request["namespace"].text()
            },
            name: request["name"].text(),
        }
    }

    /// The new object, or the old one if the request deletes it.
    pub(crate) fn latest_object(&self) -> &'a Value {
        if self.object.is_null() {
            self.old_object
        } else {
            self.object
        }
    }

    /// Whether the request is about this resource of the core group.
    pub(crate) fn is(&self, resource: &str) -> bool {
        self.group.is_empty() && self.resource == resource
    }

    pub(crate) fn creates(&self, resource: &str) -> bool {
        self.is(resource) && self.operation == "CREATE" && self.subresource.is_empty()
    }

    /// Whether the object is a whole pod whose spec or labels may be new.
    pub(crate) fn writes_pod(&self) -> bool {
        self.is("pods")
            && self.writes()
            && ["", "ephemeralcontainers", "resize"].contains(&self.subresource)
    }

    pub(crate) fn written_workload(&self) -> Option<&'static Workload> {
        if !self.writes() || !self.subresource.is_empty() {
            return None;
        }
        Workload::by_resource(self.group, self.resource)
    }

    fn writes(&self) -> bool {
        ["CREATE", "UPDATE"].contains(&self.operation) && self.object.is_object()
    }

    pub(crate) fn enters_pod(&self) -> bool {
        self.is("pods")
            && self.operation == "CONNECT"
            && ["exec", "attach", "portforward"].contains(&self.subresource)
    }

    pub fn user(&self) -> &'a str {
        self.request["userInfo"]["username"].text()
    }

    pub(crate) fn user_is_in(&self, group: &str) -> bool {
        self.request["userInfo"]["groups"]
            .items()
            .iter()
            .any(|membership| membership == group)
    }

    /// Whether a kubelet is recording a static pod, which runs whatever we answer.
    pub(crate) fn mirrors_static_pod(&self) -> bool {
        self.creates("pods")
            && self.user_is_in("system:nodes")
            && self.object["metadata"]["annotations"]
                .get("kubernetes.io/config.mirror")
                .is_some()
    }

    /// The namespace that selectors are tested against. A Namespace lies in itself.
    pub(crate) fn place(&self, facts: &Facts<'a>) -> Place<'a> {
        if self.is("namespaces") {
            return Place::of(self.latest_object());
        }
        Place {
            name: self.namespace,
            labels: labels(facts.namespace),
        }
    }
}

/// The request that would create `object`, for judging it with no API server.
pub fn create_request(object: &Value, resource: &str) -> Value {
    let (group, version) = split_api_version(object["apiVersion"].text());
    let kind = json!({"group": group, "version": version, "kind": object["kind"]});
    let resource = json!({"group": group, "version": version, "resource": resource});
    let mut request = json!({
        "operation": "CREATE", "dryRun": false,
        "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
        "userInfo": {"username": "", "groups": ["system:authenticated"]},
        "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions"},
    });

    for key in ["name", "namespace"] {
        let value = &object["metadata"][key];
        if value.is_string() {
            request[key] = value.clone();
        }
    }
    request
}

/// A Namespace of which only the name is known.
pub fn bare_namespace(name: &str) -> Value {
    let metadata = json!({"name": name, "labels": {NAME_LABEL: name}});
    json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": metadata,
        "spec": {"finalizers": ["kubernetes"]},
        "status": {"phase": "Active"},
    })
}

/// A namespace's name and labels. The name is empty for a cluster-scoped object.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place<'a> {
    pub name: &'a str,
    pub labels: &'a Value,
}

impl<'a> Place<'a> {
    pub fn of(namespace: &'a Value) -> Self {
        // While a Namespace is being mutated, a name that is to be generated has only its prefix.
        let metadata = &namespace["metadata"];
        let name = match metadata["name"].text() {
            "" => metadata["generateName"].text(),
            name => name,
        };

        Self {
            name,
            labels: labels(namespace),
        }
    }

    /// Whether the object lies in no namespace.
    pub fn is_cluster(&self) -> bool {
        self.name.is_empty()
    }

    pub fn within(&self, scope: &Match) -> bool {
        if self.is_cluster() {
            return scope.namespaces.is_empty() && scope.namespace_selector.is_empty();
        }
        scope.covers_namespace(self.name, self.labels)
    }
}

pub(crate) fn labels(object: &Value) -> &Value {
    &object["metadata"]["labels"]
}
