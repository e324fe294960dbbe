//! The failed steps of one template. They go last and in turn, so that they hold up no other. Pure.

use std::{collections::HashMap, fmt::Display, time::Instant};

use super::plan::{Address, Step};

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
    pub fn choose_turn(&mut self, steps: &mut Vec<Step<'_>>) -> bool {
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

    /// Returns `None` if there is no problem.
    pub fn summary(&self) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }

        let mut messages: Vec<&str> = self.0.values().map(|problem| &*problem.message).collect();
        messages.sort_unstable();
        messages.truncate(MAX_SHOWN);

        let mut summary = messages.join("; ");
        if self.0.len() > MAX_SHOWN {
            summary += &format!("; and {} more", self.0.len() - MAX_SHOWN);
        }
        Some(summary)
    }
}
