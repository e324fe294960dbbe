//! Whether all of a node's pods can be evicted, and in which order. Pure.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use windlass_api::v1alpha1::MachinePhase;
use windlass_client::watch::Key;
use windlass_placement::eviction::{Health, Prediction, predict};

use super::{
    action::{Action, Eviction},
    workloads::Revision,
    world::{Facts, Resident},
};

pub struct Drain<'a> {
    facts: &'a Facts,
    node: &'a str,
    /// The pods that have yet to be evicted.
    pods: Vec<&'a Resident>,
}

impl<'a> Drain<'a> {
    pub fn of(facts: &'a Facts, node: &'a str) -> Self {
        let mut pods = Vec::new();
        if !node.is_empty() {
            pods.extend(facts.residents_on(node).filter(|pod| !pod.is_leaving));
        }
        Self { facts, node, pods }
    }

    fn verdict(&self, pod: &Resident) -> Prediction<'a> {
        predict(
            &pod.draft,
            pod.health,
            self.facts.workloads.budgets_in(pod.draft.namespace()),
        )
    }

    /// The pod's ReplicaSet, if another pod must run before this one goes.
    fn replaced_first(&self, pod: &Resident) -> Option<&'a Revision> {
        let (revision, rollout) = self.facts.workloads.rollout_of(&pod.owner)?;
        (rollout.wants_replacement_first() && pod.health == Health::Ready).then_some(revision)
    }

    /// The pods that need room elsewhere. One whose replacement has been started needs no more.
    pub fn homeless(&self) -> Vec<&'a Resident> {
        let has_replacement = |pod: &Resident| {
            self.replaced_first(pod)
                .is_some_and(|revision| revision.replacing.is_some())
        };
        self.pods
            .iter()
            .copied()
            .filter(|pod| !has_replacement(pod))
            .collect()
    }

    /// When the newest pod was created, by the API server's clock.
    pub fn newest_pod(&self) -> Option<Timestamp> {
        self.pods.iter().filter_map(|pod| pod.created).max()
    }

    pub fn newcomer(&self, newest_known: Timestamp) -> Option<&'a Key> {
        self.pods
            .iter()
            .find(|pod| pod.created > Some(newest_known))
            .map(|pod| &pod.draft.key)
    }

    /// A pod that must not or cannot be evicted, however long we wait.
    pub fn obstacle(&self) -> Option<String> {
        for pod in &self.pods {
            let key = &pod.draft.key;
            if let Some(pin) = &pod.pin {
                return Some(format!("the pod {key} {pin}"));
            }

            let owner = self.facts.workloads.owner(&pod.owner);
            if owner.is_some_and(|owner| owner.names_a_node) {
                return Some(format!(
                    "the pod {key} has nodeName in its template, and would come back"
                ));
            }

            if let verdict @ Prediction::Ambiguous(_) = self.verdict(pod) {
                return Some(format!("the pod {key} cannot be evicted: {verdict}"));
            }
        }
        None
    }

    /// A Rollout whose update an eviction would disturb.
    pub fn updating_rollout(&self) -> Option<String> {
        let mut rollouts = self
            .pods
            .iter()
            .filter_map(|pod| self.facts.workloads.rollout_of(&pod.owner));
        let (revision, _) = rollouts.find(|(_, rollout)| rollout.is_updating())?;
        Some(format!("the Rollout {} is updating", revision.rollout))
    }

    /// A pod whose controller lacks others already, and so may be unable to replace this one.
    pub fn short_owner(&self) -> Option<String> {
        self.pods.iter().find_map(|pod| {
            let wanted = self.facts.workloads.owner(&pod.owner)?.replicas;
            let placed = self.facts.placed.get(&pod.owner).copied().unwrap_or(0);
            (placed < wanted).then(|| {
                format!(
                    "the controller of the pod {} has only {placed} of its {wanted} pods on nodes",
                    pod.draft.key
                )
            })
        })
    }

    /// The pods whose replacement must find room while they still run.
    pub fn needing_surge(&self) -> Vec<&'a Resident> {
        self.homeless()
            .into_iter()
            .filter(|pod| self.replaced_first(pod).is_some())
            .collect()
    }

    /// What a drain that is under way waits for.
    pub fn delay(&self) -> Option<String> {
        let is_unreplaced = |pod: &&&Resident| {
            self.replaced_first(pod)
                .is_some_and(|revision| revision.available < 2)
        };
        let unreplaced = self.pods.iter().find(is_unreplaced);
        let unreplaced = unreplaced.map(|pod| {
            format!(
                "the replacement of the pod {} is not available",
                pod.draft.key
            )
        });
        self.short_owner()
            .or(unreplaced)
            .or_else(|| self.spent_budget())
    }

    /// A budget that keeps the drain from beginning.
    pub fn spent_budget(&self) -> Option<String> {
        self.pods.iter().find_map(|pod| match self.verdict(pod) {
            Prediction::Refused(_, budget)
                if self.replaced_first(pod).is_some() && budget.yields_to_another_pod() =>
            {
                None
            }
            verdict @ Prediction::Refused(..) => Some(verdict.to_string()),
            _ => None,
        })
    }

    /// What could stall the drain goes first, so that no other pod is evicted in vain: replacements
    /// that must start, and then the pods of budgets that cannot spare them all at once.
    pub fn next_actions(&self) -> Vec<Action> {
        let singles = self.pods.iter().filter_map(|pod| self.replaced_first(pod));
        let unreplaced = Vec::from_iter(singles.filter(|revision| revision.available < 2));
        if !unreplaced.is_empty() {
            let unasked = unreplaced
                .into_iter()
                .filter(|revision| revision.replacing.is_none());
            let ask = |revision: &Revision| Action::Replace {
                replica_set: revision.key.clone(),
                node: self.node.to_owned(),
            };
            return unasked.map(ask).collect();
        }

        if self.short_owner().is_some() {
            return Vec::new();
        }

        self.next_evictions().into_iter().collect()
    }

    /// Returns `None` while a budget refuses any of the pods.
    fn next_evictions(&self) -> Option<Action> {
        let mut draws = HashMap::<&Key, usize>::new();
        let mut within_budget = Vec::new();
        let mut beyond_budget = Vec::new();
        let mut scarce_budgets = Vec::new();
        for pod in &self.pods {
            match self.verdict(pod) {
                Prediction::Refused(..) | Prediction::Ambiguous(_) => return None,
                Prediction::Free => within_budget.push((None, *pod)),
                Prediction::Allowed(key, budget) => {
                    let drawn = draws.entry(key).or_default();
                    *drawn += 1;
                    if *drawn <= budget.allowance() {
                        within_budget.push((Some(key), *pod));
                    } else {
                        scarce_budgets.push(key);
                        beyond_budget.push(*pod);
                    }
                }
            }
        }

        let mut now = Vec::new();
        let mut later = Vec::new();
        let mut owners = HashSet::new();
        for (budget, pod) in within_budget {
            let goes_first = scarce_budgets.is_empty()
                || budget.is_some_and(|key| scarce_budgets.contains(&key));
            // A controller loses one pod at a time. A quota or a policy may refuse its new pods,
            // which only the first replacement shows.
            let has_owner = self.facts.workloads.owner(&pod.owner).is_some();
            if goes_first && (!has_owner || owners.insert(&pod.owner)) {
                now.push(self.eviction(pod));
            } else {
                later.push(self.eviction(pod));
            }
        }
        later.extend(beyond_budget.into_iter().map(|pod| self.eviction(pod)));

        if now.is_empty() {
            return None;
        }
        Some(Action::Evict { now, later })
    }

    fn eviction(&self, pod: &Resident) -> Eviction {
        let revision = self
            .facts
            .workloads
            .rollout_of(&pod.owner)
            .map(|(revision, _)| revision);
        let replaced = revision.filter(|revision| revision.replacing.is_some());
        Eviction {
            pod: pod.draft.key.clone(),
            uid: pod.draft.uid.clone(),
            replica_set: replaced.map(|revision| revision.key.clone()),
        }
    }
}

/// The ReplicaSets that were asked for a second pod by a drain that is over.
pub fn finished_replacements(facts: &Facts) -> Vec<Key> {
    let is_draining = |node: &str| {
        facts
            .machines()
            .any(|machine| machine.phase == MachinePhase::Draining && machine.node == node)
    };

    let mut replica_sets = Vec::new();
    for (uid, revision) in facts.workloads.revisions() {
        let Some(node) = &revision.replacing else {
            continue;
        };
        if !is_draining(node)
            || Drain::of(facts, node)
                .pods
                .iter()
                .all(|pod| *pod.owner != *uid)
        {
            replica_sets.push(revision.key.clone());
        }
    }
    replica_sets
}
