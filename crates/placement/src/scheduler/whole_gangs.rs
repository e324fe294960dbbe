//! Evicts the rest of a gang that has asked for that, when any scheduler has preempted a member.

use std::sync::Arc;

use super::Scheduler;
use crate::{
    Decision, Outcome, Pod,
    cluster::{
        Cluster,
        groups::{staying_members, whole_gang},
    },
};

pub(super) struct BrokenGang {
    lost: Arc<Pod>,
    /// These ran beside it. Pods that come later are the gang's next run.
    rest: Vec<Arc<Pod>>,
}

impl BrokenGang {
    /// Forgets the members that are leaving anyway. Returns whether any is left.
    fn prune(&mut self, cluster: &Cluster) -> bool {
        self.rest.retain(|member| {
            cluster.placed(&member.key).is_some_and(|(pod, _)| {
                pod.uid == member.uid && !pod.terminating && !cluster.is_being_evicted(pod)
            })
        });
        !self.rest.is_empty()
    }
}

impl Scheduler {
    pub(super) fn note_preempted(&mut self, pod: &Arc<Pod>) {
        let cluster = &self.simulator.cluster;
        let Some(gang) = whole_gang(pod, cluster) else {
            return;
        };

        // A replica that does not lead never takes these out.
        self.broken_gangs.retain_mut(|broken| {
            broken.lost.group().as_ref() != Some(&gang) && broken.prune(cluster)
        });
        self.broken_gangs.push(BrokenGang {
            lost: Arc::clone(pod),
            rest: staying_members(&gang, cluster)
                .into_iter()
                .cloned()
                .collect(),
        });
    }

    pub(super) fn evict_broken_gangs(&mut self) {
        while let Some(mut broken) = self.broken_gangs.pop() {
            if !broken.prune(&self.simulator.cluster) {
                continue;
            }

            for member in &broken.rest {
                self.simulator.cluster.begin_eviction(&member.key);
            }
            self.outbox.push_back(Decision {
                pod: broken.lost,
                outcome: Outcome::EvictGang(broken.rest),
            });
        }
    }
}
