//! Which waiting pods an event wakes, and which of them wait together.

use rustc_hash::FxHashMap;

use super::Scheduler;
use crate::{
    Config, Key, Pod,
    cluster::{Cluster, NodeId},
    diagnosis::RejectedBy,
    filters::might_fit,
    plugin::Event,
    queue::Equivalence,
};

/// The nodes that may have gained room.
type FreedNodes = FxHashMap<NodeId, Change>;

/// What has happened on a node. The later variant may help all pods that the earlier one may.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    #[default]
    PodLeft,
    Node,
}

#[derive(Default)]
pub(super) struct Waking {
    /// No waiting pod has heard of these yet.
    pub freed: FreedNodes,
    /// These are being offered to the waiting pods in turn.
    offered: FreedNodes,
}

fn suits(
    nodes: &FreedNodes,
    pod: &Pod,
    rejected_by: RejectedBy,
    config: &Config,
    cluster: &Cluster,
) -> bool {
    let Some(profile) = config.profile(pod.scheduler()) else {
        return false;
    };
    let profile = &config.profiles[profile];

    let mut filters = profile.filters.iter().enumerate();
    let lacked_room =
        filters.any(|(id, filter)| rejected_by.has(id) && filter.plugin.filters_locally());
    let helpful = nodes
        .iter()
        .filter(|(_, change)| lacked_room || **change == Change::Node);
    might_fit(profile, pod, cluster, helpful.map(|(node, _)| *node))
}

impl Scheduler {
    /// A pod no longer holds, or waits for, room on a node.
    pub(super) fn vacated(&mut self, pod: &Pod, node: Option<NodeId>) {
        if let Some(node) = node
            && self.queue.has_waiting()
        {
            self.waking.freed.entry(node).or_default();
        }
        self.announce(&Event::PodLeft(pod));
    }

    pub(super) fn offer_freed_devices(&mut self) {
        let freed = self.simulator.cluster.devices.freed.drain();
        if self.queue.has_waiting() {
            for node in freed {
                self.waking.freed.entry(node).or_default();
            }
        }
    }

    /// One of the pod's claims has changed, so it may be like other pods now, or no longer held back.
    pub(super) fn reconsider(&mut self, key: &Key) {
        self.reclassify(key);

        if self
            .histories
            .get_mut(key)
            .is_some_and(|history| std::mem::take(&mut history.is_held_back))
            && !self.reservations.contains_key(key)
        {
            self.queue.activate(key);
        }
    }

    /// Wakes the pods that a plugin which looks beyond one node has rejected, if the event helps.
    pub(super) fn announce(&mut self, event: &Event<'_>) {
        self.gangs.note(event);
        self.queue.wake(|pod, rejected_by| {
            let Some(profile) = self.simulator.config.profile(pod.scheduler()) else {
                return false;
            };
            let mut filters = self.simulator.config.profiles[profile]
                .filters
                .iter()
                .enumerate();
            filters.any(|(id, filter)| {
                rejected_by.has(id) && filter.plugin.may_help(pod, event, &self.simulator.cluster)
            })
        });
    }

    /// Lines up the pods that might now fit on a node that has gained room.
    pub(super) fn offer_freed_room(&mut self) {
        if self.waking.freed.is_empty() {
            return;
        }
        self.gangs.offer_room_to_holder();

        let freed = std::mem::take(&mut self.waking.freed);
        self.queue.offer_room(|pod, rejected_by| {
            suits(
                &freed,
                pod,
                rejected_by,
                &self.simulator.config,
                &self.simulator.cluster,
            )
        });
        for (node, change) in freed {
            let offered = self.waking.offered.entry(node).or_default();
            *offered = change.max(*offered);
        }
    }

    /// Wakes the next pod that freed room may suit.
    pub(super) fn wake_for_room(&mut self) {
        self.offer_freed_room();

        let offered = &self.waking.offered;
        self.queue.wake_for_offer(|pod, rejected_by| {
            suits(
                offered,
                pod,
                rejected_by,
                &self.simulator.config,
                &self.simulator.cluster,
            )
        });
        if !self.queue.has_offers() {
            self.waking.offered.clear();
        }
    }

    pub(super) fn equivalence(&self, pod: &Pod) -> Equivalence {
        Equivalence {
            class: self.simulator.cluster.class_of(pod),
            team: self.simulator.cluster.shares.team_of(pod),
            awaits_approval: self.simulator.awaits_approval(pod),
            is_finishing: self.gangs.is_finishing(pod),
        }
    }

    pub(super) fn reclassify(&mut self, key: &str) {
        if let Some(pod) = self.queue.get(key) {
            self.queue.reclassify(key, self.equivalence(pod));
        }
    }

    pub(super) fn reclassify_those(&mut self, is_concerned: impl Fn(&Pod) -> bool) {
        let concerned = self.queue.pods().filter(|pod| is_concerned(pod));
        let keys: Vec<Key> = concerned.map(|pod| pod.key.clone()).collect();
        for key in &keys {
            self.reclassify(key);
        }
    }

    /// Parts the waiting pods that a new selector tells apart.
    pub(super) fn reclassify_by_new_selectors(&mut self) {
        let newly_read = self.simulator.cluster.classes.take_newly_read();
        if newly_read.size() > 0 {
            self.reclassify_those(|pod| newly_read.reads_any_of(&pod.labels));
        }
    }
}
