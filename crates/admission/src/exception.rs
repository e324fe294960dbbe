//! A compiled AdmissionException, and the objects, parts and images that it is for.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use windlass_api::{image::Image, json::Lenient, matching::glob, v1alpha1::AdmissionExceptionSpec};

use crate::{
    Facts,
    review::{Place, labels},
};

#[derive(Debug)]
pub struct Exception {
    pub name: Arc<str>,
    pub spec: AdmissionExceptionSpec,
}

impl Exception {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.spec.expires.is_some_and(|expires| now >= expires)
    }

    pub(crate) fn applies(&self, place: Place<'_>, object: &Value, facts: &Facts<'_>) -> bool {
        let spec = &self.spec;
        let is_in_scope = if spec.cluster_objects.is_empty() {
            place.within(&spec.r#match)
                && (spec.objects.is_empty() || is_named(object, &spec.objects))
        } else {
            (place.is_cluster() || object["kind"] == "Namespace")
                && is_named(object, &spec.cluster_objects)
        };

        is_in_scope
            && !self.has_expired(facts.now)
            && spec.r#match.object_selector.matches(labels(object))
            && self.is_for_caller(facts.caller)
    }

    fn is_for_caller(&self, caller: Option<&Value>) -> bool {
        let Some(callers) = &self.spec.callers else {
            return true;
        };
        // An audit has no caller.
        let Some(caller) = caller else {
            return false;
        };

        let groups = caller["groups"].items();
        matches_any(&callers.users, caller["username"].text())
            || groups
                .iter()
                .any(|group| matches_any(&callers.groups, group.text()))
    }

    pub(crate) fn names(&self, rule: &str) -> bool {
        self.spec.rules.iter().any(|address| covers(address, rule))
    }

    /// A pattern may be the image as written, its full reference, or its name with no tag, with or
    /// without its digest.
    pub(crate) fn lists(&self, reference: &str) -> bool {
        let image = Image::parse(reference);
        let version = image.version();
        let untagged = &reference[..reference.len() - version.len()];
        let full = format!("{}{version}", image.name);
        let digest = image
            .digest
            .map_or(String::new(), |digest| format!("@{digest}"));
        let by_digest = [untagged, &image.name].map(|name| format!("{name}{digest}"));

        let forms = [
            reference,
            untagged,
            &full,
            &image.name,
            &by_digest[0],
            &by_digest[1],
        ];
        self.spec
            .images
            .iter()
            .any(|pattern| forms.iter().any(|form| glob(pattern, form)))
    }
}

fn matches_any(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| glob(pattern, text))
}

/// While an object is being mutated, a name that is to be generated has only its prefix.
fn is_named(object: &Value, patterns: &[String]) -> bool {
    let metadata = &object["metadata"];
    match metadata["name"].text() {
        "" => matches_any(patterns, metadata["generateName"].text()),
        name => matches_any(patterns, name),
    }
}

/// Whether `rule` is `address` or lies below it.
pub(crate) fn covers(address: &str, rule: &str) -> bool {
    rule.strip_prefix(address)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
