use serde_json::{Value, json};
use windlass_api::v1alpha1::{MachinePhase as Phase, REPLACING};

use super::{
    cloud::{Cloud, merged, pod},
    shrinking::{SAFE, half_empty},
};

fn running(name: &str, app: &str) -> Value {
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    let metadata = json!({"labels": {"app": app}, "creationTimestamp": "2025-01-01T00:00:00Z"});
    merged(
        pod(name, "100m"),
        &json!({"metadata": metadata, "spec": {"nodeName": "m1"}, "status": status}),
    )
}

/// `m1` has these pods, and may go. `m2` has room for them, and stays.
fn about_to_drain(pods: &[Value]) -> Cloud {
    let mut cloud = half_empty(&json!({"metadata": {"annotations": {SAFE: "false"}}}));
    cloud.remove("Pod", "n/m1");
    for pod in pods {
        cloud.put(pod.clone());
    }
    cloud
}

fn budget(name: &str, app: &str, allowed: u32) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {
            "namespace": "n",
            "name": name,
        },
        "spec": {"selector": {"matchLabels": {"app": app}}, "minAvailable": 1},
        "status": {
            "disruptionsAllowed": allowed,
            "currentHealthy": allowed + 1,
            "desiredHealthy": 1,
        },
    })
}

/// Makes the pods' owner a Rollout's ReplicaSet.
fn add_rollout(cloud: &mut Cloud, rollout: &Value) {
    let owner = json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": "Rollout",
        "name": "web",
        "controller": true,
    });
    let metadata =
        json!({"namespace": "n", "name": "web-1", "uid": "owner", "ownerReferences": [owner]});
    cloud.put(json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": metadata,
        "status": {"availableReplicas": 1},
    }));
    let head = json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": "Rollout",
        "metadata": {"namespace": "n", "name": "web"},
    });
    cloud.put(merged(head, rollout));
}

fn message(cloud: &Cloud) -> &str {
    &cloud.pools["p"].status.machines[0].message
}

#[test]
fn no_pod_is_evicted_from_a_node_that_cannot_be_emptied() {
    for (budgets, why) in [
        (
            vec![budget("a", "web", 0)],
            "the PodDisruptionBudget n/a allows no eviction",
        ),
        (
            vec![budget("a", "web", 5), budget("b", "web", 5)],
            "n/a and n/b both cover it",
        ),
    ] {
        let mut cloud = about_to_drain(&[running("bystander", "other"), running("web", "web")]);
        for budget in budgets {
            cloud.put(budget);
        }

        assert_eq!(cloud.run(1200).evicted, [""; 0]);
        assert!(message(&cloud).contains(why), "{}", message(&cloud));
    }
}

#[test]
fn bystanders_wait_until_a_tight_budget_can_spare_the_rest() {
    let mut cloud = about_to_drain(&[
        running("bystander", "other"),
        running("web-a", "web"),
        running("web-b", "web"),
    ]);
    cloud.put(budget("a", "web", 1));
    while cloud.evicted.is_empty() {
        cloud.run(10);
    }
    cloud.put(budget("a", "web", 0));
    assert_eq!(cloud.run(300).evicted, ["n/web-a"]);

    cloud.put(budget("a", "web", 1));
    assert_eq!(cloud.run(60).evicted, ["n/web-a", "n/bystander", "n/web-b"]);
}

#[test]
fn a_pod_that_comes_back_is_evicted_once_and_the_next_drain_waits() {
    let stubborn = json!({
        "metadata": {"annotations": {SAFE: "true"}},
        "spec": {"tolerations": [{"operator": "Exists"}]},
    });
    let mut cloud = about_to_drain(&[merged(running("web", "web"), &stubborn)]);

    assert_eq!(cloud.run(600).evicted.len(), 1);
    assert_eq!(cloud.phases(), [Phase::Ready; 2]);
    assert!(
        message(&cloud).contains("n/web landed on it although it was cordoned; the next drain")
    );
    assert!(
        cloud.run(86_400).evicted.len() <= 8,
        "{}",
        cloud.evicted.len()
    );
}

#[test]
fn a_drain_waits_for_a_rollout_s_update() {
    let mut cloud = about_to_drain(&[running("web", "web")]);
    add_rollout(
        &mut cloud,
        &json!({"spec": {"replicas": 2}, "status": {"update": {"step": 1}}}),
    );
    assert_eq!(cloud.run(1200).evicted, [""; 0]);
    assert_eq!(message(&cloud), "the Rollout n/web is updating");

    cloud.patch("Rollout", "n/web", &json!({"status": {"update": null}}));
    assert_eq!(cloud.run(120).evicted, ["n/web"]);
}

#[test]
fn a_single_replica_is_evicted_only_when_its_replacement_is_available() {
    let replacing =
        |cloud: &Cloud| cloud.all("ReplicaSet")[0]["metadata"]["annotations"][REPLACING].clone();
    let mut cloud = about_to_drain(&[running("bystander", "other"), running("web", "web")]);
    cloud.patch(
        "Pod",
        "n/bystander",
        &json!({"metadata": {"ownerReferences": [{"uid": "other", "controller": true}]}}),
    );
    cloud.put(budget("a", "web", 0));
    add_rollout(&mut cloud, &json!({"spec": {"replicas": 1}}));
    assert_eq!(cloud.run(300).evicted, [""; 0]);
    assert_eq!(replacing(&cloud), "m1");

    // It never starts, so the drain is undone. The next one goes well.
    assert_eq!(replacing(cloud.run(600)), Value::Null);
    assert_eq!(replacing(cloud.run(600)), "m1");
    cloud.patch(
        "ReplicaSet",
        "n/web-1",
        &json!({"status": {"availableReplicas": 2}}),
    );
    cloud.put(budget("a", "web", 1));
    assert_eq!(cloud.run(60).evicted, ["n/bystander", "n/web"]);
    assert_eq!(replacing(&cloud), Value::Null);
}

#[test]
fn a_workload_whose_new_pods_are_refused_loses_only_one() {
    let mut cloud = about_to_drain(&[running("web-a", "web"), running("web-b", "web")]);
    let metadata = json!({"namespace": "n", "name": "web", "uid": "owner"});
    cloud.remove("Pod", "n/m2");
    cloud.put(merged(
        running("anchor", "other"),
        &json!({"metadata": {"ownerReferences": null}, "spec": {"nodeName": "m2"}}),
    ));
    cloud.put(json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": metadata,
        "spec": {"replicas": 2},
    }));
    cloud.replaces_pods = false;

    assert_eq!(cloud.run(3600).evicted, ["n/web-a"]);
    assert_eq!(cloud.phases(), [Phase::Ready; 2]);
    assert!(
        message(&cloud).contains("has only 1 of its 2 pods"),
        "{}",
        message(&cloud)
    );
}

#[test]
fn a_single_replica_that_shuns_its_own_kind_begins_no_drain() {
    let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}});
    let affinity =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let mut cloud = about_to_drain(&[merged(
        running("web", "web"),
        &json!({"spec": {"affinity": affinity}}),
    )]);
    for node in ["m1", "m2"] {
        cloud.patch(
            "Node",
            node,
            &json!({"metadata": {"labels": {"zone": "a"}}}),
        );
    }
    add_rollout(&mut cloud, &json!({"spec": {"replicas": 1}}));

    assert_eq!(cloud.run(300).phases(), [Phase::Ready; 2]);
    assert_eq!(
        message(&cloud),
        "a replacement for the pod n/web does not fit while that one runs"
    );
}
