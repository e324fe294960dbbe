//! The parts of a ValidatingAdmissionPolicy's spec that several importers write.

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use crate::{
    cel::{self, Cel, MAX_SIZE, literal},
    node::{Node, Result},
};

/// The source of an expression that `origin` has given rise to.
pub(crate) fn source(expression: &Cel, origin: &Node<'_>) -> Result<String> {
    if expression.size > MAX_SIZE {
        return origin.refuse("gives too large an expression; split the rule");
    }
    Ok(expression.source())
}

/// Adds a match condition, under a name that no other has.
pub(crate) fn add_condition(spec: &mut Value, name: &str, expression: &str) {
    let conditions = spec.slot("matchConditions").list();
    let mut unique = name.to_owned();
    if conditions.iter().any(|other| other["name"] == name) {
        unique = format!("{name}-{}", conditions.len() + 1);
    }
    conditions.push(json!({"name": unique, "expression": expression}));
}

/// Windlass lets an update pass that changes nothing that a rule reads, unless it reads the operation.
pub(crate) fn see_every_update(spec: &mut Value) {
    let rules = spec["matchConstraints"]["resourceRules"].items();
    let operations = Vec::from_iter(rules.iter().flat_map(|rule| rule["operations"].items()));
    let covers = |wanted: &str| {
        operations
            .iter()
            .any(|name| *name == wanted || *name == "*")
    };

    let text = spec.to_string();
    let sees_them = ["request.operation", "oldObject", "userInfo"]
        .iter()
        .any(|read| text.contains(read));
    if covers("CREATE") && covers("UPDATE") && !sees_them {
        add_condition(spec, "every-update", "request.operation != ''");
    }
}

/// Such a rule guards whatever it matches, and not the fields that it reads.
pub(crate) fn denies_outright(spec: &Value) -> bool {
    let validations = spec["validations"].items().iter();
    validations
        .map(|one| one["expression"].text().trim())
        .any(|expression| expression == "false")
}

/// A selector for what both select.
pub(crate) fn both_selectors(first: &Value, second: &Value) -> Value {
    let mut both = first.clone();
    for (key, value) in second["matchLabels"].entries() {
        let expression = json!({"key": key, "operator": "In", "values": [value]});
        match both["matchLabels"].get(key) {
            Some(_) => both.slot("matchExpressions").list().push(expression),
            None => *both.slot("matchLabels").slot(key) = value.clone(),
        }
    }

    for expression in second["matchExpressions"].items() {
        both.slot("matchExpressions")
            .list()
            .push(expression.clone());
    }
    both
}

pub(crate) fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?'])
}

/// Whether a string matches a pattern, in the plainest words that say so.
pub(crate) fn matches_wildcard(text: &Cel, pattern: &str) -> Cel {
    if let Some(constant) = text.text() {
        return literal(windlass_api::matching::glob(pattern, constant));
    }

    let core = pattern.trim_matches('*');
    let method = match (pattern.starts_with('*'), pattern.ends_with('*')) {
        _ if !has_wildcard(pattern) => return text.binary("==", literal(pattern)),
        _ if core.is_empty() => return literal(true),
        _ if core == "?" && core != pattern => return text.binary("!=", literal("")),
        _ if has_wildcard(core) => {
            return cel::call("wildcard.matches", [literal(pattern), text.clone()]);
        }
        (true, true) => "contains",
        (true, false) => "endsWith",
        (false, _) => "startsWith",
    };
    text.method(method, [literal(core)])
}

pub(crate) fn matches_any_wildcard(text: &Cel, patterns: &[&str]) -> Cel {
    let (wild, plain): (Vec<&str>, Vec<&str>) =
        patterns.iter().partition(|pattern| has_wildcard(pattern));

    let mut tests = Vec::new();
    if !plain.is_empty() {
        tests.push(text.binary("in", literal(plain)));
    }
    tests.extend(
        wild.into_iter()
            .map(|pattern| matches_wildcard(text, pattern)),
    );
    cel::any(tests)
}

/// A field of the request, which is empty where the request has none.
pub(crate) fn request_field(name: &str) -> Cel {
    let optional = cel::name("request").optional_field(name);
    optional.method("orValue", [literal("")])
}
