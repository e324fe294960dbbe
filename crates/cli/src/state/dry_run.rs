//! Asks the API server, by a dry run, for what only it knows: its validation and the rest of its
//! admission.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use kube::Client;
use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, split_api_version},
    resources,
};
use windlass_client::{ApiResult, rest::Url};

use super::{CONCURRENT_REQUESTS, Identity, Outcome, State, reapply};
use crate::{files::Found, terminal};

/// Objects of these kinds configure the webhooks and policies that may refuse a write.
const ADMISSION_KINDS: [&str; 9] = [
    "AdmissionException",
    "AdmissionPolicy",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "SidecarTemplate",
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
    /// The API server gave no verdict, for this reason.
    NotChecked(String),
}

impl State {
    /// Returns one answer for each manifest. Nothing is stored.
    pub async fn dry_run(&self, client: &Client, manifests: &[Found]) -> Vec<Answer> {
        let writes = Vec::from_iter(manifests.iter().map(|found| self.write_for(found)));
        let all = Vec::from_iter(writes.iter().flatten());

        let answer = async |write: &Option<Write>| match write {
            Some(write) => write.dry_run(client, &all).await,
            None => Answer::Accepted,
        };
        stream::iter(&writes)
            .map(answer)
            .buffered(CONCURRENT_REQUESTS)
            .collect()
            .await
    }

    /// Returns `None` if kubectl would send nothing.
    fn write_for(&self, found: &Found) -> Option<Write> {
        let mut manifest = found.object.clone();
        let resource = self.kinds.locate(&mut manifest, &self.namespace);
        let identity = Identity::of(&manifest);

        let stored = self.stored.get(&identity);
        let mut object = match stored {
            Some(stored) => reapply::patched(stored, &found.place.restore_nulls(&manifest))?,
            None => manifest.clone(),
        };
        if stored.is_none() {
            object["metadata"].unset("resourceVersion");
        }
        let object = reapply::with_record(object, &manifest);
        Some(Write {
            identity,
            resource,
            object,
            is_update: stored.is_some(),
        })
    }
}

/// Whether a message has this name as a whole word.
fn mentions(message: &str, name: &str) -> bool {
    message.split([' ', '"', '/', ':']).any(|word| word == name)
}

impl Write {
    /// Whether storing this first could undo the refusal of `other`. Only the message says who
    /// has refused.
    fn may_fix(&self, other: &Self, code: u16, message: &str) -> bool {
        let Identity {
            kind,
            namespace,
            name,
            ..
        } = &self.identity;
        let is_by_a_policy =
            message.contains("webhook \"") || message.contains("AdmissionPolicy '");
        let is_by_a_plugin = matches!(code, 403 | 404) && !is_by_a_policy;
        let is_near = namespace.is_empty() || *namespace == other.identity.namespace;

        match kind.as_str() {
            _ if self.identity == other.identity => false,
            "CustomResourceDefinition" => *name == format!("{}.{}", other.resource, other.group()),
            "Namespace" => *name == other.identity.namespace && (is_by_a_policy || is_by_a_plugin),
            "LimitRange" => {
                is_near && ["Pod", "PersistentVolumeClaim"].contains(&&*other.identity.kind)
            }
            "ResourceQuota" => {
                self.is_update && is_near && is_by_a_plugin && message.contains(name)
            }
            "ServiceAccount" | "PriorityClass" | "RuntimeClass" => {
                is_near && is_by_a_plugin && mentions(message, name)
            }
            "StorageClass" => is_by_a_plugin && other.object["spec"]["storageClassName"] == *name,
            "Service" => self.is_update && message.contains("already allocated"),
            "Role" | "ClusterRole" | "RoleBinding" | "ClusterRoleBinding" => {
                is_near && is_by_a_plugin && other.group() == self.group()
            }
            kind => is_by_a_policy && ADMISSION_KINDS.contains(&kind),
        }
    }

    fn group(&self) -> &str {
        split_api_version(&self.identity.api_version).0
    }

    async fn send(&self, client: &Client) -> ApiResult<Value> {
        let collection = Url::discovered(
            &self.identity.api_version,
            &self.resource,
            &self.identity.namespace,
        );
        let dry = |url: Url| {
            url.query("dryRun", "All")
                .query("fieldValidation", "Strict")
        };
        if self.is_update {
            dry(collection.join(&self.identity.name))
                .put(client, &self.object)
                .await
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
        let reviews = Url::all(resources::SELF_ACCESS_REVIEWS);
        let review = reviews
            .post::<Value>(client, &json!({"spec": {"resourceAttributes": attributes}}))
            .await;
        review.is_ok_and(|review| review["status"]["allowed"] == true)
    }

    async fn dry_run(&self, client: &Client, all: &[&Self]) -> Answer {
        let Err(error) = self.send(client).await else {
            return Answer::Accepted;
        };
        let message = error.to_string();

        let code = match error.code() {
            Some(403) if !self.is_permitted(client).await => {
                return Answer::NotChecked("you may not write them".to_owned());
            }
            Some(code @ (400 | 403 | 404 | 413 | 422 | 500)) => code,
            _ => return Answer::NotChecked(message),
        };

        let fix = all.iter().find(|write| write.may_fix(self, code, &message));
        match fix {
            None => Answer::Refused(message),
            Some(write) if code == 404 => {
                Answer::NotChecked(format!("the {} comes first", write.identity))
            }
            Some(write) => Answer::Doubtful(format!(
                "the API server refuses it now, which the {} among the files may change: {message}",
                write.identity
            )),
        }
    }
}

/// Adds the API server's answers to the outcomes that the engines admit, and says what it has not
/// checked.
pub fn apply_answers(answers: Vec<Answer>, outcomes: &mut [Outcome]) {
    let mut unchecked = BTreeMap::<String, usize>::new();
    for (answer, outcome) in answers.into_iter().zip(outcomes) {
        let admission = &mut outcome.admission;
        match answer {
            _ if !admission.allowed => {}
            Answer::Accepted => {}
            Answer::NotChecked(reason) => *unchecked.entry(reason).or_default() += 1,
            Answer::Doubtful(warning) => admission.warn(warning),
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
        terminal::note(&format!(
            "not checked by the API server: {count} of the objects, since {reason}"
        ));
    }
}
