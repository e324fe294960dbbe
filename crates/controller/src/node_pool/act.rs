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
    Pool, Pools,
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
            let mut is_drained =
                node.is_some_and(|own| own.spec.unschedulable && own.spec.provider_id == machine.provider_id);
            let pods = Url::new("v1", "pods", "")
                .query("fieldSelector", &format!("spec.nodeName={},{LIVE_PODS}", machine.node));
            pods.list(client, |pod| {
                is_drained &= serde_json::from_value(pod).is_ok_and(|own: views::Pod| own.is_fixture())
            })
            .await?;
            drained.extend(is_drained.then(|| machine.provider_id.clone()));
        }
        Ok(drained)
    }

    /// Stops at a fault of the provider, and returns it with the keys that it concerns. What fails in
    /// the cluster is tried again by the next pass.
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
                Action::DeleteMachine(id) => match provider.delete(id).await {
                    Ok(()) | Err(Fault::Stale) => continue,
                    Err(fault) => return Some((fault, Vec::new())),
                },
                Action::Ensure(keys) => {
                    return provider.ensure(keys).await.err().map(|(fault, keys)| (fault, keys.to_vec()));
                }
            };
            // 429 is how a disruption budget says "not yet".
            if let Some(error) = outcome.err().filter(|own| !matches!(refusal(own), Some(404 | 409 | 429))) {
                record(true, "FailedStep", describe(&error));
            }
        }
        None
    }

    /// A pool has no finalizer, so a drain that it began may outlive it. This undoes such drains, for ever.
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
                    own.metadata
                        .annotations
                        .draining
                        .as_deref()
                        .is_some_and(|pool| !facts.pools.contains_key(pool))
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
                    tracing::warn!(
                        node = &*name,
                        error = describe(&error),
                        "cannot uncordon the node of a deleted pool"
                    );
                }
            }
        }
    }
}
