use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use windlass_api::resources;
use windlass_e2e::{
    cluster::Cluster,
    eventually,
    generate::{
        Dice,
        placement::{self as make, NAMESPACES},
        storage,
    },
    merged, yaml,
};
use windlass_placement::{Config, Explanation, Scheduler, config::ConfigFile};

use crate::{
    feed, key_of,
    kube_scheduler::{Attempt, KubeScheduler},
};

const PODS_PER_ROUND: usize = 100;

/// By node, the scores that are not zero: stock logs a zero for some plugins that we leave out.
type Table = BTreeMap<String, BTreeMap<String, i64>>;

fn without_zeros(mut table: Table) -> Table {
    for scores in table.values_mut() {
        scores.retain(|_, score| *score != 0);
    }
    table
}

fn difference(ours: &Explanation, stock: &Attempt) -> Option<String> {
    let feasible = ours
        .nodes
        .iter()
        .filter_map(|node| Some((node.name.to_string(), node.scores.as_ref()?)));
    let table = without_zeros(
        feasible
            .map(|(node, scores)| {
                (
                    node,
                    scores
                        .iter()
                        .map(|(plugin, score)| (plugin.to_string(), *score))
                        .collect(),
                )
            })
            .collect(),
    );

    match &stock.node {
        None => {
            let message = ours
                .message
                .as_deref()
                .unwrap_or_default()
                .split(" closest: ")
                .next()
                .unwrap();
            // When no node is even looked at, 1.34 prints a stray error in place of the part on
            // preemption.
            let agrees = stock
                .message
                .strip_suffix(" not found")
                .map_or(message == stock.message, |head| message.starts_with(head));
            (!agrees).then(|| {
                format!(
                    "stock: {}\nours: {message} {:?}",
                    stock.message,
                    table.keys()
                )
            })
        }
        Some(node) if stock.scores.is_empty() => {
            (!table.keys().eq([node])).then(|| format!("stock: only {node}\nours: {ours:?}"))
        }
        Some(_) => {
            let theirs = without_zeros(stock.scores.clone());
            let node = table
                .keys()
                .chain(theirs.keys())
                .find(|node| table.get(*node) != theirs.get(*node))?;
            Some(format!(
                "stock: {:?}\nours: {:?}",
                theirs.get(node),
                ours.nodes
                    .iter()
                    .find(|candidate| *candidate.name == **node)
            ))
        }
    }
}

/// With no volume controller running, a claim stays as kube-scheduler has left it.
pub fn follow_claim(cluster: &Cluster, engine: &mut Scheduler, claim: &Value) {
    let written = eventually(|| {
        let mut all = [
            cluster.list(resources::VOLUMES),
            cluster.list(resources::CLAIMS),
        ]
        .concat()
        .into_iter();
        let is_selected = |object: &Value| {
            key_of(object) == key_of(claim)
                && object["metadata"]["annotations"]
                    .get("volume.kubernetes.io/selected-node")
                    .is_some()
        };
        all.find(|object| {
            object["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"] || is_selected(object)
        })
        .ok_or("the claim has no volume")
    });
    feed(engine, &written);
}

#[test]
fn generated_pods_get_the_nodes_and_scores_of_kube_scheduler() {
    let mut differences = Vec::new();
    let mut counts = [0, 0];
    let mut plugins = BTreeSet::new();
    for round in 0..crate::rounds(5) {
        let cluster = Cluster::bare("placement");
        let mut dice = Dice::new(round);
        let config = make::config(round);
        let mut engine = crate::engine(&config, 0);
        cluster.create(&yaml(
            "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy}, handler: h, \
             overhead: {podFixed: {cpu: 150m, memory: 100Mi}}}",
        ));
        for name in NAMESPACES {
            let namespace = cluster.create_namespace(name, &make::namespace_labels(&mut dice));
            feed(&mut engine, &namespace);
        }

        let nodes = dice.0.usize(12..36);
        let mut objects: Vec<Value> = (0..nodes)
            .map(|index| make::node(&mut dice, index))
            .collect();
        objects.extend(
            [
                make::peers(&mut dice),
                storage::classes_and_volumes(&mut dice, nodes),
            ]
            .concat(),
        );
        objects.extend(
            (0..nodes * 2)
                .map(|index| make::running_pod(&mut dice, &format!("running-{index}"), nodes)),
        );
        for object in &objects {
            feed(&mut engine, &cluster.create(object));
        }

        // The claims come before kube-scheduler starts, so that it cannot see a pod before its
        // claim.
        let mut pods = Vec::new();
        for index in 0..PODS_PER_ROUND {
            let mut pod = make::pod(&mut dice, &format!("new-{index}"));
            let claim = if dice.chance(22) {
                storage::claim(&mut dice, &mut pod).map(|claim| cluster.create(&claim))
            } else {
                None
            };
            if let Some(claim) = &claim {
                feed(&mut engine, claim);
            }
            pods.push((pod, claim));
        }

        let stock = KubeScheduler::start(&cluster, &config);
        for (pod, claim) in pods {
            let pod = cluster.create(&pod);
            let ours = engine.explain(&key_of(&pod), &pod).unwrap();
            let attempt = stock.attempt(&key_of(&pod), claim.is_some());
            differences.extend(
                difference(&ours, &attempt).map(|what| {
                    format!("round {round}, {}\n{what}\n{}\n", key_of(&pod), pod["spec"])
                }),
            );
            plugins.extend(ours.nodes.iter().filter_map(|node| node.rejected_by));

            counts[usize::from(attempt.node.is_none())] += 1;
            let Some(node) = attempt.node else {
                cluster.delete(&pod);
                continue;
            };
            feed(
                &mut engine,
                &merged(pod, &json!({"spec": {"nodeName": node}})),
            );
            if let Some(claim) = &claim {
                follow_claim(&cluster, &mut engine, claim);
            }
        }
    }

    println!("{} placed, {} unschedulable", counts[0], counts[1]);
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(4)].join("\n")
    );
    assert_eq!(
        plugins.len(),
        11,
        "some filter never rejected a node: {plugins:?}"
    );
}

#[test]
fn the_configuration_that_kube_scheduler_prints_loads() {
    let cluster = Cluster::bare("configuration");
    let program = "kube-scheduler";
    let path = cluster.scratch.path().join("defaults.yaml");
    let args = [
        "--secure-port=0",
        "--kubeconfig",
        cluster.kubeconfig.to_str().unwrap(),
        "--write-config-to",
        path.to_str().unwrap(),
    ];
    cluster.run(program, &args, "").unwrap();
    let file = ConfigFile::open(&path).unwrap();
    let config = file
        .read(|documents| Config::from_documents(documents, &[]))
        .unwrap();
    assert!(config.profile_names().eq(["default-scheduler"]));
}
