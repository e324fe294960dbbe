//! The functions of JMESPath, and those that Kyverno adds, as far as CEL has their meaning.

use std::rc::Rc;

use serde_json::json;

use super::{
    Translated,
    scope::Scope,
    term::{Shape, Term},
};
use crate::{
    cel::{self, Cel, literal},
    constraints::matches_wildcard,
};

pub(super) fn call<'a>(name: &str, args: &[Term<'a>], scope: &Scope<'a>) -> Translated<Term<'a>> {
    if let Some(test) = test(name, args, scope) {
        return Ok(Term::new(test, Shape::Bool));
    }
    if let Some(text) = text_function(name, args, scope)? {
        return Ok(Term::new(text, Shape::Text));
    }

    let number = |value| Term::new(value, Shape::Number);
    Ok(match (name, args) {
        ("length", [of]) => number(match of.value.text() {
            Some(text) => literal(text.chars().count()),
            None => cel::call("size", [of.required()]),
        }),
        ("to_number", [of]) => to_number(of),
        ("to_boolean", [text]) => {
            let lower = text.required().method("lowerAscii", []);
            Term::new(cel::call("bool", [lower]), Shape::Bool)
        }
        ("max" | "min" | "sum", [list])
            if matches!(list.shape.item(), Shape::Scalar | Shape::Text) =>
        {
            return Err(format!(
                "{name} is translated only for numbers; use quantity() in a CEL rule"
            ));
        }
        ("max" | "min" | "sum", [list]) => {
            let method = ["max", "min", "sum"]
                .into_iter()
                .find(|method| *method == name);
            let numbers = scope.variables.with("numbers", |item| {
                list.required()
                    .each("filter", item, item.binary("!=", literal(json!(null))))
            });
            Term::new(
                numbers.method(method.unwrap_or("sum"), []),
                list.shape.item(),
            )
        }
        ("add" | "subtract" | "multiply" | "divide", [left, right]) => {
            arithmetic(name, left, right)?
        }
        ("keys", [map]) => {
            let keys = scope.variables.with("keys", |key| {
                map.required().method("map", [key.clone(), key.clone()])
            });
            labelled(keys, Shape::Text, "keys")
        }
        ("values", [map]) => values(&Term::new(map.required(), map.shape.clone()), scope),
        ("items", [map, key_name, value_name]) => {
            let entries = scope.variables.with("keys", |key| {
                let value = map.required().member(key.clone(), false);
                let entry = cel::map(vec![
                    (key_name.required(), key.clone()),
                    (value_name.required(), value),
                ]);
                map.required().each("map", key, entry)
            });
            labelled(entries, Shape::Map(Vec::new()), "entries")
        }
        ("sort", [list]) => Term::new(list.required().method("sort", []), list.shape.item().list()),
        ("split", [text, separator]) => labelled(
            text.required().method("split", [separator.required()]),
            Shape::Text,
            "parts",
        ),
        ("parse_json", [text]) => {
            Term::new(cel::call("json.unmarshal", [text.required()]), Shape::Any)
        }
        ("not_null", [rest @ .., last]) => rest.iter().rfold(last.clone(), |later, term| {
            Term::either(term.is_present(), term.present(), later)
        }),
        _ => {
            return Err(format!(
                "the function {name} is not translated; write the rule in CEL"
            ));
        }
    })
}

fn labelled<'a>(list: Cel, item: Shape<'a>, label: &str) -> Term<'a> {
    Term {
        label: Rc::from(label),
        ..Term::new(list, item.list())
    }
}

fn test<'a>(name: &str, args: &[Term<'a>], scope: &Scope<'a>) -> Option<Cel> {
    let [first, second] = args else { return None };
    let subject = first.required();

    Some(match name {
        "contains" => match first.shape {
            Shape::List(_) => second.required().binary("in", subject),
            Shape::Any => {
                let is_text =
                    cel::call("type", [subject.clone()]).binary("==", cel::name("string"));
                let within_text = subject.method("contains", [second.required()]);
                cel::choose(
                    &is_text,
                    within_text,
                    second.required().binary("in", subject),
                )
            }
            _ => subject.method("contains", [second.required()]),
        },
        "starts_with" => subject.method("startsWith", [second.required()]),
        "ends_with" => subject.method("endsWith", [second.required()]),
        "equal_fold" => subject
            .method("lowerAscii", [])
            .binary("==", second.required().method("lowerAscii", [])),
        "regex_match" => second.as_text().method("matches", [subject]),
        "pattern_match" => match subject.text() {
            Some(pattern) => matches_wildcard(&second.as_text(), pattern),
            None => cel::call("wildcard.matches", [subject, second.required()]),
        },
        "label_match" => {
            let labels = second.required();
            let selector = first.or_default(literal(json!({})));
            let is_met = scope.variables.with("keys", |key| {
                let is_equal = labels
                    .member(key.clone(), true)
                    .binary("==", selector.member(key.clone(), true));
                selector.each("all", key, is_equal)
            });
            cel::all([first.is_present(), is_met])
        }
        _ => return None,
    })
}

