//! A ValidatingAdmissionPolicy or a MutatingAdmissionPolicy, with its bindings and their params.

use serde_json::{Value, json};
use windlass_api::{
    decode::typed,
    json::{Lenient, split_api_version},
    selector::LabelSelector,
};

use crate::{
    cel::{self, Cel, literal},
    constraints::{
        add_condition, both_selectors, denies_outright, matches_any_wildcard, request_field,
        see_every_update,
    },
    inputs::{Inputs, name_of, namespace_of},
    node::{Node, Result},
    output::{Output, cluster_object, derived_name, put},
};

const GROUP: &str = "admissionregistration.k8s.io";

/// The mode for a list of `validationActions`.
pub(crate) fn mode_of(actions: &Node<'_>) -> Result<&'static str> {
    let given = actions.texts()?;
    let modes = [("Deny", "Enforce"), ("Warn", "Warn"), ("Audit", "Audit")];
    let strongest = modes.into_iter().find(|(action, _)| given.contains(action));
    strongest
        .map(|(_, mode)| mode)
        .ok_or_else(|| actions.fault("give Deny, Warn or Audit"))
}

/// Each binding becomes a policy. It has the name of the policy if it is the only one.
pub(crate) fn convert(policy: &Node<'_>, inputs: &Inputs<'_>) -> Result<Output> {
    let name = policy.at("metadata.name").text()?;
    let kind = policy.get("kind").text()?;
    let bindings = inputs.take(GROUP, &format!("{kind}Binding"), |binding| {
        binding["spec"]["policyName"] == name
    });
    if bindings.is_empty() {
        return policy
            .at("metadata.name")
            .refuse("no binding names this policy, so it has no effect; give its bindings too");
    }

    let mut output = Output::default();
    for binding in &bindings {
        let spec = bind(
            policy,
            &Node::root(binding).get("spec"),
            inputs,
            &mut output,
        )
        .map_err(|fault| {
            policy
                .at("metadata.name")
                .fault(format!("its binding {:?}: {fault}", name_of(binding)))
        })?;
        let name = if bindings.len() == 1 {
            name
        } else {
            name_of(binding)
        };
        output
            .objects
            .push(cluster_object("AdmissionPolicy", name, policy.value, spec));
    }
    Ok(output)
}

fn bind(
    policy: &Node<'_>,
    binding: &Node<'_>,
    inputs: &Inputs<'_>,
    output: &mut Output,
) -> Result<Value> {
    binding.only("policyName paramRef matchResources validationActions")?;
    policy.get("spec").entries()?;
    let name = name_of(policy.value);
    let mut spec = policy.get("spec").value.clone();
    narrow(&mut spec, &binding.get("matchResources"))?;
    if denies_outright(&spec) {
        see_every_update(&mut spec);
    }

    let mut entries = Vec::new();
    let all_params = params(
        &policy.at("spec.paramKind"),
        &binding.get("paramRef"),
        inputs,
    )?;
    for params in &all_params {
        let mut entry = json!({"name": name, "spec": spec});
        if all_params.len() > 1 {
            entry["name"] = derived_name(
                name,
                &format!("{}-{}", namespace_of(params), name_of(params)),
            )
            .into();
        }
        if !binding.at("paramRef.namespace").is_set() && !namespace_of(params).is_empty() {
            let is_its_own = request_field("namespace").binary("==", literal(namespace_of(params)));
            add_condition(
                &mut entry["spec"],
                "namespace-of-params",
                &is_its_own.source(),
            );
        }
        entry["params"] = without_bookkeeping(params);
        entries.push(entry);
    }

    if all_params.is_empty() {
        spec.unset("paramKind");
        entries.push(json!({"name": name, "spec": spec}));
    } else {
        output.note(
            "its params are now inside the policy, and no longer follow the objects that held them",
        );
    }

    if policy.get("kind").value == "MutatingAdmissionPolicy" {
        return Ok(json!({"mutations": entries}));
    }
    // Kubernetes does not judge a workload by its pods.
    Ok(
        json!({"mode": mode_of(&binding.get("validationActions"))?, "workloads": "Ignore", "rules": entries}),
    )
}

fn without_bookkeeping(object: &Value) -> Value {
    let mut kept = object.clone();
    kept["metadata"] = Node::root(&object["metadata"]).copy("name namespace labels annotations");
    kept["metadata"]
        .slot("annotations")
        .unset("kubectl.kubernetes.io/last-applied-configuration");
    if kept["metadata"]["annotations"].entries().next().is_none() {
        kept["metadata"].unset("annotations");
    }
    kept
}

/// Leaves the spec with only the requests that the binding matches too.
fn narrow(spec: &mut Value, resources: &Node<'_>) -> Result<()> {
    resources
        .only("namespaceSelector objectSelector resourceRules excludeResourceRules matchPolicy")?;
    let constraints = spec.slot("matchConstraints");
    for field in ["namespaceSelector", "objectSelector"] {
        let both = both_selectors(&constraints[field], resources.get(field).value);
        put(constraints, field, both);
    }
    for rule in resources.get("excludeResourceRules").items()? {
        constraints
            .slot("excludeResourceRules")
            .list()
            .push(rule.value.clone());
    }

    let rules = resources.get("resourceRules").items()?;
    if !rules.is_empty() {
        let covered = cel::any(rules.iter().map(is_covered).collect::<Result<Vec<_>>>()?);
        add_condition(spec, "bound-resources", &covered.source());
    }
    Ok(())
}

fn is_covered(rule: &Node<'_>) -> Result<Cel> {
    let request = cel::name("request");
    let has = |value: &Cel, field: &str| Ok(matches_any_wildcard(value, &rule.get(field).texts()?));

    let resources = rule.get("resources").texts()?.into_iter().map(|written| {
        let (resource, subresource) = written.split_once('/').unwrap_or((written, ""));
        cel::all([
            matches_any_wildcard(&request.field("resource.resource"), &[resource]),
            matches_any_wildcard(&request_field("subResource"), &[subresource]),
        ])
    });
    let mut tests = vec![
        has(&request.field("operation"), "operations")?,
        has(&request.field("resource.group"), "apiGroups")?,
        cel::any(resources),
    ];

    if rule.get("resourceNames").is_set() {
        tests.push(has(&request_field("name"), "resourceNames")?);
    }
    let is_namespaced = cel::all([
        request_field("namespace").binary("!=", literal("")),
        request
            .field("resource.resource")
            .binary("!=", literal("namespaces")),
    ]);
    match rule.get("scope").optional_text()? {
        Some("Namespaced") => tests.push(is_namespaced),
        Some("Cluster") => tests.push(is_namespaced.not()),
        _ => {}
    }
    Ok(cel::all(tests))
}

/// It is empty if the policy takes no params.
fn params<'a>(
    kind: &Node<'_>,
    reference: &Node<'_>,
    inputs: &Inputs<'a>,
) -> Result<Vec<&'a Value>> {
    if !kind.is_set() || !reference.is_set() {
        return Ok(Vec::new());
    }

    let name = reference.get("name").optional_text()?;
    let namespace = reference.get("namespace").optional_text()?;
    let selector: Option<LabelSelector> = typed(reference.get("selector").value)
        .map_err(|fault| fault.under(&reference.get("selector").field))?;
    let is_meant = |object: &Value| {
        name.is_none_or(|name| name_of(object) == name)
            && namespace.is_none_or(|namespace| [namespace, ""].contains(&namespace_of(object)))
            && selector
                .as_ref()
                .is_none_or(|selector| selector.matches(&object["metadata"]["labels"]))
    };

    let (group, _) = split_api_version(kind.get("apiVersion").text()?);
    let found = inputs.take(group, kind.get("kind").text()?, is_meant);
    if found.is_empty() {
        return reference.refuse("the params are not among the inputs; give them too");
    }

    let is_per_namespace =
        namespace.is_none() && found.iter().any(|object| !namespace_of(object).is_empty());
    if is_per_namespace && reference.get("parameterNotFoundAction").value != "Allow" {
        return reference.refuse(
            "params that each namespace must have cannot be inline; read them with resource.Get",
        );
    }
    Ok(found)
}
