//! What Kubernetes 1.35 to 1.37 have changed. The expected values are worked out from upstream's
//! source.

use serde_json::{Value, json};
use windlass_api::version::KubeVersion;
use windlass_placement::Explanation;

use crate::world::{World, config, merged, node, pod};

fn on(minor: u32, objects: impl IntoIterator<Item = Value>) -> World {
    let mut world = World::with([]);
    world.engine.set_version(KubeVersion::new(minor));
    for object in objects {
        world.add(object);
    }
    world
}

fn explain(world: &mut World, pod: &Value) -> Explanation {
    world.engine.explain(&"shop/new".into(), pod).unwrap()
}

fn scores(world: &mut World, pod: &Value, plugin: &str) -> Vec<i64> {
    explain(world, pod)
        .nodes
        .iter()
        .map(|node| node.scores.as_ref().unwrap()[plugin])
        .collect()
}

fn object(api_version: &str, kind: &str, name: &str, fields: &str) -> Value {
    merged(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}),
        fields,
    )
}

#[test]
fn from_1_36_a_pod_waits_for_a_node_that_declares_its_features() {
    let restarting = pod(
        "a",
        1,
        "spec: {containers: [{restartPolicyRules: [{action: RestartAllContainers}]}]}",
    );
    assert_eq!(
        on(35, [node("n1", 1, ""), restarting.clone()]).decide(),
        ["a on n1"]
    );

    let mut world = on(36, [node("n1", 1, ""), restarting]);
    assert_eq!(world.decide(), ["a waits"]);
    assert!(
        world.reports["a"]
            .message
            .contains("1 node(s) didn't match Pod's required features")
    );
    world.add(node(
        "n1",
        1,
        "status: {declaredFeatures: [RestartAllContainersOnContainerExits]}",
    ));
    assert_eq!(world.decide(), ["a on n1"]);
}

#[test]
fn a_waiting_pod_is_tried_again_when_the_version_changes() {
    let mut world = on(
        36,
        [
            node("n1", 1, ""),
            pod("a", 1, "spec: {hostNetwork: true, hostUsers: false}"),
        ],
    );
    assert_eq!(world.decide(), ["a waits"]);
    world.engine.set_version(KubeVersion::new(35));
    assert_eq!(world.decide(), ["a on n1"]);
}

#[test]
fn a_pod_holds_what_its_status_says_during_a_resize() {
    let held = |minor: u32, changes: &str| {
        let running = merged(pod("running", 0, "spec: {nodeName: n1}"), changes);
        let mut world = on(minor, [node("n1", 20, ""), running]);
        (0..=20)
            .find(|cpu| {
                explain(&mut world, &pod("new", 20 - cpu, ""))
                    .node
                    .is_some()
            })
            .unwrap()
    };
    let shrinking =
        "spec: {resources: {requests: {cpu: 2}}}, status: {resources: {requests: {cpu: 12}}}";
    let refused = "spec: {resources: {requests: {cpu: 19}}},
        status: {resources: {requests: {cpu: 3}},
          conditions: [{type: PodResizePending, reason: Infeasible}]}";
    let swapping = "spec: {containers: [
          {name: a, resources: {requests: {cpu: 1}}}, {name: b, resources: {requests: {cpu: 3}}}]},
        status: {containerStatuses: [
          {name: a, resources: {requests: {cpu: 3}}}, {name: b, resources: {requests: {cpu: 1}}}]}";

    for (changes, in_1_36, in_1_37) in [(shrinking, 12, 12), (refused, 3, 3), (swapping, 6, 4)] {
        assert_eq!(
            [36, 37].map(|minor| held(minor, changes)),
            [in_1_36, in_1_37],
            "{changes}"
        );
    }
}

#[test]
fn tolerations_compare_numbers() {
    for (operator, bound, value, is_tolerated) in [
        ("Gt", "900", "950", true),
        ("Gt", "950", "950", false),
        ("Lt", "0", "-1", true),
        ("Lt", "900", "950", false),
        ("Gt", "1", "02", false),
        ("Gt", "1", "high", false),
    ] {
        let tainted = node(
            "n1",
            1,
            &format!("spec: {{taints: [{{key: sla, value: '{value}', effect: NoSchedule}}]}}"),
        );
        let tolerant = pod(
            "a",
            1,
            &format!(
                "spec: {{tolerations: [{{key: sla, operator: {operator}, value: '{bound}'}}]}}"
            ),
        );
        assert_eq!(
            explain(&mut on(37, [tainted]), &tolerant).node.is_some(),
            is_tolerated,
            "{value} {operator} {bound}"
        );
    }
}

