//! How watched objects change the scheduler's state.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{decode::FieldError, version::KubeVersion};

use super::{History, Scheduler, waking::Change};
use crate::{
    Json, Key, Kind, Pod, Report,
    cluster::Object,
    model::{Name, pod::Stage, pod_view::PodView, split_key},
    plugin::Event,
};

impl Scheduler {
    /// Stores an object from a watch, or without `json` removes it. One that cannot be read changes
    /// nothing.
    pub fn apply(&mut self, kind: Kind, key: &Key, json: Option<&str>) -> Result<(), FieldError> {
        self.store(key, self.simulator.read(kind, json.map(Json::Text))?);
        Ok(())
    }

    /// As `apply`, for an object that has been parsed already.
    pub fn apply_value(&mut self, kind: Kind, key: &Key, object: &Value) -> Result<(), FieldError> {
        self.store(key, self.simulator.read(kind, Some(Json::Value(object)))?);
        Ok(())
    }

    fn store(&mut self, key: &Key, object: Object) {
        let cluster = &mut self.simulator.cluster;
        cluster.forget_unused_selectors(self.queue.pods());

        match object {
            Object::Pod(Some(view)) => self.see_pod(key, view),
            Object::Pod(None) => self.forget(key),
            Object::Node(node) => {
                if let Some(node) = cluster.set_node(key, node)
                    && self.queue.has_waiting()
                {
                    self.waking.freed.insert(node, Change::Node);
                    self.announce(&Event::Node);
                    self.wake_nominees_of(key);
                }
            }
            Object::Approval(approval) => {
                for key in cluster.approvals.store(key, approval) {
                    self.retry_after_approval(&key);
                }
            }
            Object::Quota(quota) => {
                if cluster.quotas.store(key, quota) {
                    self.wake_gangs_short_of_pods(split_key(key).0);
                }
            }
            Object::DeviceClass(_) | Object::TaintRule(..) => {
                if cluster.store(key, object).is_some() {
                    self.queue.wake(|_, _| true);
                    self.reclassify_those(|pod| !pod.needs.extended.is_empty());
                }
            }
            Object::ResourceSlice(_) => {
                cluster.store(key, object);
                self.offer_freed_devices();
            }
            Object::ResourceClaim(_) => {
                let mut concerned = cluster.devices.concerned_by(key);
                cluster.store(key, object);
                concerned.extend(cluster.devices.concerned_by(key));
                concerned.dedup();

                self.offer_freed_devices();
                for pod in &concerned {
                    self.reconsider(pod);
                }
            }
            other => {
                let Some(event) = cluster.store(key, other) else {
                    return;
                };
                self.announce(&event);
                if matches!(event, Event::Namespace) && self.simulator.config.reads(Kind::Approval)
                {
                    self.reclassify_those(|pod| pod.namespace() == &**key);
                }
            }
        }
    }

    /// Every waiting pod is tried again under a new version.
    pub fn set_version(&mut self, version: KubeVersion) {
        if self.version() != version {
            self.simulator.set_version(version);
            self.queue.wake(|_, _| true);
        }
    }

    fn see_pod(&mut self, key: &Key, view: PodView) {
        let is_queued = self.histories.contains_key(key);
        let (pod, stage) = self.simulator.cluster.note_pod(key, view, is_queued);
        match stage {
            Stage::Bound(node) => self.see_bound(pod, &node),
            Stage::Pending {
                nominated,
                reported,
            } => self.see_pending(pod, nominated, reported),
            Stage::Finished => self.forget(key),
        }
    }

    /// Their node may have gone, or turned against them; they must then preempt elsewhere.
    fn wake_nominees_of(&mut self, node: &str) {
        for (pod, _) in self
            .simulator
            .cluster
            .nominees()
            .filter(|(_, nominated)| ***nominated == *node)
        {
            self.queue.activate(&pod.key);
        }
    }

    fn forget(&mut self, key: &Key) {
        self.dequeue(key);
        self.simulator.cluster.end_eviction(key);
        if self.simulator.cluster.placed(key).is_some() {
            self.simulator.cluster.note_claims_left(key);
        }
        self.unplace(key);
    }

