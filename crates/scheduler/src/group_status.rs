//! The status of the PodGroups whose pods we place.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use jiff::Timestamp;
use kube::Client;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use windlass_api::{condition::whole_seconds, json::Lenient};
use windlass_placement::{NO_CONTROLLER, POD_GROUP_LABEL};
use windlass_service::{
    client::describe,
    status::Update,
    watch::{Key, Watch, resource, split_key, together},
};

use crate::shared::Shared;

/// A PodGroup has this condition while a ResourceQuota keeps the rest of its pods from being created.
const QUOTA_EXCEEDED: &str = "QuotaExceeded";

/// Changes are gathered for this long.
const PACE: Duration = Duration::from_millis(500);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Member {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    labels: Labels,
    owner_references: Vec<Owner>,
    creation_timestamp: Option<Timestamp>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Owner {
    uid: String,
    controller: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Labels {
    #[serde(rename = "scheduling.x-k8s.io/pod-group")]
    group: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduler_name: String,
    node_name: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    start_time: Option<Timestamp>,
}

impl Member {
    fn controller(&self) -> &str {
        let mut owners = self.metadata.owner_references.iter();
        owners
            .find(|owner| owner.controller)
            .map_or(NO_CONTROLLER, |owner| &owner.uid)
    }
}

/// The controllers whose pods started together with a member that has succeeded. The engine sees no
/// pod that has ended, and tells by this whether a waiting pod finishes a run or begins another.
fn occupants(group: &Value, members: &HashMap<Key, Member>) -> String {
    let succeeded = members
        .values()
        .filter(|member| member.status.phase == "Succeeded");
    let last_start = succeeded
        .map(|member| member.status.start_time.unwrap_or(Timestamp::MAX))
        .max();

    let mut controllers = BTreeSet::new();
    for member in members
        .values()
        .filter(|member| member.spec.node_name.is_some())
    {
        if last_start.is_some() && member.metadata.creation_timestamp <= last_start {
            controllers.insert(member.controller());
        }
    }

    // A Job goes on after its pods that succeeded have been collected.
    if controllers.is_empty() {
        let earlier = group["status"]["occupiedBy"].text().split(',');
        controllers.extend(earlier.filter(|uid| *uid != NO_CONTROLLER));
    }
    Vec::from_iter(controllers).join(",")
}

fn with_quota<'a>(update: Update<'a>, group: &Value, quota: Option<&String>) -> Update<'a> {
    let mut stored = group["status"]["conditions"].items().iter();
    match quota {
        Some(message) => {
            update.conditions(|all, at| all.set(at, QUOTA_EXCEEDED, true, "TooFewPods", message))
        }
        None if stored.any(|condition| condition["type"] == QUOTA_EXCEEDED) => {
            update.conditions(|all, _| all.remove(QUOTA_EXCEEDED))
        }
        None => update,
    }
}

/// With the phases that scheduler-plugins writes.
fn group_status<'a>(group: &'a Value, members: &HashMap<Key, Member>) -> Update<'a> {
    let count = |phase: &str| {
        members
            .values()
            .filter(|own| own.status.phase == phase)
            .count()
    };
    let [running, succeeded, failed] = ["Running", "Succeeded", "Failed"].map(count);
    let bound = members
        .values()
        .filter(|own| own.spec.node_name.is_some())
        .count();
    let minimum = group["spec"]["minMember"].as_u64().unwrap_or(0).max(1) as usize;
    let update = Update::of(group).field("occupiedBy", occupants(group, members));
    let phase = match () {
        () if succeeded >= minimum => "Finished",
        () if running + succeeded >= minimum => "Running",
        () if failed > 0 && failed + running + succeeded >= minimum => "Failed",
        // Its pods are being collected.
        () if ["Finished", "Failed"].contains(&group["status"]["phase"].text()) => return update,
        () if bound > 0 => "Scheduling",
        () => "Pending",
    };
    let started = group["status"]
        .get("scheduleStartTime")
        .cloned()
        .unwrap_or_else(|| json!(whole_seconds(Timestamp::now())));
    let update = update
        .field("phase", phase)
        .field("scheduleStartTime", started);
    update
        .field("running", running)
        .field("succeeded", succeeded)
        .field("failed", failed)
}

#[derive(Default)]
struct Roster {
    groups: HashMap<Key, Value>,
    /// By group. One that has lost its last member stays until its status says so.
    members: HashMap<Key, HashMap<Key, Member>>,
    group_of: HashMap<Key, Key>,
    /// By group, what the engine says of the quota that blocks it.
    quotas: HashMap<Key, String>,
    /// The groups that have changed since they were last settled.
    stale: BTreeSet<Key>,
}

impl Roster {
    fn set_group(&mut self, key: Key, group: Option<Value>) {
        self.stale.insert(key.clone());
        match group {
            Some(group) => self.groups.insert(key, group),
            None => self.groups.remove(&key),
        };
    }

    fn set_pod(&mut self, key: Key, pod: Option<Member>) {
        if let Some(group) = self.group_of.remove(&key) {
            self.members.entry(group.clone()).or_default().remove(&key);
            self.stale.insert(group);
        }
        if let Some(pod) = pod {
            let group: Key = format!("{}/{}", split_key(&key).0, pod.metadata.labels.group).into();
            self.members
                .entry(group.clone())
                .or_default()
                .insert(key.clone(), pod);
            self.group_of.insert(key, group.clone());
            self.stale.insert(group);
        }
    }

    fn follow_quotas(&mut self, blocking_quota: impl Fn(&Key) -> Option<String>) {
        let blocked = self
            .members
            .keys()
            .filter_map(|key| Some((key.clone(), blocking_quota(key)?)));
        let quotas: HashMap<Key, String> = blocked.collect();

        for key in quotas.keys().chain(self.quotas.keys()) {
            if quotas.get(key) != self.quotas.get(key) {
                self.stale.insert(key.clone());
            }
        }
        self.quotas = quotas;
    }

