//! A ValidatingAdmissionPolicy's spec as a rule, with the stock meaning.

mod compile;
mod judge;

use serde_json::Value;

use crate::{
    Reason, Review,
    cel::{Expression, Head, constraints::ResourceRule, reads},
    review::Place,
};

#[derive(Debug)]
struct Annotation {
    key: String,
    value: Expression,
}

#[derive(Debug)]
struct Validation {
    test: Expression,
    message: String,
    computed_message: Option<Expression>,
    reason: Reason,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub head: Head,
    validations: Vec<Validation>,
    annotations: Vec<Annotation>,
}

impl Rule {
    /// Whether an update leaves the rule's verdict as it was on the stored object. The rule then
    /// lets the update pass, so that an old violation does not block every change to the object.
    pub fn ignores_update(&self, review: &Review<'_>, place: Place<'_>) -> bool {
        if review.operation != "UPDATE" || !["", "status"].contains(&review.subresource) {
            return false;
        }

        // A rule on the old object or on the caller is about the update itself.
        let is_about_updates = self.head.reads.old_object || self.head.reads.caller;
        let is_being_deleted = review.old_object["metadata"]["deletionTimestamp"].is_string();
        if (is_being_deleted || !is_about_updates)
            && !self.head.reads.names_finalizers()
            && reads::only_removes_finalizers(review.old_object, review.object)
        {
            return true;
        }
        if is_about_updates {
            return false;
        }

        // A rule that is only for updates, or tells them apart, may forbid any update of an object.
        let creation = Review {
            operation: "CREATE",
            subresource: "",
            object: review.old_object,
            old_object: &Value::Null,
            ..*review
        };
        !self.head.reads.operation
            && self.head.constraints.matches(&creation, place)
            && !self
                .head
                .reads
                .sees_change(review.old_object, review.object)
    }

    /// Whether it is applied to the pod that a workload would make.
    pub fn judges_new_pods(&self) -> bool {
        !self.head.reads.caller
            && !self.head.reads.names_fields_from_other_objects()
            && self
                .head
                .constraints
                .resource_rules
                .iter()
                .any(ResourceRule::covers_new_pods)
    }
}
