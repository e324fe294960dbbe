//! Which devices of a slice a selector matches. Each answer is kept until the slice changes.

use std::{
    cell::Cell,
    sync::{Arc, Mutex, PoisonError},
};

use rustc_hash::FxHashMap;
use windlass_expr::{CompileError, EXPRESSION_BUDGET, Error, device::DeviceSelector};

use super::inventory::Published;
use crate::cluster::cache::Cache;

/// An ordinary selector costs far less on one device. Only what it costs beyond this is charged.
const FREE_COST: u64 = 200;
/// What compiling costs, for each byte.
const COMPILE_COST: u64 = 20;

/// What one pod's attempt may still spend on selectors, in CEL's units of cost.
pub(crate) struct SelectorBudget(Cell<u64>);

impl Default for SelectorBudget {
    fn default() -> Self {
        Self(Cell::new(3 * EXPRESSION_BUDGET))
    }
}

pub(crate) struct OutOfBudget;

/// One bit for each device of a slice.
#[derive(Clone, Default)]
pub(crate) struct Verdicts {
    pub matching: u128,
    pub failing: u128,
    /// The error on the last of the failing devices.
    pub error: Option<Arc<str>>,
}

struct Compiled {
    selector: Result<DeviceSelector, CompileError>,
    /// The key is a slice's serial number.
    verdicts: Mutex<FxHashMap<u64, Verdicts>>,
}

#[derive(Default)]
pub(crate) struct Selectors(Cache<String, Compiled>);

impl Selectors {
    /// `slice_count` is how many slices the cluster has.
    pub fn judge(
        &self,
        expression: &str,
        published: &Published,
        slice_count: usize,
        budget: &SelectorBudget,
    ) -> Result<Verdicts, OutOfBudget> {
        if budget.0.get() == 0 && !self.0.contains(expression) {
            return Err(OutOfBudget);
        }
        let compiled = self.0.get(expression, || {
            budget
                .0
                .update(|left| left.saturating_sub(COMPILE_COST * expression.len() as u64));
            Compiled {
                selector: DeviceSelector::compile(expression),
                verdicts: Mutex::default(),
            }
        });

        let mut known = compiled
            .verdicts
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(verdicts) = known.get(&published.serial) {
            return Ok(verdicts.clone());
        }
        // The answers for slices that have changed or gone are dropped now and then, with the rest.
        if known.len() > 2 * slice_count + 64 {
            known.clear();
        }

        let verdicts = match &compiled.selector {
            Ok(selector) => evaluate(selector, published, budget)?,
            Err(error) => Verdicts {
                matching: 0,
                failing: u128::MAX,
                error: Some(error.to_string().into()),
            },
        };
        known.insert(published.serial, verdicts.clone());
        Ok(verdicts)
    }
}

fn evaluate(
    selector: &DeviceSelector,
    published: &Published,
    budget: &SelectorBudget,
) -> Result<Verdicts, OutOfBudget> {
    let slice = &published.slice;
    let mut verdicts = Verdicts::default();

    for (index, device) in slice.devices.iter().enumerate() {
        let allowed = budget.0.get() + FREE_COST;
        let mut left = allowed;
        let outcome = selector.matches(&device.facts(&slice.pool.driver), &mut left);
        budget.0.update(|before| before.min(left));

        match outcome {
            Ok(matches) => verdicts.matching |= u128::from(matches) << index,
            Err(Error::Budget) if allowed < EXPRESSION_BUDGET => return Err(OutOfBudget),
            Err(error) => {
                verdicts.failing |= 1 << index;
                verdicts.error = Some(error.to_string().into());
            }
        }
    }
    Ok(verdicts)
}
