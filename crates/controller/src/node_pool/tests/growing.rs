use serde_json::{Value, json};
use windlass_api::v1alpha1::MachinePhase as Phase;

use super::cloud::{Cloud, CloudMachine, merged, pod};
use crate::node_pool::provider::{Listed, State};

fn gang(cloud: &mut Cloud, members: &[Value]) {
    let metadata = json!({"namespace": "n", "name": "g"});
    cloud.put(json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": metadata,
        "spec": {"minMember": members.len()},
    }));
    let label = json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}});
    for member in members {
        cloud.put(merged(member.clone(), &label));
    }
}

fn pods(count: usize, cpu: &str) -> Vec<Value> {
    (0..count)
        .map(|index| pod(&format!("p{index}"), cpu))
        .collect()
}

#[test]
fn daemons_and_machines_on_their_way_are_counted_for_either_scheduler() {
    let mut cloud = Cloud::new(json!({
        "template": {
            "labels": {"disk": "ssd"},
            "taints": [{"key": "soft", "effect": "PreferNoSchedule"}],
        },
    }));
    let template = json!({"spec": pod("", "1500m")["spec"]});
    cloud.put(json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": "n", "name": "d"},
        "spec": {"template": template},
    }));
    for pod in pods(4, "1") {
        cloud.put(merged(
            pod,
            &json!({"spec": {"nodeSelector": {"disk": "ssd"}}}),
        ));
    }
    cloud.put(merged(
        pod("stock", "1"),
        &json!({"spec": {"schedulerName": "default-scheduler"}}),
    ));
    cloud.put(pod("too-large", "3"));
    assert_eq!(cloud.run(20).created, 3);
    cloud.remove("Pod", "n/too-large");
    assert_eq!((cloud.run(30).created, cloud.pods_on("")), (3, 0));
    assert_eq!(cloud.all("Node")[0]["spec"]["taints"][0]["key"], "soft");
}

#[test]
fn the_pool_that_wastes_least_wins_and_the_next_takes_the_rest() {
    let mut cloud = Cloud::new(json!({"template": {"allocatable": {"cpu": "32"}}}));
    cloud.add_pool("snug", json!({"maxNodes": 2}));
    for pod in pods(2, "4") {
        cloud.put(pod);
    }
    assert!(
        cloud
            .run(50)
            .machines
            .iter()
            .map(|machine| &machine.pool)
            .eq(["snug", "snug"])
    );
    cloud.put(pod("more", "4"));
    assert_eq!(
        (cloud.run(50).created, cloud.phases()),
        (3, vec![Phase::Ready])
    );
}

#[test]
fn a_gang_gets_all_its_machines_or_none() {
    for (most, quota, machines) in [(3, 9, 3), (2, 9, 0), (3, 2, 0)] {
        let mut cloud = Cloud::new(json!({"maxNodes": most, "scaleDown": null}));
        cloud.quota = quota;
        gang(&mut cloud, &pods(6, "2"));
        assert_eq!(
            cloud.run(3600).all("Node").len(),
            machines,
            "{most} {quota}"
        );
        assert!(
            cloud.created <= 3 || cloud.reason() == "OutOfQuota" && cloud.created < 40,
            "{}",
            cloud.created
        );
    }
}

#[test]
fn a_gang_may_span_pools() {
    let mut cloud = Cloud::new(json!({"template": {"labels": {"kind": "a"}}}));
    cloud.add_pool("q", json!({"template": {"labels": {"kind": "b"}}}));
    gang(
        &mut cloud,
        &["a", "b"].map(|kind| {
            merged(
                pod(kind, "1"),
                &json!({"spec": {"nodeSelector": {"kind": kind}}}),
            )
        }),
    );
    assert_eq!((cloud.run(60).created, cloud.pods_on("")), (2, 0));
}

#[test]
fn quota_backs_off_shows_and_clears() {
    let mut cloud = Cloud::new(json!({}));
    cloud.quota = 1;
    for pod in pods(2, "4") {
        cloud.put(pod);
    }
    assert_eq!(cloud.run(1200).reason(), "OutOfQuota");
    assert!(cloud.pools["p"].status.requests < 14);
    cloud.quota = 2;
    assert_eq!((cloud.run(360).created, cloud.reason()), (2, "Steady"));
}

#[test]
fn a_pod_that_never_lands_is_reported_and_costs_few_machines() {
    let mut cloud = Cloud::new(json!({}));
    cloud.real_nodes = json!({"status": {"allocatable": {"cpu": "2"}}});
    cloud.put(pod("large", "3"));
    assert_eq!(
        (cloud.run(1200).created, cloud.reason()),
        (1, "PodDidNotLand")
    );
    assert!(cloud.machines.is_empty());
    assert!(cloud.run(86_400).created <= 7, "{}", cloud.created);
}

#[test]
fn a_pod_is_stranded_although_another_lands_on_its_machine() {
    let mut cloud = Cloud::new(json!({}));
    cloud.real_nodes = json!({"status": {"allocatable": {"cpu": "2"}}});
    cloud.put(pod("large", "3"));
    cloud.put(merged(
        pod("small", "1"),
        &json!({"metadata": {"ownerReferences": null}}),
    ));
    assert_eq!(
        (cloud.run(1200).created, cloud.reason()),
        (1, "PodDidNotLand")
    );
}

#[test]
fn a_machine_that_never_joins_or_stays_not_ready_is_replaced() {
    let mut cloud = Cloud::new(json!({"minNodes": 1, "maxNodes": 1}));
    cloud.real_nodes = Value::Null;
    assert_eq!(cloud.run(930).reason(), "NeverJoined");
    cloud.real_nodes = json!({});
    assert_eq!(
        (cloud.run(60).created, cloud.phases()),
        (2, vec![Phase::Ready])
    );
    cloud.set_ready("m2", "Unknown");
    assert_eq!(cloud.run(890).created, 2);
    assert_eq!(
        (
            cloud.run(100).created,
            cloud.all("Node").len(),
            cloud.reason()
        ),
        (3, 1, "AtMaxNodes")
    );
}

