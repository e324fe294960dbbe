use serde_json::{Value, json};
use windlass_api::{
    decode::typed,
    json::Lenient,
    pod::{defaults, limit_range::LimitRanges},
    quantity::Quantity,
};
use windlass_e2e::{
    cluster::Cluster,
    generate::{Dice, placement},
    merged, yaml,
};

/// Without what the API server spells in its own way, or drops as empty.
fn plain(value: &Value, parent: &str) -> Value {
    match value {
        _ if ["cpu", "memory", "ephemeral-storage", "example.com/gpu"].contains(&parent) => {
            Quantity::from_json(value).unwrap().into()
        }
        Value::String(name) if name.starts_with("kube-api-access-") => {
            defaults::TOKEN_VOLUME.into()
        }
        Value::Array(items) => items.iter().map(|item| plain(item, "")).collect(),
        Value::Object(fields) => {
            let children = fields
                .iter()
                .map(|(key, child)| (key.clone(), plain(child, key)));
            children
                .filter(|(_, child)| *child != json!({}) && *child != json!([]))
                .collect()
        }
        other => other.clone(),
    }
}

#[test]
fn our_defaults_are_those_of_a_dry_run() {
    let cluster = Cluster::bare("pod-defaults");
    cluster.create_namespace("plain", &json!({}));
    cluster.create_namespace("limited", &json!({}));
    let range = cluster.create(&yaml(
        "{apiVersion: v1, kind: LimitRange, metadata: {name: a, namespace: limited},
          spec: {limits: [{type: Container, default: {cpu: '3'}, defaultRequest: {memory: 10Mi}, \
                max: {memory: 4Gi}}]}}",
    ));
    let ranges = [
        ("plain", LimitRanges::default()),
        (
            "limited",
            LimitRanges([("a".to_owned(), typed(&range).unwrap())].into()),
        ),
    ];

    let extras = [
        "{}",
        "{hostNetwork: true, automountServiceAccountToken: false}",
        "volumes: [{name: a}, {name: b, secret: {secretName: s}}, {name: c, hostPath: {path: /}}, \
         {name: d, downwardAPI: {items: [{path: p, fieldRef: {fieldPath: metadata.name}}]}}]",
        "containers: [{name: c, image: 'a:latest', ports: [{containerPort: 1}], \
           readinessProbe: {httpGet: {port: 1}}, \
           env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]}]",
    ];

    let mut dice = Dice::new(2);
    let mut compared = 0;
    for _ in 0..300 {
        let (namespace, ranges) = &ranges[dice.0.usize(..2)];
        let changes =
            json!({"metadata": {"namespace": namespace}, "spec": dice.pick_yaml(&extras)});
        let mut pod = merged(placement::pod(&mut dice, "p"), &changes);
        // These need other objects, or are narrowed by the pod's labels; placement does that
        // itself.
        for key in [
            "runtimeClassName",
            "overhead",
            "affinity",
            "topologySpreadConstraints",
        ] {
            pod["spec"].unset(key);
        }

        let Ok(mut stored) = cluster.dry_run(&pod) else {
            continue;
        };
        stored["spec"].unset("priority");
        defaults::pod(&mut pod["spec"], ranges, windlass_e2e::STOCK);
        let difference = json_patch::diff(&plain(&pod["spec"], ""), &plain(&stored["spec"], ""));
        assert!(difference.is_empty(), "{difference} for {pod}");
        compared += 1;
    }
    assert!(compared > 200, "only {compared} pods were valid");
}
