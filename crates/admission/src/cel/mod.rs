//! What rules and mutations share: the requests that they match, and how their CEL is run.

mod compile;
pub(crate) mod constraints;
mod host;
pub(crate) mod reads;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use windlass_api::field_path::FieldPath;
use windlass_expr::{Activation, Environment, Error, Program, Val, failure, lookup::Wanted};

pub(crate) use self::compile::{Compiler, HeadSpec, Named};
use self::{constraints::Constraints, host::Asker, reads::Reads};
use crate::{Cause, Facts, Review, Verdict, Violation, remark::Origin};

pub(crate) const GLOBALS: [&str; 5] = [
    "object",
    "oldObject",
    "request",
    "namespaceObject",
    "params",
];

#[derive(Debug, Default, PartialEq, Deserialize)]
pub(crate) enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

#[derive(Debug)]
pub(crate) struct Expression {
    pub source: String,
    /// As in Kubernetes, an expression that does not compile fails each time it is evaluated.
    program: Result<Program, String>,
}

/// All of a rule or a mutation but its validations or its patches.
#[derive(Debug)]
pub(crate) struct Head {
    pub address: Arc<str>,
    /// Where it stands in its policy, such as `spec.rules[0]`.
    pub field: String,
    pub constraints: Constraints,
    pub reads: Reads,
    pub lookups: Wanted,
    pub failure_policy: FailurePolicy,
    environment: Environment,
    params: Value,
    conditions: Vec<Expression>,
}

/// What the matchConditions say of a request.
pub(crate) enum Conditions {
    Met,
    Unmet,
    /// No condition is false, and one gave an error. It is a violation unless it is ignored.
    Failed(Option<Violation>),
}

/// The inputs of one evaluation, which an activation borrows.
pub(crate) struct Inputs<'a> {
    head: &'a Head,
    globals: [&'a Value; GLOBALS.len()],
    asker: Asker<'a>,
}

impl Inputs<'_> {
    /// Each activation has a budget of its own, and evaluates the variables afresh.
    pub fn activation(&self) -> Activation<'_> {
        Activation::new(&self.head.environment, &self.globals).with_host(&self.asker)
    }

    /// Adds the questions that the expressions asked in vain.
    pub fn report_needs(&self, verdict: &mut Verdict) {
        verdict
            .needs
            .append(&mut self.asker.unanswered.borrow_mut());
    }
}

impl Head {
    pub fn inputs<'a>(&'a self, review: &Review<'a>, facts: &'a Facts<'a>) -> Inputs<'a> {
        let namespace = if review.namespace.is_empty() {
            &Value::Null
        } else {
            facts.namespace
        };

        Inputs {
            head: self,
            globals: [
                review.object,
                review.old_object,
                review.request,
                namespace,
                &self.params,
            ],
            asker: Asker::new(&self.lookups, &review.request["userInfo"], facts),
        }
    }

    pub fn conditions<'a>(
        &'a self,
        origin: Origin<'_>,
        activation: &mut Activation<'a>,
    ) -> Conditions {
        let mut outcome = Conditions::Met;
        for condition in &self.conditions {
            match condition.eval_bool(activation) {
                Ok(false) => return Conditions::Unmet,
                Err(error) if matches!(outcome, Conditions::Met) => {
                    outcome = Conditions::Failed(self.failure(origin, condition, &error));
                }
                Ok(true) | Err(_) => {}
            }
        }
        outcome
    }

    pub fn violation(&self, origin: Origin<'_>, cause: Cause, message: String) -> Violation {
        origin.violation(cause, self.address.clone(), FieldPath::default(), message)
    }

    /// The violation for an expression that gave an error, unless errors are ignored.
    pub fn failure(
        &self,
        origin: Origin<'_>,
        expression: &Expression,
        error: &Error,
    ) -> Option<Violation> {
        if self.failure_policy == FailurePolicy::Ignore {
            return None;
        }

        let source = &expression.source;
        let message = format!("expression '{source}' resulted in error: {error}");
        Some(self.violation(origin, Cause::Evaluation, message))
    }

    /// The note for a request that it matches, but in a version that it does not name.
    pub fn unconverted_note(&self, origin: Origin<'_>, review: &Review<'_>) -> String {
        format!(
            "[{} {}] is not checked, since it names another version than {}, \
             and only the API server can convert",
            origin.policy, self.address, review.version
        )
    }
}

impl Expression {
    /// This stands for a whole spec that cannot be read.
    pub fn unreadable(why: String) -> Self {
        Self {
            source: "spec".to_owned(),
            program: Err(why),
        }
    }

    fn program(&self) -> Result<&Program, Error> {
        self.program
            .as_ref()
            .map_err(|why| Error::Failed(format!("it does not compile: {why}").into()))
    }

    pub fn eval<'a>(&'a self, activation: &mut Activation<'a>) -> Result<Val<'a>, Error> {
        activation.eval(self.program()?)
    }

    pub fn eval_bool<'a>(&'a self, activation: &mut Activation<'a>) -> Result<bool, Error> {
        let value = self.eval(activation)?;
        value.as_bool().ok_or_else(|| wrong_type(&value, "bool"))
    }

    pub fn eval_to_json<'a>(&'a self, activation: &mut Activation<'a>) -> Result<Value, Error> {
        activation.eval_to_json(self.program()?)
    }
}

pub(crate) fn wrong_type(value: &Val<'_>, wanted: &str) -> Error {
    failure(format_args!(
        "it gives a {}, not a {wanted}",
        value.type_name()
    ))
}
