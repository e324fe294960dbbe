//! One try at seating a gang: its members are placed in the index one by one, and taken out again.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Gang, Planner, shortfall};
use crate::{
    ClaimPlan,
    cluster::{Class, NodeId},
    config::Enabled,
    diagnosis::{Blame, Diagnosis},
    filters::Filters,
    model::{Key, Name, pod::Pod},
    plugins::{
        preemption::{DefaultPreemption, GangVictims, running_gang},
        volume_binding::plan_claims,
    },
};

/// Where a gang's room may come from, beside what is free.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Means {
    FreeRoom,
    Eviction,
    /// Pods that end by themselves.
    Patience,
}

#[derive(Default)]
pub(crate) struct Plan {
    /// In the order in which they fit.
    pub seats: Vec<(Arc<Pod>, Name)>,
    pub victims: Vec<(Arc<Pod>, Name)>,
    /// Whether the gang can start now, whatever means the search had.
    pub is_ready: bool,
    pub(super) broken_budgets: usize,
    /// The gangs that the victims belong to.
    hit_gangs: Vec<Key>,
    claims: Vec<ClaimPlan>,
}

/// By shape: the nodes that are still worth waiting for, the nearest to having room last.
type Prospects = FxHashMap<(usize, usize), Vec<NodeId>>;

impl Gang {
    fn pin(&self, member: &Pod) -> Option<&Name> {
        if self.is_pinned {
            self.hints.get(&member.key)
        } else {
            None
        }
    }

    /// An optional member must not take the room that the search found for a pinned one.
    fn waits_for_pins(&self, plan: &Plan) -> bool {
        self.is_pinned && plan.seats.len() < self.needed
    }
}

