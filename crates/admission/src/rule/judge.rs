//! Evaluates a rule's expressions for one request.

use std::collections::BTreeMap;

use serde_json::Value;
use windlass_api::field_path::FieldPath;
use windlass_expr::{Activation, Error, Val};

use super::{Annotation, Expression, FailurePolicy, Rule, Validation};
use crate::{Cause, Facts, Review, Verdict, Violation, remark::Origin};

const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

/// What a rule's matchConditions say of a request.
enum Conditions<'a> {
    Met,
    Unmet,
    /// No condition is false, and this is the first that gave an error.
    Failed(&'a Expression, Error),
}

impl Rule {
    /// Judges a request that the constraints match. Returns false if a matchCondition is false.
    pub fn judge(
        &self,
        origin: Origin<'_>,
        review: &Review<'_>,
        facts: &Facts<'_>,
        verdict: &mut Verdict,
    ) -> bool {
        let found = &mut verdict.violations;
        let namespace = if review.namespace.is_empty() {
            &Value::Null
        } else {
            facts.namespace
        };
        let globals = [
            review.object,
            review.old_object,
            review.request,
            namespace,
            &self.params,
        ];
        let mut activation = Activation::new(&self.environment, &globals);

        match self.conditions(&mut activation) {
            Conditions::Met => {}
            Conditions::Unmet => return false,
            Conditions::Failed(condition, error) => {
                found.extend(self.failure(origin, condition, error));
                return true;
            }
        }

        for validation in &self.validations {
            match validation.test.eval_bool(&mut activation) {
                Ok(true) => {}
                Ok(false) => {
                    let message = validation.message(&mut activation);
                    found.push(self.violation(
                        origin,
                        Cause::Validation(validation.reason),
                        message,
                    ));
                }
                Err(error) => found.extend(self.failure(origin, &validation.test, error)),
            }
        }

        for annotation in &self.annotations {
            if let Err(error) = annotation.record(&mut activation, &mut verdict.annotations) {
                found.extend(self.failure(origin, &annotation.value, error));
            }
        }
        true
    }

    fn conditions<'a>(&'a self, activation: &mut Activation<'a>) -> Conditions<'a> {
        let mut outcome = Conditions::Met;
        for condition in &self.conditions {
            match condition.eval_bool(activation) {
                Ok(false) => return Conditions::Unmet,
                Err(error) if matches!(outcome, Conditions::Met) => {
                    outcome = Conditions::Failed(condition, error);
                }
                Ok(true) | Err(_) => {}
            }
        }
        outcome
    }

    fn violation(&self, origin: Origin<'_>, cause: Cause, message: String) -> Violation {
        origin.violation(cause, self.address.clone(), FieldPath::default(), message)
    }

    /// The violation for an expression that gave an error, unless the rule ignores errors.
    fn failure(
        &self,
        origin: Origin<'_>,
        expression: &Expression,
        error: Error,
    ) -> Option<Violation> {
        if self.failure_policy == FailurePolicy::Ignore {
            return None;
        }

        let source = &expression.source;
        let message = format!("expression '{source}' resulted in error: {error}");
        Some(self.violation(origin, Cause::Evaluation, message))
    }
}

impl Expression {
    fn eval<'a>(&'a self, activation: &mut Activation<'a>) -> Result<Val<'a>, Error> {
        match &self.program {
            Ok(program) => activation.eval(program),
            Err(why) => Err(Error::Failed(format!("it does not compile: {why}").into())),
        }
    }

    fn eval_bool<'a>(&'a self, activation: &mut Activation<'a>) -> Result<bool, Error> {
        let value = self.eval(activation)?;
        value.as_bool().ok_or_else(|| wrong_type(&value, "bool"))
    }
}

impl Validation {
    /// The computed message if it is usable, or else the fixed one, or else the failed expression.
    fn message<'a>(&'a self, activation: &mut Activation<'a>) -> String {
        if let Some(expression) = &self.computed_message
            && let Ok(value) = expression.eval(activation)
            && let Some(text) = value.as_str().map(str::trim)
            && is_usable_message(text)
        {
            return text.to_owned();
        }

        if self.message.is_empty() {
            format!("failed expression: {}", self.test.source)
        } else {
            self.message.clone()
        }
    }
}

impl Annotation {
    /// Adds the annotation's value to those that other rules have given for the same key.
    fn record<'a>(
        &'a self,
        activation: &mut Activation<'a>,
        annotations: &mut BTreeMap<String, String>,
    ) -> Result<(), Error> {
        let value = self.value.eval(activation)?;
        if matches!(value, Val::Null) {
            return Ok(());
        }

        let text = value.as_str().ok_or_else(|| wrong_type(&value, "string"))?;
        let text = text.trim();
        let text = &text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)];
        if text.is_empty() {
            return Ok(());
        }

        match annotations.get_mut(&self.key) {
            Some(earlier) if earlier == text => {}
            Some(earlier) => earlier.extend([", ", text]),
            None => {
                annotations.insert(self.key.clone(), text.to_owned());
            }
        }
        Ok(())
    }
}

fn is_usable_message(text: &str) -> bool {
    !text.is_empty() && text.len() <= MAX_MESSAGE_BYTES && !text.contains('\n')
}

fn wrong_type(value: &Val<'_>, wanted: &str) -> Error {
    Error::Failed(format!("it gives a {}, not a {wanted}", value.type_name()).into())
}
