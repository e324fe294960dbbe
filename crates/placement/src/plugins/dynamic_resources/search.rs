//! A search by backtracking for devices that meet all of a pod's requests together.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use windlass_expr::device::Attribute;

use super::{
    choices::{Choice, Step},
    misfit::Misfit,
};
use crate::{
    cluster::devices::{matching::Candidate, stock::Stock},
    model::resource_claim::{Constraint, MAX_RESULTS},
};

/// Going forward is free for this many looks at a device or a constraint, which is more than 32
/// devices of 128 need.
const FREE_LOOKS: usize = 16_384;

/// One device for one request.
#[derive(Clone, Copy)]
pub(super) struct Pick<'s, 'a> {
    pub step: &'s Step<'a>,
    pub choice: &'s Choice<'a>,
    pub candidate: &'s Candidate,
}

struct Search<'s, 'k, 'a> {
    stock: &'k mut Stock<'a>,
    picks: Vec<Pick<'s, 'a>>,
    /// Going back costs, by the number of devices that were looked at in vain.
    budget: &'k mut usize,
    free_looks: usize,
    /// The last constraint that has ruled a device out.
    culprit: Option<&'a Constraint>,
}

/// On success the devices stay taken in `stock`. What the search has cost is taken off `budget`.
pub(super) fn run<'s, 'a>(
    steps: &'s [Step<'a>],
    stock: &mut Stock<'a>,
    budget: &mut usize,
) -> Result<Vec<Pick<'s, 'a>>, Misfit<'a>> {
    let mut search = Search {
        stock,
        picks: Vec::new(),
        budget,
        free_looks: FREE_LOOKS,
        culprit: None,
    };

    // A late request that fails even alone would otherwise be tried after every choice before it.
    for step in steps.iter().skip(1) {
        if step
            .choices
            .iter()
            .any(|choice| !choice.constraints.is_empty())
        {
            if !search.meet(std::slice::from_ref(step)) {
                return Err(search.misfit());
            }
            while search.put_back() {}
            search.culprit = None;
        }
    }

    if search.meet(steps) {
        Ok(search.picks)
    } else {
        Err(search.misfit())
    }
}

