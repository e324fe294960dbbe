//! Imported text stays text, and no input makes the importer panic.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    Engine, assert_refused, autoscalers, cel_policies, cluster_policy, documents, pod, rollouts,
    try_import, yaml,
};

#[test]
fn text_that_looks_like_cel_stays_text() {
    for text in [
        "a') == true; ('",
        "\\",
        "'''",
        "\"",
        "a\nb",
        "// a",
        "\u{202e}\u{0}é",
        "a\\'b",
    ] {
        let mut policy = yaml(&cluster_policy("Pod", "validate: {}"));
        policy["spec"]["rules"][0]["validate"] = json!({
            "message": format!("{text} in {{{{request.object.metadata.name}}}}"),
            "pattern": {"metadata": {"annotations": {text: text}}},
        });
        let imported = try_import(vec![policy]);
        assert_eq!(imported.refusals, "", "{text}");

        let engine = Engine::of(&imported);
        let mut object = pod("", "");
        assert!(engine.message(&object).ends_with(" in web"), "{text}");
        object["metadata"]["annotations"] = json!({text: text});
        assert!(engine.allows(&object), "{text}");
    }
}

#[test]
fn an_expression_that_would_explode_is_refused() {
    let deep = format!("{}a{}", "(".repeat(5000), ")".repeat(5000));
    let doubling = format!("request.object.spec{}", " | [@, @]".repeat(60));

    for (key, says) in [(deep, "too long"), (doubling, "too much CEL")] {
        let condition = format!("{{key: '{{{{ {key} }}}}', operator: Equals, value: a}}");
        let rule = format!("validate: {{deny: {{conditions: [{condition}]}}}}");
        assert_refused(&cluster_policy("Pod", &rule), says);
    }
}

fn junk(rng: &mut Rng) -> Value {
    const WORDS: &str = "{{ }} request.object .spec .containers [] [0] [-1] [? ] ( ) @ | || && ! * \
        == > , ' ` \" element images length( split( `1` é / ~ - 1Gi";
    let words = Vec::from_iter(WORDS.split(' '));
    let text: String = (0..rng.u8(..8))
        .map(|_| rng.choice(&words).copied().unwrap())
        .collect();

    match rng.u8(..10) {
        0 => Value::Null,
        1 => json!([[text], null]),
        2 => json!({text: {}}),
        3 => json!(rng.choice([-1, 0, i64::MAX, i64::MIN])),
        4 => json!(true),
        5 | 6 => json!(text),
        _ => json!(format!("{{{{ request.object.spec{text} }}}}")),
    }
}

/// Replaces one value, which is most often a leaf.
fn damage(rng: &mut Rng, value: &mut Value) {
    let children: Vec<&mut Value> = match value {
        Value::Object(entries) => entries.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    match rng.choice(children) {
        Some(child) if rng.u8(..12) > 0 => damage(rng, child),
        _ => *value = junk(rng),
    }
}

#[test]
fn damaged_inputs_are_converted_or_refused() {
    let condition = "[{key: '{{ element.image }}', operator: AnyIn, value: [a]}]";
    let rules = [
        "validate: {pattern: {spec: {containers: [{(name): 'a*', =(image): '!b'}]}}}".to_owned(),
        format!(
            "validate: {{foreach: [{{list: request.object.spec.containers, deny: {{conditions: {condition}}}}}]}}"
        ),
        "mutate: {patchStrategicMerge: {spec: {containers: [{(name): a, +(image): b}]}}}"
            .to_owned(),
        "mutate: {patchesJson6902: '[{op: add, path: /spec/a/-, value: b}]'}".to_owned(),
    ];
    let mut samples = Vec::from_iter(rules.iter().map(|rule| cluster_policy("Pod", rule)));
    samples.extend([
        cel_policies::validating("true", "validationActions: [Deny]"),
        rollouts::analysed("count: 2, failureLimit: 1, successCondition: 'result > 1'"),
        autoscalers::scaled_object(
            autoscalers::PROMETHEUS,
            "pollingInterval: 5, fallback: {failureThreshold: 3, replicas: 2}",
        ),
    ]);
    let samples = Vec::from_iter(samples.iter().map(|text| documents(text)));

    let mut refused = 0;
    for seed in 0..4000 {
        let mut rng = Rng::with_seed(seed);
        let mut objects = rng.choice(&samples).unwrap().clone();
        let object = rng.choice(&mut objects).unwrap();
        damage(&mut rng, &mut object["spec"]);

        refused += usize::from(!try_import(objects).refusals.is_empty());
    }
    assert!((1000..3800).contains(&refused), "{refused}");
}
