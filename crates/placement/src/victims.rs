//! The pods of one node that may go together, so that no team falls below its guarantee.

use std::{cell::LazyCell, cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use crate::{
    cluster::{
        Cluster, NodeId,
        groups::{running_gang, staying_members, whole_gang},
        shares::{
            rights::{Right, Takings},
            team::TeamId,
        },
    },
    model::{Key, pod::Pod},
    precedence::{VictimPolicy, sort_for_sparing},
};

/// A search tries to put this many categories of victim first, or last.
pub(crate) const MAX_CATEGORIES: usize = 8;

/// The pods of one category are alike in what their eviction takes from their team.
#[derive(Clone, PartialEq)]
pub(crate) struct Category {
    team: TeamId,
    gang: Option<Key>,
    size: u64,
}

impl Category {
    /// The pod must be placed.
    pub fn of(pod: &Pod, cluster: &Cluster) -> Self {
        Self {
            team: cluster.shares.team_of(pod),
            gang: running_gang(pod, cluster),
            size: cluster.shares.size_of(pod),
        }
    }
}

/// What one pod may evict from one node.
pub(crate) struct Victims<'a> {
    cluster: &'a Cluster,
    policy: VictimPolicy,
    pub right: Option<Right>,
}

/// The greater it is, the sooner a pod is evicted. It is the same for all unless the pod reclaims.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dispensability {
    is_leaving: bool,
    is_of_other_team: bool,
    pub share_of_team: u64,
}

/// A choice of victims that is under way.
#[derive(Default)]
struct Choice<'a> {
    takings: Takings<'a>,
    /// The members that each gang has lost.
    losses: FxHashMap<Key, Vec<Key>>,
}

impl<'a> Victims<'a> {
    pub fn new(pod: &Pod, node: NodeId, policy: VictimPolicy, cluster: &'a Cluster) -> Self {
        let right = if policy.may_reclaim {
            cluster.right_on(pod, node)
        } else {
            None
        };
        Self {
            cluster,
            policy,
            right,
        }
    }

    pub fn is_leaving(&self, pod: &Pod) -> bool {
        pod.terminating || self.cluster.is_being_evicted(pod)
    }

    pub fn is_of_other_team(&self, pod: &Pod) -> bool {
        self.cluster.shares.team_of(pod) != self.policy.team
    }

    pub fn dispensability(&self, pod: &Pod) -> Dispensability {
        if self.right.is_none() {
            return Dispensability::default();
        }

        let shares = &self.cluster.shares;
        Dispensability {
            is_leaving: self.is_leaving(pod),
            is_of_other_team: self.is_of_other_team(pod),
            share_of_team: shares.standing(shares.team_of(pod)).share,
        }
    }

    /// The first set of these pods that may go, and with which the new pod `fits`. The error holds
    /// why the last set did not do, if there was any.
    pub fn choose<E>(
        &self,
        mut pods: Vec<&'a Pod>,
        fits: impl Fn(&[&Pod]) -> Result<(), E>,
    ) -> Result<Vec<&'a Pod>, Option<E>> {
        if pods.is_empty() {
            return Err(None);
        }
        if !pods.iter().any(|pod| self.is_of_other_team(pod)) {
            return fits(&pods).map(|()| pods).map_err(Some);
        }

        pods.retain(|pod| self.take(pod, true, &mut Choice::default()));
        if pods.is_empty() {
            return Err(None);
        }
        // If not even all of them would do, no choice among them does.
        fits(&pods).map_err(Some)?;

        sort_for_sparing(&mut pods);
        pods.reverse();
        let other_orders = LazyCell::new(|| self.other_orders(&pods));

        let mut tried = Vec::new();
        let mut refusal = None;
        let mut try_order = |order: &[&'a Pod], may_break_gangs: bool| {
            let mut choice = Choice::default();
            let mut chosen = order.to_vec();
            chosen.retain(|pod| self.take(pod, may_break_gangs, &mut choice));
            if chosen.is_empty() || chosen == tried {
                return None;
            }

            refusal = fits(&chosen).err();
            tried.clone_from(&chosen);
            refusal.is_none().then_some(chosen)
        };

