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
use windlass_placement::POD_GROUP_LABEL;
use windlass_service::{
    client::describe,
    lease::Leadership,
    status::Update,
    watch::{Key, Watch, resource, split_key, together},
};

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
#[serde(default)]
struct Metadata {
    labels: Labels,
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
#[serde(default)]
struct Status {
    phase: String,
}

/// With the phases that scheduler-plugins writes.
fn group_status<'a>(group: &'a Value, members: &HashMap<Key, Member>) -> Update<'a> {
    let count = |phase: &str| members.values().filter(|own| own.status.phase == phase).count();
    let [running, succeeded, failed] = ["Running", "Succeeded", "Failed"].map(count);
    let bound = members.values().filter(|own| own.spec.node_name.is_some()).count();
    let minimum = group["spec"]["minMember"].as_u64().unwrap_or(0).max(1) as usize;
    let phase = match () {
        () if succeeded >= minimum => "Finished",
        () if running + succeeded >= minimum => "Running",
        () if failed > 0 && failed + running + succeeded >= minimum => "Failed",
        // Its pods are being collected.
        () if ["Finished", "Failed"].contains(&group["status"]["phase"].text()) => return Update::of(group),
        () if bound > 0 => "Scheduling",
        () => "Pending",
    };
    let started = group["status"]
        .get("scheduleStartTime")
        .cloned()
        .unwrap_or_else(|| json!(whole_seconds(Timestamp::now())));
    let update = Update::of(group).field("phase", phase).field("scheduleStartTime", started);
    update.field("running", running).field("succeeded", succeeded).field("failed", failed)
}

/// Only the leader watches for this.
pub async fn run(client: &Client, leadership: &Leadership, profiles: &[Arc<str>]) {
    let mut leadership = leadership.clone();
    loop {
        leadership.wait_until(true).await;
        tokio::select! { () = follow_groups(client, profiles) => {}, () = leadership.wait_until(false) => {} }
    }
}

async fn follow_groups(client: &Client, profiles: &[Arc<str>]) {
    let kind = resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups");
    let mut group_batches = together::<(), Value>([((), Watch::new(client, kind.clone()))]);
    let mut pod_batches = together::<(), Member>([(
        (),
        Watch::new(client, resource("v1", "Pod", "pods")).labels(POD_GROUP_LABEL),
    )]);
    let (mut groups, mut members) =
        (HashMap::<Key, Value>::new(), HashMap::<Key, HashMap<Key, Member>>::new());
    let (mut group_of, mut stale, mut has_pods) = (HashMap::<Key, Key>::new(), BTreeSet::<Key>::new(), false);
    let mut pace = tokio::time::interval(PACE);
    pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(batch) = group_batches.next() => for ((), key, group) in batch.changes {
                groups.remove(&key);
                stale.remove(&key);
                groups.extend(group.inspect(|_| _ = stale.insert(key.clone())).map(|group| (key, group)));
            },
            Some(batch) = pod_batches.next() => {
                has_pods = batch.is_loaded;
                for ((), key, pod) in batch.changes {
                    if let Some(group) = group_of.remove(&key) {
                        members.entry(group.clone()).or_default().remove(&key);
                        stale.insert(group);
                    }
                    if let Some(pod) = pod.filter(|own| profiles.iter().any(|name| **name == own.spec.scheduler_name)) {
                        let group: Key = format!("{}/{}", split_key(&key).0, pod.metadata.labels.group).into();
                        members.entry(group.clone()).or_default().insert(key.clone(), pod);
                        group_of.insert(key, group.clone());
                        stale.insert(group);
                    }
                }
            }
            _ = pace.tick(), if has_pods && !stale.is_empty() => {
                for key in std::mem::take(&mut stale) {
                    let update = groups.get(&key).zip(members.get(&key)).map(|(group, members)| group_status(group, members));
                    if let Some(update) = update && let Err(error) = update.write(client, &kind).await {
                        tracing::warn!(group = &*key, error = describe(&error), "cannot write a PodGroup's status");
                        stale.insert(key.clone());
                    }
                    if members.get(&key).is_some_and(HashMap::is_empty) {
                        members.remove(&key);
                    }
                }
            }
        }
    }
}