    /// The pod no longer waits for a node.
    fn dequeue(&mut self, key: &Key) {
        if self.histories.remove(key).is_some() {
            self.simulator.cluster.approvals.by_endpoint.remove(key);
            if let Some(pod) = self.queue.get(key).cloned() {
                self.leave_gang(&pod);
            }
            self.queue.remove(key);
            self.simulator.cluster.devices.forget_waiting(key);
            self.unreserve(key);
        }
        self.withdraw(key);
    }

    pub(super) fn withdraw(&mut self, key: &str) {
        if let Some((pod, node)) = self.simulator.cluster.withdraw(key) {
            self.vacated(&pod, self.simulator.cluster.nodes.id(&node));
        }
    }

    pub(super) fn nominate(&mut self, pod: &Arc<Pod>, node: Option<Name>) {
        if self.simulator.cluster.nomination(&pod.key) != node.as_ref() {
            self.withdraw(&pod.key);
        }
        self.simulator.cluster.nominate(pod, node);
    }

    fn see_bound(&mut self, pod: Pod, node: &str) {
        self.dequeue(&pod.key);

        let mut is_newly_preempted = false;
        let is_news = match self.simulator.cluster.placed(&pod.key) {
            Some((known, id))
                if known.uid == pod.uid && **self.simulator.cluster.nodes.name(*id) == *node =>
            {
                if **known == pod {
                    return;
                }
                is_newly_preempted = pod.preempted && !known.preempted;
                !known.looks_same_to_others(&pod)
            }
            _ => true,
        };

        if is_news {
            self.unplace(&pod.key);
        } else {
            self.simulator.cluster.remove(&pod.key);
        }

        let pod = Arc::new(pod);
        self.simulator.cluster.place(Arc::clone(&pod), node);
        if is_news {
            self.announce(&Event::PodCame(&pod));
        }
        if is_newly_preempted {
            self.note_preempted(&pod);
        }
    }

    fn see_pending(&mut self, pod: Pod, nominated: Option<Name>, reported: Option<String>) {
        let key = pod.key.clone();
        let known = self
            .queue
            .get(&key)
            .filter(|known| known.uid == pod.uid)
            .cloned();

        let is_name_in_use =
            self.histories.contains_key(&key) || self.simulator.cluster.placed(&key).is_some();
        if known.is_none() && is_name_in_use {
            self.forget(&key);
        } else if self.reservations.contains_key(&key) {
            // The bind under way decides. Should it fail, the pod is tried as it is now.
            self.replace(known.as_deref(), Arc::new(pod));
            return;
        }

        if pod.terminating {
            self.dequeue(&key);
        } else if self.simulator.config.profile(pod.scheduler()).is_none() {
            // Another scheduler may be clearing a node for it, and we leave it the room.
            self.nominate(&Arc::new(pod), nominated);
        } else {
            self.enqueue(pod, known.as_deref(), nominated, reported);
        }
    }

    /// Queues a pod of ours, unless it is the `known` one with the nomination that we have for it.
    fn enqueue(
        &mut self,
        pod: Pod,
        known: Option<&Pod>,
        nominated: Option<Name>,
        reported: Option<String>,
    ) {
        let key = pod.key.clone();
        let history = self
            .histories
            .entry(key.clone())
            .or_insert_with(|| History {
                reported: reported.map(|message| Report {
                    reason: "Unschedulable",
                    message: message.into(),
                    nominated: nominated.clone(),
                }),
                ..History::default()
            });

        // Our own nomination stands until the status, which lags behind it, changes.
        let is_renominated = history.seen_nomination != nominated;
        history.seen_nomination.clone_from(&nominated);
        let ours = self.simulator.cluster.nomination(&key).cloned();
        let nomination = if is_renominated {
            nominated
        } else {
            ours.clone()
        };
        if known == Some(&pod) && nomination == ours {
            return;
        }
        if is_renominated && let Some(report) = &mut history.reported {
            report.nominated.clone_from(&nomination);
        }

        let pod = Arc::new(pod);
        self.nominate(&pod, nomination);
        self.replace(known, Arc::clone(&pod));
        if !pod.needs.gated {
            self.queue.activate(&key);
        }
    }

    fn replace(&mut self, known: Option<&Pod>, pod: Arc<Pod>) {
        if let Some(known) = known
            && known.group() != pod.group()
        {
            self.leave_gang(known);
        }

        self.join_gang(&pod);
        self.simulator.cluster.devices.note_waiting(&pod);
        let equivalence = self.equivalence(&pod);
        self.queue.hold(pod, equivalence);
    }
}
