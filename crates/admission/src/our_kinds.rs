//! Checks of our own kinds, beyond what their schemas can say.

use jiff::Timestamp;
use serde_json::Value;
use windlass_api::{
    GROUP,
    decode::{FieldError, typed},
    field_path::FieldPath,
    json::Lenient,
    scope::ClusterScoped,
    v1alpha1::{AutoscalerSpec, QueueSpec},
};

use crate::{
    Catalog, Cause, Exception, Policy, PolicySet, Review, Template, Violation, remark::Origin,
};

/// Whether the request is about an object that configures admission itself.
pub(crate) fn is_configuration(review: &Review<'_>) -> bool {
    review.group == GROUP
        && Catalog::KINDS
            .iter()
            .any(|(_, resource)| *resource == review.resource)
}

/// Whether the request changes the field at `pointer`. Only changes are checked, so that a broken
/// object that got in can still be relabelled, or lose a finalizer.
pub(crate) fn has_new(review: &Review<'_>, pointer: &str) -> bool {
    review.object.is_object()
        && review.subresource.is_empty()
        && review.object.pointer(pointer) != review.old_object.pointer(pointer)
}

pub(crate) fn check(review: &Review<'_>, now: Timestamp) -> Option<Violation> {
    if review.group != GROUP || !has_new(review, "/spec") {
        return None;
    }

    let object = review.object;
    let error = match review.resource {
        "admissionpolicies" => Policy::compile(object).err(),
        "admissionexceptions" => Exception::compile(object).err(),
        "sidecartemplates" => Template::check_new(object).err(),
        "autoscalers" => typed::<AutoscalerSpec>(&object["spec"])
            .map_err(|error| error.under("spec"))
            .and_then(|spec| spec.scheduled_minimum(now))
            .err(),
        "queues" => typed::<QueueSpec>(&object["spec"])
            .and_then(|spec| spec.validate())
            .map_err(|error| error.under("spec"))
            .err(),
        _ => None,
    };
    Some(Violation::invalid(object, error?))
}

impl PolicySet {
    /// Refuses an exception that could have no effect on its policy.
    pub(crate) fn check_exception(&self, review: &Review<'_>) -> Option<Violation> {
        if review.group != GROUP
            || review.resource != "admissionexceptions"
            || !has_new(review, "/spec")
        {
            return None;
        }

        let exception = Exception::compile(review.object).ok()?;
        let policy = self
            .policies
            .iter()
            .find(|policy| *policy.name == *exception.spec.policy)?;
        let fault = exception.mismatch(policy, &ClusterScoped::default())?;
        Some(Violation::invalid(review.object, fault))
    }
}

impl Violation {
    /// A fault in one of our objects. Its `policy` is the object's name, and its `rule` the kind.
    pub fn invalid(object: &Value, FieldError { field, message }: FieldError) -> Self {
        // The kind becomes a metric's label, so it is never the caller's text.
        let mut kinds = Catalog::KINDS
            .iter()
            .map(|(kind, _)| *kind)
            .chain(["Autoscaler", "Rollout"]);
        let kind = kinds
            .find(|kind| object["kind"] == *kind)
            .unwrap_or("Object");
        let name = object["metadata"]["name"].text().into();

        let field = match field.as_str() {
            "" => FieldPath::default(),
            written => FieldPath::default().field(written),
        };
        Origin::enforcing(&name).violation(Cause::InvalidObject, kind, field, message)
    }
}
