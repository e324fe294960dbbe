//! Pods arrive, and none leaves, until they have asked for all of the cluster's GPUs.

use std::time::Duration;

use serde_json::{Value, json};
use windlass_e2e::{generate::Dice, merged, yaml};
use windlass_placement::{Config, Kind, Outcome, Scheduler};

use crate::scenario::config;

const SEEDS: u64 = 10;
const NODES: usize = 300;

/// What a machine has, or what a pod asks for.
#[derive(Clone, Copy)]
struct Size {
    gpus: u32,
    cpus: u32,
    memory_gib: u32,
}

impl Size {
    const fn new(gpus: u32, cpus: u32, memory_gib: u32) -> Self {
        Self {
            gpus,
            cpus,
            memory_gib,
        }
    }

    fn amounts(self) -> Value {
        let memory = format!("{}Gi", self.memory_gib);
        json!({"nvidia.com/gpu": self.gpus, "cpu": self.cpus, "memory": memory, "pods": 110})
    }
}

const MACHINES: [Size; 8] = [
    Size::new(0, 64, 256),
    Size::new(0, 96, 512),
    Size::new(2, 32, 128),
    Size::new(2, 64, 256),
    Size::new(4, 48, 384),
    Size::new(8, 64, 512),
    Size::new(8, 96, 768),
    Size::new(8, 128, 1024),
];

struct Workload {
    name: &'static str,
    /// How often a pod asks for 0, 1, 2, 4 and 8 GPUs.
    odds: [u32; 5],
    /// A pod asks for one of these numbers of CPUs with each GPU.
    cpus_per_gpu: &'static [u32],
}

const WORKLOADS: [Workload; 3] = [
    Workload {
        name: "mixed",
        odds: [30, 40, 15, 10, 5],
        cpus_per_gpu: &[2, 4, 6, 8],
    },
    Workload {
        name: "mostly single GPUs",
        odds: [15, 78, 3, 2, 2],
        cpus_per_gpu: &[2, 4, 6, 8],
    },
    Workload {
        name: "hungry for CPU",
        odds: [30, 40, 15, 10, 5],
        cpus_per_gpu: &[2, 4, 8, 12, 16],
    },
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

/// Sums over several runs. A large pod is one that asks for 8 GPUs.
#[derive(Default)]
struct Totals {
    gpus: u32,
    idle_gpus: u32,
    large_pods: u32,
    large_pods_placed: u32,
}

fn simulate(profile: &str, seed: u64, workload: &Workload, totals: &mut Totals) {
    let profile = merged(yaml(profile), &json!({"schedulerName": "bench"}));
    let mut engine = Scheduler::new(
        Config::from_json(&merged(config(), &json!({"profiles": [profile]}))).unwrap(),
        seed,
    );
    let mut dice = Dice::new(seed);
    let mut total = 0;

    for name in (0..NODES).map(|index| format!("n{index}")) {
        let machine = dice.pick(&MACHINES);
        total += machine.gpus;
        let node =
            json!({"metadata": {"name": name}, "status": {"allocatable": machine.amounts()}});
        engine
            .apply(Kind::Node, &name.into(), Some(&node.to_string()))
            .unwrap();
    }

    let sizes: Vec<u32> = [0, 1, 2, 4, 8]
        .into_iter()
        .zip(workload.odds)
        .flat_map(|(gpus, odds)| vec![gpus; odds as usize])
        .collect();

    let mut asked = 0;
    let mut used = 0;
    let mut arrivals = 0;
    while asked < total {
        let gpus = dice.pick(&sizes);
        let cpus = if gpus == 0 {
            dice.pick(&[2, 4, 8, 16, 32])
        } else {
            (gpus * dice.pick(workload.cpus_per_gpu)).min(96)
        };
        let size = Size::new(gpus, cpus, cpus * dice.pick(&[2, 4, 6]));
        let container = json!({"resources": {"requests": size.amounts()}});
        let spec = json!({"schedulerName": "bench", "containers": [container]});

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
        if is_placed {
            used += gpus;
        }
        if gpus == 8 {
            totals.large_pods += 1;
            if is_placed {
                totals.large_pods_placed += 1;
            }
        }
    }

    totals.gpus += total;
    totals.idle_gpus += total - used;
}

pub fn run() {
    println!("| Workload | Score | GPUs idle | 8-GPU pods placed |\n|---|---|---|---|");
    for workload in &WORKLOADS {
        for (name, profile) in PROFILES {
            let mut totals = Totals::default();
            for seed in 0..SEEDS {
                simulate(profile, seed, workload, &mut totals);
            }

            println!(
                "| {} | {name} | {} of {} | {} of {} |",
                workload.name,
                totals.idle_gpus,
                totals.gpus,
                totals.large_pods_placed,
                totals.large_pods
            );
        }
    }
}
