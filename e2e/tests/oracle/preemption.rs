use std::collections::BTreeSet;

use serde_json::{Value, json};
use windlass_api::resources;
use windlass_e2e::{
    cluster::Cluster,
    eventually,
    generate::{Dice, placement::config},
    merged,
};
use windlass_placement::Kind;

use crate::{feed, key_of, kube_scheduler::KubeScheduler};

const NODES: usize = 12;
const PODS_PER_NODE: usize = 6;
const PREEMPTORS: usize = 16;

fn pod(dice: &mut Dice, name: &str, class: &str, cpu: &str) -> Value {
    let container = json!({
        "name": "c",
        "image": "c",
        "resources": {"requests": {"cpu": cpu, "memory": dice.pick(&["1Gi", "2Gi", "3Gi"])}},
    });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "shop",
            "labels": {"app": dice.pick(&["a", "b", "c", "d"])},
        },
        "spec": {"priorityClassName": class, "containers": [container]},
    })
}

fn class(name: &str, value: usize) -> Value {
    json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
    })
}

/// No two running pods have the same priority, so each case has one right answer.
#[test]
fn preemption_evicts_the_victims_of_kube_scheduler() {
    let mut cases = 0;
    for round in 0..crate::rounds(2) {
        let cluster = Cluster::bare("preemption");
        let mut dice = Dice::new(round);
        let mut engine = crate::engine(&config(0), 0);
        cluster.create_namespace("shop", &json!({}));
        let mut priorities = Vec::from_iter(0..NODES * PODS_PER_NODE);
        cluster.create_all(
            priorities
                .iter()
                .map(|value| class(&format!("p{value}"), *value))
                .chain([class("top", 1000)]),
        );
        dice.0.shuffle(&mut priorities);

        let mut objects = Vec::new();
        for (index, priorities) in priorities.chunks(PODS_PER_NODE).enumerate() {
            let name = format!("n{index}");
            let capacity = json!({"cpu": "8", "memory": "20Gi", "pods": "20"});
            objects.push(json!({
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": {"host": name}},
                "status": {"capacity": capacity},
            }));
            for (value, cpu) in priorities
                .iter()
                .zip(["500m", "1", "1", "1500m", "1500m", "2"])
            {
                objects.push(merged(
                    pod(
                        &mut dice,
                        &format!("running-{value}"),
                        &format!("p{value}"),
                        cpu,
                    ),
                    &json!({"spec": {"nodeName": name}}),
                ));
            }
        }

        for app in ["a", "b"] {
            let status = json!({
                "disruptionsAllowed": dice.0.u8(..2),
                "currentHealthy": 9,
                "desiredHealthy": 9,
                "expectedPods": 9,
            });
            let metadata = json!({"name": app, "namespace": "shop"});
            let spec = json!({"selector": {"matchLabels": {"app": app}}});
            objects.push(json!({
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": metadata,
                "spec": spec,
                "status": status,
            }));
        }

        // The API server may not know the newest class yet.
        for value in &priorities {
            eventually(|| cluster.dry_run(&pod(&mut dice, "p", &format!("p{value}"), "1")));
        }
        for object in &objects {
            feed(&mut engine, &cluster.create(object));
        }
        let stock = KubeScheduler::start(
            &cluster,
            &merged(config(0), &json!({"podMaxBackoffSeconds": 1})),
        );

        // With no kubelet, victims stay until we remove them; so stock cannot preempt twice on a
        // stale cache.
        let leaving = || {
            let pods = cluster.list(resources::PODS).into_iter();
            Vec::from_iter(pods.filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()))
        };
        for index in 0..PREEMPTORS {
            let cpu = dice.pick(&["1", "2", "3", "4500m"]);
            let mut preemptor = merged(
                pod(&mut dice, &format!("top-{index}"), "top", cpu),
                &json!({"metadata": {"labels": {"app": "top"}}}),
            );
            if dice.chance(30) {
                let term = json!({
                    "topologyKey": "host",
                    "labelSelector": {"matchLabels": {"app": dice.pick(&["a", "c"])}},
                });
                preemptor["spec"]["affinity"] = json!({
                    "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
                });
            }

            let preemptor = cluster.create(&preemptor);
            let ours = engine.explain(&key_of(&preemptor), &preemptor).unwrap();
            let victims = BTreeSet::from_iter(ours.victims);
            let case = format!("round {round}, pod {index}");

            let evicted = eventually(|| {
                let seen = leaving();
                let keys = BTreeSet::from_iter(seen.iter().map(key_of));
                if keys == victims {
                    Ok(seen)
                } else {
                    Err(format!("{case}: {keys:?}, not {victims:?}"))
                }
            });
            for victim in &evicted {
                cluster.delete(victim);
            }

            let node = (0..20)
                .find_map(|_| stock.attempt(&key_of(&preemptor), false).node)
                .unwrap();
            let nominated = if victims.is_empty() {
                None
            } else {
                Some(node.clone())
            };
            assert_eq!(
                (ours.nominated_node, leaving()),
                (nominated, Vec::new()),
                "{case}"
            );

            for victim in &victims {
                engine.apply(Kind::Pod, victim, None).unwrap();
            }
            feed(
                &mut engine,
                &merged(preemptor, &json!({"spec": {"nodeName": node}})),
            );
            cases += usize::from(!victims.is_empty());
        }
    }

    println!("{cases} preemptions");
    assert!(cases >= PREEMPTORS / 2);
}

/// This is a departure. kube-scheduler 1.34 passes over a budget with `selector: {}`, which
/// upstream has since fixed, and we follow the fix.
#[test]
fn unlike_kube_scheduler_we_heed_a_budget_with_an_empty_selector() {
    let cluster = Cluster::bare("empty-selector");
    let mut dice = Dice::new(0);
    let mut engine = crate::engine(&config(0), 0);

    for (name, value) in [("guarded", 1), ("other", 2), ("top", 1000)] {
        cluster.create(&class(name, value));
    }
    for (name, namespace) in [("guarded", "shop"), ("other", "lab")] {
        cluster.create_namespace(namespace, &json!({}));
        let capacity = json!({"cpu": "1", "memory": "20Gi", "pods": "20"});
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name},
            "status": {"capacity": capacity},
        });
        feed(&mut engine, &cluster.create(&node));

        let place = json!({"metadata": {"namespace": namespace}, "spec": {"nodeName": name}});
        let running = merged(pod(&mut dice, name, name, "1"), &place);
        eventually(|| cluster.dry_run(&running));
        feed(&mut engine, &cluster.create(&running));
    }
    let metadata = json!({"name": "all", "namespace": "shop"});
    let spec = json!({"selector": {}, "maxUnavailable": 0});
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata,
        "spec": spec,
    });
    feed(&mut engine, &cluster.create(&budget));

    let _stock = KubeScheduler::start(&cluster, &config(0));
    let preemptor = pod(&mut dice, "top", "top", "1");
    eventually(|| cluster.dry_run(&preemptor));
    let preemptor = cluster.create(&preemptor);

    let ours = engine.explain(&key_of(&preemptor), &preemptor).unwrap();
    assert_eq!(ours.victims, ["lab/other".into()]);

    let evicted_by_stock = eventually(|| {
        let mut pods = cluster.list(resources::PODS).into_iter();
        pods.find(|pod| pod["metadata"]["deletionTimestamp"].is_string())
            .ok_or("nothing is evicted")
    });
    assert_eq!(evicted_by_stock["metadata"]["name"], "guarded");
}
