//! Who is within a guarantee, who borrows, and whose turn it is.
//!
//! One rule says both who may reclaim and who may be reclaimed, so a victim's successor never has
//! the right to take the room back.

use smallvec::SmallVec;
use windlass_api::v1alpha1::Reclaim;

use super::{
    Account, Column, Shares,
    dimension::Milli,
    named_claims,
    team::{Charge, REST, Team, TeamId, amount_in},
};
use crate::{
    cluster::{Cluster, NodeId},
    model::{Key, pod::Pod},
};

/// Shares are counted in these parts of the whole.
const PARTS: Milli = 1_000_000_000;
/// The lower of the two priorities that Kubernetes keeps for its own pods.
const SYSTEM_PRIORITY: i32 = 2_000_000_000;

/// A team's place in line. The least goes first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Standing {
    /// How much of its guarantee it has, up to [`PARTS`].
    fulfilment: u32,
    pub share: u64,
}

/// On what ground a pod may reclaim.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Right {
    Guarantee,
    /// Its team would then have this share.
    FairShare(u64),
}

impl Shares {
    /// The guarantees against which a charge counts, by dimension. These are the team's own, and
    /// one of zero for devices that only other teams are guaranteed.
    fn guarantees(&self, team: &Team, charge: &[(usize, Milli)]) -> Charge {
        let dimensions = self.dimensions();
        let own = charge
            .iter()
            .map(|(position, _)| (*position, team.guarantee(*position)));
        let mut guarantees: Charge = own.filter(|(_, amount)| *amount > 0).collect();

        for (position, _) in charge {
            let dimension = &dimensions[*position];
            let is_alike =
                |(other, _): &(usize, Milli)| dimensions[*other].measure == dimension.measure;
            if dimension.measure.is_of_devices()
                && dimension.is_guaranteed
                && !guarantees.iter().any(is_alike)
            {
                guarantees.push((*position, 0));
            }
        }
        guarantees
    }

    /// Whether the team stays within its guarantee with a waiting pod that has this charge.
    fn covers(&self, pod: &Pod, charge: &[(usize, Milli)]) -> bool {
        let team = &self.teams()[self.team_of(pod)];
        let guarantees = self.guarantees(team, charge);

        !guarantees.is_empty()
            && guarantees.iter().all(|(position, guaranteed)| {
                self.expected_with(team, pod, charge, *position) <= *guaranteed
            })
    }

    fn expected_with(
        &self,
        team: &Team,
        pod: &Pod,
        charge: &[(usize, Milli)],
        dimension: usize,
    ) -> Milli {
        let counted = self
            .tables
            .nominated
            .get(&pod.key)
            .filter(|account| account.column == Column::Nominated);
        let counted = counted.map_or(0, |account| amount_in(&account.charge, dimension));
        team.usage[dimension].expected() - counted + amount_in(charge, dimension)
    }

    /// The largest part of any dimension that the team borrows, for each unit of its weight.
    fn share(&self, team: &Team, used: impl Fn(usize) -> Milli) -> u64 {
        let dimensions = self.dimensions();
        let part = |position: usize| match used(position) {
            0 => 0,
            used => {
                let borrowed = (used - team.guarantee(position)).max(0);
                borrowed
                    .saturating_mul(PARTS)
                    .checked_div(dimensions[position].capacity)
                    .unwrap_or(0)
            }
        };
        let dominant = (0..dimensions.len()).map(part).max().unwrap_or(0);
        u64::try_from(dominant / Milli::from(team.rules.weight)).unwrap_or(u64::MAX)
    }

