//! Our engines beside stock Kubernetes, on seeded input. Each test starts a sandbox of its own.

mod cel;
mod connection;
mod device_checker;
mod device_writes;
mod devices;
mod encodings;
mod eviction;
mod explain;
mod gates;
mod kube_scheduler;
mod mutations;
mod placement;
mod placement_index;
mod pod_defaults;
mod pod_security;
mod preemption;
mod queues;
mod schemas;
mod why;

use serde_json::Value;
use windlass_admission::{Catalog, PolicySet};
use windlass_api::{json::Lenient, key::key_of};
use windlass_e2e::STOCK;
use windlass_placement::{Config, Kind, Scheduler};

/// How many clusters a scheduling test generates. CI runs few; the full run sets WINDLASS_ROUNDS.
fn rounds(usual: u64) -> u64 {
    std::env::var("WINDLASS_ROUNDS").map_or(usual, |text| text.parse().unwrap())
}

fn engine(config: &Value, seed: u64) -> Scheduler {
    let mut engine = Scheduler::new(Config::from_json(config).unwrap(), seed);
    engine.set_version(STOCK);
    engine
}

fn policy(spec: Value) -> PolicySet {
    let mut catalog = Catalog::default();
    assert_eq!(
        catalog.apply(
            "AdmissionPolicy",
            serde_json::json!({"metadata": {"name": "p"}, "spec": spec})
        ),
        None,
        "{spec}"
    );
    catalog.set()
}

fn kind(object: &Value) -> Kind {
    Kind::named(object["apiVersion"].text(), object["kind"].text()).unwrap()
}

fn feed(engine: &mut Scheduler, object: &Value) {
    engine
        .apply_value(kind(object), &key_of(object), object)
        .unwrap();
}
