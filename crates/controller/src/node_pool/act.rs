//! Carries out a pool's actions.

use std::collections::HashSet;

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::v1alpha1::{MachinePhase, REPLACING};
use windlass_service::{
    client::{describe, refusal},
    rest::{Patch, Url},
    watch::{Key, LIVE_PODS, split_key},
};

use super::{
    Pool, Pools,
    action::{Action, Eviction},
    provider::{Fault, Provider},
    views,
};
use crate::context::Failed;

pub fn node_url(name: &str) -> Url {
    Url::new("v1", "nodes", "").join(name)
}

impl Pools {
    /// Asks the API server itself, since the watch may not show a pod that was bound just before the cordon.
    pub(super) async fn drained(&self, pool: &Pool) -> Result<HashSet<String>, Failed> {
        let (client, mut drained) = (&self.context.client, HashSet::new());
        for machine in pool
            .status
            .machines
            .iter()
            .filter(|own| own.phase == MachinePhase::Draining)
        {
            let node = node_url(&machine.node).get::<views::Node>(client).await?;
            let is_cordoned = node.is_some_and(|own| {
                own.spec.unschedulable && own.spec.provider_id == machine.provider_id
            });
            let pods = Url::new("v1", "pods", "").query(
                "fieldSelector",
                &format!("spec.nodeName={},{LIVE_PODS}", machine.node),
            );
            if is_cordoned
                && pods
                    .list_as(client)
                    .await?
                    .iter()
                    .all(views::Pod::is_fixture)
            {
                drained.insert(machine.provider_id.clone());
            }
        }
        Ok(drained)
    }

    /// Returns the provider's last fault, with the keys that it concerns. One failure stops no other
    /// action, and the next pass tries it again.
    pub(super) async fn carry_out(
        &self,
        pool: &Pool,
        provider: &Provider,
        actions: &[Action],
    ) -> Option<(Fault, Vec<String>)> {
        let mut last = None;
        for action in actions {
            match action {
                // A provider that does not answer is asked once in a pass.
                Action::DeleteMachine(_) if matches!(last, Some((Fault::Unknown(_), _))) => {}
                Action::DeleteMachine(id) => match provider.delete(id).await {
                    Ok(()) | Err(Fault::Stale) => {}
                    Err(fault) => last = Some((fault, Vec::new())),
                },
                Action::Ensure(keys) => {
                    if let Err((fault, keys)) = provider.ensure(keys).await {
                        last = Some((fault, keys.to_vec()));
                    }
                }
                _ => match self.change_cluster(pool, action).await {
                    // 429 is how a disruption budget says "not yet".
                    Err(error) if !matches!(refusal(&error), Some(404 | 409 | 429)) => {
                        self.record(pool, true, "FailedStep", describe(&error));
                    }
                    _ => {}
                },
            }
        }
        last
    }

    pub(super) fn record(&self, pool: &Pool, is_warning: bool, reason: &'static str, note: String) {
        let key = Key::from(&*pool.metadata.name);
        self.context.record(
            ("NodePool", &key, &pool.metadata.uid),
            is_warning,
            reason,
            note,
        );
    }

    async fn change_cluster(&self, pool: &Pool, action: &Action) -> kube::Result<()> {
        let client = &self.context.client;
        match action {
            Action::PatchNode(name, patch) => drop(
                node_url(name)
                    .patch::<Value>(client, Patch::Merge, patch)
                    .await?,
            ),
            Action::Replace { replica_set, node } => {
                replace(&self.context.client, replica_set, Some(node)).await?
            }
            Action::DeleteNode(name, uid) => {
                node_url(name).delete(client, json!({"uid": uid})).await?;
                self.record(
                    pool,
                    false,
                    "DeletedNode",
                    format!("{name}: its machine is gone"),
                );
            }
            Action::Evict { now, later } => {
                // An admission webhook can refuse an eviction too, and only a dry run shows that.
                for eviction in now.iter().chain(later) {
                    self.evict(eviction, &["All"]).await?;
                }
                for eviction in now {
                    self.evict(eviction, &[]).await?;
                    self.record(
                        pool,
                        false,
                        "Evicted",
                        format!("evicted the pod {}", eviction.pod),
                    );
                    if let Some(replica_set) = &eviction.replica_set {
                        replace(&self.context.client, replica_set, None).await?;
                    }
                }
            }
            Action::DeleteMachine(_) | Action::Ensure(_) => {}
        }
        Ok(())
    }

    async fn evict(
        &self,
        Eviction { pod, uid, .. }: &Eviction,
        dry_run: &[&str],
    ) -> kube::Result<()> {
        let (namespace, name) = split_key(pod);
        let options = json!({"preconditions": {"uid": uid}, "dryRun": dry_run});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options});
        let url = Url::new("v1", "pods", namespace)
            .join(name)
            .join("eviction");
        // Admission webhooks learn of a dry run only from the query.
        let url = dry_run
            .iter()
            .fold(url, |url, stage| url.query("dryRun", stage));
        url.post::<IgnoredAny>(&self.evictor, &eviction)
            .await
            .map(drop)
    }
}

/// Asks a ReplicaSet's Rollout for a second pod while `node` is drained, or withdraws that.
pub async fn replace(client: &Client, replica_set: &str, node: Option<&str>) -> kube::Result<()> {
    let (namespace, name) = split_key(replica_set);
    let patch = json!({"metadata": {"annotations": {REPLACING: node}}});
    let url = Url::new("apps/v1", "replicasets", namespace).join(name);
    url.patch::<IgnoredAny>(client, Patch::Merge, &patch)
        .await
        .map(drop)
}
