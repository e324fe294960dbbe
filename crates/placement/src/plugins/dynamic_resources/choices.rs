//! For each request, the free devices that it could take. Counting them settles most refusals.

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::misfit::{Misfit, Shortage};
use crate::{
    cluster::devices::{
        Devices,
        matching::{Candidate, Matches},
        selectors::SelectorBudget,
        stock::Stock,
    },
    model::resource_claim::{Alternative, ClaimSpec, Constraint, MAX_RESULTS, Mode, Request},
};

/// One request of one claim.
pub(super) struct Step<'a> {
    pub claim: usize,
    pub request: &'a Request,
    /// The alternatives for which enough devices are free, in their order.
    pub choices: SmallVec<[Choice<'a>; 1]>,
}

pub(super) struct Choice<'a> {
    pub wanted: &'a Alternative,
    /// Its position among the request's alternatives.
    pub rank: usize,
    pub count: usize,
    pub candidates: Vec<Candidate>,
    pub constraints: Vec<&'a Constraint>,
}

pub(super) fn steps<'a>(
    specs: &[&'a ClaimSpec],
    stock: &Stock<'a>,
    devices: &'a Devices,
    budget: &SelectorBudget,
) -> Result<Vec<Step<'a>>, Misfit<'a>> {
    let mut steps = Vec::new();
    for (claim, spec) in specs.iter().enumerate() {
        for request in &spec.requests {
            let mut choices = SmallVec::new();
            let mut refusal = None::<Misfit<'a>>;

            for (rank, wanted) in request.alternatives.iter().enumerate() {
                let matches = devices
                    .matches(wanted, stock, budget)
                    .map_err(|_| Misfit::OutOfBudget)?;
                match free_candidates(wanted, matches, stock) {
                    Ok((count, candidates)) => {
                        let constraints = spec
                            .constraints
                            .iter()
                            .filter(|constraint| constraint.covers(request, wanted));
                        choices.push(Choice {
                            wanted,
                            rank,
                            count,
                            candidates,
                            constraints: constraints.collect(),
                        });
                    }
                    // The one to report is the first that an eviction could help, or else the first.
                    Err(shortage) => {
                        let misfit = Misfit::Request(wanted, shortage);
                        let is_better = |known: &Misfit<'_>| {
                            misfit.is_about_devices_in_use() && !known.is_about_devices_in_use()
                        };
                        if refusal.as_ref().is_none_or(is_better) {
                            refusal = Some(misfit);
                        }
                    }
                }
            }

            if choices.is_empty() {
                return Err(refusal.unwrap_or(Misfit::Combination));
            }
            steps.push(Step {
                claim,
                request,
                choices,
            });
        }
    }

    if steps.len() > 1 {
        count_together(&steps, stock)?;
    }
    Ok(steps)
}

/// Returns how many devices are wanted, and those that are free.
fn free_candidates<'a>(
    wanted: &Alternative,
    mut matches: Matches<'a>,
    stock: &Stock<'a>,
) -> Result<(usize, Vec<Candidate>), Shortage<'a>> {
    let matching = matches.candidates.len();
    let mut count = wanted.count.unwrap_or(1).max(1);
    if wanted.allocation_mode == Mode::All {
        // Which devices are all must be known for certain, and none of them may be barred.
        if stock.unsettled_pool.is_some() || matches.failure.is_some() || !matches.taints.is_empty()
        {
            return Err(why_too_few(count, matches, stock));
        }
        count = matching.max(1);
    }

    if matching < count {
        return Err(why_too_few(count, matches, stock));
    }
    if count > MAX_RESULTS {
        return Err(Shortage::TooManyResults(count));
    }

    matches.candidates.retain(|candidate| {
        stock.can_take(candidate.slot, &candidate.amounts, wanted.admin_access)
    });
    match matches.candidates.len() {
        free if free < count => Err(Shortage::InUse {
            wanted: count,
            free,
            matching,
        }),
        _ => Ok((count, matches.candidates)),
    }
}

fn why_too_few<'a>(wanted: usize, matches: Matches<'a>, stock: &Stock<'a>) -> Shortage<'a> {
    let matching = matches.candidates.len();

    if let Some(taint) = matches.taints.first() {
        Shortage::Tainted(matches.taints.len(), taint)
    } else if let Some((selector, error)) = matches.failure {
        Shortage::SelectorFailed(selector, error)
    } else if let Some(pool) = stock.unsettled_pool
        && (matching >= wanted || matches.in_class == 0)
    {
        Shortage::UnsettledPool(pool)
    } else if matching > 0 {
        Shortage::TooFew { wanted, matching }
    } else if matches.too_small > 0 {
        Shortage::TooSmall
    } else {
        matches
            .strictest
            .map_or(Shortage::NoneInClass, Shortage::Selector)
    }
}

/// Requests that can take only devices of one set must not want more than the set has.
fn count_together<'a>(steps: &[Step<'a>], stock: &Stock<'_>) -> Result<(), Misfit<'a>> {
    let mut demands = Vec::new();
    let mut everything = FixedBitSet::with_capacity(stock.slots.len());

    for step in steps {
        let mut set = FixedBitSet::with_capacity(stock.slots.len());
        set.extend(
            step.choices
                .iter()
                .flat_map(|choice| &choice.candidates)
                .map(|candidate| candidate.slot),
        );

        let may_share = step.choices.iter().any(|choice| choice.wanted.admin_access)
            || set.ones().any(|slot| stock.slots[slot].device.is_shareable);
        if !may_share && let Some(least) = step.choices.iter().map(|choice| choice.count).min() {
            everything.union_with(&set);
            demands.push((set, least));
        }
    }

    for set in demands.iter().map(|(set, _)| set).chain([&everything]) {
        let within = demands.iter().filter(|(other, _)| other.is_subset(set));
        let wanted = within.map(|(_, count)| count).sum();
        let free = set.count_ones(..);
        if wanted > free {
            return Err(Misfit::Together { wanted, free });
        }
    }
    Ok(())
}