        for may_break_gangs in [false, true] {
            if may_break_gangs && pods.iter().all(|pod| pod.group().is_none()) {
                break;
            }
            let found = try_order(&pods, may_break_gangs).or_else(|| {
                let mut orders = other_orders.iter();
                orders.find_map(|order| try_order(order, may_break_gangs))
            });
            if let Some(chosen) = found {
                return Ok(chosen);
            }
        }
        Err(refusal)
    }

    /// The pods that are taken first may use up what a team can lose, where others would have done.
    /// So the largest categories each get a turn at the front, and then all gangs do.
    fn other_orders(&self, pods: &[&'a Pod]) -> Vec<Vec<&'a Pod>> {
        let categorize = |pod: &&'a Pod| (Category::of(pod, self.cluster), *pod);
        let mut largest_first = Vec::from_iter(pods.iter().map(categorize));
        largest_first.sort_by_key(|(category, _)| Reverse(category.size));

        let led_by = |leads: &dyn Fn(&Category) -> bool| {
            let mut order = Vec::from_iter(&largest_first);
            order.sort_by_key(|(category, _)| !leads(category));
            Vec::from_iter(order.into_iter().map(|(_, pod)| *pod))
        };

        let mut leaders = Vec::new();
        let mut orders = Vec::new();
        for (leader, _) in &largest_first {
            if leaders.len() < MAX_CATEGORIES && !leaders.contains(&leader) {
                leaders.push(leader);
                orders.push(led_by(&|category| category == leader));
            }
        }
        orders.push(led_by(&|category| category.gang.is_some()));
        orders
    }

    /// Adds a pod to the choice, with all that must go with it, if that is allowed.
    fn take(&self, pod: &Pod, may_break_gangs: bool, choice: &mut Choice<'a>) -> bool {
        if !self.is_of_other_team(pod) || self.is_leaving(pod) {
            return true;
        }

        let gang = pod.group();
        let lost = gang.as_ref().and_then(|gang| choice.losses.get(gang));
        let lost = lost.map_or(&[][..], Vec::as_slice);
        if lost.contains(&pod.key) {
            return true;
        }

        let mut unit = vec![pod];
        if let Some(members) = self.broken_gang(pod, lost.len() + 1) {
            if !may_break_gangs {
                return false;
            }
            unit = members
                .into_iter()
                .map(Arc::as_ref)
                .filter(|member| !lost.contains(&member.key))
                .collect();
        }

        let mut takings = choice.takings.clone();
        if !unit
            .iter()
            .all(|victim| self.take_from_other_team(victim, &mut takings))
        {
            return false;
        }
        choice.takings = takings;
        if let Some(gang) = gang {
            choice
                .losses
                .entry(gang)
                .or_default()
                .extend(unit.iter().map(|member| member.key.clone()));
        }
        true
    }

    fn take_from_other_team(&self, victim: &Pod, takings: &mut Takings<'a>) -> bool {
        let shares = &self.cluster.shares;
        if self.policy.preempts(victim, self.cluster) {
            return takings.take(victim, None, shares);
        }

        self.right.is_some()
            && takings.take(victim, self.right, shares)
            && shares.may_be_reclaimed(victim, self.policy.team)
    }

    /// The members of the victim's gang, if all of them must go once it has lost this many.
    fn broken_gang(&self, victim: &Pod, lost: usize) -> Option<Vec<&'a Arc<Pod>>> {
        if let Some(gang) = whole_gang(victim, self.cluster) {
            return Some(staying_members(&gang, self.cluster));
        }
        if !self.is_of_other_team(victim) {
            return None;
        }

        let gang = running_gang(victim, self.cluster)?;
        let members = staying_members(&gang, self.cluster);
        let minimum = usize::try_from(self.cluster.groups.get(&gang)?.spec.min_member).ok()?;
        (members.len() < minimum + lost).then_some(members)
    }

    /// Adds the rest of each gang that these victims break. Returns how many gangs those are.
    pub fn complete_gangs(&self, victims: &mut Vec<&'a Pod>) -> usize {
        let mut losses: FxHashMap<Key, Vec<&Pod>> = FxHashMap::default();
        for victim in victims.iter().filter(|victim| !self.is_leaving(victim)) {
            if let Some(gang) = victim.group() {
                losses.entry(gang).or_default().push(victim);
            }
        }

        let mut broken = 0;
        for lost in losses.values() {
            if let Some(members) = self.broken_gang(lost[0], lost.len()) {
                let rest = members
                    .into_iter()
                    .filter(|member| lost.iter().all(|pod| pod.key != member.key));
                victims.extend(rest.map(Arc::as_ref));
                broken += 1;
            }
        }
        broken
    }
}