#[test]
fn a_driver_can_keep_pods_off_the_nodes_that_lack_it() {
    const STORAGE: &str = "storage.k8s.io/v1";
    let mut world = on(
        37,
        [
            node("n1", 1, ""),
            object(
                STORAGE,
                "CSIDriver",
                "disks",
                "spec: {preventPodSchedulingIfMissing: true}",
            ),
            object(
                STORAGE,
                "StorageClass",
                "fast",
                "provisioner: disks, volumeBindingMode: WaitForFirstConsumer",
            ),
            object(
                "v1",
                "PersistentVolumeClaim",
                "data",
                "metadata: {namespace: shop}, spec: {storageClassName: fast}",
            ),
            pod(
                "a",
                1,
                "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}",
            ),
        ],
    );
    assert_eq!(world.decide(), ["a waits"]);
    assert!(
        world.reports["a"]
            .message
            .contains("1 disks CSI driver is not installed on the node")
    );

    let waiting = world.engine.waiting().remove(0);
    let mut trial = world.engine.trial();
    trial.add_node("planned", &node("planned", 1, "")).unwrap();
    assert_eq!(trial.seat(&waiting).as_deref(), Some("planned"));
    drop(trial);

    world.add(object(
        STORAGE,
        "CSINode",
        "n1",
        "spec: {drivers: [{name: disks}]}",
    ));
    assert_eq!(world.decide(), ["a on n1"]);
}

#[test]
fn what_is_not_handled_keeps_a_pod_pending_by_name() {
    let grouped = pod("a", 1, "spec: {schedulingGroup: {podGroupName: g}}");
    let mut world = on(36, [node("n1", 1, ""), grouped]);

    assert_eq!(world.decide(), ["a waits"]);
    assert!(world.reports["a"].message.contains("spec.schedulingGroup"));
}

#[test]
fn from_1_36_balance_is_scored_by_what_the_pod_does_to_it() {
    let sized = |name: &str, cpu: u32, memory: u32, changes: &str| {
        let resources = format!("{{cpu: {cpu}, memory: {memory}Gi}}");
        pod(
            name,
            0,
            &format!("spec: {{containers: [{{resources: {{requests: {resources}}}}}], {changes}}}"),
        )
    };
    let cluster = [
        node("n1", 10, "status: {allocatable: {memory: 20Gi}}"),
        node("n2", 20, "status: {allocatable: {memory: 40Gi}}"),
        sized("skewed", 7, 2, "nodeName: n1"),
        sized("even", 10, 20, "nodeName: n2"),
    ];
    let balance = |minor| {
        scores(
            &mut on(minor, cluster.clone()),
            &sized("new", 1, 8, ""),
            "NodeResourcesBalancedAllocation",
        )
    };
    assert_eq!([balance(35), balance(36)], [[85, 92], [82, 71]]);
}

#[test]
fn image_volumes_count_from_1_36_and_raise_the_scale_from_1_37() {
    let holder = node(
        "n1",
        1,
        "status: {images: [{names: ['model:1'], sizeBytes: 1048576000}]}",
    );
    let mounting = pod(
        "new",
        1,
        "spec: {volumes: [{name: v, image: {reference: 'model:1'}}]}",
    );
    let locality = |minor| scores(&mut on(minor, [holder.clone()]), &mounting, "ImageLocality")[0];
    assert_eq!([35, 36, 37].map(locality), [0, 100, 49]);
}

#[test]
fn the_configurations_of_later_versions_load() {
    config(
        "profiles: [{plugins: {
           multiPoint: {enabled: [
             {name: DynamicResources, weight: 2}, {name: NodeDeclaredFeatures, weight: 0},
             {name: GangScheduling}, {name: TopologyPlacementGenerator},
             {name: PodGroupPodsCount, weight: 1}, {name: DeferredPodScheduling}]},
           placementGenerate: {},
           placementScore: {enabled: [{name: NodeResourcesFit}]},
           podGroupPostFilter: {}},
         pluginConfig: [
           {name: DynamicResources, args: {filterTimeout: 10s, bindingTimeout: 10m0s}},
           {name: VolumeBinding,
            args: {shape: [{utilization: 0, score: 10}, {utilization: 100, score: 0}]}}]}]",
    )
    .unwrap();
}
