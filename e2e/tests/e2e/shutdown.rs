//! What a server finishes between SIGTERM and its exit.

use serde_json::json;
use windlass_api::resources::{CORE_EVENTS, PODS};
use windlass_e2e::{
    becomes,
    cluster::Cluster,
    generate::real,
    merged,
    programs::{Running, Signal, signal},
};

#[test]
fn a_scheduler_that_is_stopped_after_a_burst_writes_every_event() {
    const BURST: usize = 60;

    let cluster = Cluster::bare("shutdown");
    cluster.create_namespace("shop", &json!({}));
    cluster.create_all((0..4).map(real::node));
    let ours = json!({"spec": {"schedulerName": "windlass"}});
    cluster.create_all((0..BURST).map(|index| merged(real::pod(index, "shop"), &ours)));

    // Events wait for the binds, so at this rate most of them are left.
    let line = "windlass-scheduler --metrics-port=0 --kube-api-qps=40 --kube-api-burst=10";
    let mut scheduler = Running::start(line, &cluster.kubeconfig, "shutdown-scheduler");
    let bound = || {
        let pods = cluster.list(PODS);
        pods.iter()
            .filter(|pod| pod["spec"]["nodeName"].is_string())
            .count()
    };
    becomes(bound, BURST);

    signal(&scheduler.0, Signal::TERM);
    assert!(scheduler.0.wait().unwrap().success());

    let events = cluster.list(CORE_EVENTS);
    let scheduled = events.iter().filter(|event| event["reason"] == "Scheduled");
    assert_eq!(scheduled.count(), BURST);
}
