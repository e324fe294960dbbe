//! One result of a Kyverno test, as what a case expects.

use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, drop_nulls},
    workload::Workload,
};

use super::Files;
use crate::{
    inputs::name_of,
    node::{Node, Result},
    output::{derived_name, fit_name},
};

/// What a rule has become.
enum Converted<'a> {
    /// It has this address, after the name of its policy.
    Check(String),
    /// This is the mutation's spec.
    Mutation(&'a Value),
}

pub(super) fn add(
    result: &Node<'_>,
    case: &mut Value,
    policies: &[Value],
    files: &Files<'_>,
) -> Result<()> {
    result
        .get("generatedResource")
        .refuse_if_set("a PolicyTest cannot test a NamespaceTemplate; try it in a namespace")?;
    let outcome = result.get("result").text()?;

    match find(result, policies)? {
        Converted::Check(address) => {
            let list = if ["fail", "warn", "error"].contains(&outcome) {
                "broken"
            } else {
                "kept"
            };
            let addresses = case.slot("expect").slot(list).list();
            if !addresses.contains(&json!(address)) {
                addresses.push(address.into());
            }
        }
        Converted::Mutation(spec) if ["pass", "skip"].contains(&outcome) => {
            let mut patched = files.read(&result.get("patchedResources"))?;
            patched.extend(files.read(&result.get("patchedResource"))?);

            let object = &case["object"];
            let is_it = |other: &Value| {
                other["kind"] == object["kind"] && name_of(other) == name_of(object)
            };
            match patched.into_iter().find(is_it) {
                Some(patched) => expect_patched(case, patched, spec),
                None if outcome == "skip" && count_mutations(policies) == 1 => {
                    let unchanged = object.clone();
                    expect_patched(case, unchanged, spec);
                }
                None => {}
            }
        }
        Converted::Mutation(_) => {}
    }
    Ok(())
}

fn count_mutations(policies: &[Value]) -> usize {
    policies
        .iter()
        .map(|policy| policy["spec"]["mutations"].items().len())
        .sum()
}

fn find<'a>(result: &Node<'_>, policies: &'a [Value]) -> Result<Converted<'a>> {
    let policy = result
        .get("policy")
        .text()?
        .rsplit('/')
        .next()
        .unwrap_or_default();
    let written = result.get("rule").optional_text()?.unwrap_or(policy);
    let rule = fit_name(
        written
            .trim_start_matches("autogen-")
            .trim_start_matches("cronjob-"),
    );

    let is_part = |object: &&Value| {
        name_of(object) == policy || name_of(object).starts_with(&format!("{policy}-"))
    };
    let parts = Vec::from_iter(
        policies
            .iter()
            .filter(|object| object["kind"] == "AdmissionPolicy")
            .filter(is_part),
    );
    for name in [fit_name(written), rule.clone(), fit_name(policy)] {
        for object in &parts {
            let named = |list: &str| {
                object["spec"][list]
                    .items()
                    .iter()
                    .find(|entry| entry["name"] == name)
            };
            if named("rules").is_some() {
                return Ok(Converted::Check(format!(
                    "{}/rules/{name}",
                    name_of(object)
                )));
            }
            if let Some(mutation) = named("mutations") {
                return Ok(Converted::Mutation(&mutation["spec"]));
            }
        }
    }

    let requiring = [derived_name(policy, &rule), policy.to_owned()]
        .into_iter()
        .find(|name| {
            parts
                .iter()
                .any(|object| name_of(object) == name && object["spec"]["require"].is_object())
        });
    match requiring {
        Some(name) => Ok(Converted::Check(format!("{name}/require"))),
        None => result.get("rule").refuse(
            "is no rule of the test's policies that validates or mutates; correct the name",
        ),
    }
}

/// Where Kyverno changed a workload for the sake of its pods, Windlass changes the pods.
fn expect_patched(case: &mut Value, mut patched: Value, mutation: &Value) {
    drop_nulls(&mut patched);
    patched["metadata"].unset("namespace");
    let mut original = case["object"].clone();
    original["metadata"].unset("namespace");
    let is_changed = patched != original;

    let names = |resource: &str| {
        let rules = mutation["matchConstraints"]["resourceRules"].items();
        rules
            .iter()
            .flat_map(|rule| rule["resources"].items())
            .any(|name| name == resource || name == "*")
    };
    let expect = case.slot("expect");
    match Workload::of(&original) {
        Some(kind) if names(kind.resource) || !is_changed => {
            *expect.slot("mutatedWorkload") = patched
        }
        Some(kind) => *expect.slot("mutated") = kind.template(&patched).clone(),
        None if is_changed => *expect.slot("mutated") = patched,
        None => *expect.slot("changed") = false.into(),
    }
}