    /// Gives each stale group's status to `write`, which says whether it is stored.
    async fn settle(&mut self, write: impl AsyncFn(&Key, Update<'_>) -> bool) {
        for key in std::mem::take(&mut self.stale) {
            let Some(members) = self.members.get(&key) else {
                continue;
            };
            if let Some(group) = self.groups.get(&key)
                && !write(
                    &key,
                    with_quota(group_status(group, members), group, self.quotas.get(&key)),
                )
                .await
            {
                self.stale.insert(key);
            } else if members.is_empty() {
                self.members.remove(&key);
            }
        }
    }
}

/// Only the leader watches for this.
pub async fn run(client: &Client, shared: &Shared, profiles: &[Arc<str>]) {
    let mut leadership = shared.leadership.clone();
    loop {
        leadership.wait_until(true).await;
        tokio::select! { () = follow_groups(client, shared, profiles) => {}, () = leadership.wait_until(false) => {} }
    }
}

async fn follow_groups(client: &Client, shared: &Shared, profiles: &[Arc<str>]) {
    let kind = resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups");
    let mut group_batches = together::<(), Value>([((), Watch::new(client, kind.clone()))]);
    let mut pod_batches = together::<(), Member>([(
        (),
        Watch::new(client, resource("v1", "Pod", "pods")).labels(POD_GROUP_LABEL),
    )]);
    let (mut roster, mut has_pods) = (Roster::default(), false);
    let is_ours = |pod: &Member| {
        profiles
            .iter()
            .any(|name| **name == pod.spec.scheduler_name)
    };
    let write = async |group: &Key, update: Update<'_>| {
        let outcome = update.write(client, &kind).await;
        if let Err(error) = &outcome {
            tracing::warn!(
                group = &**group,
                error = describe(error),
                "cannot write a PodGroup's status"
            );
        }
        outcome.is_ok()
    };
    let mut pace = tokio::time::interval(PACE);
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(batch) = group_batches.next() => {
                batch.changes.into_iter().for_each(|((), key, group)| roster.set_group(key, group));
            }
            Some(batch) = pod_batches.next() => {
                has_pods = batch.is_loaded;
                batch.changes.into_iter().for_each(|((), key, pod)| roster.set_pod(key, pod.filter(is_ours)));
            }
            _ = pace.tick(), if has_pods && !(roster.stale.is_empty() && roster.members.is_empty()) => {
                roster.follow_quotas(|group| Some(shared.engine.borrow().gang_quota_blocker(group)?.message));
                roster.settle(&write).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::FutureExt;

    use super::*;

    /// A gang of one, whose pod has just gone.
    fn emptied() -> Roster {
        let mut roster = Roster::default();
        let pod = json!({"metadata": {"labels": {POD_GROUP_LABEL: "g"}}});
        roster.set_group("n/g".into(), Some(json!({})));
        roster.set_pod("n/p".into(), Some(serde_json::from_value(pod).unwrap()));
        roster.set_pod("n/p".into(), None);
        roster
    }

    fn writes(roster: &mut Roster, is_stored: bool) -> usize {
        let count = Cell::new(0);
        let write = async |_: &Key, _: Update<'_>| {
            count.update(|count| count + 1);
            is_stored
        };
        roster.settle(write).now_or_never().unwrap();
        count.get()
    }

    fn bound(controller: Option<&str>, phase: &str, minute: u8) -> Member {
        let time = format!("2026-01-01T00:{minute:02}:00Z");
        let owners = Vec::from_iter(controller.map(|uid| json!({"uid": uid, "controller": true})));
        let pod = json!({
            "metadata": {"ownerReferences": owners, "creationTimestamp": time},
            "spec": {"nodeName": "n1"},
            "status": {"phase": phase, "startTime": time},
        });
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn a_group_is_occupied_by_the_controllers_of_a_run_in_which_a_pod_succeeded() {
        let occupied = |before: &str, members: Vec<Member>| {
            let members = members
                .into_iter()
                .enumerate()
                .map(|(index, pod)| (index.to_string().into(), pod));
            occupants(
                &json!({"status": {"occupiedBy": before}}),
                &members.collect(),
            )
        };

        assert_eq!(occupied("", vec![bound(Some("a"), "Running", 0)]), "");
        assert_eq!(
            occupied(
                "",
                vec![
                    bound(Some("a"), "Succeeded", 0),
                    bound(Some("b"), "Failed", 0)
                ]
            ),
            "a,b"
        );
        assert_eq!(
            occupied(
                "a",
                vec![
                    bound(Some("a"), "Succeeded", 0),
                    bound(Some("later"), "Running", 9)
                ]
            ),
            "a"
        );
        assert_eq!(occupied("", vec![bound(None, "Succeeded", 0)]), "none");
        assert_eq!(occupied("a,none", Vec::new()), "a");
    }

    #[test]
    fn nothing_is_kept_of_a_group_that_goes_right_after_its_pods() {
        let mut roster = emptied();
        roster.set_group("n/g".into(), None);
        assert_eq!(writes(&mut roster, true), 0);
        let Roster {
            groups,
            members,
            group_of,
            stale,
            ..
        } = roster;
        assert_eq!(
            [groups.len(), members.len(), group_of.len(), stale.len()],
            [0; 4]
        );
    }

    #[test]
    fn the_status_of_an_emptied_group_is_written_until_it_is_stored() {
        let mut roster = emptied();
        assert_eq!(
            [false, true, true].map(|is_stored| writes(&mut roster, is_stored)),
            [1, 1, 0]
        );
    }
}
