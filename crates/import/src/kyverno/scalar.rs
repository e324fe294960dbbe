//! The leaves of a pattern: wildcards, operators, ranges, `|` and `&`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::{
    amounts::{Amount, quantities},
    values::{Piece, Scope, Shape, Term, Translated, pieces, substitute},
};
use crate::{
    cel::{self, Cel, literal},
    constraints::{has_wildcard, matches_wildcard},
};

static RANGE: LazyLock<Regex> = LazyLock::new(|| {
    let end = r"[-+]?\d+(?:\.\d+)?[A-Za-z]*";
    Regex::new(&format!("^({end})(!?)-({end})$")).expect("the pattern is constant")
});

pub(super) fn is_range(text: &str) -> bool {
    RANGE
        .captures(text)
        .is_some_and(|parts| parts[2].is_empty())
}

/// Whether a value matches. Every item of a list must, and a map never does.
pub(super) fn matches<'a>(pattern: &Value, term: &Term<'a>, scope: &Scope<'a>) -> Translated<Cel> {
    let value = term.present();
    let each_of = |list: Cel| {
        scope.variables.with(&term.label, |item| {
            Ok::<_, String>(list.each(
                "all",
                item,
                of_scalar(pattern, Some(&value.item(item)), scope)?,
            ))
        })
    };

    let if_present = match &value.shape {
        Shape::List(item) if item.is_scalar() || matches!(**item, Shape::Any) => {
            each_of(value.value.clone())?
        }
        Shape::List(_) => value.value.binary("==", cel::empty_list()),
        Shape::Any if pattern.is_string() || pattern.is_number() => {
            each_of(cel::list([value.value.clone()]).method("flatten", []))?
        }
        shape if shape.is_scalar() || matches!(shape, Shape::Any) => {
            of_scalar(pattern, Some(&value), scope)?
        }
        _ => literal(false),
    };
    Ok(cel::choose(
        &term.is_present(),
        if_present,
        of_scalar(pattern, None, scope)?,
    ))
}

/// `term` is `None` for a field that is absent.
fn of_scalar<'a>(pattern: &Value, term: Option<&Term<'a>>, scope: &Scope<'a>) -> Translated<Cel> {
    let Value::String(text) = pattern else {
        return Ok(term.map_or_else(
            || literal(pattern.is_null()),
            |term| of_constant(pattern, term),
        ));
    };
    if pieces(text)?
        .iter()
        .any(|piece| matches!(piece, Piece::Variable(_)))
    {
        return of_template(text, term, scope);
    }

    let mut plain = Vec::new();
    let mut alternatives = Vec::new();
    for alternative in text.split('|').map(str::trim) {
        let is_plain = !alternative.contains(['&', '!', '<', '>'])
            && !has_wildcard(alternative)
            && !RANGE.is_match(alternative)
            && Amount::parse(alternative).is_none();
        if is_plain && term.is_some_and(|term| !matches!(term.shape, Shape::Bool)) {
            plain.push(alternative);
            continue;
        }

        let tests = alternative
            .split('&')
            .map(|part| of_operator(part.trim(), term));
        alternatives.push(cel::all(tests));
    }

    if let Some(term) = term
        && !plain.is_empty()
    {
        alternatives.insert(0, term.as_text().binary("in", literal(plain)));
    }
    Ok(cel::any(alternatives))
}

fn of_constant(pattern: &Value, term: &Term<'_>) -> Cel {
    let is = |value: Value| term.value.binary("==", literal(value));
    match (pattern, &term.shape) {
        (Value::Null, _) => term
            .value
            .binary("in", literal(serde_json::json!([0, "", false]))),
        (Value::Bool(true), Shape::Bool) => term.value.clone(),
        (Value::Bool(false), Shape::Bool) => term.value.not(),
        (Value::Bool(_), Shape::Any) | (Value::Number(_), Shape::Number) => is(pattern.clone()),
        (Value::Number(number), Shape::Text | Shape::Word) => is(number.to_string().into()),
        (Value::Number(number), Shape::Any | Shape::Scalar) => {
            cel::any([is(pattern.clone()), is(number.to_string().into())])
        }
        _ => literal(false),
    }
}

