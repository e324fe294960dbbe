//! `why` beside the running scheduler, on generated clusters that have come to rest.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources};
use windlass_e2e::{
    cluster::Cluster,
    eventually,
    generate::{
        Dice,
        placement::{self as make, NAMESPACES},
    },
    merged,
    programs::Running,
    yaml,
};

const PODS: usize = 40;
const GANGS: usize = 3;

/// More pods than there is room for, some of them in gangs that are too large or lack a member.
fn populate(cluster: &Cluster, dice: &mut Dice) {
    cluster.create(&yaml(
        "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy}, handler: h, \
         overhead: {podFixed: {cpu: 150m, memory: 100Mi}}}",
    ));
    for name in NAMESPACES {
        cluster.create_namespace(name, &make::namespace_labels(dice));
    }
    let nodes = dice.0.usize(2..5);
    cluster.create_all((0..nodes).map(|index| make::node(dice, index)));

    let ours = yaml("spec: {schedulerName: windlass}");
    let mut pods =
        Vec::from_iter((0..PODS).map(|index| merged(make::pod(dice, &format!("p{index}")), &ours)));
    for gang in 0..GANGS {
        let name = format!("g{gang}");
        let label = json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": name}}});
        let member = merged(merged(make::pod(dice, ""), &ours), &label);
        let size = dice.0.usize(2..6);

        cluster.create(&json!({
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": name, "namespace": member["metadata"]["namespace"]},
            "spec": {"minMember": size + usize::from(dice.chance(30))},
        }));
        let named = |index| {
            merged(
                member.clone(),
                &json!({"metadata": {"name": format!("{name}-{index}")}}),
            )
        };
        pods.extend((0..size).map(named));
    }
    cluster.create_all(pods);
}

fn condition(pod: &Value) -> &str {
    let conditions = pod["status"]["conditions"].items();
    let scheduled = conditions
        .iter()
        .find(|condition| condition["type"] == "PodScheduled");
    scheduled.map_or("", |condition| condition["message"].text())
}

/// The nearest miss is advice, which the scheduler does not keep up to date.
fn stock_part(message: &str) -> &str {
    message.split(" closest: ").next().unwrap()
}

#[test]
fn why_gives_each_waiting_pod_the_answer_of_the_scheduler() {
    let mut answers = BTreeSet::new();
    for round in 0..crate::rounds(2) {
        let cluster = Cluster::bare("why");
        cluster.install_definitions();
        cluster.add_shared_definitions();
        populate(&cluster, &mut Dice::new(round));

        let config = cluster.scratch.path().join("config.json");
        let head = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, \
            leaderElection: {leaderElect: false}}";
        std::fs::write(&config, yaml(head).to_string()).unwrap();
        let line = format!(
            "windlass-scheduler --metrics-port=0 --config={}",
            config.display()
        );
        let start = || Running::start(&line, &cluster.kubeconfig, "why");

        let waiting = || {
            let mut pods = cluster.list(resources::PODS);
            pods.retain(|pod| pod["spec"]["nodeName"].is_null());
            pods
        };
        let differs = |pod: &Value| {
            let [namespace, name] =
                ["namespace", "name"].map(|field| pod["metadata"][field].text());
            let said = cluster.run(
                "kubectl-windlass",
                &["why", "-n", namespace, name, "-o", "json"],
                "",
            );
            let answer: Value =
                serde_json::from_str(&said.map_or_else(|text| text, |(text, _)| text)).unwrap();

            let message = answer["placement"]["message"].text();
            let agrees = !message.is_empty() && stock_part(message) == stock_part(condition(pod));
            if agrees {
                return None;
            }

            Some(format!(
                "round {round}, {name}: {:?}, and why says {answer}",
                condition(pod)
            ))
        };

        // A condition is written when its pod is tried, so each is renewed by a scheduler that
        // starts afresh.
        let pods = eventually(|| {
            let _scheduler = start();
            eventually(|| {
                let all_are_tried = waiting().iter().all(|pod| !condition(pod).is_empty());
                if all_are_tried { Ok(()) } else { Err(round) }
            });
            let pods = waiting();
            let differences = Vec::from_iter(pods.iter().filter_map(differs));
            if differences.is_empty() {
                Ok(pods)
            } else {
                Err(differences)
            }
        });
        answers.extend(pods.iter().map(|pod| stock_part(condition(pod)).to_owned()));
    }

    println!("{} different answers", answers.len());
    assert!(
        answers.len() >= 8 && answers.iter().any(|answer| answer.contains("PodGroup")),
        "{answers:#?}"
    );
}
