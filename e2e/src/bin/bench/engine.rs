//! The placement engine with no API server, on one core.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use windlass_api::{json::Lenient, pod::defaults};
use windlass_e2e::merged;
use windlass_placement::{Config, Kind, Outcome, POD_GROUP_LABEL, Scheduler};

use windlass_e2e::usage;

use crate::scenario::{Pods, config, node};

const PODS_PER_NODE: usize = 30;
const PLACEMENTS: usize = 10_000;
const GANG: usize = 1000;

fn store(engine: &mut Scheduler, mut pod: Value, index: usize) {
    defaults::pod(&mut pod["spec"], &Default::default(), Default::default());
    pod["metadata"]["uid"] = format!("{index:036}").into();
    engine
        .apply(
            Kind::Pod,
            &format!("bench/{}", pod["metadata"]["name"].text()).into(),
            Some(&pod.to_string()),
        )
        .unwrap();
}

pub fn run(nodes: usize) {
    let mut engine = Scheduler::new(Config::from_json(&config()).unwrap(), 0);
    for index in 0..nodes {
        engine
            .apply(
                Kind::Node,
                &format!("node-{index}").into(),
                Some(&node(index).to_string()),
            )
            .unwrap();
    }

    let mut next = nodes * PODS_PER_NODE;
    for index in 0..next {
        let mut pod = Pods::Plain.pod(index);
        pod["spec"]["nodeName"] = format!("node-{}", index % nodes).into();
        store(&mut engine, pod, index);
    }

    println!(
        "{nodes} nodes holding {next} pods\n\n| Pods | Placements a second | Peak memory so far \
         |\n|---|---|---|"
    );
    for kind in Pods::ALL {
        for index in next..next + PLACEMENTS {
            store(&mut engine, kind.pod(index), index);
        }
        next += PLACEMENTS;

        let began = Instant::now();
        let decisions = std::iter::from_fn(|| engine.next(Duration::ZERO));
        assert_eq!(
            decisions
                .filter(|decision| matches!(decision.outcome, Outcome::Bind(_)))
                .count(),
            PLACEMENTS
        );
        let rate = PLACEMENTS as f64 / began.elapsed().as_secs_f64();
        println!(
            "| {} | {rate:.0} | {:.0} MiB |",
            kind.name(),
            usage::peak_memory(std::process::id())
        );
    }

    println!();
    for (name, annotations) in [
        ("anywhere", json!({})),
        (
            "in-one-zone",
            json!({"windlass.dev/required-topology": "topology.kubernetes.io/zone"}),
        ),
    ] {
        let group = json!({"metadata": {"annotations": annotations}, "spec": {"minMember": GANG}});
        engine
            .apply(
                Kind::PodGroup,
                &format!("bench/{name}").into(),
                Some(&group.to_string()),
            )
            .unwrap();
        let labels = json!({"metadata": {"labels": {"app": name, POD_GROUP_LABEL: name}}});
        for index in next..next + GANG {
            store(&mut engine, merged(Pods::Plain.pod(index), &labels), index);
        }
        next += GANG;

        let began = Instant::now();
        let outcome = engine.next(Duration::ZERO).unwrap().outcome;
        assert!(matches!(outcome, Outcome::BindGang { members, .. } if members.len() == GANG));
        println!(
            "A gang of {GANG}, {name}: decided in {:.1?}",
            began.elapsed()
        );
    }
}
