//! The simulator's answers, for the cluster as the scheduler has it.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{decode::FieldError, version::KubeVersion};

use super::Scheduler;
use crate::{Explanation, Key, Pod, Remedy, Trial};

impl Scheduler {
    pub fn version(&self) -> KubeVersion {
        self.simulator.version()
    }

    /// Where a new pod would go, with the members of its gang that wait in the queue.
    pub fn explain(&mut self, key: &Key, pod: &Value) -> Result<Explanation, FieldError> {
        let new = self.simulator.read_as_new(key, pod.into())?;
        let waiting = match new.pod.group() {
            Some(group) => self
                .members(&group)
                .filter(|member| member.key != *key)
                .cloned()
                .collect(),
            None => Vec::new(),
        };
        Ok(self.simulator.explain_among(new, waiting))
    }

    pub fn draft(&mut self, key: &Key, pod: &Value) -> Result<Arc<Pod>, FieldError> {
        self.simulator.draft(key, pod)
    }

    pub fn remedies(&self, pod: &Pod) -> Vec<Remedy> {
        self.simulator.remedies(pod)
    }

    pub fn trial(&mut self) -> Trial<'_> {
        self.simulator.trial()
    }
}
