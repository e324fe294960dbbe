use serde_json::{Value, json};
use windlass_api::v1alpha1::MachinePhase as Phase;

use windlass_placement::{Config, Kind};

use super::cloud::{Cloud, merged, pod};
use crate::node_pool::{
    pins::Pin,
    world::{Source, World},
};

pub const SAFE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Two machines, with a pod of one CPU on each.
pub fn half_empty(changes: &Value) -> Cloud {
    let mut cloud = Cloud::new(json!({"minNodes": 2}));
    cloud.run(50).pools.get_mut("p").unwrap().spec.min_nodes = 0;
    let bound = |node| {
        json!({
            "metadata": {"creationTimestamp": "1970-01-01T00:00:00Z"},
            "spec": {"nodeName": node},
        })
    };
    for node in ["m1", "m2"] {
        cloud.put(merged(merged(pod(node, "1"), &bound(node)), changes));
    }
    cloud
}

#[test]
fn a_node_goes_only_after_its_time_and_when_its_pods_fit_elsewhere() {
    let mut cloud = half_empty(&json!({}));
    assert_eq!(cloud.run(60).phases(), [Phase::Ready; 2]);
    assert_eq!(
        (
            cloud.run(600).phases(),
            cloud.all("Node").len(),
            cloud.pods_on("")
        ),
        (vec![Phase::Ready], 1, 0)
    );
    assert_eq!(
        (cloud.created, &*cloud.pools["p"].status.machines[0].message),
        (2, "its pods do not fit elsewhere")
    );
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn with_volume(source: &Value) -> Value {
    json!({"spec": {"volumes": [merged(json!({"name": "data"}), source)]}})
}

#[test]
fn pods_that_must_stay_keep_their_node_unless_they_are_marked_safe() {
    let job = json!({"kind": "Job", "uid": "job", "controller": true});
    for (changes, why) in [
        (annotated(SAFE, "false"), "safe-to-evict"),
        (
            annotated("karpenter.sh/do-not-disrupt", "true"),
            "do-not-disrupt",
        ),
        (
            json!({"metadata": {"ownerReferences": null}}),
            "no controller",
        ),
        (
            json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}}),
            "running gang",
        ),
        (
            json!({"metadata": {"ownerReferences": [job]}}),
            "is a Job's",
        ),
        (
            json!({"spec": {"restartPolicy": "Never"}}),
            "runs to completion",
        ),
        (with_volume(&json!({"emptyDir": {}})), "its volume data"),
        (
            with_volume(&json!({"hostPath": {"path": "/data"}})),
            "its volume data",
        ),
        (
            json!({"spec": {"tolerations": [{"operator": "Exists"}]}}),
            "tolerates a cordon",
        ),
    ] {
        let mut cloud = half_empty(&changes);
        assert_eq!(cloud.run(600).phases(), [Phase::Ready; 2], "{why}");
        assert!(
            cloud.pools["p"].status.machines[0].message.contains(why),
            "{why}"
        );
        assert!(cloud.evicted.is_empty(), "{why}");

        let mut cloud = half_empty(&merged(changes, &annotated(SAFE, "true")));
        cloud.put(json!({
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"namespace": "n", "name": "g"},
        }));
        assert!((1..=2).contains(&cloud.run(600).evicted.len()), "{why}");
    }
}

#[test]
fn a_pod_under_a_filter_that_cannot_be_simulated_keeps_its_node() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let profile = json!({
        "schedulerName": "windlass",
        "plugins": {"filter": {"enabled": [{"name": "HouseRules"}]}},
    });
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [profile],
    });
    std::fs::write(&file, config.to_string()).unwrap();
    let mut world = World::new(
        Config::simulating_file(file.path()).unwrap(),
        Default::default(),
    );

    world.apply(
        Source::Placement(Kind::Pod),
        &"n/p".into(),
        Some(&pod("p", "1").to_string()),
    );
    assert_eq!(world.facts.residents["n/p"].pin, Some(Pin::UnknownFilter));
}

