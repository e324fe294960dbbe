//! `preconditions` and `deny.conditions`.

use serde_json::Value;

use super::{
    amounts::{Amount, quantities, seconds},
    scalar,
    values::{Presence, Scope, Shape, Term, Translated, substitute},
};
use crate::{
    cel::{self, Cel, literal},
    constraints::{has_wildcard, matches_wildcard},
    node::{Node, Result},
};

/// A plain list means the same as `all`. With no conditions, the result is true.
pub(super) fn translate(conditions: &Node<'_>, scope: &Scope<'_>) -> Result<Cel> {
    let each = |list: &Node<'_>| -> Result<Vec<Cel>> {
        list.items()?
            .iter()
            .map(|item| condition(item, scope))
            .collect()
    };
    if conditions.value.is_array() {
        return Ok(cel::all(each(conditions)?));
    }

    conditions.only("any all")?;
    if conditions
        .get("any")
        .value
        .as_array()
        .is_some_and(Vec::is_empty)
    {
        return conditions
            .get("any")
            .refuse("is empty, so it never holds; give a condition, or remove it");
    }
    let mut required = each(&conditions.get("all"))?;
    if conditions.get("any").is_set() {
        required.insert(0, cel::any(each(&conditions.get("any"))?));
    }
    Ok(cel::all(required))
}

/// A value of a policy, in whose strings variables may stand.
pub(super) fn operand<'a>(node: &Node<'_>, scope: &Scope<'a>) -> Result<Term<'a>> {
    match node.value {
        Value::String(text) => substitute(text, scope).map_err(|why| node.fault(why)),
        other if !other.to_string().contains("{{") => Ok(Term::constant(other.clone())),
        Value::Array(_) => {
            let items = node.items()?;
            let terms = items
                .iter()
                .map(|item| operand(item, scope))
                .collect::<Result<Vec<_>>>()?;
            let shape = terms
                .iter()
                .map(|term| term.shape.clone())
                .reduce(|one, other| one.or(&other));
            Ok(Term::new(
                cel::list(terms.iter().map(Term::required)),
                shape.unwrap_or(Shape::Any).list(),
            ))
        }
        _ => {
            let mut entries = Vec::new();
            for (key, child) in node.entries()? {
                let key = substitute(key, scope).map_err(|why| child.fault(why))?;
                entries.push((key.as_text(), operand(&child, scope)?.required()));
            }
            Ok(Term::new(cel::map(entries), Shape::Map(Vec::new())))
        }
    }
}

fn condition(node: &Node<'_>, scope: &Scope<'_>) -> Result<Cel> {
    node.only("key operator value message")?;
    let key = operand(&node.get("key"), scope)?;
    let value = operand(&node.get("value"), scope)?;
    let operator = node.get("operator").text()?.to_ascii_lowercase();

    let holds = key.cases(&mut |key| {
        value.cases(&mut |value| {
            let holds = apply(&operator, &key.present(), &value.present(), scope)?;
            // No operator holds for null, but that something is not equal to it.
            let is_unequal = operator.starts_with("notequal");
            let given_key = cel::choose(&is_not_null(value), holds, literal(is_unequal));
            Ok(cel::all([is_not_null(key), given_key]))
        })
    });
    holds.map_err(|why: String| node.fault(why))
}

/// A path that leads nowhere is no null, but an error.
fn is_not_null(term: &Term<'_>) -> Cel {
    match term.presence {
        Presence::Path(_) => literal(true),
        _ => term.is_present(),
    }
}

fn apply<'a>(
    operator: &str,
    key: &Term<'a>,
    value: &Term<'a>,
    scope: &Scope<'a>,
) -> Translated<Cel> {
    let is_in = |item: &Term<'a>| is_among(item, value);
    let for_keys =
        |quantifier, test: &dyn Fn(&Term<'a>) -> Cel| quantify(quantifier, key, test, scope);
    let is_not_in = |item: &Term<'a>| match (&item.shape, &value.shape) {
        (_, Shape::Bool | Shape::Map(_)) => literal(false),
        _ => is_in(item).not(),
    };

    Ok(match operator.trim_start_matches("duration") {
        "equals" | "equal" => equals(key, value),
        "notequals" | "notequal" => equals(key, value).not(),
        "anyin" => for_keys("exists", &is_in),
        "allin" | "in" => for_keys("all", &is_in),
        "anynotin" | "notin" => for_keys("exists", &is_not_in),
        "allnotin" => for_keys("all", &is_not_in),
        "greaterthan" => order(key, ">", value)?,
        "greaterthanorequals" => order(key, ">=", value)?,
        "lessthan" => order(key, "<", value)?,
        "lessthanorequals" => order(key, "<=", value)?,
        _ => {
            return Err(format!(
                "the operator {operator:?} is not Kyverno's; correct it"
            ));
        }
    })
}

fn quantify<'a>(
    quantifier: &'static str,
    key: &Term<'a>,
    test: &dyn Fn(&Term<'a>) -> Cel,
    scope: &Scope<'a>,
) -> Cel {
    let keys = match key.shape {
        Shape::List(_) => key.value.clone(),
        Shape::Any => cel::list([key.value.clone()]).method("flatten", []),
        Shape::Map(_) | Shape::Object(..) => return literal(false),
        _ => return test(key),
    };
    scope.variables.with(&key.label, |item| {
        keys.each(quantifier, item, test(&key.item(item)))
    })
}