fn split_operator(text: &str) -> (&'static str, &str) {
    let operators = [
        (">=", ">="),
        ("<=", "<="),
        (">", ">"),
        ("<", "<"),
        ("!", "!="),
    ];
    let found = operators
        .into_iter()
        .find_map(|(sign, operator)| Some((operator, text.strip_prefix(sign)?)));

    // Kyverno takes a sign that stands alone for text.
    match found {
        Some((operator, operand)) if text.len() > 1 => (operator, operand.trim()),
        _ => ("==", text),
    }
}

pub(super) fn of_operator(text: &str, term: Option<&Term<'_>>) -> Cel {
    if let Some(parts) = RANGE.captures(text) {
        let compare = |operator, end| of_operand(operator, &parts[end], term);
        return match &parts[2] {
            "" => cel::all([compare(">=", 1), compare("<=", 3)]),
            _ => cel::any([compare("<", 1), compare(">", 3)]),
        };
    }

    let (operator, operand) = split_operator(text);
    of_operand(operator, operand, term)
}

fn of_operand(operator: &'static str, operand: &str, term: Option<&Term<'_>>) -> Cel {
    let amount = Amount::parse(operand);
    let Some(term) = term else {
        return literal(amount.is_some_and(|amount| amount.holds_for_zero(operator)));
    };

    let is_like = match term.shape {
        Shape::Bool => {
            let as_word = |word: &str| matches_wildcard(&literal(word), operand);
            cel::choose(&term.value, as_word("true"), as_word("false"))
        }
        _ => matches_wildcard(&term.as_text(), operand),
    };
    let as_text = match operator {
        "==" => is_like,
        "!=" => is_like.not(),
        _ => literal(false),
    };

    match amount {
        Some(amount) => amount.compare(term, operator).or_else(as_text),
        None => as_text,
    }
}

/// The value of a variable may have wildcards. If it is the whole pattern, it may have `|` too.
fn of_template<'a>(text: &str, term: Option<&Term<'a>>, scope: &Scope<'a>) -> Translated<Cel> {
    let whole = substitute(text, scope)?;
    if let Some(constant) = whole.value.text().filter(|text| !text.contains("{{")) {
        return of_scalar(&constant.into(), term, scope);
    }

    let has_logic =
        |piece: &Piece<'_>| matches!(piece, Piece::Text(text) if text.contains(['|', '&']));
    if pieces(text)?.iter().any(has_logic) {
        return Err("| and & beside a variable are not translated; use anyPattern".to_owned());
    }

    let (operator, operand) = split_operator(text.trim());
    let operand = substitute(operand, scope)?;
    if !operand.shape.is_scalar() && !matches!(operand.shape, Shape::Any) {
        return Err(
            "a variable that holds a list or a map is no pattern; compare them in a deny rule"
                .to_owned(),
        );
    }
    let Some(term) = term else {
        let zero = Term::constant("0".into());
        return Ok(quantities(&zero, operator, &operand).or_else(literal(false)));
    };

    let wanted = operand.as_text();
    let is_like = if wanted.reads("variables") || wanted.reads("resource") {
        scope.variables.with("patterns", |pattern| {
            let is_like = cel::call(
                "wildcard.matches",
                [pattern.method("trim", []), term.value.clone()],
            );
            wanted
                .method("split", [literal("|")])
                .each("exists", pattern, is_like)
        })
    } else {
        cel::call("wildcard.matches", [wanted, term.value.clone()])
    };
    let as_text = match operator {
        "==" => is_like,
        "!=" => is_like.not(),
        _ => literal(false),
    };

    let is_about_text = term.shape.is_text() && ["==", "!="].contains(&operator);
    if is_about_text {
        return Ok(as_text);
    }
    Ok(quantities(term, operator, &operand).or_else(as_text))
}
