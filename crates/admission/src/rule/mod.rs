//! A ValidatingAdmissionPolicy's spec as a rule, with the stock meaning.

pub(crate) mod constraints;

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    json::drop_nulls,
    v1alpha1,
};
use windlass_expr::{Activation, Environment, Error, Program, Val};

use self::constraints::Constraints;
use crate::{Policy, Reason, Review, Surroundings, Violation};

const GLOBALS: [&str; 5] = ["object", "oldObject", "request", "namespaceObject", "params"];
const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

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

#[derive(Debug, Default, PartialEq, Deserialize)]
enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

#[derive(Debug)]
struct Expression {
    source: String,
    program: Program,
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
    /// An audit cannot know who would ask.
    pub reads_caller: bool,
    environment: Environment,
    params: Value,
    conditions: Vec<Expression>,
    validations: Vec<Validation>,
    annotations: Vec<(String, Expression)>,
    failure_policy: FailurePolicy,
}

impl Rule {
    pub fn compile(mut rule: v1alpha1::Rule) -> Result<Self, FieldError> {
        drop_nulls(&mut rule.spec);
        let spec: Spec = typed(&rule.spec).map_err(|error| error.under("spec"))?;
        spec.match_constraints.check().map_err(|error| error.under("spec.matchConstraints"))?;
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
        let mut environment = Environment::new(&GLOBALS);
        for (index, Named { name, expression }) in spec.variables.iter().enumerate() {
            let field = format!("spec.variables[{index}].expression");
            environment
                .define(name, expression)
                .map_err(|error| FieldError::new(field, error.to_string()))?;
        }
        let compile = |list: &str, index: usize, key: &str, source: &str| match environment.compile(source) {
            Ok(program) => Ok(Expression { source: source.trim().to_owned(), program }),
            Err(error) => Err(FieldError::new(format!("spec.{list}[{index}].{key}"), error.to_string())),
        };
        let conditions = spec.match_conditions.iter().enumerate();
        let conditions =
            conditions.map(|(index, own)| compile("matchConditions", index, "expression", &own.expression));
        let validations = spec.validations.iter().enumerate().map(|(index, own)| {
            let computed = Some(own.message_expression.as_str()).filter(|source| !source.trim().is_empty());
            Ok(Validation {
                test: compile("validations", index, "expression", &own.expression)?,
                computed_message: computed
                    .map(|source| compile("validations", index, "messageExpression", source))
                    .transpose()?,
                message: own.message.trim().to_owned(),
                reason: own.reason.unwrap_or(Reason::Invalid),
            })
        });
        let annotations = spec.audit_annotations.iter().enumerate().map(|(index, own)| {
            if !is_annotation_key(&own.key) {
                let fix = "use up to 63 letters, digits, '-', '_' and '.', other than \"violations\" and \"changes\"";
                return Err(FieldError::new(format!("spec.auditAnnotations[{index}].key"), format!("is not allowed; {fix}")));
            }
            Ok((own.key.clone(), compile("auditAnnotations", index, "valueExpression", &own.value_expression)?))
        });
        Ok(Self {
            address: format!("rules/{}", rule.name).into(),
            reads_caller: rule.spec.to_string().contains("userInfo"),
            conditions: conditions.collect::<Result<_, _>>()?,
            validations: validations.collect::<Result<_, FieldError>>()?,
            annotations: annotations.collect::<Result<_, _>>()?,
            constraints: spec.match_constraints,
            failure_policy: spec.failure_policy,
            params: rule.params,
            environment,
        })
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
        let namespace = if review.namespace.is_empty() { &Value::Null } else { around.namespace };
        let globals = [review.object, review.old_object, review.request, namespace, &self.params];
        let mut activation = Activation::new(&self.environment, &globals);
        let violation = |reason, message| Violation {
            mode: policy.spec.mode,
            reason,
            ..Violation::new(&policy.name, self.address.clone(), "", message)
        };
        let broke = |expression: &Expression, error: Error| {
            let message = format!("expression '{}' resulted in error: {error}", expression.source);
            (self.failure_policy == FailurePolicy::Fail).then(|| violation(Reason::Invalid, message))
        };
        let mut undecided = None;
        for condition in &self.conditions {
            match truth(activation.eval(&condition.program)) {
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
            match truth(activation.eval(&validation.test.program)) {
                Ok(true) => {}
                Ok(false) => {
                    let computed = validation
                        .computed_message
                        .as_ref()
                        .and_then(|own| activation.eval(&own.program).ok());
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
            match activation.eval(&expression.program) {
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

fn is_annotation_key(key: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    key.len() <= 63
        && key.starts_with(edge)
        && key.ends_with(edge)
        && key.chars().all(|c| edge(c) || "-_.".contains(c))
        && !["violations", "changes"].contains(&key)
}
