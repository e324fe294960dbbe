//! Seeded input for comparisons with stock Kubernetes.

pub mod devices;
pub mod manifests;
pub mod mutations;
pub mod placement;
pub mod real;
pub mod scaling;
pub mod security;
pub mod spelling;
pub mod storage;

use serde_json::Value;

use crate::yaml;

pub struct Dice(pub fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.0.u8(..100) < percent
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    /// One of several YAML values.
    pub fn pick_yaml(&mut self, choices: &[&str]) -> Value {
        yaml(self.pick(choices))
    }

    /// Between `least` and `most` values.
    pub fn several(
        &mut self,
        least: usize,
        most: usize,
        mut make: impl FnMut(&mut Self, usize) -> Value,
    ) -> Value {
        (0..self.0.usize(least..=most))
            .map(|index| make(self, index))
            .collect()
    }
}
