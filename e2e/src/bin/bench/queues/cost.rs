//! A backlog of 15,000 pods drains through 1,000 nodes of 8 GPUs, with and without Queues. Whenever
//! nothing more fits, the oldest pod ends.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use windlass_placement::{Config, Key, Kind, Outcome, Scheduler};

const NODES: usize = 1000;
const PODS: usize = 15_000;
const GPU: &str = "nvidia.com/gpu";
const RUNS: usize = 3;

fn apply(engine: &mut Scheduler, kind: Kind, key: &str, object: &Value) {
    engine.apply_value(kind, &key.into(), object).unwrap();
}

fn cluster(teams: usize, has_queues: bool) -> Scheduler {
    let mut engine = Scheduler::new(Config::standard().unwrap(), 0);
    for index in 0..NODES {
        let name = format!("n{index}");
        let node = json!({"metadata": {"name": name}, "status": {"allocatable": {"cpu": 96, "pods": 110, GPU: 8}}});
        apply(&mut engine, Kind::Node, &name, &node);
    }

    for team in 0..teams {
        let name = format!("team-{team}");
        apply(&mut engine, Kind::Namespace, &name, &json!({}));
        if has_queues {
            let fair = 8 * NODES / teams;
            let quota = json!({"resource": GPU, "guaranteed": fair * (1 + team % 2) / 2, "limit": 2 * fair});
            let spec =
                json!({"match": {"namespaces": [name]}, "weight": 1 + team % 3, "quotas": [quota]});
            apply(&mut engine, Kind::Queue, &name, &json!({"spec": spec}));
        }
    }
    engine
}

/// The time covers reading each pod twice, deciding, and its end.
fn time_per_pod(teams: usize, has_queues: bool) -> Duration {
    let mut engine = cluster(teams, has_queues);
    let mut pod = json!({"spec": {"schedulerName": "windlass", "containers": [{"resources": {"requests": {"cpu": 8, GPU: 1}}}]}});
    let began = Instant::now();
    for index in 0..PODS {
        apply(
            &mut engine,
            Kind::Pod,
            &format!("team-{}/p{index}", index % teams),
            &pod,
        );
    }

    let mut running = VecDeque::<Key>::new();
    let mut placed = 0;
    while placed < PODS {
        let Some(decision) = engine.next(began.elapsed()) else {
            engine
                .apply(Kind::Pod, &running.pop_front().unwrap(), None)
                .unwrap();
            continue;
        };

        if let Outcome::Bind(reservation) = decision.outcome {
            pod["spec"]["nodeName"] = reservation.node.to_string().into();
            apply(&mut engine, Kind::Pod, &decision.pod.key, &pod);
            running.push_back(decision.pod.key.clone());
            placed += 1;
        }
    }
    began.elapsed() / PODS as u32
}

pub fn run() {
    println!(
        "| Namespaces | CPU per pod with no Queue | With a Queue for each | Ratio |\n|---|---|---|---|"
    );
    for teams in [100, 1000] {
        let [without, with] = [false, true].map(|has_queues| {
            let mut times = [(); RUNS].map(|()| time_per_pod(teams, has_queues));
            times.sort_unstable();
            times[RUNS / 2]
        });
        println!(
            "| {teams} | {without:.1?} | {with:.1?} | {:.2} |",
            with.div_duration_f64(without)
        );
    }
}
