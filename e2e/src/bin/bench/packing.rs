//! Pods arrive, and none leaves, until they have asked for all of the cluster's GPUs.

use std::time::Duration;

use serde_json::{Value, json};
use windlass_e2e::{generate::Dice, merged, yaml};
use windlass_placement::{Config, Kind, Outcome, Scheduler};

use crate::scenario::config;

const SEEDS: u64 = 10;
const NODES: usize = 300;
/// GPUs, CPUs and GiB.
const MACHINES: [(u32, u32, u32); 8] = [
    (0, 64, 256),
    (0, 96, 512),
    (2, 32, 128),
    (2, 64, 256),
    (4, 48, 384),
    (8, 64, 512),
    (8, 96, 768),
    (8, 128, 1024),
];

/// For each: how often a pod asks for 0, 1, 2, 4 and 8 GPUs, and the CPUs that it may want for
/// each.
const WORKLOADS: [(&str, [u32; 5], &[u32]); 3] = [
    ("mixed", [30, 40, 15, 10, 5], &[2, 4, 6, 8]),
    ("mostly single GPUs", [15, 78, 3, 2, 2], &[2, 4, 6, 8]),
    ("hungry for CPU", [30, 40, 15, 10, 5], &[2, 4, 8, 12, 16]),
];

const PROFILES: [(&str, &str); 4] = [
    ("LeastAllocated", "{}"),
    (
        "MostAllocated",
        "pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]",
    ),
    (
        "MostAllocated, with GPUs",
        "pluginConfig: [{name: NodeResourcesFit, \
           args: {scoringStrategy: {type: MostAllocated, resources: [{name: cpu}, {name: memory}, \
                 {name: nvidia.com/gpu}]}}}]",
    ),
    (
        "AcceleratorPacking",
        "plugins: {multiPoint: {enabled: [{name: AcceleratorPacking}]}}",
    ),
];

fn amounts((gpus, cpus, memory): (u32, u32, u32)) -> Value {
    json!({"nvidia.com/gpu": gpus, "cpu": cpus, "memory": format!("{memory}Gi"), "pods": 110})
}

/// The GPUs in all and those left idle; the 8-GPU pods that arrived and those that were placed.
fn simulate(profile: &str, seed: u64, odds: [u32; 5], cpus_per_gpu: &[u32]) -> [u32; 4] {
    let profile = merged(yaml(profile), &json!({"schedulerName": "bench"}));
    let mut engine = Scheduler::new(
        Config::from_json(&merged(config(), &json!({"profiles": [profile]}))).unwrap(),
        seed,
    );
    let mut dice = Dice::new(seed);
    let mut total = 0;

    for name in (0..NODES).map(|index| format!("n{index}")) {
        let machine = dice.pick(&MACHINES);
        total += machine.0;
        let node = json!({"metadata": {"name": name}, "status": {"allocatable": amounts(machine)}});
        engine
            .apply(Kind::Node, &name.into(), Some(&node.to_string()))
            .unwrap();
    }

    let sizes: Vec<u32> = [0, 1, 2, 4, 8]
        .into_iter()
        .zip(odds)
        .flat_map(|(gpus, odds)| vec![gpus; odds as usize])
        .collect();

    let mut asked = 0;
    let mut used = 0;
    let mut large = 0;
    let mut placed = 0;
    let mut arrivals = 0;
    while asked < total {
        let gpus = dice.pick(&sizes);
        let cpus = if gpus == 0 {
            dice.pick(&[2, 4, 8, 16, 32])
        } else {
            (gpus * dice.pick(cpus_per_gpu)).min(96)
        };
        let spec = json!({
            "schedulerName": "bench",
            "containers": [{
                "resources": {"requests": amounts((gpus, cpus, cpus * dice.pick(&[2, 4, 6])))},
            }],
        });

        arrivals += 1;
        let key = format!("bench/p{arrivals}").into();
        engine
            .apply(Kind::Pod, &key, Some(&json!({"spec": spec}).to_string()))
            .unwrap();
        let is_placed = matches!(
            engine.next(Duration::ZERO).unwrap().outcome,
            Outcome::Bind(_)
        );
        if !is_placed {
            engine.apply(Kind::Pod, &key, None).unwrap();
        }

        asked += gpus;
        used += if is_placed { gpus } else { 0 };
        large += u32::from(gpus == 8);
        placed += u32::from(gpus == 8 && is_placed);
    }
    [total, total - used, large, placed]
}

pub fn run() {
    println!("| Workload | Score | GPUs idle | 8-GPU pods placed |\n|---|---|---|---|");
    for (workload, odds, cpus_per_gpu) in WORKLOADS {
        for (name, profile) in PROFILES {
            let runs: Vec<_> = (0..SEEDS)
                .map(|seed| simulate(profile, seed, odds, cpus_per_gpu))
                .collect();
            let [total, idle, large, placed] =
                [0, 1, 2, 3].map(|column| runs.iter().map(|run| run[column]).sum::<u32>());
            println!("| {workload} | {name} | {idle} of {total} | {placed} of {large} |");
        }
    }
}