impl Planner<'_> {
    /// The error is how many fit, and if `explains`, what is missing.
    pub(super) fn attempt(
        &mut self,
        gang: &Gang,
        order: &[Arc<Pod>],
        within: Option<&[NodeId]>,
        means: Means,
        explains: bool,
    ) -> Result<Plan, (usize, String)> {
        let (mut plan, mut left, mut prospects) =
            (Plan::default(), order.to_vec(), Prospects::default());
        plan.is_ready = true;
        // The second pass is for members that need another one near them.
        for (means, is_last) in [
            (Means::FreeRoom, false),
            (Means::FreeRoom, means == Means::FreeRoom),
            (means, true),
        ] {
            let mut unschedulable: FxHashSet<Class> = FxHashSet::default();
            let mut missed = Vec::new();
            for pod in left {
                // The other means cost far more, and are given up as soon as too many have missed.
                let is_wanted = means == Means::FreeRoom
                    || plan.seats.len() < gang.needed && missed.len() + gang.needed <= order.len();
                let class = self.cluster.classes.of(&pod);
                let pin = gang.pin(&pod).and_then(|name| self.cluster.nodes.id(name));

                let node = if let Some(pin) = pin {
                    self.find(
                        gang,
                        &pod,
                        Some(&[pin]),
                        means,
                        &mut plan,
                        &mut Prospects::default(),
                    )
                } else if is_wanted
                    && !unschedulable.contains(&class)
                    && !gang.waits_for_pins(&plan)
                {
                    self.find(gang, &pod, within, means, &mut plan, &mut prospects)
                } else {
                    None
                };

                match node {
                    Some(node) => self.seat(&pod, node, &mut plan),
                    None => {
                        unschedulable.insert(class);
                        missed.push(pod);
                    }
                }
            }
            left = missed;
            if is_last {
                break;
            }
        }
        let absent = gang.needed.saturating_sub(plan.seats.len());
        let problem = match absent {
            0 if means == Means::Patience => {
                plan.is_ready &= self.lack_of_resources(gang, &plan.seats, within).is_none();
                self.lack_of_resources(gang, &[], within)
            }
            0 => self.lack_of_resources(gang, &plan.seats, within),
            _ if explains => Some(self.lack_of_room(&left[left.len().saturating_sub(absent)..])),
            _ => Some(String::new()),
        };
        plan.seats
            .iter()
            .for_each(|(pod, _)| _ = self.cluster.remove(&pod.key));
        plan.victims
            .iter()
            .for_each(|(pod, node)| _ = self.cluster.place(Arc::clone(pod), node));
        self.cluster.release(&plan.claims);
        match problem {
            Some(why) => Err((plan.seats.len(), why)),
            None => Ok(plan),
        }
    }

    fn seat(&mut self, pod: &Arc<Pod>, node: NodeId, plan: &mut Plan) {
        let (name, cluster) = (self.cluster.nodes.name(node).clone(), &mut *self.cluster);
        let claims = plan_claims(pod, node, cluster);
        cluster.promise(&claims, &name);
        cluster.place(Arc::clone(pod), &name);
        plan.claims.extend(claims);
        plan.seats.push((Arc::clone(pod), name));
    }

    fn find(
        &mut self,
        gang: &Gang,
        pod: &Pod,
        within: Option<&[NodeId]>,
        means: Means,
        plan: &mut Plan,
        prospects: &mut Prospects,
    ) -> Option<NodeId> {
        let (profile, cluster) = (self.profile, &*self.cluster);
        let filters = Filters::prepare(profile, pod, cluster).ok()?;
        let is_allowed = |node: &NodeId| {
            cluster.nodes.get(*node).is_some() && within.is_none_or(|own| own.contains(node))
        };
        let hinted = gang
            .hints
            .get(&pod.key)
            .and_then(|name| cluster.nodes.id(name))
            .filter(is_allowed);
        let free = hinted
            .filter(|node| filters.check(*node, &[]).is_none())
            .or_else(|| self.cycle.best(profile, &filters, within));
        if free.is_some() || means == Means::FreeRoom {
            return free;
        }
        plan.is_ready = false;
        let curable = || {
            let all = within.map_or_else(
                || Vec::from_iter(cluster.nodes.present().ones()),
                <[NodeId]>::to_vec,
            );
            Vec::from_iter(all.into_iter().filter(|node| {
                filters
                    .check(*node, &[])
                    .is_some_and(|(_, own)| own.curable)
            }))
        };
        if means == Means::Patience {
            let nearest = prospects.entry(pod.build()).or_insert_with(|| {
                let mut nodes = curable();
                let lacking = |node: &NodeId| -> f64 {
                    let share = |(name, amount): (&str, i64)| {
                        (1.0 - cluster.ledger.column(name)[*node].free() as f64 / amount as f64)
                            .max(0.0)
                    };
                    pod.footprint.requests.real().map(share).sum()
                };
                let kept: FxHashSet<&Name> = gang.hints.values().collect();
                nodes.sort_by_cached_key(|node| {
                    (
                        std::cmp::Reverse((lacking(node) * 1e6) as i64),
                        kept.contains(cluster.nodes.name(*node)),
                    )
                });
                nodes
            });
            while let Some(&node) = nearest.last() {
                let others = cluster.nodes.pods(node).iter().map(|own| &**own);
                let passing: Vec<&Pod> = others
                    .filter(|own| {
                        !own.footprint.is_fixture && own.group().as_ref() != Some(&gang.key)
                    })
                    .collect();
                if filters.check(node, &passing).is_none() {
                    return Some(node);
                }
                nearest.pop();
            }
            return None;
        }
        let preemption = Enabled::find::<DefaultPreemption>(&profile.post_filters)
            .filter(|_| !pod.needs.never_preempts)?;
        let gangs = GangVictims {
            breakable: gang.breakable.as_deref(),
            broken: &plan.hit_gangs,
        };
        let candidate = preemption
            .search(
                &filters,
                &curable(),
                &gangs,
                &mut self.cycle.random,
                &mut Blame::default(),
            )
            .ok()?;
        drop(filters);

        plan.broken_budgets += candidate.broken_budgets;
        for victim in candidate.victims {
            if let Some(key) =
                running_gang(&victim, self.cluster).filter(|key| !plan.hit_gangs.contains(key))
            {
                plan.hit_gangs.push(key);
            }
            self.cluster.remove(&victim.key);
            plan.victims
                .push((victim, self.cluster.nodes.name(candidate.node).clone()));
        }
        Some(candidate.node)
    }

    /// Why these members found no room, while the others hold theirs.
    fn lack_of_room(&self, absent: &[Arc<Pod>]) -> String {
        let (mut diagnoses, mut missing) = (
            FxHashMap::<Class, Diagnosis>::default(),
            BTreeMap::<&str, i64>::new(),
        );
        for pod in absent {
            // Members that each have a claim are all of different classes; one stands for the rest.
            let class = self
                .cluster
                .classes
                .of(if diagnoses.len() < 8 { pod } else { &absent[0] });
            let diagnosis = diagnoses.entry(class).or_insert_with(|| {
                match Filters::prepare(self.profile, pod, self.cluster) {
                    Ok(filters) => Diagnosis::of(&filters, self.profile),
                    Err(refusal) => Diagnosis::of_refusal(&refusal, self.cluster),
                }
            });
            for (resource, amount) in pod
                .footprint
                .requests
                .real()
                .filter(|(name, _)| diagnosis.lacking.iter().any(|own| own == name))
            {
                missing
                    .entry(resource)
                    .and_modify(|sum| *sum = sum.saturating_add(amount))
                    .or_insert(amount);
            }
        }
        let next = absent
            .first()
            .and_then(|pod| diagnoses.get(&self.cluster.classes.of(pod)))
            .map(ToString::to_string)
            .unwrap_or_default();
        shortfall(&missing).map_or_else(
            || format!("for the next pod, {next}"),
            |text| format!("{text} For the next pod, {next}"),
        )
    }
}
