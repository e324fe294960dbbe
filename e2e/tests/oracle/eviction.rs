//! What a NodePool expects of an eviction, beside a dry run of it.

use std::collections::BTreeMap;

use kube::Client;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, key::key_of};
use windlass_client::ApiError;
use windlass_e2e::{
    cluster::{Cluster, url},
    generate::Dice,
    merged,
};
use windlass_placement::{
    Config, Simulator,
    eviction::{Budget, Health, Prediction, predict},
};

use crate::rounds;

const PODS: usize = 12;

fn budget(dice: &mut Dice, namespace: &str, index: usize) -> Value {
    let selector = dice.pick_yaml(&[
        "null",
        "{}",
        "matchLabels: {app: a}",
        "matchLabels: {app: b}",
        "matchLabels: {app: a, tier: web}",
        "matchExpressions: [{key: app, operator: NotIn, values: [a, b]}]",
        "matchExpressions: [{key: tier, operator: Exists}]",
    ]);
    let policy = dice.pick(&[None, None, Some("AlwaysAllow"), Some("IfHealthyBudget")]);
    let disrupted = (0..dice.pick(&[0, 0, 0, 3, 3, 2001]))
        .map(|index| (format!("p{index}"), json!("2026-01-01T00:00:00Z")));
    let status = json!({
        "observedGeneration": u8::from(dice.chance(85)),
        "disruptionsAllowed": dice.pick(&[0, 0, 1, 3]),
        "currentHealthy": dice.0.u8(..4),
        "desiredHealthy": dice.0.u8(..4),
        "expectedPods": 4,
        "disruptedPods": Value::from_iter(disrupted),
    });
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
        "metadata": {"namespace": namespace, "name": format!("b{index}")},
        "spec": {"selector": selector, "minAvailable": 1, "unhealthyPodEvictionPolicy": policy},
        "status": status,
    })
}

fn pod(dice: &mut Dice, namespace: &str, index: usize) -> Value {
    let labels = dice.pick_yaml(&[
        "{}",
        "{app: a}",
        "{app: a, tier: web}",
        "{app: b}",
        "{app: c, tier: db}",
    ]);
    let phase = dice.pick(&[
        "Pending",
        "Succeeded",
        "Failed",
        "Unknown",
        "Running",
        "Running",
        "Running",
        "Running",
    ]);
    let conditions = dice.pick_yaml(&[
        "[]",
        "[{type: Ready, status: 'False'}]",
        "[{type: Ready, status: 'True'}]",
        "[{type: Ready, status: 'True'}]",
    ]);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": namespace,
            "name": format!("p{index}"),
            "labels": labels,
            "finalizers": ["example.com/keep"],
        },
        "spec": {"nodeName": "n", "containers": [{"name": "a", "image": "a"}]},
        "status": {"phase": phase, "conditions": conditions},
    })
}

fn health(pod: &Value) -> Health {
    let conditions = pod["status"]["conditions"].items();
    let is_ready = conditions
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    Health::new(
        pod["status"]["phase"].text(),
        is_ready,
        pod["metadata"]["deletionTimestamp"].is_string(),
    )
}

fn dry_run(cluster: &Cluster, client: &Client, pod: &Value) -> &'static str {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod["metadata"]["name"]},
    });
    let eviction = merged(eviction, &json!({"deleteOptions": {"dryRun": ["All"]}}));
    match cluster
        .runtime
        .block_on(url(pod).join("eviction").post::<Value>(client, &eviction))
    {
        Ok(_) => "evicted",
        Err(error)
            if error
                .to_string()
                .contains("more than one PodDisruptionBudget") =>
        {
            "ambiguous"
        }
        Err(ApiError::Forbidden(_) | ApiError::TooManyRequests(_)) => "refused",
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn every_prediction_is_a_dry_run_s_answer() {
    let cluster = Cluster::bare("eviction");
    let client = cluster.client_without_retries();
    let mut engine = Simulator::new(Config::standard().unwrap(), 0);
    let mut answers = BTreeMap::<&str, usize>::new();

    for seed in 0..20 * rounds(3) {
        let mut dice = Dice::new(seed);
        let namespace = format!("case-{seed}");
        cluster.create_namespace(&namespace, &json!({}));
        let mut budgets = BTreeMap::new();
        for index in 0..dice.0.usize(1..4) {
            let stored = cluster.create(&budget(&mut dice, &namespace, index));
            budgets.insert(
                key_of(&stored),
                serde_json::from_value::<Budget>(stored).unwrap(),
            );
        }

        for index in 0..PODS {
            let mut pod = cluster.create(&pod(&mut dice, &namespace, index));
            if dice.chance(8) {
                cluster.delete(&pod);
                pod = cluster.get(&pod);
            }
            let draft = engine.draft(&key_of(&pod), &pod).unwrap();
            let predicted = match predict(&draft, health(&pod), &budgets) {
                Prediction::Free | Prediction::Allowed(..) => "evicted",
                Prediction::Refused(..) => "refused",
                Prediction::Ambiguous(_) => "ambiguous",
            };

            assert_eq!(
                predicted,
                dry_run(&cluster, &client, &pod),
                "seed {seed}: {pod}"
            );
            *answers.entry(predicted).or_default() += 1;
        }
    }
    println!("{answers:?}");
    assert!(
        answers.len() == 3 && answers.values().all(|count| *count > 20),
        "the cases are too tame: {answers:?}"
    );
}
