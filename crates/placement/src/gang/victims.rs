//! Choosing victims so that as few running gangs as can be are broken.
//!
//! Member by member, the cheapest node may belong to another gang each time. So the gang is planned
//! again with only some gangs open to eviction, and ever fewer of them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{
    Gang, Planner,
    plan::{Means, Plan},
};
use crate::{
    cluster::groups::{placed, running_gang},
    model::Key,
    precedence::VictimPolicy,
};

/// How many pairs of a member and a node the plans after the first may look at.
const EFFORT: usize = 2_000_000;
const MIN_PLANS: usize = 16;
const MAX_PLANS: usize = 1024;

/// What evicting all of a running gang would give.
#[derive(Default)]
struct Yield {
    /// The room, in thousandths of what a waiting member requests.
    room: i64,
    priority: i32,
}

impl Planner<'_> {
    /// How many more times the gang can be planned within [`EFFORT`].
    pub(super) fn affordable_plans(&self, gang: &Gang) -> usize {
        EFFORT / (self.cluster.nodes.count() * gang.needed).max(1)
    }

    pub(super) fn break_fewer_gangs(&mut self, gang: &Gang, mut best: Plan) -> Plan {
        if self.gangs_broken_by(&best) == 0 {
            return best;
        }
        let candidates = self.breakable_gangs(gang);
        let mut plans_left = self.affordable_plans(gang).clamp(MIN_PLANS, MAX_PLANS);

        // The largest gangs are the likeliest to be enough, and bisection finds how many are.
        let mut too_few = 0;
        let mut enough = self.gangs_broken_by(&best);
        while too_few < enough {
            let count = too_few.midpoint(enough);
            match self.plan_breaking(
                gang,
                candidates.iter().take(count).cloned().collect(),
                &best,
            ) {
                Some(plan) => {
                    enough = self.gangs_broken_by(&plan);
                    best = plan;
                }
                None => too_few = count + 1,
            }
        }

        // Smaller gangs in the right places may do better still.
        while let Some(plan) = self.break_one_fewer(gang, &candidates, &best, &mut plans_left) {
            best = plan;
        }
        best
    }

    /// Tries combinations of one gang fewer than `best` breaks, until `plans_left` runs out.
    fn break_one_fewer(
        &mut self,
        gang: &Gang,
        candidates: &[Key],
        best: &Plan,
        plans_left: &mut usize,
    ) -> Option<Plan> {
        let broken = self.gangs_broken_by(best);
        if broken < 2 {
            return None;
        }

        let mut chosen = Vec::from_iter(0..candidates.len().min(broken - 1));
        while *plans_left > 0 && next_combination(&mut chosen, candidates.len()) {
            *plans_left -= 1;
            let breakable = chosen
                .iter()
                .map(|position| candidates[*position].clone())
                .collect();
            if let Some(plan) = self.plan_breaking(gang, breakable, best) {
                return Some(plan);
            }
        }
        None
    }

    /// A plan that takes members only of these gangs, if it breaks no more budgets than `rival`.
    fn plan_breaking(&mut self, gang: &Gang, breakable: Vec<Key>, rival: &Plan) -> Option<Plan> {
        let limited = Gang {
            breakable: Some(breakable),
            ..gang.clone()
        };
        let plan = self.place_members(&limited, Means::Eviction).ok()?;
        (plan.broken_budgets <= rival.broken_budgets).then_some(plan)
    }

    /// How many gangs the victims would leave with fewer than `minMember`.
    fn gangs_broken_by(&self, plan: &Plan) -> usize {
        let mut losses: FxHashMap<Key, i64> = FxHashMap::default();
        for victim in &plan.victims {
            if let Some(key) = running_gang(&victim.pod, self.cluster) {
                *losses.entry(key).or_default() += 1;
            }
        }

        let is_broken = |key: &Key, lost: i64| {
            let holding: i64 = placed(key, self.cluster)
                .iter()
                .map(|(_, members)| members)
                .sum();
            self.cluster
                .groups
                .get(key)
                .is_some_and(|group| holding - lost < group.spec.min_member.into())
        };
        losses
            .iter()
            .filter(|(key, lost)| is_broken(key, **lost))
            .count()
    }

    /// The gangs that free the most come first. Of those that free enough, the least important
    /// does.
    fn breakable_gangs(&self, gang: &Gang) -> Vec<Key> {
        let Some(member) = gang.members.iter().max_by_key(|member| member.bulk()) else {
            return Vec::new();
        };
        let policy = VictimPolicy::for_pod(member, self.cluster);
        let nodes = &self.cluster.nodes;

        let mut yields: FxHashMap<Key, Yield> = FxHashMap::default();
        for pod in nodes.present().ones().flat_map(|node| nodes.pods(node)) {
            let Some(key) = running_gang(pod, self.cluster) else {
                continue;
            };
            if !policy.allows(pod, self.cluster) || key == gang.key {
                continue;
            }

            let wanted = member
                .footprint
                .requests
                .real()
                .filter(|(resource, _)| *resource != "pods");
            let shares = wanted.map(|(resource, amount)| {
                pod.footprint.requests.get(resource).saturating_mul(1000) / amount
            });
            let total = yields.entry(key).or_default();
            total.room = total.room.saturating_add(shares.min().unwrap_or(1000));
            total.priority = pod.priority;
        }

        let enough = 1000 * gang.needed as i64;
        let mut ranked = Vec::from_iter(yields);
        ranked.sort_by_cached_key(|(key, total)| {
            (
                Reverse(total.room.min(enough)),
                total.priority,
                total.room,
                key.clone(),
            )
        });
        ranked.into_iter().map(|(key, _)| key).collect()
    }
}

/// Steps ascending positions below `limit` to the next such choice. Returns whether there is one.
fn next_combination(chosen: &mut [usize], limit: usize) -> bool {
    let count = chosen.len();
    let Some(moved) = (0..count).rfind(|index| chosen[*index] + count - index < limit) else {
        return false;
    };

    chosen[moved] += 1;
    for index in moved + 1..count {
        chosen[index] = chosen[index - 1] + 1;
    }
    true
}
