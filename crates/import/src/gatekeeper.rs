//! A Gatekeeper constraint whose template has CEL.

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use crate::{
    cel::{self, Cel, literal},
    constraints::{add_condition, matches_any_wildcard, request_field},
    inputs::{Inputs, name_of},
    kinds::guess_plural,
    node::{Node, Result},
    output::{Output, cluster_object, fit_name, put},
};

const WEBHOOK: &str = "validation.gatekeeper.sh";

pub(crate) fn convert(constraint: &Node<'_>, inputs: &Inputs<'_>) -> Result<Output> {
    let kind = constraint.get("kind");
    let is_its_own =
        |template: &Value| template["spec"]["crd"]["spec"]["names"]["kind"] == *kind.value;
    let Some(template) = inputs
        .take("templates.gatekeeper.sh", "ConstraintTemplate", is_its_own)
        .pop()
    else {
        return kind.refuse("its ConstraintTemplate is not among the inputs; give that too");
    };
    let mut codes = template["spec"]["targets"]
        .items()
        .iter()
        .flat_map(|target| target["code"].items());
    let Some(code) = codes.find(|code| code["engine"] == "K8sNativeValidation") else {
        return kind.refuse("its template has only Rego; add the engine K8sNativeValidation, or write the rule in CEL");
    };

    let written = constraint.get("spec");
    written.only("match parameters enforcementAction scopedEnforcementActions")?;
    let mut output = Output::default();
    let mut spec = Node::root(&code["source"]).copy("validations matchConditions failurePolicy");
    restrict(&written.get("match"), &mut spec, inputs, &mut output)?;

    // Gatekeeper defines these two for every template.
    let mut variables = vec![
        json!({"name": "anyObject", "expression": "object != null ? object : oldObject"}),
        json!({"name": "params", "expression": "params.?spec.?parameters.orValue(null)"}),
    ];
    variables.extend_from_slice(code["source"]["variables"].items());
    spec["variables"] = variables.into();

    let mut parameters = written.get("parameters").value.clone();
    fill_defaults(
        &mut parameters,
        &template["spec"]["crd"]["spec"]["validation"]["openAPIV3Schema"],
    );
    let mut params = json!({"spec": {}});
    put(&mut params["spec"], "parameters", parameters);

    let name = name_of(constraint.value);
    let rule = json!({"name": fit_name(name_of(template)), "params": params, "spec": spec});
    let policy = json!({"mode": mode(&written)?, "workloads": "Ignore", "rules": [rule]});
    output.objects.push(cluster_object(
        "AdmissionPolicy",
        name,
        constraint.value,
        policy,
    ));
    Ok(output)
}

/// The API server fills these into a constraint before Gatekeeper sees it.
fn fill_defaults(value: &mut Value, schema: &Value) {
    if value.is_null() {
        *value = schema["default"].clone();
    }
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| fill_defaults(item, &schema["items"])),
        Value::Object(entries) => {
            for (key, child_schema) in schema["properties"].entries() {
                if entries.contains_key(key) || !child_schema["default"].is_null() {
                    fill_defaults(entries.entry(key).or_insert(Value::Null), child_schema);
                }
            }
        }
        _ => {}
    }
}

fn mode(spec: &Node<'_>) -> Result<&'static str> {
    let mut actions = vec![
        spec.get("enforcementAction")
            .optional_text()?
            .unwrap_or("deny"),
    ];
    if actions == ["scoped"] {
        // What is only audited goes on being audited.
        actions = vec!["dryrun"];
        for scoped in spec.get("scopedEnforcementActions").items()? {
            let points = scoped.value["enforcementPoints"].items();
            if points
                .iter()
                .any(|point| [WEBHOOK, "vap.k8s.io", "*"].contains(&point["name"].text()))
            {
                actions.push(scoped.get("action").text()?);
            }
        }
    }

    let modes = [("deny", "Enforce"), ("warn", "Warn"), ("dryrun", "Audit")];
    let strongest = modes
        .into_iter()
        .find(|(action, _)| actions.contains(action));
    strongest.map(|(_, mode)| mode).ok_or_else(|| {
        spec.get("enforcementAction")
            .fault("use deny, warn or dryrun")
    })
}

fn restrict(
    written: &Node<'_>,
    spec: &mut Value,
    inputs: &Inputs<'_>,
    output: &mut Output,
) -> Result<()> {
    written.only(
        "kinds namespaces excludedNamespaces labelSelector namespaceSelector name scope source",
    )?;
    if written.get("source").value == "Generated" {
        return written
            .get("source")
            .refuse("expansion is not translated; match Pod, and set workloads: Enforce");
    }

    let mut constraints = json!({"resourceRules": resource_rules(written, inputs, output)?});
    put(
        &mut constraints,
        "objectSelector",
        written.get("labelSelector").value.clone(),
    );
    put(
        &mut constraints,
        "namespaceSelector",
        written.get("namespaceSelector").value.clone(),
    );
    spec["matchConstraints"] = constraints;

    // An object in no namespace passes both lists.
    let namespace = request_field("namespace");
    let is_outside = namespace.binary("==", literal(""));
    let is_in = |field| {
        Ok(matches_any_wildcard(
            &namespace,
            &written.get(field).texts()?,
        ))
    };
    let mut conditions = Vec::<(&str, Cel)>::new();
    if written.get("namespaces").is_set() {
        conditions.push((
            "namespaces",
            cel::any([is_outside.clone(), is_in("namespaces")?]),
        ));
    }
    if written.get("excludedNamespaces").is_set() {
        conditions.push((
            "excluded-namespaces",
            cel::any([is_outside, is_in("excludedNamespaces")?.not()]),
        ));
    }
    if let Some(pattern) = written.get("name").optional_text()? {
        let name = cel::name("object")
            .field("metadata")
            .optional_field("name")
            .method("orValue", [literal("")]);
        conditions.push(("name", matches_any_wildcard(&name, &[pattern])));
    }

    for (name, condition) in conditions {
        add_condition(spec, name, &condition.source());
    }
    Ok(())
}

fn resource_rules(
    written: &Node<'_>,
    inputs: &Inputs<'_>,
    output: &mut Output,
) -> Result<Vec<Value>> {
    let everything = json!({});
    let mut entries = written.get("kinds").items()?;
    if entries.is_empty() {
        entries.push(Node::root(&everything));
    }

    let mut rules = Vec::new();
    for entry in entries {
        let or_any = |field| {
            entry.get(field).texts().map(|texts| {
                if texts.is_empty() || texts.contains(&"*") {
                    vec!["*"]
                } else {
                    texts
                }
            })
        };
        let groups = or_any("apiGroups")?;

        let mut resources = Vec::new();
        for kind in or_any("kinds")? {
            let known = groups
                .iter()
                .find_map(|group| inputs.kinds.named(group, kind).pop());
            resources.push(match known {
                _ if kind == "*" => kind.to_owned(),
                Some(resource) => resource.plural.clone(),
                None => {
                    output.note(format!("the resource of {kind} is taken to be {}; to be sure, import its definition too", guess_plural(kind)));
                    guess_plural(kind)
                }
            });
        }

        let mut rule =
            json!({"apiGroups": groups, "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]});
        if resources.iter().any(|resource| resource == "pods") {
            resources.push("pods/ephemeralcontainers".to_owned());
        }
        rule["resources"] = resources.into();
        put(&mut rule, "scope", written.get("scope").value.clone());
        rules.push(rule);
    }
    Ok(rules)
}
