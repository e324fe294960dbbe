//! Objects that an earlier release stored.

use serde_json::{Value, json};
use windlass_api::{manifest, resources};
use windlass_e2e::{
    becomes, cluster::Cluster, eventually, gateway::Gateway, merged, programs::Running,
};

/// Stores the objects as they were, but for the UID and the generation that the API server gives.
fn restore(cluster: &Cluster, text: &str) -> Value {
    let documents = manifest::read(text.as_bytes()).unwrap();
    let mut objects = documents.into_iter().map(|document| {
        merged(
            document.object,
            &json!({"metadata": {"namespace": "default"}}),
        )
    });
    let rollout = cluster.create(&merged(
        objects.next().unwrap(),
        &json!({"status": {"observedGeneration": 1}}),
    ));

    for mut object in objects {
        if let Some(uid) = object.pointer_mut("/metadata/ownerReferences/0/uid") {
            uid.clone_from(&rollout["metadata"]["uid"]);
        }
        cluster.create(&object);
    }
    rollout
}

#[test]
fn a_canary_that_0_1_0_stored_goes_on_with_the_same_pods() {
    let cluster = Cluster::sandbox("upgrade", &[]);
    let _gateway = Gateway::start(&cluster);
    cluster.install_definitions();
    let stored = restore(&cluster, include_str!("../stored/canary.yaml"));
    let pods = || {
        Vec::from_iter(
            cluster
                .list(resources::PODS)
                .iter()
                .map(|pod| pod["metadata"]["uid"].clone()),
        )
    };
    let available = || {
        cluster
            .list(resources::REPLICA_SETS)
            .iter()
            .filter_map(|set| set["status"]["availableReplicas"].as_i64())
            .sum::<i64>()
    };
    becomes(available, 6);
    let before = pods();

    let line = "windlass-controller --controllers=rollout --leader-elect=false --metrics-port=0";
    let _controller = Running::start(line, &cluster.kubeconfig, "upgrade");
    let is_recorded =
        |set: &Value| set["metadata"]["annotations"]["windlass.dev/update"].is_string();
    becomes(
        || {
            cluster
                .list(resources::REPLICA_SETS)
                .iter()
                .any(is_recorded)
        },
        true,
    );
    let status = cluster.get(&stored)["status"].take();
    for field in [
        "/update/step",
        "/update/checks",
        "/update/stepSince",
        "/stableReplicaSet",
        "/weight",
        "/conditions/0/message",
    ] {
        assert_eq!(
            status.pointer(field),
            stored["status"].pointer(field),
            "{field}"
        );
    }
    assert_eq!(pods(), before);

    for command in [&["promote"][..], &["status", "--watch"]] {
        cluster
            .run(
                "kubectl-windlass",
                &[&["rollout"], command, &["shop"]].concat(),
                "",
            )
            .unwrap();
    }
    let after = eventually(|| {
        Some(pods())
            .filter(|pods| pods.len() == 4)
            .ok_or("the old revision still runs")
    });
    assert_eq!(after.iter().filter(|uid| before.contains(uid)).count(), 2);
    assert!(cluster.list(resources::JOBS).is_empty());
}
