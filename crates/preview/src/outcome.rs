//! What would become of one manifest.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use windlass_admission::Remark;
use windlass_placement::{Explanation, Key, Pod, Seat};

use crate::{Identity, Location};

#[derive(Serialize)]
pub struct Outcome {
    pub object: Identity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Location>,
    pub admission: Admission,
    pub placement: Option<Explanation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<Replicas>,
    /// Only a PodGroup has a gang.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gang: Option<Replicas>,
    /// Whether this is a workload that is admitted, although its pods would not be.
    #[serde(rename = "podsDenied", skip_serializing_if = "std::ops::Not::not")]
    pub are_pods_denied: bool,
    /// The pods that it adds to a gang.
    #[serde(skip)]
    pub(crate) members: Vec<Arc<Pod>>,
}

#[derive(Serialize)]
pub struct Admission {
    pub allowed: bool,
    pub patch: Vec<Value>,
    pub mutated: Value,
    /// This is there if a workload itself is changed. `patch` and `mutated` are its pod's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<ChangedWorkload>,
    pub warnings: Vec<String>,
    pub violations: Vec<Located>,
    /// What the API server says against an object that our policies admit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// What could not be found out, each with the reason.
    #[serde(rename = "notChecked", skip_serializing_if = "Vec::is_empty")]
    pub not_checked: Vec<String>,
    /// Whether `allowed` is false only because the verdict depends on what was not checked.
    #[serde(rename = "undecided", skip_serializing_if = "std::ops::Not::not")]
    pub is_undecided: bool,
    /// The manifest, if it is a workload.
    #[serde(skip)]
    pub written_workload: Option<Value>,
    /// The object that `patch` applies to.
    #[serde(skip)]
    pub original: Value,
    /// The warnings that do not come from a violation.
    #[serde(skip)]
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct ChangedWorkload {
    pub patch: Vec<Value>,
    pub mutated: Value,
}

#[derive(Serialize)]
pub struct Located {
    #[serde(flatten)]
    pub remark: Remark,
    #[serde(flatten)]
    pub location: Option<Location>,
}

#[derive(Serialize)]
pub struct Replicas {
    pub wanted: usize,
    /// How many fit without preemption.
    pub fit: usize,
    /// What a gang lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The pods that would be evicted so that the gang can start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub victims: Vec<Key>,
    /// Where the members of a gang that fits would go.
    #[serde(skip)]
    pub seats: Vec<Seat>,
}

impl Replicas {
    pub(crate) fn counted(wanted: usize, fit: usize) -> Self {
        Self {
            wanted,
            fit,
            message: None,
            victims: Vec::new(),
            seats: Vec::new(),
        }
    }
}

impl Admission {
    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning.clone());
        self.notes.push(warning);
    }
}

impl Outcome {
    /// Whether it is admitted, and nothing is known to keep its pods from running.
    pub fn passes(&self) -> bool {
        self.admission.allowed && self.fits()
    }

    /// Whether all its pods would run as things are.
    pub fn fits(&self) -> bool {
        let mut counts = self.replicas.iter().chain(&self.gang);
        if self.are_pods_denied || counts.any(|count| count.fit < count.wanted) {
            return false;
        }

        let wants_no_pod = self
            .replicas
            .as_ref()
            .is_some_and(|count| count.wanted == 0);
        match &self.placement {
            Some(placement) => wants_no_pod || placement.node.is_some(),
            None => true,
        }
    }
}
