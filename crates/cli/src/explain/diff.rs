//! A mutation, as the lines of YAML that it changes.

use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};
use windlass_api::json::Lenient;

use crate::terminal::{BAD, FAINT, GOOD, Page};

/// What did not change is left out, but for the keys and the names that lead to a change.
fn trimmed(before: &Value, after: &Value) -> [Value; 2] {
    if before.is_object() && after.is_object() {
        let [mut old, mut new] = [json!({}), json!({})];
        after
            .entries()
            .filter(|(key, _)| before.get(key).is_none())
            .for_each(|(key, now)| new[key] = now.clone());
        for (key, was) in before.entries() {
            match after.get(key) {
                Some(now) if now == was && key != "name" => {}
                // An empty map or list that gains entries has lost nothing.
                Some(now) if *was == json!({}) || *was == json!([]) => new[key] = now.clone(),
                Some(now) => [old[key], new[key]] = trimmed(was, now),
                None => old[key] = was.clone(),
            }
        }
        return [old, new];
    }
    let mut pair = [before.clone(), after.clone()];
    if let [Value::Array(old), Value::Array(new)] = &mut pair {
        for was in old.iter_mut().filter(|own| own["name"].is_string()) {
            if let Some(now) = new.iter_mut().find(|own| own["name"] == was["name"]) {
                [*was, *now] = trimmed(was, now);
            }
        }
    }
    pair
}

pub fn show(page: &mut Page, before: &Value, after: &Value) {
    let [before, after] =
        trimmed(before, after).map(|own| serde_saphyr::to_string(&own).unwrap_or_default());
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
