//! A compiled AdmissionException, and the objects, parts and images that it is for.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use windlass_api::{image::Image, json::Lenient, matching::glob, v1alpha1::AdmissionExceptionSpec};

use crate::review::{Place, labels};

#[derive(Debug)]
pub struct Exception {
    pub name: Arc<str>,
    pub spec: AdmissionExceptionSpec,
}

impl Exception {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.spec.expires.is_some_and(|expires| now >= expires)
    }

    pub(crate) fn applies(&self, place: Place<'_>, object: &Value, now: Timestamp) -> bool {
        let scope = &self.spec.r#match;
        let is_in_scope = match &self.spec.cluster_objects[..] {
            [] => place.within(scope),
            patterns => {
                let name = object["metadata"]["name"].text();
                place.is_cluster() && patterns.iter().any(|pattern| glob(pattern, name))
            }
        };

        !self.has_expired(now) && is_in_scope && scope.object_selector.matches(labels(object))
    }

    pub(crate) fn names(&self, rule: &str) -> bool {
        self.spec.rules.iter().any(|address| covers(address, rule))
    }

    /// A pattern may be the image as written, its full reference, or its name with no tag.
    pub(crate) fn lists(&self, reference: &str) -> bool {
        let image = Image::parse(reference);
        let version = image.version();
        let untagged = &reference[..reference.len() - version.len()];
        let full = format!("{}{version}", image.name);

        let forms = [reference, untagged, &full, &image.name];
        self.spec
            .images
            .iter()
            .any(|pattern| forms.iter().any(|form| glob(pattern, form)))
    }
}

/// Whether `rule` is `address` or lies below it.
pub(crate) fn covers(address: &str, rule: &str) -> bool {
    rule.strip_prefix(address)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
