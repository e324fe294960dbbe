//! Carries out a pool's actions.

use std::collections::HashSet;

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    resources,
    v1alpha1::{MachinePhase, REPLACING},
};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
    watch::{Key, LIVE_PODS, split_key},
};

use super::{
    Pool, Pools,
    action::{Action, Eviction},
    provider::{Fault, Provider},
    views,
};
use crate::{context::Subject, event::Event};

/// A provider's fault, with the keys of the requests that it concerns. A deletion has none.
pub struct FailedAction {
    pub fault: Fault,
    pub keys: Vec<String>,
}

pub fn node_url(name: &str) -> Url {
    Url::all(resources::NODES).join(name)
}

impl Pools {
    /// The provider IDs of the nodes that are drained. This asks the API server itself, since the
    /// watch may not show a pod that was bound just before the cordon.
    pub(super) async fn drained(&self, pool: &Pool) -> ApiResult<HashSet<String>> {
        let client = &self.context.client;
        let mut drained = HashSet::new();

        for machine in &pool.status.machines {
            if machine.phase != MachinePhase::Draining {
                continue;
            }
            let Some(node) = node_url(&machine.node).get::<views::Node>(client).await? else {
                continue;
            };
            if !node.spec.unschedulable || node.spec.provider_id != machine.provider_id {
                continue;
            }

            let on_node = format!("spec.nodeName={},{LIVE_PODS}", machine.node);
            let url = Url::all(resources::PODS).query("fieldSelector", &on_node);
            let pods = url.list_as::<views::Pod>(client).await?;
            if pods.iter().all(views::Pod::is_fixture) {
                drained.insert(machine.provider_id.clone());
            }
        }
        Ok(drained)
    }

    /// Returns the provider's last fault. One failure stops no other action, and the next pass
    /// tries it again.
    pub(super) async fn carry_out(
        &self,
        pool: &Pool,
        provider: &Provider,
        actions: &[Action],
    ) -> Option<FailedAction> {
        let mut last: Option<FailedAction> = None;
        for action in actions {
            let is_provider_silent = last
                .as_ref()
                .is_some_and(|failed| matches!(failed.fault, Fault::Unknown(_)));

            match action {
                // A provider that does not answer is asked once in a pass.
                Action::DeleteMachine(_) if is_provider_silent => {}
                Action::DeleteMachine(id) => match provider.delete(id).await {
                    Ok(()) | Err(Fault::Stale) => {}
                    Err(fault) => {
                        last = Some(FailedAction {
                            fault,
                            keys: Vec::new(),
                        })
                    }
                },
                Action::Ensure(keys) => {
                    if let Err((fault, keys)) = provider.ensure(keys).await {
                        last = Some(FailedAction {
                            fault,
                            keys: keys.to_vec(),
                        });
                    }
                }
                _ => {
                    // "Too many requests" is how a disruption budget says "not yet".
                    if let Err(error) = self.change_cluster(pool, action).await
                        && !error.is_outdated()
                        && !matches!(error, ApiError::TooManyRequests(_))
                    {
                        self.record(pool, Event::warning("FailedStep", error.to_string()));
                    }
                }
            }
        }
        last
    }

    pub(super) fn record(&self, pool: &Pool, event: Event) {
        let key = Key::from(&*pool.metadata.name);
        let subject = Subject {
            resource: resources::NODE_POOLS,
            key: &key,
            uid: &pool.metadata.uid,
        };
        self.context.record(subject, event);
    }

    async fn change_cluster(&self, pool: &Pool, action: &Action) -> ApiResult<()> {
        let client = &self.context.client;
        match action {
            Action::PatchNode(name, patch) => {
                node_url(name)
                    .patch::<Value>(client, Patch::Merge, patch)
                    .await?;
            }
            Action::Replace { replica_set, node } => {
                replace(client, replica_set, Some(node)).await?
            }
            Action::DeleteNode(name, uid) => {
                node_url(name).delete(client, json!({"uid": uid})).await?;
                let note = format!("{name}: its machine is gone");
                self.record(pool, Event::normal("DeletedNode", note));
            }
            Action::Evict { now, later } => {
                // An admission webhook can refuse an eviction too, and only a dry run shows that.
                for eviction in now.iter().chain(later) {
                    self.evict(eviction, &["All"]).await?;
                }

                for eviction in now {
                    self.evict(eviction, &[]).await?;
                    let note = format!("evicted the pod {}", eviction.pod);
                    self.record(pool, Event::normal("Evicted", note));
                    if let Some(replica_set) = &eviction.replica_set {
                        replace(client, replica_set, None).await?;
                    }
                }
            }
            Action::DeleteMachine(_) | Action::Ensure(_) => {}
        }
        Ok(())
    }

    async fn evict(&self, eviction: &Eviction, dry_run: &[&str]) -> ApiResult<()> {
        let (namespace, name) = split_key(&eviction.pod);
        let body = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {"uid": eviction.uid}, "dryRun": dry_run},
        });

        let mut url = Url::within(resources::PODS, namespace)
            .join(name)
            .join("eviction");
        // Admission webhooks learn of a dry run only from the query.
        for stage in dry_run {
            url = url.query("dryRun", stage);
        }

        url.post::<IgnoredAny>(&self.evictor, &body).await?;
        Ok(())
    }
}

/// Asks a ReplicaSet's Rollout for a second pod while `node` is drained, or withdraws that.
pub async fn replace(client: &Client, replica_set: &str, node: Option<&str>) -> ApiResult<()> {
    let (namespace, name) = split_key(replica_set);
    let patch = json!({"metadata": {"annotations": {REPLACING: node}}});
    let url = Url::within(resources::REPLICA_SETS, namespace).join(name);
    url.patch::<IgnoredAny>(client, Patch::Merge, &patch)
        .await
        .map(drop)
}
