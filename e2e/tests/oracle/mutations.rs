//! One spec as a MutatingAdmissionPolicy in one namespace, and as our mutation in another.

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{
    cluster::Cluster,
    eventually,
    generate::{Dice, mutations},
    merged,
    webhook::{Authority, Standalone},
    yaml,
};

const OBJECTS_PER_SPEC: usize = 5;

fn install(cluster: &Cluster, name: &str, mut spec: Value, params: &Value) {
    spec["matchConstraints"]["objectSelector"] = json!({"matchLabels": {"case": name}});
    cluster.create(&json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": "AdmissionPolicy",
        "metadata": {"name": name},
        "spec": {"mutations": [{"name": "m", "params": params, "spec": spec}]},
    }));

    let binding = yaml(&format!(
        "{{policyName: {name}, \
          paramRef: {{name: params, namespace: stock, parameterNotFoundAction: Deny}}, \
          matchResources: {{namespaceSelector: {{matchLabels: {{side: stock}}}}}}}}"
    ));
    cluster.create(&mutations::stock_object(
        "MutatingAdmissionPolicy",
        name,
        spec,
    ));
    cluster.create(&mutations::stock_object(
        "MutatingAdmissionPolicyBinding",
        name,
        binding,
    ));
}

/// The object as it would be stored, less what is random or tells the namespaces apart.
fn admit(cluster: &Cluster, object: &Value, case: &str, namespace: &str) -> Result<Value, String> {
    let place = json!({"metadata": {"namespace": namespace, "labels": {"case": case}}});
    let mut stored = cluster
        .dry_run(&merged(object.clone(), &place))
        .map_err(|(_, message)| message)?;
    for key in ["namespace", "uid", "creationTimestamp", "managedFields"] {
        stored["metadata"].unset(key);
    }

    let mut text = stored.to_string();
    if let Some(start) = text.find("kube-api-access-") {
        let token_volume = text[start..][.."kube-api-access-12345".len()].to_owned();
        text = text.replace(&token_volume, "token");
    }
    Ok(serde_json::from_str(&text).unwrap())
}

/// Both sides learn of policies in order, so all are in force once the last one is.
fn await_policies(cluster: &Cluster, params: &Value) {
    let mut spec = mutations::spec(&mut Dice::new(0), "Widget");
    let expression = "Object{metadata: Object.metadata{labels: {'seen': params.data.team}}}";
    spec["matchConditions"] = json!([]);
    spec["reinvocationPolicy"] = "Never".into();
    let source = json!({"expression": expression});
    spec["mutations"] = json!([{"patchType": "ApplyConfiguration", "applyConfiguration": source}]);
    install(cluster, "last", spec, params);

    let widget = yaml("{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}");
    for namespace in ["stock", "ours"] {
        eventually(|| match admit(cluster, &widget, "last", namespace)? {
            stored if stored["metadata"]["labels"]["seen"] == "blue" => Ok(()),
            stored => Err(stored.to_string()),
        });
    }
}

#[test]
fn a_mutation_gives_what_the_same_spec_gives_as_a_built_in_policy() {
    let cluster = Cluster::sandbox("oracle-mutations", &mutations::STOCK_FLAGS);
    cluster.install_definitions();
    cluster.create(&yaml(mutations::WIDGET_DEFINITION));
    for side in ["stock", "ours"] {
        cluster.create_namespace(side, &json!({"side": side, "tier": "test"}));
    }
    let params = cluster.create(&yaml(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: params, namespace: stock}, \
          data: {team: blue}}",
    ));

    let mut cases = Vec::new();
    for seed in 0..150 * crate::rounds(1) {
        let mut dice = Dice::new(seed);
        let kind = dice.pick(&mutations::KINDS);
        let spec = mutations::spec(&mut dice, kind);
        let name = format!("case-{seed}");
        install(&cluster, &name, spec.clone(), &params);
        cases.push((name, kind, spec, dice));
    }
    let args = ["--registration=windlass-webhook"];
    let webhook = Standalone::start(&cluster, Authority::default(), &args);
    webhook.register(&cluster, "stock");
    await_policies(&cluster, &params);

    let mut differences = Vec::new();
    let mut changed = 0;
    let mut refused = 0;
    let mut named = 0;
    for (name, kind, spec, mut dice) in cases {
        for _ in 0..OBJECTS_PER_SPEC {
            let object = mutations::object(&mut dice, kind);
            let stock = admit(&cluster, &object, &name, "stock");
            let ours = admit(&cluster, &object, &name, "ours");

            match (&stock, &ours) {
                (Ok(stock), Ok(ours)) if stock == ours => {
                    let mut untouched = admit(&cluster, &object, "none", "stock").unwrap();
                    untouched["metadata"]["labels"]["case"] = name.as_str().into();
                    changed += usize::from(untouched != *stock);
                }
                (Err(_), Err(why)) => {
                    refused += 1;
                    named += usize::from(why.contains(&format!("[{name} mutations/m]")));
                }
                (Ok(stock), Ok(ours)) => {
                    differences.push(format!(
                        "{spec}\n  to ours: {}",
                        json_patch::diff(stock, ours)
                    ));
                }
                _ => differences.push(format!(
                    "{spec}\n  stock: {:?}\n  ours: {:?}",
                    stock.err(),
                    ours.err()
                )),
            }
        }
    }

    eprintln!("{changed} changed alike; {refused} refused by both, {named} by the mutation's name");
    differences.dedup();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(changed >= 300 && named * 4 >= refused * 3);
}
