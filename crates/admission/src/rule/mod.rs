//! A ValidatingAdmissionPolicy's spec as a rule, with the stock meaning.

mod compile;
pub(crate) mod constraints;
mod reads;

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::Value;
use windlass_expr::{Activation, Environment, Error, Program, Val};

use self::{
    constraints::{Constraints, ResourceRule},
    reads::Reads,
};
use crate::{Policy, Reason, Review, Surroundings, Violation, review::Place};

const GLOBALS: [&str; 5] = [
    "object",
    "oldObject",
    "request",
    "namespaceObject",
    "params",
];
const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

#[derive(Debug, Default, PartialEq, Deserialize)]
enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

#[derive(Debug)]
struct Expression {
    source: String,
    /// One that does not compile is an error each time that it is evaluated, as in Kubernetes.
    program: Result<Program, String>,
}

impl Expression {
    fn eval<'a>(&'a self, activation: &mut Activation<'a>) -> Result<Val<'a>, Error> {
        match &self.program {
            Ok(program) => activation.eval(program),
            Err(why) => Err(Error::Failed(format!("it does not compile: {why}").into())),
        }
    }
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
    pub address: Arc<str>,
    pub constraints: Constraints,
    pub reads: Reads,
    environment: Environment,
    params: Value,
    conditions: Vec<Expression>,
    validations: Vec<Validation>,
    annotations: Vec<(String, Expression)>,
    failure_policy: FailurePolicy,
}

impl Rule {
    /// Whether an update leaves the rule's verdict as it was on the stored object, which must not be
    /// wedged by it. Rules on the old object, the caller or a subresource are about the update itself.
    pub fn ignores_update(&self, review: &Review<'_>, place: Place<'_>) -> bool {
        if review.operation != "UPDATE" || !["", "status"].contains(&review.subresource) {
            return false;
        }
        let is_about_updates = self.reads.old_object || self.reads.caller;
        let is_leaving = review.old_object["metadata"]["deletionTimestamp"].is_string();
        if (is_leaving || !is_about_updates)
            && !self.reads.names_finalizers()
            && reads::only_lets_go(review.old_object, review.object)
        {
            return true;
        }
        if is_about_updates {
            return false;
        }

        // A rule that is for updates alone, or tells them apart, may forbid any update of some objects.
        let creation = Review {
            operation: "CREATE",
            subresource: "",
            object: review.old_object,
            old_object: &Value::Null,
            ..*review
        };
        !self.reads.operation
            && self.constraints.matches(&creation, place)
            && !self.reads.sees_change(review.old_object, review.object)
    }

    /// Whether it is applied to the pod that a workload would make.
    pub fn judges_new_pods(&self) -> bool {
        !self.reads.caller
            && !self.reads.names_what_a_class_gives()
            && self
                .constraints
                .resource_rules
                .iter()
                .any(ResourceRule::covers_new_pods)
    }

    /// Judges a request that the constraints match. False if a matchCondition turned it away.
    pub fn judge(
        &self,
        policy: &Policy,
        review: &Review<'_>,
        around: &Surroundings<'_>,
        found: &mut Vec<Violation>,
        annotations: &mut BTreeMap<String, String>,
    ) -> bool {
        let namespace = if review.namespace.is_empty() {
            &Value::Null
        } else {
            around.namespace
        };
        let globals = [
            review.object,
            review.old_object,
            review.request,
            namespace,
            &self.params,
        ];
        let mut activation = Activation::new(&self.environment, &globals);
        let violation = |reason, message| Violation {
            mode: policy.spec.mode,
            reason,
            ..Violation::new(&policy.name, self.address.clone(), "", message)
        };
        let broke = |expression: &Expression, error: Error| {
            let message = format!(
                "expression '{}' resulted in error: {error}",
                expression.source
            );
            (self.failure_policy == FailurePolicy::Fail)
                .then(|| violation(Reason::Invalid, message))
        };
        let mut undecided = None;
        for condition in &self.conditions {
            match truth(condition.eval(&mut activation)) {
                Ok(true) => {}
                Ok(false) => return false,
                Err(error) => undecided = undecided.or(Some((condition, error))),
            }
        }
        if let Some((condition, error)) = undecided {
            found.extend(broke(condition, error));
            return true;
        }
        for validation in &self.validations {
            match truth(validation.test.eval(&mut activation)) {
                Ok(true) => {}
                Ok(false) => {
                    let computed = validation
                        .computed_message
                        .as_ref()
                        .and_then(|message| message.eval(&mut activation).ok());
                    let computed = computed.as_ref().and_then(Val::as_str).map(str::trim);
                    let usable = computed.filter(|text| {
                        !text.is_empty() && text.len() <= MAX_MESSAGE_BYTES && !text.contains('\n')
                    });
                    let message = match usable.unwrap_or(&validation.message) {
                        "" => format!("failed expression: {}", validation.test.source),
                        message => message.to_owned(),
                    };
                    found.push(violation(validation.reason, message));
                }
                Err(error) => found.extend(broke(&validation.test, error)),
            }
        }
        for (key, expression) in &self.annotations {
            match expression.eval(&mut activation) {
                Ok(Val::Null) => {}
                Ok(value) => match value.as_str() {
                    Some(text) => annotate(annotations, key, text.trim()),
                    None => found.extend(broke(expression, wrong_type(&value, "string"))),
                },
                Err(error) => found.extend(broke(expression, error)),
            }
        }
        true
    }
}

fn annotate(annotations: &mut BTreeMap<String, String>, key: &str, text: &str) {
    let text = &text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)];
    match annotations.get_mut(key) {
        Some(earlier) if earlier != text && !text.is_empty() => earlier.extend([", ", text]),
        None if !text.is_empty() => drop(annotations.insert(key.to_owned(), text.to_owned())),
        _ => {}
    }
}

fn truth(outcome: Result<Val<'_>, Error>) -> Result<bool, Error> {
    outcome.and_then(|value| value.as_bool().ok_or_else(|| wrong_type(&value, "bool")))
}

fn wrong_type(value: &Val<'_>, wanted: &str) -> Error {
    Error::Failed(format!("it gives a {}, not a {wanted}", value.type_name()).into())
}
