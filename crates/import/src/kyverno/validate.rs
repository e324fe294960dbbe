//! A classic rule's `validate`, as the validations of a rule of ours.

use serde_json::{Value, json};

use super::{
    conditions,
    foreach::with_loop,
    pattern,
    values::{Scope, Shape, Term, substitute},
};
use crate::{
    cel::{self, Cel},
    constraints::source,
    node::{Node, Result},
    output::{Output, put},
};

const FORMS: &str = "pattern anyPattern deny foreach";

/// Adds the validations to `spec`. Returns the expression, unless the rule was CEL already.
pub(super) fn translate(
    validate: &Node<'_>,
    scope: &Scope<'_>,
    spec: &mut Value,
    output: &mut Output,
) -> Result<Option<Cel>> {
    validate.only(&format!(
        "{FORMS} cel message failureAction allowExistingViolations"
    ))?;
    let message = message(&validate.get("message"), scope, output)?;

    if validate.get("cel").is_set() {
        copy_cel(&validate.get("cel"), &message, spec)?;
        return Ok(None);
    }

    let is_allowed = is_allowed(validate, &scope.object(), scope)?;
    let mut validation = message;
    validation["expression"] = source(&is_allowed, validate)?.into();
    spec["validations"] = json!([validation]);
    Ok(Some(is_allowed))
}

fn copy_cel(written: &Node<'_>, message: &Value, spec: &mut Value) -> Result<()> {
    written.get("paramRef").refuse_if_set(
        "params are inline in Windlass; read the object with resource.Get instead",
    )?;
    written.only("expressions variables auditAnnotations generate")?;

    let mut validations = Vec::new();
    for expression in written.get("expressions").items()? {
        let mut validation = tidy_validation(expression.value);
        if validation["message"].is_null() && validation["messageExpression"].is_null() {
            put(&mut validation, "message", message["message"].clone());
        }
        validations.push(validation);
    }

    spec["validations"] = validations.into();
    put(
        spec,
        "auditAnnotations",
        written.get("auditAnnotations").value.clone(),
    );
    put(spec, "variables", written.get("variables").value.clone());
    Ok(())
}

/// Kubernetes allows no line break in a message, and Kyverno does.
pub(super) fn tidy_validation(written: &Value) -> Value {
    let mut validation = written.clone();
    if let Some(message) = written["message"].as_str() {
        validation["message"] = one_line(message).into();
    }
    validation
}

fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// The fields of a validation that say what is wrong. `message` serves if the expression fails.
fn message(written: &Node<'_>, scope: &Scope<'_>, output: &mut Output) -> Result<Value> {
    let text = one_line(written.optional_text()?.unwrap_or_default());
    if text.is_empty() {
        return Ok(json!({}));
    }

    let mut fields = json!({"message": text});
    match substitute(&text, scope).map(|term| term.as_text()) {
        Ok(computed) => match computed.text() {
            Some(constant) => fields["message"] = constant.into(),
            None => fields["messageExpression"] = source(&computed, written)?.into(),
        },
        Err(why) => output.note(format!(
            "{} keeps its variables as text: {why}",
            written.field
        )),
    }
    Ok(fields)
}

/// `subject` is what a pattern is laid over.
fn is_allowed<'a>(check: &Node<'_>, subject: &Term<'a>, scope: &Scope<'a>) -> Result<Cel> {
    let mut given = FORMS.split(' ').filter(|form| !check.get(form).is_null());
    let (Some(form), None) = (given.next(), given.next()) else {
        return check.refuse("give one of pattern, anyPattern, deny, foreach, cel and podSecurity");
    };

    let node = check.get(form);
    match form {
        "pattern" => Ok(pattern::check(&node, subject, scope)?.is_allowed()),
        "anyPattern" => {
            let patterns = node.items()?;
            let outcomes = patterns
                .iter()
                .map(|one| pattern::check(one, subject, scope));
            Ok(pattern::any_is_allowed(
                &outcomes.collect::<Result<Vec<_>>>()?,
            ))
        }
        "deny" => {
            node.only("conditions")?;
            Ok(conditions::translate(&node.get("conditions"), scope)?.not())
        }
        _ => {
            let entries = node.items()?;
            let loops = entries
                .iter()
                .map(|entry| all_are_allowed(entry, subject, scope));
            Ok(cel::all(loops.collect::<Result<Vec<_>>>()?))
        }
    }
}

fn all_are_allowed<'a>(entry: &Node<'_>, subject: &Term<'a>, scope: &Scope<'a>) -> Result<Cel> {
    entry.only(&format!("{FORMS} list context preconditions elementScope"))?;

    with_loop(entry, scope, |each| {
        let is_map = matches!(
            each.element.shape,
            Shape::Map(_) | Shape::Object(..) | Shape::Any
        );
        let is_subject = entry.get("elementScope").value.as_bool().unwrap_or(is_map);
        let subject = if is_subject { &each.element } else { subject };

        let body = cel::any([each.applies.not(), is_allowed(entry, subject, &each.scope)?]);
        if body.reads(&each.index.source()) {
            return Ok(each
                .list
                .method("all", [each.index, each.element.value, body]));
        }
        Ok(each.list.each("all", &each.element.value, body))
    })
}
