//! A score for each utilization, as a broken line through a few points.

use serde::Deserialize;
use windlass_api::decode::FieldError;

use super::within;
use crate::plugin::MAX_SCORE;

#[derive(Default, Deserialize)]
pub(super) struct Curve(Vec<Point>);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Point {
    utilization: i64,
    /// From 0 to 10.
    score: i64,
}

impl Curve {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn validate(&self, field: &str) -> Result<(), FieldError> {
        let mut least = 0;
        for (index, point) in self.0.iter().enumerate() {
            within(
                &format!("{field}[{index}].utilization"),
                point.utilization,
                least..=100,
            )?;
            within(&format!("{field}[{index}].score"), point.score, 0..=10)?;
            least = point.utilization + 1;
        }
        Ok(())
    }

    pub fn at(&self, utilization: i64) -> i64 {
        let scaled = |point: &Point| point.score * MAX_SCORE / 10;
        match self
            .0
            .iter()
            .position(|point| utilization <= point.utilization)
        {
            None => self.0.last().map_or(0, scaled),
            Some(0) => scaled(&self.0[0]),
            Some(index) => {
                let low = &self.0[index - 1];
                let high = &self.0[index];
                let rise = (scaled(high) - scaled(low)) * (utilization - low.utilization);
                scaled(low) + rise / (high.utilization - low.utilization)
            }
        }
    }
}

pub(super) fn percent(part: i64, whole: i64) -> i64 {
    match part.checked_mul(MAX_SCORE) {
        Some(scaled) => scaled / whole,
        None => (i128::from(part) * i128::from(MAX_SCORE) / i128::from(whole)) as i64,
    }
}
