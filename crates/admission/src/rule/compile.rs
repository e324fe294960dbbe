//! Compiles a rule's spec. What does not compile is noted, and fails when it is reached.

use serde::Deserialize;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    json::drop_nulls,
    v1alpha1,
};
use windlass_expr::Environment;

use super::{
    Annotation, Expression, FailurePolicy, GLOBALS, Rule, Validation, constraints::Constraints,
    reads::Reads,
};
use crate::Reason;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Spec {
    param_kind: Value,
    match_constraints: Constraints,
    match_conditions: Vec<Named>,
    variables: Vec<Named>,
    validations: Vec<ValidationSpec>,
    audit_annotations: Vec<AnnotationSpec>,
    failure_policy: FailurePolicy,
    /// Why the spec as it was written cannot be read.
    #[serde(skip)]
    fault: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
    expression: String,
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

struct Compiler<'a> {
    environment: Environment,
    faults: &'a mut Vec<FieldError>,
}

impl Rule {
    /// Adds what is wrong to `faults`. Returns `None` if the rule names no requests to judge.
    pub fn compile(mut rule: v1alpha1::Rule, faults: &mut Vec<FieldError>) -> Option<Self> {
        drop_nulls(&mut rule.spec);
        let spec = match read_spec(&rule) {
            Ok(spec) => spec,
            Err(fault) => {
                faults.push(fault.clone());
                unreadable(&rule.spec, &fault)?
            }
        };

        let mut compiler = Compiler {
            environment: Environment::new(&GLOBALS),
            faults,
        };
        compiler.define(&spec.variables);
        let conditions = compiler.conditions(&spec.match_conditions);
        let validations = compiler.validations(&spec);
        let annotations = compiler.annotations(&spec.audit_annotations);

        let tests = validations.iter().map(|validation| &validation.test);
        let values = annotations.iter().map(|annotation| &annotation.value);
        let expressions = conditions.iter().chain(tests).chain(values);
        let programs = expressions.map(|expression| expression.program.as_ref().ok());
        let reads = Reads::of(&compiler.environment, programs);

        Some(Self {
            address: format!("rules/{}", rule.name).into(),
            constraints: spec.match_constraints,
            reads,
            environment: compiler.environment,
            params: rule.params,
            conditions,
            validations,
            annotations,
            failure_policy: spec.failure_policy,
        })
    }
}

fn read_spec(rule: &v1alpha1::Rule) -> Result<Spec, FieldError> {
    let spec: Spec = typed(&rule.spec).map_err(|error| error.under("spec"))?;
    spec.match_constraints
        .check()
        .map_err(|error| error.under("spec.matchConstraints"))?;

    if !spec.param_kind.is_null() && rule.params.is_null() {
        return Err(FieldError::new(
            "params",
            "is missing, and the spec has a paramKind; put the parameter object here",
        ));
    }
    if spec.validations.is_empty() && spec.audit_annotations.is_empty() {
        return Err(FieldError::new(
            "spec.validations",
            "is empty; give validations or auditAnnotations",
        ));
    }
    Ok(spec)
}

/// A spec that cannot be read as a whole still says which requests it is for, and how it fails.
fn unreadable(spec: &Value, fault: &FieldError) -> Option<Spec> {
    Some(Spec {
        match_constraints: Constraints::salvage(&spec["matchConstraints"])?,
        match_conditions: typed(&spec["matchConditions"]).unwrap_or_default(),
        failure_policy: typed(&spec["failurePolicy"]).unwrap_or_default(),
        fault: Some(fault.to_string()),
        ..Spec::default()
    })
}

impl Compiler<'_> {
    fn expression(&mut self, field: String, source: &str) -> Expression {
        let program = self
            .environment
            .compile(source)
            .map_err(|error| error.to_string());
        if let Err(why) = &program {
            self.faults.push(FieldError::new(field, why));
        }
        Expression {
            source: source.trim().to_owned(),
            program,
        }
    }

    /// A variable that does not compile stays undefined, so the expressions that read it fail too.
    fn define(&mut self, variables: &[Named]) {
        for (index, Named { name, expression }) in variables.iter().enumerate() {
            if let Err(error) = self.environment.define(name, expression) {
                self.faults.push(FieldError::new(
                    format!("spec.variables[{index}].expression"),
                    error.to_string(),
                ));
            }
        }
    }

    fn conditions(&mut self, conditions: &[Named]) -> Vec<Expression> {
        let compile = |(index, condition): (usize, &Named)| {
            self.expression(
                format!("spec.matchConditions[{index}].expression"),
                &condition.expression,
            )
        };
        conditions.iter().enumerate().map(compile).collect()
    }

    fn validations(&mut self, spec: &Spec) -> Vec<Validation> {
        if let Some(fault) = &spec.fault {
            let test = Expression {
                source: "spec".to_owned(),
                program: Err(fault.clone()),
            };
            return vec![Validation {
                test,
                message: String::new(),
                computed_message: None,
                reason: Reason::Invalid,
            }];
        }

        let mut validations = Vec::new();
        for (index, validation) in spec.validations.iter().enumerate() {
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