    pub fn standing(&self, id: TeamId) -> Standing {
        let Some(team) = self.teams().get(id) else {
            return Standing::default();
        };
        let dimensions = self.dimensions();
        let measure = |position: usize| &dimensions[position].measure;

        // Quotas on one resource add up, and the resource of which the team has most decides.
        let mut fulfilment = None;
        for quota in &team.quotas {
            let mut had = 0;
            let mut guaranteed = 0;
            for alike in team
                .quotas
                .iter()
                .filter(|other| measure(other.dimension) == measure(quota.dimension))
            {
                guaranteed += alike.guarantee;
                had += alike.guarantee.min(team.usage[alike.dimension].expected());
            }
            fulfilment = fulfilment.max((had * PARTS).checked_div(guaranteed));
        }

        Standing {
            fulfilment: fulfilment.unwrap_or(PARTS) as u32,
            share: self.share(team, |position| team.usage[position].expected()),
        }
    }

    /// How much of the cluster a placed pod has, in parts of its dominant dimension.
    pub fn size_of(&self, pod: &Pod) -> u64 {
        let part = |(position, amount): &(usize, Milli)| {
            (amount * PARTS).checked_div(self.dimensions()[*position].capacity)
        };
        let dominant = self.charge_of(pod).iter().filter_map(part).max();
        u64::try_from(dominant.unwrap_or(0)).unwrap_or(u64::MAX)
    }

    /// Whether a pod has run for its team's `minRuntime`. One in no Queue gets the reclaimer's.
    pub fn may_be_reclaimed(&self, victim: &Pod, reclaimer: TeamId) -> bool {
        if victim.footprint.is_node_bound || victim.priority >= SYSTEM_PRIORITY {
            return false;
        }

        let team = match self.team_of(victim) {
            REST => reclaimer,
            own => own,
        };
        let min_runtime = self.teams()[team].rules.min_runtime;
        let maturity = victim.since.saturating_add(min_runtime);
        if min_runtime == 0 || maturity <= self.now {
            return true;
        }

        // A pod that has not started yet will have by this time.
        let due = maturity.min(self.now + min_runtime);
        self.next_maturity
            .update(|next| Some(next.map_or(due, |next| next.min(due))));
        false
    }
}

impl Cluster {
    pub fn is_guaranteed_on(&self, pod: &Pod, node: NodeId) -> bool {
        self.shares.is_active() && self.shares.covers(pod, &self.charge_on(pod, Some(node)))
    }

    /// Whether these pods of one team, on these nodes, would be within its guarantee if it had no
    /// others.
    pub fn fit_guarantee_alone(&self, seats: &[(&Pod, NodeId)]) -> bool {
        let shares = &self.shares;
        let Some(team) = seats
            .first()
            .and_then(|(pod, _)| shares.teams().get(shares.team_of(pod)))
        else {
            return false;
        };

        let charge: Charge = seats
            .iter()
            .flat_map(|(pod, node)| self.charge_on(pod, Some(*node)))
            .collect();
        let mut distinct = charge.clone();
        distinct.sort_unstable();
        distinct.dedup_by_key(|(position, _)| *position);

        let guarantees = shares.guarantees(team, &distinct);
        !guarantees.is_empty()
            && guarantees
                .iter()
                .all(|(position, guaranteed)| amount_in(&charge, *position) <= *guaranteed)
    }

    /// Whether the pod may be within its team's guarantee on some node. This looks at none.
    pub fn may_be_guaranteed(&self, pod: &Pod) -> bool {
        let shares = &self.shares;
        let Some(team) = shares.teams().get(shares.team_of(pod)) else {
            return false;
        };

        let charge = self.charge_on(pod, None);
        charge.iter().any(|(position, _)| {
            shares.expected_with(team, pod, &charge, *position) <= team.guarantee(*position)
        })
    }

    /// Whether the pod may have a [`Right`] on some node.
    pub fn may_reclaim(&self, pod: &Pod) -> bool {
        let team = self.shares.teams().get(self.shares.team_of(pod));
        match team.map(|team| team.rules.reclaim) {
            Some(Reclaim::Guarantee) => self.may_be_guaranteed(pod),
            Some(Reclaim::FairShare) => !self.charge_on(pod, None).is_empty(),
            Some(Reclaim::Never) | None => false,
        }
    }

