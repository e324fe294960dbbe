//! How watched objects change the scheduler's state.

use std::sync::Arc;

use windlass_api::{decode::FieldError, v1alpha1::spec_hash, version::KubeVersion};

use super::{History, Scheduler, waking::Change};
use crate::{
    Key, Kind, Pod, Report,
    cluster::parse,
    model::{Name, excerpt::excerpt, node::Node, pod::Stage, pod_view::PodView, split_key},
    plugin::Event,
};

impl Scheduler {
    /// Stores an object, or without `json` removes it. One that cannot be read changes nothing.
    pub fn apply(&mut self, kind: Kind, key: &Key, json: Option<&str>) -> Result<(), FieldError> {
        self.forget_unused_selectors();
        match kind {
            Kind::Pod => match self.read_pod(key, json)? {
                Some((pod, Stage::Bound(node))) => self.see_bound(pod, &node),
                Some((
                    pod,
                    Stage::Pending {
                        nominated,
                        reported,
                    },
                )) => self.see_pending(pod, nominated, reported),
                Some((_, Stage::Finished)) | None => self.forget(key),
            },
            Kind::Node => {
                let node = self.read_node(json)?;
                if let Some(node) = self.cluster.set_node(key, node)
                    && self.queue.has_waiting()
                {
                    self.waking.freed.insert(node, Change::Node);
                    self.announce(&Event::Node);
                    self.wake_nominees_of(key);
                }
            }
            Kind::Approval => {
                for key in self.approvals.store(key, parse(json)?) {
                    self.retry_after_approval(&key);
                }
            }
            Kind::Quota => {
                if self.cluster.quotas.store(key, parse(json)?) {
                    self.wake_gangs_short_of_pods(split_key(key).0);
                }
            }
            Kind::DeviceClass => {
                if self.cluster.platform.store_device_class(key, parse(json)?) {
                    self.reconsider_all();
                }
            }
            other => {
                if let Some(event) = self.cluster.set_object(other, key, json)? {
                    self.announce(&event);
                    if kind == Kind::Namespace && self.config.reads(Kind::Approval) {
                        self.reclassify_those(|pod| pod.namespace() == &**key);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn version(&self) -> KubeVersion {
        self.cluster.platform.version
    }

    /// The version is the newest until this is called. Pods that are being resized keep their
    /// count until they change.
    pub fn set_version(&mut self, version: KubeVersion) {
        if std::mem::replace(&mut self.cluster.platform.version, version) != version {
            self.reconsider_all();
        }
    }

    fn reconsider_all(&mut self) {
        self.cluster.touch_all();
        self.queue.wake(|_, _| true);
    }

    fn read_pod(
        &mut self,
        key: &Key,
        json: Option<&str>,
    ) -> Result<Option<(Pod, Stage)>, FieldError> {
        let Some((view, json)) = parse::<PodView>(json)?.zip(json) else {
            return Ok(None);
        };
        let view = view.with_excerpt(json, &self.config.reach.pod);
        let (mut pod, stage) =
            Pod::read(key.clone(), view, self.version(), &mut self.cluster.pools);
        if matches!(stage, Stage::Pending { .. }) {
            pod.spec_hash = self.hash_for_approval(json)?;
        }

        self.cluster.classes.note_pod(&pod);
        if !self.histories.contains_key(key) && self.cluster.placed(key).is_none() {
            self.cluster.demand.note(&pod.footprint.requests);
        }
        Ok(Some((pod, stage)))
    }

    /// Reads a pod as if it had just been created with no node. Also returns the node it named.
    pub(crate) fn read_as_new(
        &mut self,
        key: &Key,
        json: &str,
    ) -> Result<(Pod, Option<String>), FieldError> {
        let mut view = parse::<PodView>(Some(json))?.unwrap_or_default();
        let named_node = view.renew();
        let view = view.with_excerpt(json, &self.config.reach.pod);

        let (mut pod, _) = Pod::read(key.clone(), view, self.version(), &mut self.cluster.pools);
        pod.spec_hash = self.hash_for_approval(json)?;
        Ok((pod, named_node))
    }

    pub(crate) fn read_node(&self, json: Option<&str>) -> Result<Option<Node>, FieldError> {
        let Some((mut node, json)) = parse::<Node>(json)?.zip(json) else {
            return Ok(None);
        };
        node.excerpt = excerpt(json, &self.config.reach.node);
        Ok(Some(node))
    }

    fn hash_for_approval(&self, json: &str) -> Result<Option<Arc<str>>, FieldError> {
        if !self.config.reads(Kind::Approval) {
            return Ok(None);
        }
        Ok(parse(Some(json))?.map(|pod| spec_hash(&pod).into()))
    }

    /// Their node may have gone, or turned against them; they must then preempt elsewhere.
    fn wake_nominees_of(&mut self, node: &str) {
        for (pod, _) in self
            .cluster
            .nominees()
            .filter(|(_, nominated)| ***nominated == *node)
        {
            self.queue.activate(&pod.key);
        }
    }

    fn forget(&mut self, key: &Key) {
        self.dequeue(key);
        self.evicting.remove(key);
        self.unplace(key);
    }

    /// The pod no longer waits for a node.
    fn dequeue(&mut self, key: &Key) {
        if self.histories.remove(key).is_some() {
            if let Some(pod) = self.queue.get(key).cloned() {
                self.leave_gang(&pod);
            }
            self.queue.remove(key);
            self.unreserve(key);
        }
        self.withdraw(key);
    }

    pub(super) fn withdraw(&mut self, key: &str) {
        if let Some((pod, node)) = self.cluster.withdraw(key) {
            self.vacated(&pod, self.cluster.nodes.id(&node));
        }
    }

    pub(super) fn nominate(&mut self, pod: &Arc<Pod>, node: Option<Name>) {
        if self.cluster.nomination(&pod.key) != node.as_ref() {
            self.withdraw(&pod.key);
        }
        self.cluster.nominate(pod, node);
    }

    fn see_bound(&mut self, pod: Pod, node: &str) {
        self.dequeue(&pod.key);

        let is_news = match self.cluster.placed(&pod.key) {
            Some((known, id))
                if known.uid == pod.uid && **self.cluster.nodes.name(*id) == *node =>
            {
                if **known == pod {
                    return;
                }
                !known.looks_same_to_others(&pod)
            }
            _ => true,
        };

        if is_news {
            self.unplace(&pod.key);
        } else {
            self.cluster.remove(&pod.key);
        }

        let pod = Arc::new(pod);
        self.cluster.place(Arc::clone(&pod), node);
        if is_news {
            self.announce(&Event::PodCame(&pod));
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
            self.histories.contains_key(&key) || self.cluster.placed(&key).is_some();
        if known.is_none() && is_name_in_use {
            self.forget(&key);
        } else if self.reservations.contains_key(&key) {
            // The bind under way decides. Should it fail, the pod is tried as it is now.
            self.replace(known.as_deref(), Arc::new(pod));
            return;
        }

        if pod.terminating {
            self.dequeue(&key);
        } else if self.config.profile(pod.scheduler()).is_none() {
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
        let ours = self.cluster.nomination(&key).cloned();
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
        let equivalence = self.equivalence(&pod);
        self.queue.hold(pod, equivalence);
    }
}