fn text_function<'a>(name: &str, args: &[Term<'a>], scope: &Scope<'a>) -> Translated<Option<Cel>> {
    Ok(Some(match (name, args) {
        ("to_string", [of]) => to_text(of, scope)?,
        ("to_upper", [text]) => text.required().method("upperAscii", []),
        ("to_lower", [text]) => text.required().method("lowerAscii", []),
        ("join", [separator, list]) => list.required().method("join", [separator.required()]),
        ("replace_all", [text, old, new]) => text
            .required()
            .method("replace", [old.required(), new.required()]),
        ("replace", [text, old, new, count]) => text.required().method(
            "replace",
            [old.required(), new.required(), count.required()],
        ),
        ("trim_prefix", [text, prefix]) => {
            let text = text.required();
            let rest = text.method("substring", [cel::call("size", [prefix.required()])]);
            cel::choose(&text.method("startsWith", [prefix.required()]), rest, text)
        }
        ("truncate", [text, length]) => {
            let text = text.required();
            let is_long = cel::call("size", [text.clone()]).binary(">", length.required());
            cel::choose(
                &is_long,
                text.method("substring", [literal(0), length.required()]),
                text,
            )
        }
        ("regex_replace_all" | "regex_replace_all_literal", [pattern, text, replacement]) => {
            let replacement = replacement_of(replacement, name == "regex_replace_all")?;
            cel::call(
                "regex.replace",
                [text.as_text(), pattern.required(), replacement],
            )
        }
        _ => return Ok(None),
    }))
}

/// Go writes a group as `$1` or `${1}`, and CEL as `\1`.
fn replacement_of(written: &Term<'_>, has_groups: bool) -> Translated<Cel> {
    let refusal =
        "a replacement must be constant, with groups only by one digit; write the rule in CEL";
    let mut rest = written.value.text().ok_or(refusal)?;
    let mut replacement = String::new();

    while has_groups && let Some((before, after)) = rest.split_once('$') {
        replacement += &before.replace('\\', r"\\");
        let (group, remainder) = match after.strip_prefix('{') {
            Some(braced) => braced.split_once('}').ok_or(refusal)?,
            None => after.split_at(
                after
                    .find(|c: char| !c.is_alphanumeric() && c != '_')
                    .unwrap_or(after.len()),
            ),
        };
        if group.len() != 1 || group.parse::<u8>().is_err() {
            return Err(refusal.to_owned());
        }
        replacement.extend(["\\", group]);
        rest = remainder;
    }
    Ok(literal(replacement + &rest.replace('\\', r"\\")))
}

/// Kyverno writes anything but a string as JSON.
pub(super) fn to_text<'a>(term: &Term<'a>, scope: &Scope<'a>) -> Translated<Cel> {
    match &term.shape {
        Shape::List(item) if item.is_text() => {
            let quoted = scope.variables.with("parts", |part| {
                term.required()
                    .each("map", part, cel::call("strings.quote", [part.clone()]))
            });
            Ok(cel::concat(
                [
                    literal("["),
                    quoted.method("join", [literal(",")]),
                    literal("]"),
                ],
                literal(""),
            ))
        }
        shape if shape.is_scalar() || matches!(shape, Shape::Any) => Ok(term.as_text()),
        _ => Err(
            "a list or a map inside a string is not translated; name one of its values".to_owned(),
        ),
    }
}

pub(super) fn values<'a>(map: &Term<'a>, scope: &Scope<'a>) -> Term<'a> {
    let entries = map.or_default(literal(json!({})));
    let values = scope.variables.with("keys", |key| {
        entries.each("map", key, entries.member(key.clone(), false))
    });

    let is_dictionary = map.shape.types().iter().all(|map| map.is_dictionary());
    let shape = if is_dictionary {
        map.shape.entry("*")
    } else {
        Shape::Any
    };
    labelled(values, shape, "values").only_if(map.is_present())
}

/// What is no number gives null.
fn to_number<'a>(of: &Term<'a>) -> Term<'a> {
    if let Some(number) = of.value.text().and_then(|text| text.parse::<f64>().ok()) {
        return Term::constant(json!(number));
    }
    if matches!(of.shape, Shape::Number) {
        return of.clone();
    }

    let is_number = of
        .present()
        .as_text()
        .method("matches", [literal(r"^[-+]?[0-9]+(\.[0-9]+)?$")]);
    Term::new(cel::call("double", [of.value.clone()]), Shape::Number)
        .only_if(cel::all([of.is_present(), is_number]))
}

/// The ratio of two quantities is a number. Other sums of quantities and durations are strings in
/// Kyverno, whose spelling CEL cannot give.
fn arithmetic<'a>(name: &str, left: &Term<'a>, right: &Term<'a>) -> Translated<Term<'a>> {
    let operator = match name {
        "add" => "+",
        "subtract" => "-",
        "multiply" => "*",
        _ => "/",
    };

    let operand: fn(&Term<'a>) -> Cel = match (&left.shape, &right.shape) {
        (Shape::Number, Shape::Number) => |term| cel::call("double", [term.required()]),
        (Shape::Text | Shape::Scalar, Shape::Text | Shape::Scalar) if name == "divide" => {
            |term| cel::call("quantity", [term.as_text()]).method("asApproximateFloat", [])
        }
        _ => {
            return Err(format!(
                "{name} is translated only for numbers; use quantity() in a CEL rule"
            ));
        }
    };
    Ok(Term::new(
        operand(left).binary(operator, operand(right)),
        Shape::Number,
    ))
}
