//! What the API server's answers to a dry run mean for the outcomes.
//!
//! A dry run stores nothing, so the API server judges each manifest without the others. A refusal
//! counts only if no other manifest could undo it.

use std::collections::BTreeMap;

use serde_json::Value;
use windlass_api::json::split_api_version;

use crate::{
    Identity, Outcome,
    refusal::{Refusal, Refuser},
};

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
pub struct Write {
    pub identity: Identity,
    pub resource: String,
    pub object: Value,
    pub is_update: bool,
    /// Whether a policy looks up objects of its kind.
    pub is_looked_up: bool,
}

/// What became of a write that the API server accepts.
#[derive(Debug, PartialEq)]
pub struct Echo {
    pub sent: Value,
    pub returned: Value,
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    /// An apply would send nothing.
    Unchanged,
    Accepted(Box<Echo>),
    Refused(String),
    /// It is refused now, but the files change something that bears on it.
    Doubtful(String),
    /// The API server gave no verdict, for this reason.
    NotChecked(String),
}

impl Write {
    pub fn group(&self) -> &str {
        split_api_version(&self.identity.api_version).0
    }

    /// Weighs the refusal of this write against `all` that the same apply would send.
    pub fn answer_to(&self, refusal: Refusal, all: &[&Self]) -> Answer {
        let Some(fix) = all.iter().find(|write| write.may_fix(self, &refusal)) else {
            return Answer::Refused(refusal.message);
        };

        if refusal.code == 404 {
            Answer::NotChecked(format!("the {} comes first", fix.identity))
        } else {
            Answer::Doubtful(format!(
                "the API server refuses it now, which the {} among the files may change: {}",
                fix.identity, refusal.message
            ))
        }
    }

    /// Whether storing this first could undo the refusal of `other`.
    fn may_fix(&self, other: &Self, refusal: &Refusal) -> bool {
        let Identity {
            kind,
            namespace,
            name,
            ..
        } = &self.identity;
        let is_by_a_policy = matches!(
            refusal.refuser(),
            Refuser::Webhook(_) | Refuser::UnreachableWebhook | Refuser::AdmissionPolicy
        );
        let is_by_a_plugin = matches!(refusal.code, 403 | 404) && !is_by_a_policy;
        let is_near = namespace.is_empty() || *namespace == other.identity.namespace;

        match kind.as_str() {
            _ if self.identity == other.identity => false,
            // A second object of one kind is what a rule on uniqueness refuses, so it is no fix.
            _ if is_by_a_policy && self.is_looked_up && *kind != other.identity.kind => true,
            "CustomResourceDefinition" => *name == format!("{}.{}", other.resource, other.group()),
            "Namespace" => *name == other.identity.namespace && (is_by_a_policy || is_by_a_plugin),
            "LimitRange" => {
                is_near && ["Pod", "PersistentVolumeClaim"].contains(&&*other.identity.kind)
            }
            "ResourceQuota" => {
                self.is_update && is_near && is_by_a_plugin && refusal.names_quota(name)
            }
            "ServiceAccount" | "PriorityClass" | "RuntimeClass" => {
                is_near && is_by_a_plugin && refusal.names(name)
            }
            "StorageClass" => is_by_a_plugin && other.object["spec"]["storageClassName"] == *name,
            "Service" => self.is_update && refusal.is_about_allocation(),
            "Role" | "ClusterRole" | "RoleBinding" | "ClusterRoleBinding" => {
                is_near && is_by_a_plugin && other.group() == self.group()
            }
            kind => is_by_a_policy && ADMISSION_KINDS.contains(&kind),
        }
    }
}

/// Adds the API server's answers to the outcomes that the engines admit. Returns how many of them
/// it has not checked, by reason.
pub fn apply_answers(answers: Vec<Answer>, outcomes: &mut [Outcome]) -> BTreeMap<String, usize> {
    let mut unchecked = BTreeMap::<String, usize>::new();
    for (answer, outcome) in answers.into_iter().zip(outcomes) {
        let admission = &mut outcome.admission;
        match answer {
            _ if !admission.allowed => {}
            Answer::Unchanged => {}
            Answer::Accepted(echo) => {
                // Those of our webhook are here already, unless the files replace their policy.
                for warning in echo.warnings {
                    if !warning.starts_with('[') && !admission.warnings.contains(&warning) {
                        admission.warn(warning);
                    }
                }
            }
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
    unchecked
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn write(kind: &str, name: &str) -> Write {
        let object = json!({"kind": kind, "metadata": {"name": name, "namespace": "shop"}});
        Write {
            identity: Identity::of(&object),
            resource: String::new(),
            object,
            is_update: false,
            is_looked_up: false,
        }
    }

    #[test]
    fn a_refusal_counts_unless_another_manifest_may_undo_it() {
        let pod = write("Pod", "web");
        let message = r#"pods "web" is forbidden: serviceaccount "robot" not found"#;
        let answer_beside = |other: &Write| {
            let refusal = Refusal {
                code: 403,
                message: message.to_owned(),
            };
            pod.answer_to(refusal, &[&pod, other])
        };

        assert!(matches!(
            answer_beside(&write("ServiceAccount", "robot")),
            Answer::Doubtful(_)
        ));
        assert_eq!(
            answer_beside(&write("ServiceAccount", "rob")),
            Answer::Refused(message.to_owned())
        );
    }

    #[test]
    fn an_object_that_is_looked_up_may_undo_a_denial_but_not_that_of_its_own_kind() {
        let budget = Write {
            is_looked_up: true,
            ..write("PodDisruptionBudget", "web")
        };
        let answer_for = |kind: &str| {
            let refusal = Refusal {
                code: 422,
                message: r#"admission webhook "enforce.windlass.dev" denied it"#.to_owned(),
            };
            write(kind, "other").answer_to(refusal, &[&budget])
        };

        assert!(matches!(answer_for("Deployment"), Answer::Doubtful(_)));
        assert!(matches!(
            answer_for("PodDisruptionBudget"),
            Answer::Refused(_)
        ));
    }
}
