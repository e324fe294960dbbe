//! Windlass, kube-scheduler and bindings alone take turns on one real API server, each with the same
//! nodes and the same pending pods.

mod chart;
mod turn;

use std::path::PathBuf;

use serde_json::json;
use windlass_api::resources;
use windlass_client::rest::Url;
use windlass_e2e::{
    cluster::Cluster,
    generate::{devices, real},
    merged,
};

use self::turn::{Contender, Turn};
use crate::{
    figure::Figure,
    scenario::{self, Pods, claim_of, gpus_of},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only the scenarios whose name holds one of these
    #[arg(default_value = "")]
    filters: Vec<String>,
    /// Leave the other two out
    #[arg(long)]
    windlass_only: bool,
    /// Also draw the medians into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Load {
    Real(Pods),
    Claims,
}

struct Scenario {
    nodes: usize,
    pods: usize,
    load: Load,
}

const SCENARIOS: [Scenario; 6] = [
    Scenario {
        nodes: 1000,
        pods: 5000,
        load: Load::Real(Pods::Plain),
    },
    Scenario {
        nodes: 1000,
        pods: 5000,
        load: Load::Real(Pods::ZoneSpread),
    },
    Scenario {
        nodes: 1000,
        pods: 5000,
        load: Load::Real(Pods::HostAntiAffinity),
    },
    Scenario {
        nodes: 5000,
        pods: 5000,
        load: Load::Real(Pods::Plain),
    },
    Scenario {
        nodes: 500,
        pods: 3000,
        load: Load::Claims,
    },
    Scenario {
        nodes: 5000,
        pods: 5000,
        load: Load::Claims,
    },
];

pub fn run(args: &Args, runs: usize) {
    println!(
        "| Scenario | Scheduler | CPU per pod, ms | The API server's | Peak MiB | Pods a second |\n|---|---|---|---|---|---|"
    );
    let mut pairs = Vec::new();

    for scenario in &SCENARIOS {
        let name = scenario.name();
        if !args.filters.iter().any(|filter| name.contains(filter)) {
            continue;
        }

        let contenders = match scenario.load {
            _ if args.windlass_only => &Contender::ALL[..1],
            Load::Real(Pods::Plain) if scenario.nodes == 1000 => &Contender::ALL[..],
            _ => &Contender::ALL[..2],
        };
        let turns = scenario.measure(contenders, runs);
        for (contender, turns) in contenders.iter().zip(&turns) {
            println!("| {name} | {} | {} |", contender.name(), cells(turns));
        }

        if let [ours, stock, ..] = &turns[..] {
            let medians = |measure: fn(&Turn) -> f64| {
                [ours, stock].map(|turns| Figure::of(turns, measure).median())
            };
            pairs.push(chart::Pair {
                name,
                cpu: medians(|turn| turn.cpu),
                memory: medians(|turn| turn.memory),
            });
        }
    }

    if let Some(path) = &args.chart {
        std::fs::write(path, chart::draw(&pairs)).unwrap();
    }
}

fn cells(turns: &[Turn]) -> String {
    format!(
        "{:.2} | {:.2} | {} | {}",
        Figure::of(turns, |turn| turn.cpu),
        Figure::of(turns, |turn| turn.server_cpu),
        Figure::of(turns, |turn| turn.memory),
        Figure::of(turns, |turn| turn.rate),
    )
}

impl Scenario {
    fn name(&self) -> String {
        let load = match self.load {
            Load::Real(pods) => pods.name(),
            Load::Claims => "claims",
        };
        format!("{} nodes, {load}", self.nodes)
    }

    /// Returns the turns of each contender.
    fn measure(&self, contenders: &[Contender], runs: usize) -> Vec<Vec<Turn>> {
        let cluster = Cluster::bare("bench");
        self.create_nodes(&cluster);

        let mut turns = Vec::from_iter(contenders.iter().map(|_| Vec::new()));
        for run in 0..runs {
            for (position, contender) in contenders.iter().enumerate() {
                let namespace = format!("bench-{run}-{position}");
                cluster.create_namespace(&namespace, &json!({}));
                self.create_pods(&cluster, &namespace);
                turns[position]
                    .push(contender.take_turn(&cluster, &namespace, self.nodes, self.pods));
                clear(&cluster, &namespace);
            }
        }
        turns
    }

    fn create_nodes(&self, cluster: &Cluster) {
        let indices = 0..self.nodes;
        match self.load {
            Load::Real(_) => cluster.create_all(indices.map(real::node)),
            Load::Claims => {
                cluster.create_all(devices::classes());
                cluster
                    .create_all(indices.flat_map(|index| [scenario::node(index), gpus_of(index)]));
            }
        }
    }

    fn create_pods(&self, cluster: &Cluster, namespace: &str) {
        let Load::Real(kind) = self.load else {
            return self.create_claimants(cluster, namespace);
        };

        let apps = 0..self.pods / real::PODS_PER_APP;
        cluster.create_all(apps.filter_map(|app| real::owner(app, namespace)));
        cluster
            .create_all((0..self.pods).map(|index| kind.vary(real::pod(index, namespace), index)));
    }

    /// Each pod has the claim that the controller manager would make of its template.
    fn create_claimants(&self, cluster: &Cluster, namespace: &str) {
        let pod = |index| {
            let spec =
                json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]});
            let status = json!({"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": format!("pod-{index}")}]});
            merged(
                Pods::Plain.pod(index),
                &json!({"metadata": {"namespace": namespace}, "spec": spec, "status": status}),
            )
        };
        cluster.create_all((0..self.pods).map(pod));
        cluster.create_all(cluster.list(resources::PODS).iter().map(claim_of));
    }
}

/// No controller manager runs, so nothing else would empty the namespace or free its claims.
fn clear(cluster: &Cluster, namespace: &str) {
    for claim in cluster.list(resources::RESOURCE_CLAIMS) {
        cluster.patch(&claim, &json!({"metadata": {"finalizers": null}}));
    }

    for resource in [
        resources::PODS,
        resources::RESOURCE_CLAIMS,
        resources::REPLICA_SETS,
        resources::STATEFUL_SETS,
    ] {
        let options = json!({"gracePeriodSeconds": 0});
        let deletion = Url::within(resource, namespace).delete_with(&cluster.client, &options);
        cluster.runtime.block_on(deletion).unwrap();
    }
}