#[test]
fn when_many_fail_at_once_it_holds() {
    let mut cloud = Cloud::new(json!({"minNodes": 4}));
    cloud.run(50);
    for node in ["m1", "m2"] {
        cloud.set_ready(node, "Unknown");
    }
    assert_eq!(
        (
            cloud.run(3600).created,
            cloud.machines.len(),
            cloud.reason()
        ),
        (4, 4, "TooManyFailures")
    );
}

#[test]
fn the_node_of_a_gone_machine_is_deleted_but_not_one_that_lives_or_took_its_name() {
    for (provider_id, ready, nodes) in [
        ("cloud://m1", "Unknown", 0),
        ("cloud://m1", "True", 1),
        ("other://1", "Unknown", 1),
    ] {
        let mut cloud = Cloud::new(json!({"minNodes": 1, "maxNodes": 1}));
        cloud.run(50).machines.clear();
        cloud.quota = 0;
        cloud.patch("Node", "m1", &json!({"spec": {"providerID": provider_id}}));
        cloud.set_ready("m1", ready);
        assert_eq!(
            cloud.run(60).all("Node").len(),
            nodes,
            "{provider_id} {ready}"
        );
    }
}

#[test]
fn a_running_machine_that_we_never_asked_for_is_not_deleted_for_lack_of_a_node() {
    let mut cloud = Cloud::new(json!({"scaleDown": null}));
    let elsewhere = Listed {
        id: "old".into(),
        provider_id: "other://1".into(),
        state: State::Running,
        ..Listed::default()
    };
    cloud.machines.push(CloudMachine {
        pool: "p".into(),
        listed: elsewhere,
    });
    assert_eq!(cloud.run(3600).machines.len(), 1);
    assert!(
        cloud.pools["p"].status.machines[0]
            .message
            .contains("no Ready Node here")
    );
}

#[test]
fn the_last_nodes_to_return_from_an_outage_are_not_replaced() {
    let mut cloud = Cloud::new(json!({"minNodes": 4}));
    cloud.run(50);
    for node in ["m1", "m2"] {
        cloud.set_ready(node, "Unknown");
    }
    cloud.run(3600).set_ready("m1", "True");
    cloud.run(60).set_ready("m2", "True");
    assert_eq!((cloud.run(60).created, cloud.reason()), (4, "Steady"));
}

#[test]
fn a_gang_gives_back_its_machines_if_one_never_joins_and_then_tries_again() {
    let mut cloud = Cloud::new(json!({"scaleDown": null}));
    gang(&mut cloud, &pods(3, "4"));
    cloud.run(10).machines[2].listed.provider_id = "cloud://lost".into();
    cloud.machines[2].listed.state = State::Running;
    assert_eq!(cloud.run(890).all("Node").len(), 2);
    assert_eq!(
        (
            cloud.run(300).created,
            cloud.all("Node").len(),
            cloud.pods_on("")
        ),
        (6, 3, 0)
    );
}

#[test]
fn a_pod_that_asks_for_the_usual_architecture_gets_a_machine() {
    let mut cloud = Cloud::new(json!({}));
    cloud.put(merged(
        pod("a", "1"),
        &json!({"spec": {"nodeSelector": {"kubernetes.io/arch": "amd64"}}}),
    ));
    assert_eq!(cloud.run(20).created, 1);
}

#[test]
fn kube_scheduler_s_pods_are_no_gang_whatever_their_labels() {
    let mut cloud = Cloud::new(json!({}));
    let changes = json!({
        "metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
        "spec": {"schedulerName": "default-scheduler"},
    });
    cloud.put(merged(pod("a", "1"), &changes));
    assert_eq!(cloud.run(20).created, 1);
}

fn declined(cloud: &Cloud) -> &str {
    &cloud.pools["p"].status.declined[0].message
}

#[test]
fn a_gang_past_max_nodes_is_told_how_many_it_needs() {
    let mut cloud = Cloud::new(json!({"maxNodes": 2}));
    gang(&mut cloud, &pods(6, "2"));

    assert_eq!(cloud.run(60).reason(), "CannotGrow");
    assert!(
        declined(&cloud)
            .starts_with("it needs 3 more machines, and maxNodes of 2 leaves room for 2")
    );
    cloud.pools.get_mut("p").unwrap().spec.max_nodes = 3;
    assert_eq!(
        (
            cloud.run(60).created,
            cloud.pools["p"].status.declined.len()
        ),
        (3, 0)
    );
}

#[test]
fn a_template_that_lacks_a_gang_s_topology_label_is_named() {
    let mut cloud = Cloud::new(json!({}));
    gang(&mut cloud, &pods(2, "4"));
    cloud.patch(
        "PodGroup",
        "n/g",
        &json!({"metadata": {"annotations": {"windlass.dev/required-topology": "rack"}}}),
    );

    assert_eq!(cloud.run(60).created, 0);
    assert!(declined(&cloud).contains("within one rack, which the machines lack"));
}

#[test]
fn pods_that_fit_no_machine_are_declined_once_for_their_controller() {
    let mut cloud = Cloud::new(json!({}));
    for pod in pods(3, "5") {
        cloud.put(pod);
    }

    assert_eq!(cloud.run(60).pools["p"].status.declined.len(), 1);
    assert!(declined(&cloud).ends_with("an empty machine of spec.template: Insufficient cpu"));
}
