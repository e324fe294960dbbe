//! The failed steps of one template. They go last and in turn, so that they hold up no other. Pure.

use std::{collections::HashMap, fmt::Display, time::Instant};

use super::{object::Address, plan::Step};

/// The most steps in one reconcile, so that a drain never waits long.
const TURN: usize = 200;
const MAX_SHOWN: usize = 5;

#[derive(Default)]
pub struct Problems(HashMap<Address, Problem>);

struct Problem {
    tried: Instant,
    message: String,
}

impl Problems {
    /// Cuts `steps` down to those of this turn. Returns whether one that never failed is left over.
    pub fn choose_turn(&mut self, steps: &mut Vec<Step>) -> bool {
        // A problem is forgotten once its step is no longer needed.
        self.0 = steps
            .iter()
            .filter_map(|step| self.0.remove_entry(&step.address))
            .collect();

        steps.sort_by_key(|step| self.0.get(&step.address).map(|problem| problem.tried));
        let has_untried = steps
            .get(TURN)
            .is_some_and(|step| !self.0.contains_key(&step.address));
        steps.truncate(TURN);
        has_untried
    }

    pub fn note(&mut self, address: &Address, error: &impl Display, tried: Instant) {
        let message = format!("{address}: {error}");
        self.0.insert(address.clone(), Problem { tried, message });
    }

    pub fn clear(&mut self, address: &Address) {
        self.0.remove(address);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Describes the failed steps and the plan's `obstacles`. Returns `None` if there is neither.
    pub fn summary(&self, obstacles: &[String]) -> Option<String> {
        let mut messages: Vec<&str> = self.0.values().map(|problem| &*problem.message).collect();
        messages.sort_unstable();
        messages.splice(..0, obstacles.iter().map(String::as_str));
        if messages.is_empty() {
            return None;
        }

        let left_out = messages.len().saturating_sub(MAX_SHOWN);
        messages.truncate(MAX_SHOWN);

        let mut summary = messages.join("; ");
        if left_out > 0 {
            summary += &format!("; and {left_out} more");
        }
        Some(summary)
    }
}
