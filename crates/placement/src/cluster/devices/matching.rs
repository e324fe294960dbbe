//! The devices of a node that could serve one request, whoever has them now.

use std::sync::Arc;

use super::{
    Devices,
    inventory::Published,
    selectors::{OutOfBudget, SelectorBudget},
    stock::{Slot, Stock},
};
use crate::model::{
    device::Amounts,
    device_class::{Selector, TaintRule},
    resource_claim::Alternative,
    taint::Taint,
};

pub(crate) struct Candidate {
    /// Its position in the stock.
    pub slot: usize,
    pub amounts: Amounts,
}

#[derive(Default)]
pub(crate) struct Matches<'a> {
    pub candidates: Vec<Candidate>,
    /// How many devices the class has here.
    pub in_class: usize,
    /// The last of the request's selectors that left nothing of a slice.
    pub strictest: Option<&'a Selector>,
    /// A selector that has failed on a device, which then does not match, with the error.
    pub failure: Option<(&'a Selector, Arc<str>)>,
    pub too_small: usize,
    /// One for each device that matches and is not tolerated.
    pub taints: Vec<&'a Taint>,
}

impl Devices {
    pub fn matches<'a>(
        &'a self,
        wanted: &'a Alternative,
        stock: &Stock<'a>,
        budget: &SelectorBudget,
    ) -> Result<Matches<'a>, OutOfBudget> {
        let mut matches = Matches::default();
        let Some(class) = self.classes.get(&wanted.device_class_name) else {
            return Ok(matches);
        };

        let mut first = 0;
        for slots in stock
            .slots
            .chunk_by(|one, other| one.published.serial == other.published.serial)
        {
            let published = slots[0].published;
            let reachable = slots.iter().filter(|slot| slot.is_reachable);
            let mut bits = reachable.fold(0, |bits, slot| bits | 1 << slot.index);

            self.narrow(
                &mut bits,
                &class.spec.selectors,
                published,
                budget,
                &mut matches,
            )?;
            matches.in_class += bits.count_ones() as usize;
            if let Some(selector) = self.narrow(
                &mut bits,
                &wanted.selectors,
                published,
                budget,
                &mut matches,
            )? {
                matches.strictest = Some(selector);
            }

            for (offset, slot) in slots
                .iter()
                .enumerate()
                .filter(|(_, slot)| bits >> slot.index & 1 == 1)
            {
                let Some(amounts) = slot.device.consumption(&wanted.capacity.requests) else {
                    matches.too_small += 1;
                    continue;
                };
                match self.barring_taint(slot, wanted, budget)? {
                    Some(taint) => matches.taints.push(taint),
                    None => matches.candidates.push(Candidate {
                        slot: first + offset,
                        amounts,
                    }),
                }
            }
            first += slots.len();
        }
        Ok(matches)
    }

    /// Clears the bits of the devices that do not match. Returns the selector that cleared the last.
    fn narrow<'a>(
        &self,
        bits: &mut u128,
        selectors: &'a [Selector],
        published: &Published,
        budget: &SelectorBudget,
        matches: &mut Matches<'a>,
    ) -> Result<Option<&'a Selector>, OutOfBudget> {
        if *bits == 0 {
            return Ok(None);
        }

        for selector in selectors {
            let slice_count = self.inventory.slice_count();
            let verdicts =
                self.selectors
                    .judge(selector.expression(), published, slice_count, budget)?;
            if *bits & verdicts.failing != 0 {
                matches.failure = verdicts.error.map(|error| (selector, error));
            }

            *bits &= verdicts.matching;
            if *bits == 0 {
                return Ok(Some(selector));
            }
        }
        Ok(None)
    }

    fn barring_taint<'a>(
        &'a self,
        slot: &Slot<'a>,
        wanted: &Alternative,
        budget: &SelectorBudget,
    ) -> Result<Option<&'a Taint>, OutOfBudget> {
        let bars = |taint: &Taint| taint.is_hard() && !taint.is_tolerated(&wanted.tolerations);
        for rule in self.taint_rules.values() {
            if self.applies(rule, slot, budget)? && bars(&rule.taint) {
                return Ok(Some(&rule.taint));
            }
        }
        Ok(slot.device.taints.iter().find(|taint| bars(taint)))
    }

    fn applies(
        &self,
        rule: &TaintRule,
        slot: &Slot<'_>,
        budget: &SelectorBudget,
    ) -> Result<bool, OutOfBudget> {
        let Some(target) = &rule.device_selector else {
            return Ok(false);
        };
        let names = [
            (&target.driver, &slot.pool().driver),
            (&target.pool, &slot.pool().name),
            (&target.device, &slot.device.name),
        ];
        if names
            .iter()
            .any(|(wanted, name)| wanted.as_ref().is_some_and(|wanted| wanted != *name))
        {
            return Ok(false);
        }

        let mut bit = 1 << slot.index;
        let ignored = &mut Matches::default();
        if let Some(name) = &target.device_class_name {
            let Some(class) = self.classes.get(name) else {
                return Ok(false);
            };
            self.narrow(
                &mut bit,
                &class.spec.selectors,
                slot.published,
                budget,
                ignored,
            )?;
        }
        self.narrow(&mut bit, &target.selectors, slot.published, budget, ignored)?;
        Ok(bit != 0)
    }
}
