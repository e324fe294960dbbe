//! Pods that want whole GPUs or parts of one arrive, and none leaves, until they have asked for
//! 130% of the cluster's GPUs. That is the experiment of the paper on fragmentation gradient
//! descent (FGD): Weng and others, USENIX ATC 2023.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{generate::Dice, merged, yaml};
use windlass_placement::{Config, Kind, Outcome, Scheduler, Seen, Write};

use crate::scenario::config;

const SEEDS: u64 = 5;
const NODES: usize = 300;
const WHOLE: i64 = 1000;

/// The share is of each card, in thousandths.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Pod {
    cards: usize,
    share: i64,
    cpus: i64,
}

#[derive(Clone)]
struct Node {
    /// What is free of each card.
    cards: Vec<i64>,
    cpus: i64,
}

struct Workload {
    name: &'static str,
    /// How often a pod asks for no GPU, a part of one, and 1, 2, 4 and 8.
    odds: [usize; 6],
    shares: &'static [i64],
    cpus_per_gpu: &'static [i64],
}

const WORKLOADS: [Workload; 5] = [
    Workload {
        name: "mostly single, uneven parts",
        odds: [26, 76, 95, 1, 1, 1],
        shares: &[50, 110, 230, 320, 460, 470, 470, 590, 650, 810, 810, 810],
        cpus_per_gpu: &[4, 6, 8, 12, 12, 16],
    },
    Workload {
        name: "mostly even parts",
        odds: [10, 70, 15, 3, 1, 1],
        shares: &[125, 250, 250, 500, 500, 750],
        cpus_per_gpu: &[4, 8, 12],
    },
    Workload {
        name: "many large jobs",
        odds: [15, 35, 25, 10, 8, 7],
        shares: &[100, 200, 300, 400, 600, 700],
        cpus_per_gpu: &[4, 8, 10],
    },
    Workload {
        name: "hungry for CPU",
        odds: [25, 35, 35, 3, 1, 1],
        shares: &[200, 330, 450, 600, 800],
        cpus_per_gpu: &[4, 8, 16, 24],
    },
    Workload {
        name: "many sizes of parts",
        odds: [10, 60, 28, 1, 0, 1],
        shares: &[
            70, 140, 190, 260, 310, 370, 420, 480, 530, 610, 680, 740, 830, 900,
        ],
        cpus_per_gpu: &[2, 6, 10, 14],
    },
];

/// Cards and CPUs.
const MACHINES: [(usize, i64); 8] = [
    (1, 8),
    (2, 32),
    (2, 104),
    (2, 104),
    (4, 48),
    (8, 96),
    (8, 96),
    (8, 128),
];

fn generate(workload: &Workload, seed: u64) -> (Vec<Node>, Vec<Pod>) {
    let mut dice = Dice::new(seed);
    let machine = |_| {
        let (cards, cpus) = dice.pick(&MACHINES);
        Node {
            cards: vec![WHOLE; cards],
            cpus,
        }
    };
    let nodes = Vec::from_iter((0..NODES).map(machine));
    let kinds = Vec::from_iter(
        workload
            .odds
            .iter()
            .enumerate()
            .flat_map(|(kind, odds)| vec![kind; *odds]),
    );

    let mut pods = Vec::new();
    let mut unasked = free_of(&nodes) * 13 / 10;
    while unasked > 0 {
        let (cards, share) = match dice.pick(&kinds) {
            0 => (0, 0),
            1 => (1, dice.pick(workload.shares)),
            kind => (1 << (kind - 2), WHOLE),
        };
        let cpus = match cards as i64 * share {
            0 => dice.pick(&[4, 8, 16, 32]),
            gpu => (gpu * dice.pick(workload.cpus_per_gpu) / WHOLE).clamp(1, 88),
        };
        unasked -= cards as i64 * share;
        pods.push(Pod { cards, share, cpus });
    }
    (nodes, pods)
}

fn free_of(nodes: &[Node]) -> i64 {
    nodes.iter().flat_map(|node| &node.cards).sum()
}

impl Node {
    fn fits(&self, pod: Pod) -> bool {
        pod.cpus <= self.cpus
            && self.cards.iter().filter(|free| **free >= pod.share).count() >= pod.cards
    }

    /// The node after the pod has come, for each card that it could begin with, the fullest first.
    fn outcomes(&self, pod: Pod) -> Vec<Self> {
        let mut cards = self.cards.clone();
        cards.sort_unstable();
        let first = cards.partition_point(|free| *free < pod.share);
        let last = if pod.cards == 1 {
            cards.len() - 1
        } else {
            first
        };

        let outcome = |position: usize| {
            let mut cards = cards.clone();
            cards[position..position + pod.cards]
                .iter_mut()
                .for_each(|free| *free -= pod.share);
            Self {
                cards,
                cpus: self.cpus - pod.cpus,
            }
        };
        (first..=last)
            .filter(|position| *position == first || cards[*position] != cards[position - 1])
            .map(outcome)
            .collect()
    }

    /// FGD's measure: what the next pod, drawn from the typical ones, could not use.
    fn fragments(&self, typical: &[(Pod, f64)]) -> f64 {
        let of_pod = |(pod, odds): &(Pod, f64)| {
            let is_of_use = pod.cards > 0 && self.fits(*pod);
            odds * self
                .cards
                .iter()
                .filter(|free| !is_of_use || **free < pod.share)
                .sum::<i64>() as f64
        };
        typical.iter().map(of_pod).sum()
    }
}

