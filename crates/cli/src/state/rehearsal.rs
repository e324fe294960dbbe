//! Asks the API server, by a dry run, for what only it knows: its validation and the rest of its admission.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use kube::Client;
use serde_json::{Value, json};
use windlass_api::json::{Lenient, split_api_version};
use windlass_service::{
    client::{describe, refusal},
    rest::Url,
};

use super::{Identity, Outcome, READS_AT_ONCE, State, inventory, reapply};
use crate::{files::Found, terminal};

/// Kinds beside the engines' own that bear on whether the API server admits other objects.
const GROUNDWORK: [&str; 11] = [
    "ClusterRole",
    "ClusterRoleBinding",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "Role",
    "RoleBinding",
    "ServiceAccount",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

/// What an apply would send for one manifest.
struct Write {
    identity: Identity,
    resource: String,
    object: Value,
    is_update: bool,
}

pub enum Answer {
    Accepted,
    Refused(String),
    /// It is refused now, but the files change something that bears on it.
    Doubtful(String),
    /// With the reason.
    NotChecked(String),
}

impl State {
    /// One answer for each manifest. Nothing is stored.
    pub async fn rehearse(&self, client: &Client, manifests: &[Found]) -> Vec<Answer> {
        let writes = Vec::from_iter(manifests.iter().map(|found| self.write_for(&found.object)));
        let groundwork = Vec::from_iter(writes.iter().flatten().filter(|write| write.is_groundwork()));

        let answer = async |write: &Option<Write>| match write {
            Some(write) => write.rehearse(client, &groundwork).await,
            None => Answer::Accepted,
        };
        stream::iter(&writes).map(answer).buffered(READS_AT_ONCE).collect().await
    }

    /// `None` if kubectl would send nothing.
    fn write_for(&self, manifest: &Value) -> Option<Write> {
        let mut object = manifest.clone();
        let resource = self.kinds.locate(&mut object, &self.namespace);
        let identity = Identity::of(&object);

        let stored = self.stored.get(&identity);
        match stored {
            Some(stored) => object = reapply::applied(stored, &object)?,
            None => object["metadata"].unset("resourceVersion"),
        }
        Some(Write { identity, resource, object, is_update: stored.is_some() })
    }
}

impl Write {
    fn is_groundwork(&self) -> bool {
        State::is_joined_by(&self.object) || GROUNDWORK.contains(&&*self.identity.kind)
    }

    /// Whether storing this first could turn a refusal of `other` into an acceptance.
    fn may_mend(&self, other: &Self, code: u16) -> bool {
        let Identity { kind, namespace, name, .. } = &self.identity;
        let is_about_fields = matches!(code, 400 | 422);
        let is_near = namespace.is_empty() || *namespace == other.identity.namespace;
        let is_about_rights = |kind: &str| kind.contains("Role");

        match kind.as_str() {
            _ if self.identity == other.identity => false,
            "CustomResourceDefinition" => *name == format!("{}.{}", other.resource, other.group()),
            "Namespace" => *name == other.identity.namespace && !is_about_fields,
            "LimitRange" | "ResourceQuota" => is_near && (!is_about_fields || other.identity.kind == "Pod"),
            "ServiceAccount" | "PriorityClass" | "RuntimeClass" => {
                is_near && !is_about_fields && other.identity.kind == "Pod"
            }
            _ if is_about_rights(kind) => {
                is_near && !is_about_fields && is_about_rights(&other.identity.kind)
            }
            _ => inventory::is_policy(&self.object) || GROUNDWORK.contains(&kind.as_str()),
        }
    }

    fn group(&self) -> &str {
        split_api_version(&self.identity.api_version).0
    }

    async fn send(&self, client: &Client) -> kube::Result<Value> {
        let collection = Url::new(&self.identity.api_version, &self.resource, &self.identity.namespace);
        let dry = |url: Url| url.query("dryRun", "All").query("fieldValidation", "Strict");
        if self.is_update {
            dry(collection.join(&self.identity.name)).put(client, &self.object).await
        } else {
            dry(collection).post(client, &self.object).await
        }
    }

    async fn is_permitted(&self, client: &Client) -> bool {
        let attributes = json!({
            "verb": if self.is_update { "update" } else { "create" },
            "group": self.group(),
            "resource": self.resource,
            "namespace": self.identity.namespace,
            "name": if self.is_update { self.identity.name.as_str() } else { "" },
        });
        let reviews = Url::new("authorization.k8s.io/v1", "selfsubjectaccessreviews", "");
        let review =
            reviews.post::<Value>(client, &json!({"spec": {"resourceAttributes": attributes}})).await;
        review.is_ok_and(|review| review["status"]["allowed"] == true)
    }

    async fn rehearse(&self, client: &Client, groundwork: &[&Self]) -> Answer {
        let Err(error) = self.send(client).await else { return Answer::Accepted };
        let message = describe(&error);

        let code = match refusal(&error) {
            Some(403) if !self.is_permitted(client).await => {
                return Answer::NotChecked("you may not write them".to_owned());
            }
            Some(code @ (400 | 403 | 404 | 413 | 422 | 500)) => code,
            _ => return Answer::NotChecked(message),
        };
        match groundwork.iter().find(|write| write.may_mend(self, code)) {
            None => Answer::Refused(message),
            Some(write) if code == 404 => Answer::NotChecked(format!("the {} comes first", write.identity)),
            Some(write) => Answer::Doubtful(format!(
                "the API server refuses it now, which the {} among the files may change: {message}",
                write.identity
            )),
        }
    }
}

/// Adds the API server's answers to the outcomes that the engines admit, and says what it has not checked.
pub fn heed(answers: Vec<Answer>, outcomes: &mut [Outcome]) {
    let mut unchecked = BTreeMap::<String, usize>::new();
    for (answer, outcome) in answers.into_iter().zip(outcomes) {
        let admission = &mut outcome.admission;
        match answer {
            _ if !admission.allowed => {}
            Answer::Accepted => {}
            Answer::NotChecked(reason) => *unchecked.entry(reason).or_default() += 1,
            Answer::Doubtful(warning) => {
                admission.warnings.push(warning.clone());
                admission.notes.push(warning);
            }
            Answer::Refused(message) => {
                admission.allowed = false;
                admission.refusal = Some(message);
                outcome.placement = None;
                outcome.replicas = None;
                outcome.gang = None;
            }
        }
    }

    for (reason, count) in unchecked {
        terminal::note(&format!("not checked by the API server: {count} of the objects, since {reason}"));
    }
}
