//! Whether a workload can be restarted, and how its restart is going. Pure.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use windlass_admission::{Template, sidecar::revisions};
use windlass_api::json::Lenient;

/// In a pod template: the revisions for which we have restarted it, as `template=revision`.
const RESTARTED_FOR: &str = "windlass.dev/restarted-for";
/// How long the other namespaces wait for one workload, whatever its own progress deadline is.
pub const DEADLINE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, PartialEq)]
pub enum Health {
    Healthy,
    Rolling,
    Stuck,
}

pub fn health(workload: &Value) -> Health {
    let (spec, status) = (&workload["spec"], &workload["status"]);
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
    let has_stalled = is_observed && status["conditions"].items().iter().any(is_stall);
    match fields
        .iter()
        .all(|field| count(&status[field]) == count(wanted))
    {
        true if is_observed => Health::Healthy,
        _ if has_stalled => Health::Stuck,
        _ => Health::Rolling,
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
    let (spec, any_time) = (&workload["spec"], Timestamp::UNIX_EPOCH);
    let strategy = &spec["updateStrategy"];
    if spec["paused"] == true {
        Some("is paused")
    } else if strategy["type"] == "OnDelete"
        || strategy["rollingUpdate"]["partition"].as_i64() > Some(0)
    {
        Some("does not replace all of its pods by itself")
    } else if restart_patch(workload, template, any_time).is_none() {
        Some("has been restarted, and still has stale pods")
    } else {
        (health(workload) != Health::Healthy)
            .then_some("is not healthy, and is left alone until it is")
    }
}
