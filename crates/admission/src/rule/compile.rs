//! From a rule as it is written to a [`Rule`].

use serde::Deserialize;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    json::drop_nulls,
    v1alpha1,
};
use windlass_expr::Environment;

use super::{Annotation, Rule, Validation};
use crate::{
    Reason,
    cel::{
        Compiler, Expression, FailurePolicy, GLOBALS, HeadSpec, Named, constraints::Constraints,
    },
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Written {
    param_kind: Value,
    match_constraints: Constraints,
    match_conditions: Vec<Named>,
    variables: Vec<Named>,
    validations: Vec<ValidationSpec>,
    audit_annotations: Vec<AnnotationSpec>,
    failure_policy: FailurePolicy,
}

/// What a rule checks.
struct Body {
    validations: Vec<ValidationSpec>,
    annotations: Vec<AnnotationSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ValidationSpec {
    expression: String,
    #[serde(default)]
    message: String,
    #[serde(default)]
    message_expression: String,
    reason: Option<Reason>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct AnnotationSpec {
    key: String,
    value_expression: String,
}

impl Rule {
    /// Adds what is wrong to `faults`. Returns `None` if the rule names no requests to judge.
    pub fn compile(mut rule: v1alpha1::Rule, faults: &mut Vec<FieldError>) -> Option<Self> {
        drop_nulls(&mut rule.spec);
        let (head, body) = match read_spec(&rule) {
            Ok((head, body)) => (head, Ok(body)),
            Err(fault) => {
                faults.push(fault.clone());
                (HeadSpec::salvage(&rule.spec)?, Err(fault))
            }
        };

        let mut compiler = Compiler::new(Environment::new(&GLOBALS), head, faults);
        let (validations, annotations) = match body {
            Ok(body) => (
                compiler.validations(&body.validations),
                compiler.annotations(&body.annotations),
            ),
            Err(fault) => (vec![unreadable(&fault)], Vec::new()),
        };

        let tests = validations.iter().map(|validation| &validation.test);
        let values = annotations.iter().map(|annotation| &annotation.value);
        let deciding = Vec::from_iter(tests.chain(values));
        let messages = Vec::from_iter(
            validations
                .iter()
                .flat_map(|validation| &validation.computed_message),
        );

        let address = format!("rules/{}", rule.name);
        Some(Self {
            head: compiler.finish(address, rule.params, &deciding, &messages),
            validations,
            annotations,
        })
    }
}

fn read_spec(rule: &v1alpha1::Rule) -> Result<(HeadSpec, Body), FieldError> {
    let written: Written = typed(&rule.spec).map_err(|error| error.under("spec"))?;
    let head = HeadSpec {
        param_kind: written.param_kind,
        match_constraints: written.match_constraints,
        match_conditions: written.match_conditions,
        variables: written.variables,
        failure_policy: written.failure_policy,
    };
    let body = Body {
        validations: written.validations,
        annotations: written.audit_annotations,
    };

    head.check(&rule.params)?;
    if body.validations.is_empty() && body.annotations.is_empty() {
        return Err(FieldError::new(
            "spec.validations",
            "is empty; give validations or auditAnnotations",
        ));
    }
    Ok((head, body))
}

fn unreadable(fault: &FieldError) -> Validation {
    Validation {
        test: Expression::unreadable(fault.to_string()),
        message: String::new(),
        computed_message: None,
        reason: Reason::Invalid,
    }
}

impl Compiler<'_> {
    fn validations(&mut self, specs: &[ValidationSpec]) -> Vec<Validation> {
        let mut validations = Vec::new();
        for (index, validation) in specs.iter().enumerate() {
            let test = self.expression(
                format!("spec.validations[{index}].expression"),
                &validation.expression,
            );
            let computed_message = match validation.message_expression.trim() {
                "" => None,
                _ => Some(self.expression(
                    format!("spec.validations[{index}].messageExpression"),
                    &validation.message_expression,
                )),
            };
            let message = validation.message.trim().to_owned();
            validations.push(Validation {
                test,
                message,
                computed_message,
                reason: validation.reason.unwrap_or(Reason::Invalid),
            });
        }
        validations
    }

    fn annotations(&mut self, specs: &[AnnotationSpec]) -> Vec<Annotation> {
        let mut annotations = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            let field = format!("spec.auditAnnotations[{index}]");
            if !is_annotation_key(&spec.key) {
                let fix = "is not allowed; use up to 63 letters, digits, '-', '_' and '.', \
                    other than \"violations\" and \"changes\"";
                self.faults
                    .push(FieldError::new(format!("{field}.key"), fix));
                continue;
            }

            let value = self.expression(format!("{field}.valueExpression"), &spec.value_expression);
            annotations.push(Annotation {
                key: spec.key.clone(),
                value,
            });
        }
        annotations
    }
}

fn is_annotation_key(key: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    key.len() <= 63
        && key.starts_with(edge)
        && key.ends_with(edge)
        && key.chars().all(|c| edge(c) || "-_.".contains(c))
        && !["violations", "changes"].contains(&key)
}
