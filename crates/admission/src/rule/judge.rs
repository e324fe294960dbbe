//! Evaluates a rule's expressions for one request.

use std::collections::BTreeMap;

use windlass_expr::{Activation, Error, Val};

use super::{Annotation, Rule, Validation};
use crate::{
    Cause, Facts, Review, Verdict,
    cel::{Conditions, wrong_type},
    remark::Origin,
};

const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

impl Rule {
    /// Judges a request that the constraints match. Returns false if a matchCondition is false.
    pub fn judge(
        &self,
        origin: Origin<'_>,
        review: &Review<'_>,
        facts: &Facts<'_>,
        verdict: &mut Verdict,
    ) -> bool {
        let inputs = self.head.inputs(review, facts);
        let mut activation = inputs.activation();

        let conditions = self.head.conditions(origin, &mut activation);
        let applies = !matches!(conditions, Conditions::Unmet);
        match conditions {
            Conditions::Met => self.validate(origin, &mut activation, verdict),
            Conditions::Unmet => {}
            Conditions::Failed(violation) => verdict.violations.extend(violation),
        }

        inputs.report_needs(verdict);
        applies
    }

    fn validate<'a>(
        &'a self,
        origin: Origin<'_>,
        activation: &mut Activation<'a>,
        verdict: &mut Verdict,
    ) {
        let head = &self.head;
        let found = &mut verdict.violations;

        for validation in &self.validations {
            match validation.test.eval_bool(activation) {
                Ok(true) => {}
                Ok(false) => {
                    let message = validation.message(activation);
                    found.push(head.violation(
                        origin,
                        Cause::Validation(validation.reason),
                        message,
                    ));
                }
                Err(error) => found.extend(head.failure(origin, &validation.test, &error)),
            }
        }

        for annotation in &self.annotations {
            if let Err(error) = annotation.record(activation, &mut verdict.annotations) {
                found.extend(head.failure(origin, &annotation.value, &error));
            }
        }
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
