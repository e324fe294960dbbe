//! Works out what the `webhooks` of a configuration should be. We know our entries by their paths.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use windlass_admission::{Entry, Interests, Stage};
use windlass_api::json::Lenient;

use crate::{stage::ROUTES, tls::ServingCa};

/// This begins the name of a copy of an entry, which is for other versions of resources.
const COPY_PREFIX: &str = "versions-";

/// The mutating entry itself has already been sent the object in the version that was written.
const IS_CONVERTED: &str = "request.kind.version != request.requestKind.version";

/// Returns the entries to write in place of `stored`, if those will not do.
pub fn amend(
    stored: &[Value],
    interests: &Interests,
    ca: Option<&ServingCa>,
) -> Option<Vec<Value>> {
    let mut wanted = Vec::new();

    for entry in stored {
        // Copies are made afresh from their original.
        if entry["name"].text().starts_with(COPY_PREFIX) {
            continue;
        }
        let Some(stage) = stage_of(entry) else {
            wanted.push(entry.clone());
            continue;
        };

        let stage = match stage {
            Stage::Mutate if has_once_entry(stored) => Stage::MutateAgain,
            other => other,
        };
        for (number, rules) in (1..).zip(rule_layers(stage, interests)) {
            let mut amended = with_rules_and_ca(entry, rules, ca);
            if number > 1 {
                amended["name"] = format!("{COPY_PREFIX}{number}.{}", entry["name"].text()).into();
            }
            if number > 1 && !matches!(stage, Stage::Validate(_)) {
                let condition = json!({"name": "is-converted", "expression": IS_CONVERTED});
                amended.slot("matchConditions").list().push(condition);
            }
            wanted.push(amended);
        }
    }

    wanted.sort_by_key(|entry| !is_once(entry));
    let differs = by_name(&wanted) != by_name(stored) || !is_in_order(stored);
    differs.then_some(wanted)
}

fn is_once(entry: &Value) -> bool {
    matches!(stage_of(entry), Some(Stage::MutateOnce))
}

/// The API server calls entries in their order, which a tool that merges lists may not keep.
fn is_in_order(entries: &[Value]) -> bool {
    entries.is_sorted_by_key(|entry| !is_once(entry))
}

/// Whether an entry before the one for `/mutate` has the mutations that must run once.
pub fn has_once_entry(entries: &[Value]) -> bool {
    entries.iter().any(is_once)
}

/// Returns the decoded `caBundle` of each of our entries.
pub fn ca_bundles(configurations: &[Value]) -> Vec<String> {
    configurations
        .iter()
        .flat_map(|configuration| configuration["webhooks"].items())
        .filter(|entry| stage_of(entry).is_some())
        .map(ca_bundle)
        .collect()
}

fn with_rules_and_ca(entry: &Value, rules: &[Value], ca: Option<&ServingCa>) -> Value {
    let mut amended = entry.clone();

    // The API server leaves out an empty list, so writing one would always look like a change.
    if entry["rules"].items() != rules {
        amended["rules"] = json!(rules);
    }
    if let Some(ca) = ca
        && let Some(bundle) = ca.amend(&ca_bundle(entry))
    {
        amended["clientConfig"]["caBundle"] = STANDARD.encode(bundle).into();
    }

    amended
}

fn by_name(entries: &[Value]) -> BTreeMap<String, &Value> {
    entries
        .iter()
        .map(|entry| (entry["name"].to_string(), entry))
        .collect()
}

fn ca_bundle(entry: &Value) -> String {
    let encoded = entry["clientConfig"]["caBundle"].text();
    let bytes = STANDARD.decode(encoded).unwrap_or_default();
    String::from_utf8(bytes).unwrap_or_default()
}

/// Returns `None` for an entry that is not ours.
fn stage_of(entry: &Value) -> Option<Stage> {
    let config = &entry["clientConfig"];
    let address = config["url"]
        .as_str()
        .unwrap_or(config["service"]["path"].text());

    let route = ROUTES.iter().find(|route| address.ends_with(route.path))?;
    Some(route.stage)
}

/// The first layer holds the rules of the entry itself, and each further one those of a copy.
fn rule_layers(stage: Stage, interests: &Interests) -> &[Vec<Value>] {
    match stage {
        Stage::MutateOnce => &interests.mutate_once,
        Stage::MutateAgain => &interests.mutate_again,
        Stage::Mutate => &interests.mutate,
        Stage::Validate(Some(Entry::Enforce)) => &interests.enforce,
        Stage::Validate(Some(Entry::Advise)) => &interests.advise,
        Stage::Validate(None) => &interests.validate,
    }
}
