//! Whether a workload can be restarted, and how its restart is going. Pure.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use windlass_admission::{Template, sidecar::revisions};
use windlass_api::json::Lenient;

/// This annotation of a pod template lists the revisions for which we have restarted it, as
/// `template=revision`.
const RESTARTED_FOR: &str = "windlass.dev/restarted-for";
/// How long the other namespaces wait for one workload, whatever its own progress deadline is.
pub const DEADLINE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Healthy,
    Rolling,
    Stuck,
}

pub fn health(workload: &Value) -> Health {
    let spec = &workload["spec"];
    let status = &workload["status"];
    let count = |value: &Value| value.as_i64().unwrap_or(0);
    let (wanted, fields) = match workload["kind"].text() {
        "DaemonSet" => (
            &status["desiredNumberScheduled"],
            [
                "currentNumberScheduled",
                "updatedNumberScheduled",
                "numberAvailable",
            ],
        ),
        _ => (
            &spec["replicas"],
            ["replicas", "updatedReplicas", "availableReplicas"],
        ),
    };

    let is_observed =
        count(&status["observedGeneration"]) >= count(&workload["metadata"]["generation"]);
    let is_stall =
        |condition: &Value| condition["type"] == "Progressing" && condition["status"] == "False";
    let has_stalled = status["conditions"].items().iter().any(is_stall);
    let is_complete = fields
        .iter()
        .all(|field| count(&status[field]) == count(wanted));

    if is_observed && is_complete {
        Health::Healthy
    } else if is_observed && has_stalled {
        Health::Stuck
    } else {
        Health::Rolling
    }
}

/// What `kubectl rollout restart` writes, and our record. `None` if that has been done.
pub fn restart_patch(workload: &Value, template: &Template, since: Timestamp) -> Option<Value> {
    let mut record =
        revisions(workload["spec"]["template"]["metadata"]["annotations"][RESTARTED_FOR].text());
    if record.insert(&template.name, &template.revision) == Some(&template.revision) {
        return None;
    }

    let record = Vec::from_iter(
        record
            .iter()
            .map(|(name, revision)| format!("{name}={revision}")),
    )
    .join(",");
    let annotations = json!({"kubectl.kubernetes.io/restartedAt": since, RESTARTED_FOR: record});
    Some(json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
}

/// Why a restart would not help, or would not be safe.
pub fn obstacle(workload: &Value, template: &Template) -> Option<&'static str> {
    let spec = &workload["spec"];
    let any_time = Timestamp::UNIX_EPOCH;
    let strategy = &spec["updateStrategy"];

    if spec["paused"] == true {
        Some("is paused")
    } else if strategy["type"] == "OnDelete"
        || strategy["rollingUpdate"]["partition"].as_i64() > Some(0)
    {
        Some("does not replace all of its pods by itself")
    } else if restart_patch(workload, template, any_time).is_none() {
        Some("has been restarted, and still has stale pods")
    } else if health(workload) != Health::Healthy {
        Some("is not healthy, and is left alone until it is")
    } else {
        None
    }
}