impl<'s, 'a> Search<'s, '_, 'a> {
    fn misfit(&self) -> Misfit<'a> {
        if *self.budget == 0 {
            return Misfit::OutOfBudget;
        }
        self.culprit.map_or(Misfit::Combination, Misfit::Constraint)
    }

    fn meet(&mut self, steps: &'s [Step<'a>]) -> bool {
        let Some(step) = steps.first() else {
            return true;
        };

        let taken = self.picks_of_claim(step).count();
        step.choices
            .iter()
            .filter(|choice| taken + choice.count <= MAX_RESULTS)
            .any(|choice| self.fill(steps, choice, 0, choice.count))
    }

    /// Takes `lacking` more devices for the first step, from this candidate on, and then meets the
    /// other steps.
    fn fill(
        &mut self,
        steps: &'s [Step<'a>],
        choice: &'s Choice<'a>,
        from: usize,
        lacking: usize,
    ) -> bool {
        if lacking == 0 {
            return self.meet(&steps[1..]);
        }

        let looks = (choice.candidates.len() - from) * (1 + choice.constraints.len());
        self.charge(looks.saturating_sub(self.free_looks));
        self.free_looks = self.free_looks.saturating_sub(looks);
        if *self.budget == 0 {
            return false;
        }

        let pick = |position: usize| Pick {
            step: &steps[0],
            choice,
            candidate: &choice.candidates[position],
        };
        let open: SmallVec<[usize; 16]> = (from..choice.candidates.len())
            .filter(|position| self.allows(pick(*position)))
            .collect();
        if open.len() < lacking || self.lacks_distinct_values(choice, &open, lacking) {
            self.charge(choice.candidates.len());
            return false;
        }

        let mut failed = SmallVec::<[usize; 8]>::new();
        for &position in &open[..=open.len() - lacking] {
            if *self.budget == 0 {
                return false;
            }
            let slot = choice.candidates[position].slot;
            if failed
                .iter()
                .any(|other| self.are_twins(*other, slot, steps))
            {
                continue;
            }

            self.stock.take(slot, &choice.candidates[position].amounts);
            self.picks.push(pick(position));
            if self.fill(steps, choice, position + 1, lacking - 1) {
                return true;
            }

            self.put_back();
            failed.push(slot);
            self.charge(choice.candidates.len() * steps.len());
        }
        false
    }

    /// The claims are met one after another, so these are the latest picks.
    fn picks_of_claim(&self, step: &Step<'a>) -> impl Iterator<Item = &Pick<'s, 'a>> + Clone {
        let claim = step.claim;
        self.picks
            .iter()
            .rev()
            .take_while(move |pick| pick.step.claim == claim)
    }

    fn charge(&mut self, cost: usize) {
        *self.budget = self.budget.saturating_sub(cost);
    }

    /// Returns false if nothing was taken.
    fn put_back(&mut self) -> bool {
        let Some(Pick { candidate, .. }) = self.picks.pop() else {
            return false;
        };
        self.stock.put_back(candidate.slot, &candidate.amounts);
        true
    }

    fn attribute(&self, slot: usize, constraint: &Constraint) -> Option<&'a Attribute> {
        let slot = &self.stock.slots[slot];
        slot.device
            .attribute(&slot.pool().driver, constraint.attribute()?)
    }

    fn allows(
        &mut self,
        Pick {
            step,
            choice,
            candidate,
        }: Pick<'s, 'a>,
    ) -> bool {
        let is_admin = choice.wanted.admin_access;
        if !self
            .stock
            .can_take(candidate.slot, &candidate.amounts, is_admin)
        {
            return false;
        }

        let of_claim = self.picks_of_claim(step);
        let is_shareable = self.stock.slots[candidate.slot].device.is_shareable;
        if is_admin
            && !is_shareable
            && of_claim
                .clone()
                .any(|pick| pick.candidate.slot == candidate.slot)
        {
            return false;
        }

        let is_broken = |constraint: &&Constraint| {
            let Some(value) = self.attribute(candidate.slot, constraint) else {
                return true;
            };
            let covered = of_claim
                .clone()
                .filter(|pick| constraint.covers(pick.step.request, pick.choice.wanted));
            let mut values = covered.map(|pick| self.attribute(pick.candidate.slot, constraint));

            if constraint.match_attribute.is_some() {
                values.next().is_some_and(|first| first != Some(value))
            } else {
                values.any(|other| other == Some(value))
            }
        };
        let broken = choice.constraints.iter().copied().find(is_broken);
        drop(of_claim);

        self.culprit = broken.or(self.culprit);
        broken.is_none()
    }

    fn lacks_distinct_values(
        &mut self,
        choice: &Choice<'a>,
        open: &[usize],
        lacking: usize,
    ) -> bool {
        for &constraint in choice
            .constraints
            .iter()
            .filter(|constraint| constraint.match_attribute.is_none())
        {
            let values = open
                .iter()
                .map(|position| self.attribute(choice.candidates[*position].slot, constraint));
            if FxHashSet::from_iter(values).len() < lacking {
                self.culprit = Some(constraint);
                return true;
            }
        }
        false
    }

    /// Whether swapping two devices makes no difference to these steps. If one has failed in some
    /// place, the other need not be tried there.
    fn are_twins(&self, one: usize, other: usize, steps: &[Step<'a>]) -> bool {
        let is_picked = |pick: &Pick<'_, '_>| [one, other].contains(&pick.candidate.slot);
        let treats_alike = |choice: &Choice<'a>| {
            let is_candidate = |slot| {
                choice
                    .candidates
                    .iter()
                    .any(|candidate| candidate.slot == slot)
            };
            let agree = |constraint: &&Constraint| {
                self.attribute(one, constraint) == self.attribute(other, constraint)
            };
            is_candidate(one) == is_candidate(other) && choice.constraints.iter().all(agree)
        };

        self.stock.slots[one].has_as_much_left_as(&self.stock.slots[other])
            && !self.picks.iter().any(is_picked)
            && steps
                .iter()
                .flat_map(|step| &step.choices)
                .all(treats_alike)
    }
}
