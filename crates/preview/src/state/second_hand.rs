//! For one who may not read the policies, the API server's dry run stands in for the engine.

use serde_json::{Value, json};
use windlass_admission::{Preview, patch};
use windlass_api::{json::Lenient, workload::Workload};

use super::State;
use crate::{
    Admission, ChangedWorkload, Identity, Outcome,
    dry_run::{Answer, Echo, Write},
    reapply,
    refusal::{Refusal, Refuser},
};

/// The API server gives these to every object that it stores.
const SERVER_METADATA: [&str; 7] = [
    "name",
    "generateName",
    "uid",
    "creationTimestamp",
    "generation",
    "resourceVersion",
    "managedFields",
];

/// The API server labels a Job's pods with these.
const JOB_LABELS: [&str; 4] = [
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
];

const TOKEN_VOLUME_PREFIX: &str = "kube-api-access-";

impl State {
    /// A pod like those of a workload, which the workload's author can try in a dry run.
    pub fn pod_write_for(&self, manifest: &Value, answer: &Answer) -> Option<Write> {
        let kind = Workload::of(manifest)?;
        let workload = match answer {
            Answer::Accepted(echo) => &echo.returned,
            Answer::Unchanged => manifest,
            _ => return None,
        };

        let (owner, _) = self.identify(manifest);
        let mut pod = kind.pod(workload, &owner.namespace);
        kind.complete(&mut pod, workload);

        let metadata = pod.slot("metadata");
        metadata.unset("name");
        metadata.unset("ownerReferences");
        *metadata.slot("generateName") = format!("{}-", owner.name).into();
        Some(Write {
            identity: Identity::of(&pod),
            resource: "pods".to_owned(),
            object: pod,
            is_update: false,
            is_looked_up: false,
        })
    }

    /// Puts the changes and warnings of the dry runs into an outcome. Without a verdict from the
    /// API server, the outcome has none.
    pub fn take_answers(&self, outcome: &mut Outcome, answer: &Answer, of_pod: &Answer) {
        let admission = &mut outcome.admission;
        if !admission.allowed {
            return;
        }

        match answer {
            Answer::Accepted(echo) if admission.written_workload.is_some() => {
                self.take_workload(admission, echo, &outcome.object.namespace);
            }
            Answer::Accepted(echo) => self.take_echo(admission, echo),
            Answer::Doubtful(why) | Answer::NotChecked(why) => leave_undecided(admission, why),
            Answer::Unchanged | Answer::Refused(_) => {}
        }

        match of_pod {
            Answer::Accepted(echo) => self.take_echo(admission, echo),
            Answer::Refused(why) => {
                admission.warn(format!("the API server refuses its pod: {why}"));
                outcome.are_pods_denied |= is_by_a_policy(why);
            }
            Answer::Doubtful(why) | Answer::NotChecked(why) => {
                leave_undecided(admission, &format!("for its pod, {why}"));
            }
            Answer::Unchanged => {}
        }
    }

    fn take_echo(&self, admission: &mut Admission, echo: &Echo) {
        admission.mutated = self.replay(&admission.mutated, echo);
        admission.patch = patch::diff(&admission.original, &admission.mutated);
        take_warnings(admission, echo);
    }

    fn take_workload(&self, admission: &mut Admission, echo: &Echo, namespace: &str) {
        take_warnings(admission, echo);
        let Some(written) = &admission.written_workload else {
            return;
        };

        let mutated = self.replay(written, echo);
        let patch = patch::diff(written, &mutated);
        if !patch.is_empty()
            && let Some(kind) = Workload::of(written)
        {
            admission.original = kind.pod(&mutated, namespace);
            admission.mutated = admission.original.clone();
            admission.workload = Some(ChangedWorkload { patch, mutated });
        }
    }

    /// Changes `written` as the API server has, apart from the defaults that we know of.
    fn replay(&self, written: &Value, echo: &Echo) -> Value {
        let mut before = echo.sent.clone();
        if before["kind"] == "Pod" {
            before = self.as_stored(before);
        }
        Preview::replay(
            written,
            &comparable(before),
            &comparable(echo.returned.clone()),
        )
    }
}

/// Other refusals may pass, such as that of a quota which the workload's old pods fill.
fn is_by_a_policy(message: &str) -> bool {
    let refusal = Refusal {
        code: 403,
        message: message.to_owned(),
    };
    refusal.refuser() != Refuser::Other
}

fn take_warnings(admission: &mut Admission, echo: &Echo) {
    for warning in &echo.warnings {
        if !admission.warnings.contains(warning) {
            admission.warn(warning.clone());
        }
    }
}

fn leave_undecided(admission: &mut Admission, why: &str) {
    admission.allowed = false;
    admission.is_undecided = true;
    admission.not_checked.push(format!(
        "admission, since you may not read the policies, and the dry run has no verdict: {why}"
    ));
}

/// Removes what differs from one write to the next.
fn comparable(object: Value) -> Value {
    let mut object = reapply::as_sent(object);
    object.unset("status");
    for key in SERVER_METADATA {
        object.slot("metadata").unset(key);
    }

    match object["kind"].text() {
        "Pod" => {
            remove_token(object.slot("spec"));
            // This comes from a PriorityClass, which a tenant may not read.
            object["spec"].unset("priority");
        }
        "Job" => remove_job_labels(&mut object),
        _ => {}
    }
    object
}

fn remove_token(spec: &mut Value) {
    let remove_from = |parent: &mut Value, list: &str| {
        let is_token = |item: &Value| item["name"].text().starts_with(TOKEN_VOLUME_PREFIX);
        parent.slot(list).list().retain(|item| !is_token(item));
        if parent[list].items().is_empty() {
            parent.unset(list);
        }
    };

    remove_from(spec, "volumes");
    for list in ["initContainers", "containers"] {
        for container in spec.items_mut(list) {
            remove_from(container, "volumeMounts");
        }
    }
}

fn remove_job_labels(job: &mut Value) {
    job.slot("spec").unset("selector");

    // A Job that has no labels gets those of its pods.
    let pod_labels = job["spec"]["template"]["metadata"]["labels"].clone();
    job.slot("metadata").fill("labels", pod_labels);

    let remove_from = |object: &mut Value| {
        let metadata = object.slot("metadata");
        metadata.fill("labels", json!({}));
        for label in JOB_LABELS {
            metadata["labels"].unset(label);
        }
    };

    remove_from(job);
    remove_from(job.slot("spec").slot("template"));
}
