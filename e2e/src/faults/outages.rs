//! The API server misbehaves, goes away and comes back. None of our programs restarts.

use std::time::{Duration, Instant};

use windlass_api::resources;

use super::{
    load,
    rig::{PARTS, Rig},
};
use crate::{becomes, eventually, proxy::FaultRates, scrape::Scrape, webhook::review_of};

const NO_FAULTS: FaultRates = FaultRates {
    dropped: 0,
    lost: 0,
    slow: 0,
    throttled: 0,
    expired: 0,
    policies_refused: 0,
};
const OUTAGES: [(&str, FaultRates); 4] = [
    (
        "Every request is dropped",
        FaultRates {
            dropped: 100,
            ..NO_FAULTS
        },
    ),
    (
        "Every request gets 429",
        FaultRates {
            throttled: 100,
            ..NO_FAULTS
        },
    ),
    (
        "Watches are cut, and half expire",
        FaultRates {
            expired: 50,
            ..NO_FAULTS
        },
    ),
    (
        "A fifth of replies are lost, and a fifth are late",
        FaultRates {
            lost: 20,
            slow: 20,
            ..NO_FAULTS
        },
    ),
];

/// `lease` is in seconds; an outage that is longer ends the leaders' terms. Returns the highest
/// rate of requests.
pub fn run(span: Duration, lease: u64, seed: u64) -> f64 {
    let mut rig = Rig::new("outages", lease, seed);
    let mut highest = 0.0_f64;
    let mut replicas = PARTS.map(|part| rig.replica(part));
    let review = review_of(&load::pod("p", 0)).to_string();
    let expect_answer = |rig: &Rig| {
        let (status, answer) = rig.webhook.connect(None).post("/mutate", &review).unwrap();
        assert!(
            status == 200 && answer.contains("JSONPatch"),
            "{status} {answer}"
        );
    };

    for (name, rates) in OUTAGES {
        rig.give_controller_work();
        let proxies = [&replicas[0].proxy, &replicas[1].proxy, &rig.webhook_proxy];
        let requests = || proxies.iter().map(|proxy| proxy.requests()).sum::<usize>();
        let began = Instant::now();
        let before = requests();
        for proxy in proxies {
            proxy.inject(rates);
        }
        while began.elapsed() < span {
            for proxy in proxies {
                proxy.cut();
            }
            expect_answer(&rig);
            std::thread::sleep(span / 4);
        }

        let rate = (requests() - before) as f64 / began.elapsed().as_secs_f64();
        let ended = Instant::now();
        highest = highest.max(rate);

        for proxy in proxies {
            proxy.inject(NO_FAULTS);
        }
        rig.load.expect_progress();
        println!(
            "{name}, for {span:?}: {rate:.0} requests a second from all three; \
             pods are bound again {:.1?} later",
            ended.elapsed()
        );
        rig.expect_sound();
        rig.load.resume();
    }

    for (name, with_etcd) in [
        ("The API server is killed", false),
        ("It is killed with etcd", true),
    ] {
        rig.give_controller_work();
        let is_up = || {
            rig.cluster.run(
                "kubectl",
                &["get", "--raw=/readyz", "--request-timeout=1s"],
                "",
            )
        };

        rig.cluster.crash(with_etcd);
        becomes(|| is_up().is_ok(), false);
        expect_answer(&rig);
        eventually(is_up);
        let back = Instant::now();
        rig.load.expect_progress();
        println!(
            "{name}: pods are bound again {:.1?} after it is ready",
            back.elapsed()
        );
        rig.expect_sound();
        rig.load.resume();
    }

    rig.load.pause();
    expect_exact_index(&rig, replicas[0].port);
    let processes = replicas
        .iter_mut()
        .map(|replica| &mut replica.process)
        .chain([&mut rig.webhook.process]);
    assert!(
        processes
            .into_iter()
            .all(|process| process.0.try_wait().unwrap().is_none())
    );
    highest
}

/// It counts what the cluster has, and once the load has gone it fills every node to the last CPU
/// and no further.
fn expect_exact_index(Rig { cluster, .. }: &Rig, port: u16) {
    cluster
        .run(
            "kubectl",
            &["delete", "pods", "--selector=unit!=web", "--wait=false"],
            "",
        )
        .unwrap();
    cluster.create_all((0..25).map(|index| load::pod(&format!("filler-{index}"), 1)));
    eventually(|| {
        let pods = cluster.list(resources::PODS);
        let scrape = Scrape::of(port).unwrap();
        let bound = pods
            .iter()
            .filter(|pod| pod["spec"]["nodeName"].is_string())
            .count();
        let known = ["nodes", "pods"]
            .map(|kind| scrape.sum(&format!("scheduler_cache_size{{type=\"{kind}\"}}")) as usize);
        let seen = (
            known,
            pods.len() - bound,
            scrape.sum("scheduler_pending_pods{queue=\"unschedulable\"}"),
        );
        if seen == ([cluster.list(resources::NODES).len(), bound], 1, 1.0) {
            Ok(())
        } else {
            Err(seen)
        }
    });
}
