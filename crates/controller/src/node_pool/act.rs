//! Carries out a pool's actions.

use std::collections::HashSet;

use serde::de::IgnoredAny;
use serde_json::json;
use windlass_api::v1alpha1::MachinePhase;
use windlass_service::{
    client::{describe, refusal},
    health::Gate,
    rest::{Patch, Url},
    watch::{Key, LIVE_PODS, split_key},
};

use super::{
    Pool, Pools, ledger,
    plan::{Action, cordon},
    provider::{Fault, Provider},
    views,
};
use crate::context::Failed;

fn node_url(name: &str) -> Url {
    Url::new("v1", "nodes", "").join(name)
}

impl Pools {
    /// Asks the API server itself, since the watch may not show a pod that was bound just before the cordon.
    pub(super) async fn drained(&self, pool: &Pool) -> Result<HashSet<String>, Failed> {
        let (client, mut drained) = (&self.context.client, HashSet::new());
        for machine in pool.status.machines.iter().filter(|own| own.phase == MachinePhase::Draining) {
            let node = node_url(&machine.node).get::<views::Node>(client).await?;
            let is_cordoned =
                node.is_some_and(|own| own.spec.unschedulable && own.spec.provider_id == machine.provider_id);
            let pods = Url::new("v1", "pods", "")
                .query("fieldSelector", &format!("spec.nodeName={},{LIVE_PODS}", machine.node));
            if is_cordoned && pods.list_as(client).await?.iter().all(views::Pod::is_fixture) {
                drained.insert(machine.provider_id.clone());
            }
        }
        Ok(drained)
    }

    /// Returns the provider's last fault, with the keys that it concerns. One failure stops no other
    /// action, and the next pass tries it again.
    pub(super) async fn carry_out(
        &self,
        key: &Key,
        pool: &Pool,
        provider: &Provider,
        actions: &[Action],
    ) -> Option<(Fault, Vec<String>)> {
        let client = &self.context.client;
        let record = |is_warning, reason, note| {
            self.context.record(("NodePool", key, &pool.metadata.uid), is_warning, reason, note)
        };
        let mut last = None;
        for action in actions {
            let outcome = match action {
                Action::PatchNode(name, patch) => {
                    node_url(name).patch::<IgnoredAny>(client, Patch::Merge, patch).await.map(drop)
                }
                Action::DeleteNode(name, uid) => {
                    let outcome = node_url(name).delete(client, json!({"uid": uid})).await;
                    outcome.map(|()| record(false, "DeletedNode", format!("{name}: its machine is gone")))
                }
                Action::Evict(pod, uid) => {
                    let (namespace, name) = split_key(pod);
                    let options = json!({"preconditions": {"uid": uid}});
                    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options});
                    let url = Url::new("v1", "pods", namespace).join(name).join("eviction");
                    let outcome = url.post::<IgnoredAny>(&self.evictor, &eviction).await;
                    outcome.map(|_| record(false, "Evicted", format!("evicted the pod {pod}")))
                }
                // A provider that does not answer is asked once in a pass.
                Action::DeleteMachine(_) if matches!(last, Some((Fault::Unknown(_), _))) => continue,
                Action::DeleteMachine(id) => {
                    let fault = provider.delete(id).await.err().filter(|own| !matches!(own, Fault::Stale));
                    last = fault.map(|own| (own, Vec::new())).or(last);
                    continue;
                }
                Action::Ensure(keys) => {
                    last = provider
                        .ensure(keys)
                        .await
                        .err()
                        .map(|(fault, keys)| (fault, keys.to_vec()))
                        .or(last);
                    continue;
                }
            };
            // 429 is how a disruption budget says "not yet".
            if let Some(error) = outcome.err().filter(|own| !matches!(refusal(own), Some(404 | 409 | 429))) {
                record(true, "FailedStep", describe(&error));
            }
        }
        last
    }

    /// Undoes, for ever, the drains of pools that cannot: those that are deleted, since a pool has no
    /// finalizer, and those whose provider is out of reach.
    pub(super) async fn reopen_orphans(&self, loaded: &Gate) {
        let mut ticks = tokio::time::interval(self.period);
        loop {
            ticks.tick().await;
            if !loaded.is_open() || !self.context.leadership.is_leader() {
                continue;
            }
            let orphans = {
                let facts = &self.world.lock().await.facts;
                let is_orphan = |own: &views::Node| {
                    own.metadata.annotations.draining.as_deref().is_some_and(|pool| {
                        let mut machines =
                            facts.pools.get(pool).into_iter().flat_map(|own| &own.status.machines);
                        !machines.any(|machine| {
                            ledger::is_leaving(machine) && machine.provider_id == own.spec.provider_id
                        })
                    })
                };
                Vec::from_iter(
                    facts.nodes.iter().filter(|(_, (node, _))| is_orphan(node)).map(|(name, _)| name.clone()),
                )
            };
            for name in orphans {
                if let Err(error) = node_url(&name)
                    .patch::<IgnoredAny>(&self.context.client, Patch::Merge, &cordon(None))
                    .await
                {
                    tracing::warn!(node = &*name, error = describe(&error), "cannot uncordon a node");
                }
            }
        }
    }
}
