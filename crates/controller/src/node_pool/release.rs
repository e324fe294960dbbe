//! Takes a pool's marks off nodes when no pool will: after it is deleted, and when Windlass stops.

use kube::Client;
use serde::de::IgnoredAny;
use windlass_api::{
    json::Lenient,
    resources,
    v1alpha1::{MachinePhase, REPLACING},
};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
    watch::Key,
};
use windlass_server::health::Gate;

use super::{
    Pools,
    act::{node_url, replace},
    drain,
    machine::is_leaving,
    marks::Mark,
    views::Node,
    world::Facts,
};

/// A node changes with each heartbeat, and with each taint that follows a cordon.
const TRIES: usize = 5;

async fn unmark(client: &Client, name: &str) -> ApiResult<()> {
    let url = node_url(name);
    for tries_left in (0..TRIES).rev() {
        let Some(node) = url.clone().get::<Node>(client).await? else {
            break;
        };
        let Some(mut patch) = node.marking(Mark::None) else {
            break;
        };
        patch["metadata"]["resourceVersion"] = node.metadata.resource_version.into();

        match url
            .clone()
            .patch::<IgnoredAny>(client, Patch::Merge, &patch)
            .await
        {
            Err(ApiError::Conflict(_)) if tries_left > 0 => {}
            Err(error) => return Err(error),
            Ok(_) => {
                tracing::info!(node = name, "released a node");
                break;
            }
        }
    }
    Ok(())
}

/// Releases every node, whichever pool it is in, and withdraws every second pod that a drain has
/// asked for. One failure does not stop the others.
pub async fn release_all(client: &Client) -> anyhow::Result<()> {
    let mut outcome = Ok(());
    for node in Url::all(resources::NODES).list_as::<Node>(client).await? {
        if node.marking(Mark::None).is_some() {
            outcome = outcome.and(unmark(client, &node.metadata.name).await);
        }
    }

    let mut replacing = Vec::new();
    let note = |replica_set: serde_json::Value| {
        let metadata = &replica_set["metadata"];
        if metadata["annotations"][REPLACING].is_string() {
            replacing.push(format!(
                "{}/{}",
                metadata["namespace"].text(),
                metadata["name"].text()
            ));
        }
    };
    Url::all(resources::REPLICA_SETS).list(client, note).await?;
    for replica_set in replacing {
        outcome = outcome.and(replace(client, &replica_set, None).await);
    }
    Ok(outcome?)
}

/// The marked nodes that no pool means to remove.
fn orphans(facts: &Facts) -> Vec<String> {
    let is_meant = |node: &Node| {
        facts.machines().any(|machine| {
            machine.provider_id == node.spec.provider_id
                && (is_leaving(machine) || machine.unneeded_since.is_some())
        })
    };
    let marked = facts
        .nodes
        .values()
        .map(|node| &node.view)
        .filter(|node| node.marking(Mark::None).is_some());
    marked
        .filter(|node| !is_meant(node))
        .map(|node| node.metadata.name.clone())
        .collect()
}

impl Pools {
    async fn unmark_each(&self, names: Vec<String>) {
        for name in names {
            if let Err(error) = unmark(&self.context.client, &name).await {
                tracing::warn!(
                    node = name,
                    %error,
                    "cannot release a node"
                );
            }
        }
    }

    async fn withdraw_each(&self, replica_sets: Vec<Key>) {
        for replica_set in &replica_sets {
            if let Err(error) = replace(&self.context.client, replica_set, None).await {
                tracing::warn!(
                    replica_set = &**replica_set,
                    %error,
                    "cannot withdraw the request for a second pod"
                );
            }
        }
    }

    /// Undoes, for ever, the drains of pools that cannot: those that are deleted, since a pool has
    /// no finalizer, and those whose provider is out of reach.
    pub(super) async fn release_orphans(&self, loaded: &Gate) {
        let mut ticks = tokio::time::interval(self.period);
        loop {
            ticks.tick().await;
            if !loaded.is_open() || !self.context.leadership.is_leader() {
                continue;
            }

            let world = self.world.lock().await;
            let names = orphans(&world.facts);
            let replica_sets = drain::finished_replacements(&world.facts);
            drop(world);

            self.unmark_each(names).await;
            self.withdraw_each(replica_sets).await;
        }
    }

    /// Uncordons the draining nodes, since a leader that is stopping may have no successor. A
    /// successor cordons them again.
    pub(super) async fn suspend_drains(&self) {
        if !self.context.leadership.is_leader() {
            return;
        }
        let world = self.world.lock().await;
        let machines = world.facts.machines();
        let draining = machines.filter(|machine| machine.phase == MachinePhase::Draining);
        let names = draining.map(|machine| machine.node.clone()).collect();
        let replacing = world
            .facts
            .workloads
            .revisions()
            .filter(|(_, revision)| revision.replacing.is_some());
        let replica_sets = replacing
            .map(|(_, revision)| revision.key.clone())
            .collect();
        drop(world);

        self.unmark_each(names).await;
        self.withdraw_each(replica_sets).await;
    }
}
