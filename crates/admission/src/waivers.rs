//! What exceptions waive for one object.

use serde_json::Value;
use windlass_api::{image::without_digest, json::Lenient, pod::containers};

use crate::{Exception, remark::Origin};

/// A policy's power over one object: its name and mode, less what exceptions waive.
pub(crate) struct Authority<'a> {
    pub origin: Origin<'a>,
    pub waivers: Waivers<'a>,
}

/// The exceptions that apply to one object under one policy.
#[derive(Debug, Default)]
pub(crate) struct Waivers<'a> {
    exceptions: Vec<&'a Exception>,
    /// The object's images that count as their tags do, since we have pinned them.
    pinned: Vec<String>,
}

impl<'a> Waivers<'a> {
    pub fn new(exceptions: Vec<&'a Exception>, pinned: Vec<String>) -> Self {
        Self { exceptions, pinned }
    }

    pub fn is_empty(&self) -> bool {
        self.exceptions.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a Exception> {
        self.exceptions.iter().copied()
    }

    /// Whether `rule` is waived for a finding that concerns the containers with these images.
    pub fn cover(&self, rule: &str, images: &[&str]) -> bool {
        let for_rule = || self.iter().filter(|exception| exception.names(rule));
        if for_rule().any(|exception| exception.spec.images.is_empty()) {
            return true;
        }

        let is_listed = |image: &&str| for_rule().any(|exception| self.lists(exception, image));
        !images.is_empty() && images.iter().all(is_listed)
    }

    fn lists(&self, exception: &Exception, image: &str) -> bool {
        let is_pinned = self.pinned.iter().any(|pinned| pinned == image);
        exception.lists(image)
            || (is_pinned && without_digest(image).is_some_and(|tagged| exception.lists(tagged)))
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

/// The images of a pod's containers, and those that it mounts as volumes.
pub(crate) fn images_and_volumes(spec: &Value) -> impl Iterator<Item = &str> {
    let volumes = spec["volumes"].items().iter();
    containers(spec)
        .map(|container| container.image())
        .chain(volumes.filter_map(|volume| volume["image"]["reference"].as_str()))
}
