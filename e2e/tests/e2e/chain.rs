//! Load, replicas, pods and machines, up and down again, on both providers at once.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use windlass_api::resources;
use windlass_client::rest::Url;
use windlass_e2e::{becomes, cluster::Cluster, merged, programs::Running, proxy::Proxy, yaml};

use crate::{
    autoscalers::{QUEUE, autoscaler},
    node_pools::{machine_deployment, pool, tenant},
    stage::workload,
};

const CONTROLLER: &str = "windlass-controller --controllers=rollout,autoscaler,nodepool \
    --leader-elect=false --metrics-port=0 --autoscaler-period=500ms --node-pool-period=500ms";

#[test]
fn with_the_controller_killed_after_every_write_no_machine_is_doubled_or_leaked() {
    let cluster = Cluster::sandbox("chain", &["--nodes=0", "--with=metrics,cloud"]);
    cluster.install_definitions();
    let cloud = cluster.client_of(&cluster.cloud_url());
    let proxies = [&cluster.client, &cloud].map(|upstream| Proxy::new(&cluster, upstream, 0));
    let here = |object: Value| merged(object, &yaml("metadata: {namespace: default}"));
    let deployment = cluster.create(&here(machine_deployment("capi")));

    let providers = [
        json!({"http": {"url": proxies[1].url}}),
        json!({"clusterApi": {"namespace": "default", "machineDeployment": "capi"}}),
    ];
    for (name, provider) in ["http", "capi"].into_iter().zip(providers) {
        cluster.create(&pool(name, provider, "scaleDown: {after: 3s}"));
        cluster.create(&here(workload("Rollout", name, 0, &tenant(name))));
        cluster.create(&here(autoscaler(
            "Rollout",
            name,
            &format!("{{minReplicas: 0, maxReplicas: 9, idleAfter: 1s, {QUEUE}}}"),
        )));
    }

    let controller = Arc::new(Mutex::new(None::<Running>));
    for proxy in &proxies {
        let victim = Arc::clone(&controller);
        proxy.on_write(move |write| {
            drop(
                victim
                    .lock()
                    .unwrap()
                    .take_if(|_| !write.path.contains("/events")),
            )
        });
    }

    let load = |length: u32| {
        let annotations = json!({"sandbox.windlass.dev/metric.queue": length.to_string()});
        cluster.patch(
            &yaml("{apiVersion: v1, kind: Namespace, metadata: {name: default}}"),
            &json!({"metadata": {"annotations": annotations}}),
        );
    };
    let machines = || {
        cluster
            .runtime
            .block_on(
                Url::raw("/machines")
                    .query("pool", "http")
                    .require::<Value>(&cloud),
            )
            .unwrap()
    };
    let seen = || {
        let running = cluster
            .list(resources::PODS)
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Running")
            .count();
        let at_providers = [
            machines()["machines"].as_array().unwrap().len(),
            cluster
                .list_plural("cluster.x-k8s.io/v1beta2", "machines")
                .len(),
        ];
        (running, cluster.list(resources::NODES).len(), at_providers)
    };

    std::thread::scope(|scope| {
        let story = scope.spawn(|| {
            for (length, pods, machines) in [(50, 5, 3), (20, 2, 1), (0, 0, 0)] {
                load(length);
                becomes(seen, (pods * 2, machines * 2, [machines; 2]));
            }
        });
        while !story.is_finished() {
            controller
                .lock()
                .unwrap()
                .get_or_insert_with(|| Running::start(CONTROLLER, &proxies[0].kubeconfig, "chain"));
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    });

    assert_eq!(
        [
            &machines()["created"],
            &cluster.get(&deployment)["status"]["created"]
        ],
        [3, 3]
    );
    assert_eq!(cluster.get(&deployment)["spec"]["replicas"], 0);
    println!(
        "{} writes",
        proxies
            .iter()
            .map(|proxy| proxy.writes().len())
            .sum::<usize>()
    );
}
