//! Switches preemption on, and bounds its search for victims.

use serde::Deserialize;
use windlass_api::decode::FieldError;

use super::{Args, within};
use crate::plugin::{CandidateLimits, Plugin};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct DefaultPreemption {
    min_candidate_nodes_percentage: i64,
    min_candidate_nodes_absolute: i64,
}

impl Default for DefaultPreemption {
    fn default() -> Self {
        Self {
            min_candidate_nodes_percentage: 10,
            min_candidate_nodes_absolute: 100,
        }
    }
}

impl Plugin for DefaultPreemption {
    fn preemption(&self) -> Option<CandidateLimits> {
        Some(CandidateLimits {
            percentage: self.min_candidate_nodes_percentage,
            absolute: self.min_candidate_nodes_absolute,
        })
    }
}

impl Args for DefaultPreemption {
    fn validate(&self) -> Result<(), FieldError> {
        within(
            "minCandidateNodesPercentage",
            self.min_candidate_nodes_percentage,
            0..=100,
        )?;
        let least = i64::from(self.min_candidate_nodes_percentage == 0);
        within(
            "minCandidateNodesAbsolute",
            self.min_candidate_nodes_absolute,
            least..=i32::MAX.into(),
        )
    }
}
