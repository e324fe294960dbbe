//! A mutation, as the lines of YAML that it changes.

use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};
use windlass_api::json::Lenient;
use windlass_preview::secrets;

use crate::terminal::{BAD, FAINT, GOOD, Page};

/// Leaves out what did not change, but for the keys and the names that lead to a change. Returns
/// what remains of `before` and of `after`.
fn trimmed(before: &Value, after: &Value) -> (Value, Value) {
    match (before, after) {
        (Value::Object(_), Value::Object(_)) => trimmed_maps(before, after),
        (Value::Array(before), Value::Array(after)) => trimmed_lists(before, after),
        _ => (before.clone(), after.clone()),
    }
}

fn trimmed_maps(before: &Value, after: &Value) -> (Value, Value) {
    let mut old = json!({});
    let mut new = json!({});
    for (key, now) in after.entries() {
        if before.get(key).is_none() {
            new[key] = now.clone();
        }
    }

    for (key, was) in before.entries() {
        match after.get(key) {
            Some(now) if now == was && key != "name" => {}
            // An empty map or list that gains entries has lost nothing.
            Some(now) if *was == json!({}) || *was == json!([]) => new[key] = now.clone(),
            Some(now) => (old[key], new[key]) = trimmed(was, now),
            None => old[key] = was.clone(),
        }
    }
    (old, new)
}

/// Items are paired by name. Those without a name stay whole.
fn trimmed_lists(before: &[Value], after: &[Value]) -> (Value, Value) {
    let mut old = before.to_vec();
    let mut new = after.to_vec();
    for was in old.iter_mut().filter(|item| item["name"].is_string()) {
        if let Some(now) = new.iter_mut().find(|item| item["name"] == was["name"]) {
            (*was, *now) = trimmed(was, now);
        }
    }
    (old.into(), new.into())
}

pub fn show(page: &mut Page, original: &Value, mutated: &Value) {
    let (mut before, mut after) = trimmed(original, mutated);
    secrets::hide_written(&mut before, original);
    secrets::hide_written(&mut after, original);

    let before = serde_saphyr::to_string(&before).unwrap_or_default();
    let after = serde_saphyr::to_string(&after).unwrap_or_default();

    // A map with no entries left leads to what is added below it.
    let opened = |line: &str| {
        if line.ends_with(": {}") && !after.contains(line) {
            line.replace(": {}", ":")
        } else {
            line.to_owned()
        }
    };
    let before: String = before
        .lines()
        .filter(|line| *line != "{}")
        .map(|line| opened(line) + "\n")
        .collect();

    for change in TextDiff::from_lines(&before, &after).iter_all_changes() {
        let (style, sign) = match change.tag() {
            ChangeTag::Equal => (FAINT, ' '),
            ChangeTag::Insert => (GOOD, '+'),
            ChangeTag::Delete => (BAD, '-'),
        };
        page.add(&[(style, format!("  {sign} {}", change.value()).trim_end())]);
    }
}
