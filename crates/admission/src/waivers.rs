//! What exceptions waive for one object.

use serde_json::Value;
use windlass_api::pod::containers;

use crate::{Exception, remark::Origin};

/// A policy's power over one object: its name and mode, less what exceptions waive.
pub(crate) struct Authority<'a> {
    pub origin: Origin<'a>,
    pub waivers: Waivers<'a>,
}

/// The exceptions that apply to one object under one policy.
#[derive(Debug, Default)]
pub(crate) struct Waivers<'a>(Vec<&'a Exception>);

impl<'a> Waivers<'a> {
    pub fn new(exceptions: Vec<&'a Exception>) -> Self {
        Self(exceptions)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a Exception> {
        self.0.iter().copied()
    }

    /// Whether `rule` is waived for a finding that concerns the containers with these images.
    pub fn cover(&self, rule: &str, images: &[&str]) -> bool {
        let for_rule = || self.iter().filter(|exception| exception.names(rule));
        if for_rule().any(|exception| exception.spec.images.is_empty()) {
            return true;
        }

        let is_listed = |image: &&str| for_rule().any(|exception| exception.lists(image));
        !images.is_empty() && images.iter().all(is_listed)
    }

    /// Whether `rule` is waived for a finding that concerns the pod as a whole.
    pub fn cover_pod(&self, rule: &str, spec: &Value) -> bool {
        !self.is_empty() && self.cover(rule, &images(spec))
    }
}

/// The images of all the containers in a pod's spec.
pub(crate) fn images(spec: &Value) -> Vec<&str> {
    containers(spec)
        .map(|container| container.image())
        .collect()
}