    pub fn right_on(&self, pod: &Pod, node: NodeId) -> Option<Right> {
        let shares = &self.shares;
        let team = shares.teams().get(shares.team_of(pod))?;
        let charge = self.charge_on(pod, Some(node));

        match team.rules.reclaim {
            Reclaim::Never => None,
            _ if shares.covers(pod, &charge) => Some(Right::Guarantee),
            Reclaim::FairShare if !charge.is_empty() => {
                let used = |position| shares.expected_with(team, pod, &charge, position);
                Some(Right::FairShare(shares.share(team, used)))
            }
            _ => None,
        }
    }
}

impl Shares {
    /// Whether a team, with these pods placed, has kept the right by which it took a pod of the
    /// other team.
    pub fn has_kept_right<'p>(
        &self,
        mut placed: impl Iterator<Item = &'p Pod>,
        id: TeamId,
        other: TeamId,
    ) -> bool {
        let team = &self.teams()[id];
        let is_within = |pod: &Pod| {
            let guarantees = self.guarantees(team, self.charge_of(pod));
            guarantees
                .iter()
                .all(|(position, guaranteed)| team.usage[*position].expected() <= *guaranteed)
        };

        placed.all(is_within)
            || (team.rules.reclaim == Reclaim::FairShare
                && self.standing(id).share <= self.standing(other).share)
    }
}

/// The pods of other teams that a choice of victims has taken so far.
#[derive(Clone, Default)]
pub(crate) struct Takings<'a>(SmallVec<[(&'a Key, &'a Account); 4]>);

impl<'a> Takings<'a> {
    fn left(&self, team: TeamId, dimension: usize, shares: &Shares) -> Milli {
        let of_team = self.0.iter().filter(|(_, account)| account.team == team);
        let taken: Milli = of_team
            .map(|(_, account)| amount_in(&account.charge, dimension))
            .sum();
        shares.teams()[team].usage[dimension].staying - taken
    }

    /// Takes one more pod. Returns whether its team keeps its guarantee, and where the reclaimer
    /// goes by shares, whether that brings the two shares closer without reversing them.
    pub fn take(&mut self, victim: &Pod, right: Option<Right>, shares: &'a Shares) -> bool {
        // A pod that shares a claim is as safe as the one that is charged for it.
        let payers = named_claims(victim).filter_map(|claim| shares.payer_of(claim));
        let mut accounts = payers
            .chain([&victim.key])
            .filter_map(|key| shares.tables.placed.get_key_value(key))
            .peekable();
        if accounts.peek().is_none() {
            return !matches!(right, Some(Right::FairShare(_)));
        }

        accounts.all(|(key, account)| {
            let is_counted =
                account.column != Column::Staying || self.0.iter().any(|(taken, _)| *taken == key);
            is_counted || self.take_account(key, account, right, shares)
        })
    }

    fn take_account(
        &mut self,
        key: &'a Key,
        account: &'a Account,
        right: Option<Right>,
        shares: &Shares,
    ) -> bool {
        let team = &shares.teams()[account.team];
        let share_before = shares.share(team, |position| self.left(account.team, position, shares));
        self.0.push((key, account));
        let left = |position| self.left(account.team, position, shares);

        // Borrowing CPU or memory forfeits no device, but borrowing a device forfeits those.
        let guarantees = shares.guarantees(team, &account.charge);
        let is_kept = |(position, guaranteed): &(usize, Milli)| left(*position) >= *guaranteed;
        let mut of_devices = guarantees
            .iter()
            .filter(|(position, _)| shares.dimensions()[*position].measure.is_of_devices());
        let is_borrowed =
            guarantees.is_empty() || (guarantees.iter().any(is_kept) && of_devices.all(is_kept));

        let Some(Right::FairShare(rival)) = right else {
            return is_borrowed;
        };
        let share_after = shares.share(team, left);
        is_borrowed && rival <= share_after && share_after < share_before
    }
}
