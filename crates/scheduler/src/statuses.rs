//! The status of the PodGroups whose pods we place, and of PodApprovals.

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
use windlass_api::{API_VERSION, condition::whole_seconds, json::Lenient, v1alpha1::spec_hash};
use windlass_placement::POD_GROUP_LABEL;
use windlass_service::{
    client::describe,
    lease::Leadership,
    rest::Url,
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
pub async fn of_groups(client: &Client, leadership: &Leadership, profiles: &[Arc<str>]) {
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

/// Says of each new or changed PodApproval whether it fits its pod.
pub async fn of_approvals(client: &Client, leadership: &Leadership) {
    let kind = resource(API_VERSION, "PodApproval", "podapprovals");
    loop {
        leadership.clone().wait_until(true).await;
        let mut batches = together::<(), Value>([((), Watch::new(client, kind.clone()))]);
        while let Some(batch) = batches.next().await.filter(|_| leadership.is_leader()) {
            let approvals = batch.changes.into_iter().filter_map(|(.., approval)| approval);
            for approval in
                approvals.filter(|own| own["status"]["observedGeneration"] != own["metadata"]["generation"])
            {
                let written = async { judge(client, &approval).await?.write(client, &kind).await };
                if let Err(error) = written.await {
                    tracing::warn!(error = describe(&error), "cannot write a PodApproval's status");
                }
            }
        }
    }
}

async fn judge<'a>(client: &Client, approval: &'a Value) -> kube::Result<Update<'a>> {
    let (spec, update) = (&approval["spec"], Update::of(approval));
    let url =
        Url::new("v1", "pods", approval["metadata"]["namespace"].text()).join(spec["pod"]["name"].text());
    let problem =
        match url.get::<Value>(client).await?.filter(|own| own["metadata"]["uid"] == spec["pod"]["uid"]) {
            None => Some(("NoSuchPod", "no pod has this name and UID")),
            Some(pod) if spec["decision"] == "Allow" && spec["pod"]["specHash"] != spec_hash(&pod) => {
                Some(("SpecChanged", "the pod's spec is not the one that was approved; approve it again"))
            }
            Some(_) => None,
        };
    Ok(update.readiness("InEffect", problem.map(|(reason, message)| (reason, message.to_owned()))))
}