/// Each pod goes where `cost` is least, which is given the node before and after.
fn idle_by(mut nodes: Vec<Node>, pods: &[Pod], cost: impl Fn(&Node, &Node) -> f64) -> i64 {
    for &pod in pods {
        let fitting = nodes.iter().enumerate().filter(|(_, node)| node.fits(pod));
        let outcomes = fitting.flat_map(|(index, node)| {
            let cost = &cost;
            node.outcomes(pod)
                .into_iter()
                .map(move |after| (cost(node, &after), index, after))
        });
        if let Some((_, index, after)) = outcomes.min_by(|one, other| one.0.total_cmp(&other.0)) {
            nodes[index] = after;
        }
    }
    free_of(&nodes)
}

/// The node with the least left of CPU and GPU together, and its fullest card that will do.
fn best_fit(nodes: Vec<Node>, pods: &[Pod]) -> i64 {
    idle_by(nodes, pods, |_, after| {
        after.cpus as f64 / 128.0 + after.cards.iter().sum::<i64>() as f64 / 8000.0
    })
}

/// As published, it knows beforehand the commonest shapes that make up 95% of the pods.
fn fgd(nodes: Vec<Node>, pods: &[Pod]) -> i64 {
    let mut counts = HashMap::<Pod, usize>::new();
    for pod in pods {
        *counts.entry(*pod).or_default() += 1;
    }
    let mut commonest = Vec::from_iter(counts);
    commonest.sort_unstable_by_key(|(pod, count)| (std::cmp::Reverse(*count), *pod));

    let mut typical = Vec::new();
    let mut covered = 0;
    for (pod, count) in commonest {
        if covered * 100 < pods.len() * 95 {
            typical.push((pod, count as f64));
            covered += count;
        }
    }
    idle_by(nodes, pods, |before, after| {
        after.fragments(&typical) - before.fragments(&typical)
    })
}

fn claim_of(pod: Pod) -> Value {
    let exactly = json!({"deviceClassName": "gpu", "count": pod.cards, "capacity": {"requests": {"share": pod.share}}});
    json!({
        "metadata": {"finalizers": ["resource.kubernetes.io/delete-protection"]},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}},
    })
}

/// The engine sees each pod only as it arrives. What it allocates is counted here again.
fn windlass(mut nodes: Vec<Node>, pods: &[Pod]) -> i64 {
    let profile = yaml(
        "{schedulerName: bench, plugins: {multiPoint: {enabled: [{name: AcceleratorPacking}]}}, \
         pluginConfig: [{name: AcceleratorPacking, args: {resources: [{deviceClass: gpu}]}}]}",
    );
    let mut engine = Scheduler::new(
        Config::from_json(&merged(config(), &json!({"profiles": [profile]}))).unwrap(),
        0,
    );
    engine
        .apply_value(Kind::DeviceClass, &"gpu".into(), &json!({}))
        .unwrap();

    for (index, node) in nodes.iter().enumerate() {
        let name = index.to_string();
        let card = |card: usize| json!({"name": card.to_string(), "allowMultipleAllocations": true, "capacity": {"share": {"value": WHOLE}}});
        let devices = Value::from_iter((0..node.cards.len()).map(card));
        let slice = json!({"spec": {"nodeName": name, "pool": {"name": name}, "devices": devices}});
        let node = json!({"metadata": {"name": name}, "status": {"allocatable": {"cpu": node.cpus, "pods": 1000}}});

        engine
            .apply_value(Kind::Node, &name.as_str().into(), &node)
            .unwrap();
        engine
            .apply_value(Kind::ResourceSlice, &name.into(), &slice)
            .unwrap();
    }

    for (index, pod) in pods.iter().enumerate() {
        let key = format!("bench/{index}").into();
        let mut spec = json!({"schedulerName": "bench", "containers": [{"resources": {"requests": {"cpu": pod.cpus}}}]});
        if pod.cards > 0 {
            spec["resourceClaims"] =
                json!([{"name": "gpu", "resourceClaimName": index.to_string()}]);
            engine
                .apply_value(Kind::ResourceClaim, &key, &claim_of(*pod))
                .unwrap();
        }
        engine
            .apply_value(Kind::Pod, &key, &json!({"spec": spec}))
            .unwrap();

        let Outcome::Bind(reservation) = engine.next(Duration::ZERO).unwrap().outcome else {
            engine.apply(Kind::Pod, &key, None).unwrap();
            continue;
        };
        for edit in reservation
            .allocations
            .iter()
            .flat_map(|allocated| allocated.preparation().edits)
        {
            let Ok(Some(Write::PatchStatus(patch))) =
                edit.edit.next(Seen::Nothing, Timestamp::UNIX_EPOCH)
            else {
                panic!("no allocation for {key}");
            };
            for result in patch["status"]["allocation"]["devices"]["results"].items() {
                let [node, card] =
                    ["pool", "device"].map(|field| result[field].text().parse::<usize>().unwrap());
                nodes[node].cards[card] -= pod.share;
                assert!(nodes[node].cards[card] >= 0);
            }
        }
    }
    free_of(&nodes)
}

pub fn run() {
    println!("\n| Workload | GPUs idle: best fit | FGD | AcceleratorPacking |\n|---|---|---|---|");
    for workload in &WORKLOADS {
        let runs = Vec::from_iter((0..SEEDS).map(|seed| generate(workload, seed)));
        let total: i64 = runs.iter().map(|(nodes, _)| free_of(nodes)).sum();

        let cells = [best_fit, fgd, windlass].map(|method| {
            let idle: i64 = runs
                .iter()
                .map(|(nodes, pods)| method(nodes.clone(), pods))
                .sum();
            format!("{:.2}%", 100.0 * idle as f64 / total as f64)
        });
        println!("| {} | {} |", workload.name, cells.join(" | "));
    }
}
