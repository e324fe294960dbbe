use serde_json::{Value, json};
use windlass_api::v1alpha1::MachinePhase as Phase;

use super::cloud::{Cloud, merged, pod};

/// Two machines, with a pod of one CPU on each.
fn half_empty(changes: &Value) -> Cloud {
    let mut cloud = Cloud::new(json!({"minNodes": 2}));
    cloud.run(50).pools.get_mut("p").unwrap().spec.min_nodes = 0;
    for node in ["m1", "m2"] {
        cloud.put(merged(merged(pod(node, "1"), &json!({"spec": {"nodeName": node}})), changes));
    }
    cloud
}

#[test]
fn a_node_goes_only_after_its_time_and_when_its_pods_fit_elsewhere() {
    let mut cloud = half_empty(&json!({}));
    assert_eq!(cloud.run(60).phases(), [Phase::Ready; 2]);
    assert_eq!(
        (cloud.run(600).phases(), cloud.all("Node").len(), cloud.pods_on("")),
        (vec![Phase::Ready], 1, 0)
    );
    assert_eq!(
        (cloud.created, &*cloud.pools["p"].status.machines[0].message),
        (2, "its pods do not fit elsewhere")
    );
}

#[test]
fn pods_that_must_stay_keep_their_node() {
    for (changes, why) in [
        (
            json!({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}),
            "safe-to-evict",
        ),
        (json!({"ownerReferences": null}), "no controller"),
        (json!({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}), "running gang"),
        (json!({"labels": {"guarded": "yes"}}), "PodDisruptionBudget n/b"),
    ] {
        let mut cloud = half_empty(&json!({"metadata": changes}));
        let spec = json!({"selector": {"matchLabels": {"guarded": "yes"}}});
        cloud.put(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": "n", "name": "b"}, "spec": spec}));
        assert_eq!(cloud.run(600).phases(), [Phase::Ready; 2]);
        assert!(cloud.pools["p"].status.machines[0].message.contains(why), "{why}");
    }
}

#[test]
fn a_drain_is_undone_when_it_stalls_or_the_provider_begins_to_roll() {
    for (frozen, seconds) in [(None, 610), (Some("rolling".to_owned()), 10)] {
        let mut cloud = half_empty(&json!({}));
        cloud.evictions_pass = false;
        let cordoned = |cloud: &Cloud| {
            cloud.all("Node").iter().filter(|own| own["spec"]["unschedulable"] == true).count()
        };
        assert_eq!(cordoned(cloud.run(80)), 1);
        cloud.frozen = frozen;
        assert_eq!((cordoned(cloud.run(seconds)), cloud.phases()), (0, vec![Phase::Ready; 2]));
    }
}

#[test]
fn a_node_that_is_not_the_pool_s_is_never_touched_even_with_its_label() {
    let mut cloud = Cloud::new(json!({}));
    let metadata = json!({"name": "other", "labels": {"windlass.dev/node-pool": "p"}});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
    cloud.put(node.clone());
    assert_eq!(cloud.run(3600).all("Node"), [node]);
}

#[test]
fn a_pod_that_no_scheduler_takes_up_keeps_no_machine() {
    let mut cloud = Cloud::new(json!({"minNodes": 1}));
    let neglected = json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}, "spec": {"schedulerName": "nobody"}, "status": null});
    cloud.put(merged(pod("a", "1"), &neglected));
    cloud.run(50).pools.get_mut("p").unwrap().spec.min_nodes = 0;
    assert_eq!([cloud.run(200).machines.len(), cloud.run(200).machines.len()], [1, 0]);
}
