//! Kyverno's rules for `pattern` and `anyPattern`, applied directly to an object.

use serde_json::Value;
use windlass_api::{json::Lenient, matching::glob, quantity::Quantity};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    Fail,
    /// An anchor's condition is not met.
    Skip,
}

use Verdict::{Fail, Pass, Skip};

fn pass_if(holds: bool, otherwise: Verdict) -> Verdict {
    if holds { Pass } else { otherwise }
}

pub fn any_pattern(patterns: &[Value], object: &Value) -> Verdict {
    let verdicts = Vec::from_iter(patterns.iter().map(|one| check(one, object)));
    if verdicts.contains(&Pass) {
        Pass
    } else if verdicts.contains(&Fail) {
        Fail
    } else {
        Skip
    }
}

/// `value` is null if the field is absent.
pub fn check(pattern: &Value, value: &Value) -> Verdict {
    match (pattern, value) {
        (Value::Object(_), Value::Object(_)) => check_map(pattern, value),
        (Value::Array(wanted), Value::Array(items)) => check_list(&wanted[0], items),
        (Value::Object(_) | Value::Array(_), _) => Fail,
        (_, Value::Array(items)) => pass_if(items.iter().all(|item| matches(pattern, item)), Fail),
        _ => pass_if(matches(pattern, value), Fail),
    }
}

fn check_map(pattern: &Value, map: &Value) -> Verdict {
    let mut entries = Vec::from_iter(pattern.entries());
    entries.sort_by_key(|(key, _)| std::cmp::Reverse(*key));

    let [mut conditions, mut anchored, mut above_anchors, mut plain] = [const { Vec::new() }; 4];
    for (key, child) in entries {
        let stage = if key.starts_with('(') {
            &mut conditions
        } else if key.starts_with(['=', '^', 'X']) {
            &mut anchored
        } else if key.starts_with('<') || child.to_string().contains(")\":") {
            &mut above_anchors
        } else {
            &mut plain
        };
        stage.push(check_entry(key, child, map));
    }

    let verdicts = [conditions, vec![together(&anchored)], above_anchors, plain].concat();
    verdicts
        .into_iter()
        .find(|verdict| *verdict != Pass)
        .unwrap_or(Pass)
}

fn together(verdicts: &[Verdict]) -> Verdict {
    if verdicts.contains(&Fail) {
        return Fail;
    }
    pass_if(verdicts.is_empty() || verdicts.contains(&Pass), Skip)
}

fn check_entry(written: &str, pattern: &Value, map: &Value) -> Verdict {
    let Some((sign, key)) = written
        .strip_suffix(')')
        .and_then(|open| open.split_once('('))
    else {
        if pattern == "*" {
            return pass_if(!map[written].is_null(), Fail);
        }
        return check(pattern, &map[written]);
    };

    let value = &map[key];
    match sign {
        "" if value.is_null() => Skip,
        _ if value.is_null() => Pass,
        "" | "<" => pass_if(check(pattern, value) == Pass, Skip),
        "=" => check(pattern, value),
        "^" => pass_if(
            value
                .items()
                .iter()
                .any(|item| check(&pattern[0], item) == Pass),
            Fail,
        ),
        _ => Fail,
    }
}

fn check_list(pattern: &Value, items: &[Value]) -> Verdict {
    together(&Vec::from_iter(
        items.iter().map(|item| check(pattern, item)),
    ))
}

fn matches(pattern: &Value, value: &Value) -> bool {
    let Some(text) = pattern.as_str() else {
        return pattern == value;
    };
    text.split('|')
        .any(|alternative| alternative.split('&').all(|part| holds(part.trim(), value)))
}

fn holds(condition: &str, value: &Value) -> bool {
    if let Some((low, high)) = condition.split_once("!-") {
        return holds(&format!("<{low}"), value) || holds(&format!(">{high}"), value);
    }
    if let Some((low, high)) = condition.split_once('-') {
        return holds(&format!(">={low}"), value) && holds(&format!("<={high}"), value);
    }

    let operand = condition.trim_start_matches(['<', '>', '=', '!']);
    let operator = condition.strip_suffix(operand).unwrap();
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Null => "0".to_owned(),
        other => other.to_string(),
    };

    if let (Ok(actual), Ok(wanted)) = (text.parse::<Quantity>(), operand.parse::<Quantity>()) {
        return match operator {
            "" => actual == wanted,
            "!" => actual != wanted,
            "<" => actual < wanted,
            "<=" => actual <= wanted,
            ">" => actual > wanted,
            _ => actual >= wanted,
        };
    }
    match operator {
        _ if value.is_null() => false,
        "" => glob(operand, &text),
        "!" => !glob(operand, &text),
        _ => false,
    }
}