#[test]
fn a_daemon_set_s_pod_can_forbid_disruption_too() {
    let owner = json!({"kind": "DaemonSet", "uid": "daemon", "controller": true});
    let daemon = json!({"metadata": {"ownerReferences": [owner]}});
    assert!(
        half_empty(&daemon)
            .run(600)
            .phases()
            .contains(&Phase::Draining)
    );

    let guarded = merged(daemon, &annotated("karpenter.sh/do-not-disrupt", "true"));
    assert_eq!(half_empty(&guarded).run(600).phases(), [Phase::Ready; 2]);
}

#[test]
fn a_pod_whose_template_names_its_node_is_not_evicted() {
    let mut cloud = half_empty(&json!({}));
    cloud.put(json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {
            "namespace": "n",
            "name": "web",
            "uid": "owner",
        },
        "spec": {
            "replicas": 2,
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"spec": {"nodeName": "m1"}},
        },
    }));

    assert!(cloud.run(600).evicted.is_empty());
    assert!(
        cloud.pools["p"].status.machines[0]
            .message
            .contains("nodeName")
    );
}

#[test]
fn volumes_in_memory_and_those_listed_as_safe_keep_no_node() {
    let listed = annotated(&format!("{SAFE}-local-volumes"), "cache,data");
    for changes in [
        with_volume(&json!({"emptyDir": {"medium": "Memory"}})),
        with_volume(&json!({"configMap": {"name": "settings"}})),
        merged(with_volume(&json!({"emptyDir": {}})), &listed),
    ] {
        assert_eq!(
            half_empty(&changes).run(600).phases(),
            [Phase::Ready],
            "{changes}"
        );
    }
}

#[test]
fn a_node_that_would_evict_the_pod_again_is_no_home() {
    for (seconds, evictions) in [(Some(60), 0), (None, 1)] {
        let toleration = json!({"key": "spot", "operator": "Exists", "tolerationSeconds": seconds});
        let mut cloud = half_empty(&json!({"spec": {"tolerations": [toleration]}}));
        for node in ["m1", "m2"] {
            cloud.patch(
                "Node",
                node,
                &json!({"spec": {"taints": [{"key": "spot", "effect": "NoExecute"}]}}),
            );
        }

        assert_eq!(cloud.run(600).evicted.len(), evictions);
    }
}

#[test]
fn no_pod_is_moved_to_a_node_that_is_next_to_go() {
    let mut cloud = Cloud::new(json!({"minNodes": 4}));
    cloud.run(50).pools.get_mut("p").unwrap().spec.min_nodes = 0;
    for node in ["m1", "m2", "m3", "m4"] {
        cloud.put(merged(pod(node, "1"), &json!({"spec": {"nodeName": node}})));
    }

    assert_eq!(cloud.run(900).phases(), [Phase::Ready]);
    assert_eq!(cloud.evicted.len(), 3, "{:?}", cloud.evicted);
    assert!(!cloud.all("Node")[0].to_string().contains("unneeded"));
}

#[test]
fn a_drain_is_undone_when_it_stalls_or_the_provider_begins_to_roll() {
    for (frozen, seconds) in [(None, 610), (Some("rolling".to_owned()), 10)] {
        let mut cloud = half_empty(&json!({}));
        cloud.evictions_pass = false;
        let cordoned = |cloud: &Cloud| {
            cloud
                .all("Node")
                .iter()
                .filter(|node| node["spec"]["unschedulable"] == true)
                .count()
        };
        assert_eq!(cordoned(cloud.run(80)), 1);
        cloud.frozen = frozen;
        assert_eq!(
            (cordoned(cloud.run(seconds)), cloud.phases()),
            (0, vec![Phase::Ready; 2])
        );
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
    let neglected = json!({
        "metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"},
        "spec": {"schedulerName": "nobody"},
        "status": null,
    });
    cloud.put(merged(pod("a", "1"), &neglected));
    cloud.run(50).pools.get_mut("p").unwrap().spec.min_nodes = 0;
    assert_eq!(
        [cloud.run(200).machines.len(), cloud.run(200).machines.len()],
        [1, 0]
    );
}
