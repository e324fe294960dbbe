//! Works out a PodGroup's status from its members.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{condition::whole_seconds, json::Lenient};
use windlass_client::{status::Update, watch::Key};
use windlass_placement::NO_CONTROLLER;

use super::member::MemberView;

/// A PodGroup has this condition while a ResourceQuota keeps the rest of its pods from being
/// created.
const QUOTA_EXCEEDED: &str = "QuotaExceeded";

#[derive(Default)]
struct Counts {
    bound: usize,
    running: usize,
    succeeded: usize,
    failed: usize,
}

impl Counts {
    fn of(members: &HashMap<Key, MemberView>) -> Self {
        let mut counts = Self::default();
        for member in members.values() {
            if member.is_bound() {
                counts.bound += 1;
            }
            match member.status.phase.as_str() {
                "Running" => counts.running += 1,
                "Succeeded" => counts.succeeded += 1,
                "Failed" => counts.failed += 1,
                _ => {}
            }
        }
        counts
    }
}

pub fn status_update<'a>(
    group: &'a Value,
    members: &HashMap<Key, MemberView>,
    quota_message: Option<&String>,
) -> Update<'a> {
    let mut update = Update::of(group).field("occupiedBy", occupied_by(group, members));

    let counts = Counts::of(members);
    if let Some(phase) = next_phase(group, &counts) {
        let start_time = match group["status"].get("scheduleStartTime") {
            Some(stored) => stored.clone(),
            None => json!(whole_seconds(Timestamp::now())),
        };
        update = update
            .field("phase", phase)
            .field("scheduleStartTime", start_time)
            .field("running", counts.running)
            .field("succeeded", counts.succeeded)
            .field("failed", counts.failed);
    }

    match quota_message {
        Some(message) => update.conditions(|conditions, observation| {
            conditions.set(observation, QUOTA_EXCEEDED, true, "TooFewPods", message)
        }),
        None if has_quota_condition(group) => {
            update.conditions(|conditions, _| conditions.remove(QUOTA_EXCEEDED))
        }
        None => update,
    }
}

/// The phases are those that scheduler-plugins writes. Returns `None` for a group that has ended
/// and whose pods are being collected, since it keeps its last phase and counts.
fn next_phase(group: &Value, counts: &Counts) -> Option<&'static str> {
    let min_member = group["spec"]["minMember"].as_u64().unwrap_or(0).max(1) as usize;
    let healthy = counts.running + counts.succeeded;
    let has_ended = matches!(group["status"]["phase"].text(), "Finished" | "Failed");

    if counts.succeeded >= min_member {
        Some("Finished")
    } else if healthy >= min_member {
        Some("Running")
    } else if counts.failed > 0 && counts.failed + healthy >= min_member {
        Some("Failed")
    } else if has_ended {
        None
    } else if counts.bound > 0 {
        Some("Scheduling")
    } else {
        Some("Pending")
    }
}

fn has_quota_condition(group: &Value) -> bool {
    let conditions = group["status"]["conditions"].items();
    conditions
        .iter()
        .any(|condition| condition["type"] == QUOTA_EXCEEDED)
}

/// Lists the controllers whose pods started together with a member that has succeeded. The engine
/// sees no pod that has ended, and tells by this whether a waiting pod finishes a run or begins
/// another.
fn occupied_by(group: &Value, members: &HashMap<Key, MemberView>) -> String {
    let last_successful_start = members
        .values()
        .filter(|member| member.status.phase == "Succeeded")
        .map(|member| member.status.start_time.unwrap_or(Timestamp::MAX))
        .max();

    let mut controllers = BTreeSet::new();
    if let Some(start) = last_successful_start {
        for member in members.values() {
            let created = member.metadata.creation_timestamp;
            if member.is_bound() && created.is_none_or(|created| created <= start) {
                controllers.insert(member.controller_uid());
            }
        }
    }

    // A Job goes on after its pods that succeeded have been collected.
    if controllers.is_empty() {
        let earlier = group["status"]["occupiedBy"].text().split(',');
        controllers.extend(earlier.filter(|uid| *uid != NO_CONTROLLER));
    }

    Vec::from_iter(controllers).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound_pod(controller: Option<&str>, phase: &str, minute: u8) -> MemberView {
        let time = format!("2026-01-01T00:{minute:02}:00Z");
        let owners = Vec::from_iter(controller.map(|uid| json!({"uid": uid, "controller": true})));
        let pod = json!({
            "metadata": {"ownerReferences": owners, "creationTimestamp": time},
            "spec": {"nodeName": "n1"},
            "status": {"phase": phase, "startTime": time},
        });
        serde_json::from_value(pod).unwrap()
    }

    fn occupants(before: &str, pods: &[&MemberView]) -> String {
        let mut members = HashMap::new();
        for (index, &pod) in pods.iter().enumerate() {
            members.insert(index.to_string().into(), pod.clone());
        }

        occupied_by(&json!({"status": {"occupiedBy": before}}), &members)
    }

    #[test]
    fn a_group_is_occupied_by_the_controllers_of_a_run_in_which_a_pod_succeeded() {
        let running = bound_pod(Some("a"), "Running", 0);
        let succeeded = bound_pod(Some("a"), "Succeeded", 0);
        let failed = bound_pod(Some("b"), "Failed", 0);
        let of_later_run = bound_pod(Some("later"), "Running", 9);
        let without_controller = bound_pod(None, "Succeeded", 0);

        assert_eq!(occupants("", &[&running]), "");
        assert_eq!(occupants("", &[&succeeded, &failed]), "a,b");
        assert_eq!(occupants("a", &[&succeeded, &of_later_run]), "a");
        assert_eq!(occupants("", &[&without_controller]), "none");
        assert_eq!(occupants("a,none", &[]), "a");
    }
}