/// Either side may have wildcards. That matters even in an object: the verb `*` matches `get`.
fn is_among(item: &Term<'_>, value: &Term<'_>) -> Cel {
    if let Some(text) = value.value.text() {
        return match serde_json::from_str(text) {
            Ok(list @ Value::Array(_)) => is_among(item, &Term::constant(list)),
            _ if scalar::is_range(text) => scalar::of_operator(text, Some(item)),
            _ => matches_wildcard(&item.as_text(), text),
        };
    }

    let list = match &value.shape {
        Shape::List(_) => value.value.clone(),
        Shape::Any => cel::list([value.value.clone()]).method("flatten", []),
        Shape::Text => {
            // A ConfigMap holds a list as JSON.
            let is_json = value.value.method("startsWith", [literal("[")]);
            let among = cel::call(
                "wildcard.among",
                [
                    item.value.clone(),
                    cel::call("json.unmarshal", [value.value.clone()]),
                ],
            );
            let is_like = cel::call(
                "wildcard.matches",
                [value.value.clone(), item.value.clone()],
            );
            return cel::choose(&is_json, among, is_like);
        }
        Shape::Bool | Shape::Map(_) | Shape::Object(..) => return literal(false),
        _ => cel::list([value.value.clone()]),
    };

    let is_tame = |term: &Term<'_>, shape: Shape<'_>| match term.value.constant() {
        Some(constant) => !has_wildcard(&constant.to_string()),
        None => matches!(shape, Shape::Word | Shape::Bool | Shape::Number),
    };
    let have_one_type = match (&item.shape, &value.shape.item()) {
        (Shape::Bool, Shape::Bool) | (Shape::Number, Shape::Number) => true,
        (one, other) => one.is_text() && other.is_text(),
    };
    if have_one_type && is_tame(item, item.shape.clone()) && is_tame(value, value.shape.item()) {
        return item.value.binary("in", list);
    }
    cel::call("wildcard.among", [item.value.clone(), list])
}

/// Only the value may have wildcards.
fn equals(key: &Term<'_>, value: &Term<'_>) -> Cel {
    let is_same = key.value.binary("==", value.value.clone());
    match (&key.shape, value.value.constant()) {
        (Shape::Bool, Some(Value::Bool(flag))) => {
            cel::choose(&key.value, literal(*flag), literal(!flag))
        }
        (Shape::Number, Some(Value::String(text))) => match text.parse::<f64>() {
            Ok(number) => key.value.binary("==", literal(number)),
            Err(_) => literal(false),
        },
        (Shape::Text | Shape::Word | Shape::Scalar | Shape::Any, Some(Value::String(text))) => {
            let is_like = match key.shape {
                Shape::Any | Shape::Scalar if has_wildcard(text) => {
                    cel::call("wildcard.matches", [value.value.clone(), key.value.clone()])
                }
                _ => matches_wildcard(&key.value, text),
            };
            match Amount::parse(text) {
                Some(amount) => amount.compare(key, "==").or_else(is_like),
                None => is_like,
            }
        }
        (Shape::Scalar, None) => quantities(key, "==", value).or_else(is_same),
        (Shape::Text | Shape::Word | Shape::Any, None)
            if matches!(value.shape, Shape::Text | Shape::Any) =>
        {
            let is_like = cel::call("wildcard.matches", [value.value.clone(), key.value.clone()]);
            if key.shape.is_text() {
                is_like
            } else {
                cel::any([is_same, is_like])
            }
        }
        _ => is_same,
    }
}

fn order(key: &Term<'_>, operator: &'static str, value: &Term<'_>) -> Translated<Cel> {
    let text_of = |term: &Term<'_>| {
        term.value
            .constant()
            .and(term.as_text().text().map(str::to_owned))
    };
    let unordered = || {
        "only numbers, quantities and durations are ordered; for versions, use semver() in a CEL rule".to_owned()
    };

    if let Some(text) = text_of(value) {
        let amount = Amount::parse(&text).ok_or_else(unordered)?;
        let as_amount = amount.compare(key, operator).or_else(literal(false));
        let constant = value.value.constant();

        return Ok(
            match constant.and_then(|value| seconds(key, operator, value)) {
                Some(comparison) => comparison.or_else(as_amount),
                None => as_amount,
            },
        );
    }
    if text_of(key).is_some() {
        let mirrored = [("<", ">"), ("<=", ">="), (">", "<"), (">=", "<=")];
        let (_, mirrored) = mirrored
            .into_iter()
            .find(|(sign, _)| *sign == operator)
            .ok_or_else(unordered)?;
        return order(value, mirrored, key);
    }

    match (&key.shape, &value.shape) {
        (Shape::Number, Shape::Number) => Ok(key.value.binary(operator, value.value.clone())),
        (Shape::Number | Shape::Scalar, _) | (_, Shape::Number | Shape::Scalar) => {
            Ok(quantities(key, operator, value).or_else(literal(false)))
        }
        _ => Err("it is not known whether the two sides are numbers, durations or versions; write the rule in CEL".to_owned()),
    }
}
