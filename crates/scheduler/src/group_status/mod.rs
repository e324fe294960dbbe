//! The status of the PodGroups whose pods we place.

mod index;
mod member;
mod summary;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use kube::Client;
use serde_json::Value;
use tokio::time::MissedTickBehavior;
use windlass_api::resources;
use windlass_client::{
    status::Update,
    watch::{Changed, Key, Watch, together},
};
use windlass_placement::POD_GROUP_LABEL;

use crate::shared::Shared;
use index::GroupIndex;
use member::MemberView;

/// Changes are gathered for this long before they are written.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

/// Watches the groups and writes their status, but only while this replica leads.
pub async fn run(client: &Client, shared: &Shared, profiles: &[Arc<str>]) {
    let mut leadership = shared.leadership.clone();
    loop {
        leadership.wait_until(true).await;
        tokio::select! {
            () = follow_groups(client, shared, profiles) => {}
            () = leadership.wait_until(false) => {}
        }
    }
}

async fn follow_groups(client: &Client, shared: &Shared, profiles: &[Arc<str>]) {
    let kind = resources::POD_GROUPS;
    let mut group_batches = together::<(), Value>([((), Watch::new(client, kind))]);
    let pod_watch = Watch::new(client, resources::PODS).labels(POD_GROUP_LABEL);
    let mut pod_batches = together::<(), MemberView>([((), pod_watch)]);

    let is_ours = |pod: &MemberView| {
        profiles
            .iter()
            .any(|name| **name == pod.spec.scheduler_name)
    };
    let blocking_quota = |group: &Key| {
        let blocker = shared.engine.borrow().gang_quota_blocker(group)?;
        Some(blocker.message)
    };
    let write = async |group: &Key, update: Update<'_>| {
        let outcome = update.write(client, kind).await;
        if let Err(error) = &outcome {
            tracing::warn!(
                group = &**group,
                %error,
                "cannot write a PodGroup's status"
            );
        }
        outcome.is_ok()
    };

    let mut index = GroupIndex::default();
    let mut are_pods_loaded = false;
    let mut flushes = tokio::time::interval(FLUSH_INTERVAL);
    flushes.set_missed_tick_behavior(MissedTickBehavior::Delay);

    loop {
        tokio::select! {
            Some(batch) = group_batches.next() => {
                for Changed { key, object: group, .. } in batch.changes {
                    index.set_group(key, group);
                }
            }
            Some(batch) = pod_batches.next() => {
                are_pods_loaded = batch.is_loaded;
                for Changed { key, object: pod, .. } in batch.changes {
                    index.set_pod(key, pod.filter(is_ours));
                }
            }
            _ = flushes.tick(), if are_pods_loaded && !index.is_idle() => {
                index.refresh_quotas(blocking_quota);
                index.flush(&write).await;
            }
        }
    }
}
