//! A test of Kyverno's CLI, as a PolicyTest that holds all it needs.

mod expectation;
mod values;

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};
use windlass_api::{API_VERSION, SYSTEM_NAMESPACES, json::Lenient};
use windlass_preview::form;

use self::values::Values;
use crate::{
    inputs::{Input, ReadFile, name_of, namespace_of},
    node::{Node, Result},
    output::Output,
};

/// Returns the objects that some inputs become, or the first refusal.
type ConvertAll<'a> = &'a dyn Fn(&[Input]) -> std::result::Result<Vec<Value>, String>;

/// Reads the files that a test names.
struct Files<'a> {
    folder: &'a Path,
    read_file: ReadFile<'a>,
}

impl Files<'_> {
    /// `names` is a list of files, one file, or null.
    fn read(&self, names: &Node<'_>) -> Result<Vec<Value>> {
        let nodes = if names.value.is_string() {
            vec![names.clone()]
        } else {
            names.items()?
        };

        let mut objects = Vec::new();
        for node in nodes {
            let read = (self.read_file)(&self.folder.join(node.text()?));
            objects.extend(read.map_err(|why| node.fault(why))?);
        }
        Ok(objects)
    }
}

pub(crate) fn convert(
    test: &Node<'_>,
    folder: &Path,
    read_file: ReadFile<'_>,
    convert_all: ConvertAll<'_>,
) -> Result<Output> {
    test.only("apiVersion kind metadata name policies exceptions resources results variables values userinfo context")?;
    let files = Files { folder, read_file };
    let mut output = Output::default();

    let mut originals = files.read(&test.get("policies"))?;
    originals.extend(files.read(&test.get("exceptions"))?);
    originals.retain(|object| object["kind"] != "Test");
    let as_input = |object: &Value| Input {
        folder: folder.to_owned(),
        object: object.clone(),
    };
    let policies = convert_all(&Vec::from_iter(originals.iter().map(as_input))).map_err(|why| {
        test.get("policies")
            .fault(format!("these do not all convert: {why}"))
    })?;

    let resources = files.read(&test.get("resources"))?;
    let values = Values::read(test, &files, &originals)?;
    let mut cases = BTreeMap::<(usize, &str), Value>::new();

    for result in test.get("results").items()? {
        let policy = result.get("policy").text()?;
        for position in subjects(&result, &resources)? {
            let case = cases.entry((position, policy)).or_insert(Value::Null);
            if case.is_null() {
                *case = values.case(policy, &resources[position]);
            }
            expectation::add(&result, case, &policies, &files)?;
        }
    }

    let mut kept = Vec::new();
    for case in cases
        .into_values()
        .filter(|case| case["expect"].is_object())
    {
        match reason_to_leave_out(&case["object"]) {
            Some(why) => output.note(format!("{} is left out: {why}", case["name"].text())),
            None => kept.push(case),
        }
    }
    if kept.is_empty() {
        return test
            .get("results")
            .refuse("none of these can be tested in Windlass; write a PolicyTest");
    }

    let name = test
        .at("metadata.name")
        .optional_text()?
        .or(test.get("name").optional_text()?);
    output.objects.push(json!({
        "apiVersion": API_VERSION,
        "kind": "PolicyTest",
        "metadata": {"name": name.unwrap_or("imported")},
        // Kyverno's CLI fills in none.
        "apiDefaults": false,
        "state": Value::from_iter(policies.into_iter().chain(values.state)),
        "cases": kept,
    }));
    Ok(output)
}

/// The positions of the resources that a result is about.
fn subjects(result: &Node<'_>, resources: &[Value]) -> Result<Vec<usize>> {
    let mut names = result.get("resources").items()?;
    names.extend(Some(result.get("resource")).filter(Node::is_set));
    let kind = result
        .get("kind")
        .optional_text()?
        .and_then(|kind| kind.rsplit('/').next());

    let mut positions = Vec::new();
    for node in names {
        let mut parts = node.text()?.rsplit('/');
        let name = parts.next().unwrap_or_default();
        let namespace = parts.next().or(result.get("namespace").optional_text()?);

        let is_it = |position: &usize| {
            let resource = &resources[*position];
            let is_in_it = |wanted| {
                wanted == namespace_of(resource)
                    || (wanted == "default" && namespace_of(resource).is_empty())
            };
            name_of(resource) == name
                && kind.is_none_or(|kind| resource["kind"] == kind)
                && namespace.is_none_or(is_in_it)
        };
        let found = Vec::from_iter((0..resources.len()).filter(is_it));
        if found.is_empty() {
            return node.refuse("is not among the test's resources; correct the name");
        }
        positions.extend(found);
    }
    Ok(positions)
}

fn reason_to_leave_out(object: &Value) -> Option<String> {
    let namespace = if object["kind"] == "Namespace" {
        name_of(object)
    } else {
        namespace_of(object)
    };
    if SYSTEM_NAMESPACES.contains(&namespace) {
        return Some(format!("{namespace} is exempt from admission"));
    }

    let fault = form::check(object)
        .and_then(|()| form::fields::check(object))
        .err()?;
    Some(format!("no API server would pass it to a policy: {fault}"))
}
