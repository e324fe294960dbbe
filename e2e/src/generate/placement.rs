//! Varied nodes, pods and scheduler profiles.

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::Dice;
use crate::{merged, yaml};

pub const NAMESPACES: [&str; 3] = ["red", "green", "blue"];
pub(super) const ZONE: &str = "topology.kubernetes.io/zone";
pub(super) const HOST: &str = "kubernetes.io/hostname";
pub(super) const ZONES: [&str; 3] = ["a", "b", "c"];
const APPS: [&str; 5] = ["web", "db", "cache", "queue", "batch"];
const IMAGES: [(&str, i64); 4] = [
    ("small:1", 30 << 20),
    ("medium:latest", 400 << 20),
    ("large:2", 1500 << 20),
    ("huge:3", 4000 << 20),
];

/// Changes to the default profile, for rounds 0, 1, 2 and so on.
const PROFILES: [&str; 5] = [
    "{}",
    "pluginConfig:
     - {name: NodeResourcesFit, \
       args: {scoringStrategy: {type: MostAllocated, resources: [{name: cpu, weight: 2}, \
             {name: memory}, {name: example.com/gpu, weight: 5}]}}}
     - {name: NodeResourcesBalancedAllocation, \
       args: {resources: [{name: cpu}, {name: memory}, {name: example.com/gpu}, \
           {name: ephemeral-storage}]}}
     - {name: InterPodAffinity, args: {hardPodAffinityWeight: 40}}",
    "pluginConfig:
     - name: NodeResourcesFit
       args:
         ignoredResourceGroups: [example.com]
         scoringStrategy:
           type: RequestedToCapacityRatio
           resources: [{name: cpu, weight: 3}, {name: memory}, {name: example.com/gpu, weight: 2}]
           requestedToCapacityRatio: {shape: [{utilization: 10, score: 0}, \
               {utilization: 60, score: 9}, {utilization: 95, score: 4}]}
     - name: PodTopologySpread
       args:
         defaultingType: List
         defaultConstraints:
         - {maxSkew: 2, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}
         - {maxSkew: 1, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway}",
    "plugins:
       multiPoint: {enabled: [{name: ImageLocality, weight: 4}, {name: TaintToleration}], \
         disabled: [{name: NodePorts}]}
       score: {enabled: [{name: NodeResourcesFit, weight: 7}], \
         disabled: [{name: NodeResourcesBalancedAllocation}]}
       filter: {enabled: [{name: InterPodAffinity}]}",
    "pluginConfig:
     - {name: InterPodAffinity, args: {ignorePreferredTermsOfExistingPods: true}}
     - name: NodeAffinity
       args:
         addedAffinity:
           requiredDuringSchedulingIgnoredDuringExecution: \
             {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: NotIn, values: [r0]}]}]}
           preferredDuringSchedulingIgnoredDuringExecution: [{weight: 30, \
               preference: {matchExpressions: [{key: disk, operator: Exists}]}}]",
];

pub fn config(round: u64) -> Value {
    let profile = merged(
        yaml(PROFILES[round as usize % PROFILES.len()]),
        &json!({"schedulerName": "default-scheduler"}),
    );
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "percentageOfNodesToScore": 100,
        "leaderElection": {"leaderElect": false},
        "profiles": [profile],
    })
}

pub fn namespace_labels(dice: &mut Dice) -> Value {
    json!({"team": dice.pick(&["one", "two"])})
}

pub fn node(dice: &mut Dice, index: usize) -> Value {
    let name = format!("n{index}");
    let mut labels = json!({HOST: name, "cores": dice.pick(&["4", "8", "16"])});
    for (key, percent, values) in [
        (ZONE, 90, &ZONES[..]),
        ("rack", 85, &["r0", "r1", "r2", "r3", "r4"]),
        ("disk", 50, &["ssd", "hdd"]),
    ] {
        if dice.chance(percent) {
            labels[key] = dice.pick(values).into();
        }
    }

    let mut capacity = json!({
        "cpu": dice.pick(&["3910m", "8", "15500m", "32"]),
        "memory": dice.pick(&["7Gi", "16384Mi", "31000000Ki", "64G"]),
        "ephemeral-storage": dice.pick(&["20Gi", "100Gi"]),
        "pods": dice.pick(&["8", "110", "110"]),
    });
    if dice.chance(35) {
        capacity["example.com/gpu"] = dice.pick(&["2", "8"]).into();
    }

    let taints = [
        "{key: gpu, value: 'yes', effect: NoSchedule}",
        "{key: old, effect: NoExecute}",
        "{key: spot, effect: PreferNoSchedule}",
        "{key: far, effect: PreferNoSchedule}",
    ];
    let taints = Value::from_iter(taints.into_iter().filter(|_| dice.chance(12)).map(yaml));
    let images = Value::from_iter(
        IMAGES
            .into_iter()
            .filter(|_| dice.chance(40))
            .map(|(name, size)| json!({"names": [name], "sizeBytes": size})),
    );

    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints, "unschedulable": dice.chance(6)},
        "status": {"capacity": capacity, "images": images},
    })
}

/// The Services and ReplicaSets by which pods are spread when they say nothing themselves.
pub fn peers(dice: &mut Dice) -> Vec<Value> {
    let mut objects = Vec::new();
    for (namespace, app) in NAMESPACES
        .into_iter()
        .flat_map(|namespace| APPS.map(|app| (namespace, app)))
    {
        let metadata = json!({"name": app, "namespace": namespace});
        let labels = json!({"app": app});
        if dice.chance(30) {
            objects.push(json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": metadata,
                "spec": {"selector": labels, "ports": [{"port": 80}]},
            }));
        }
        let template = json!({
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "c", "image": "c"}]},
        });
        objects.push(json!({
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": metadata,
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        }));
    }
    objects
}

fn container(dice: &mut Dice, name: String) -> Value {
    let mut container = json!({
        "name": name,
        "image": dice.pick(&["small:1", "medium", "large:2", "huge:3", "absent:1"]),
        "resources": {},
    });
    for (resource, percent, amounts) in [
        ("cpu", 75, &["0", "50m", "250m", "333m", "1", "2500m"][..]),
        ("memory", 70, &["0", "64Mi", "500M", "1Gi", "3Gi"]),
        ("ephemeral-storage", 15, &["1Gi", "9Gi"]),
        ("example.com/gpu", 6, &["1", "2"]),
    ] {
        if dice.chance(percent) {
            let side = if resource.contains('/') || dice.chance(10) {
                "limits"
            } else {
                "requests"
            };
            *container["resources"].slot(side).slot(resource) = dice.pick(amounts).into();
        }
    }
    container
}

fn node_term(dice: &mut Dice) -> Value {
    let parts = [
        "{key: topology.kubernetes.io/zone, operator: In, values: [a, b]}",
        "{key: rack, operator: NotIn, values: [r1, r2]}",
        "{key: disk, operator: Exists}",
        "{key: disk, operator: DoesNotExist}",
        "{key: cores, operator: Gt, values: ['4']}",
        "{key: cores, operator: Lt, values: ['16']}",
    ];
    if dice.chance(10) {
        return json!({
            "matchFields": [{
                "key": "metadata.name",
                "operator": dice.pick(&["In", "NotIn"]),
                "values": [format!("n{}", dice.0.u8(..8))],
            }],
        });
    }
    json!({"matchExpressions": dice.several(1, 2, |dice, _| dice.pick_yaml(&parts))})
}

fn selector(dice: &mut Dice, app: &str) -> Value {
    match dice.0.u8(..12) {
        0 => json!({}),
        1 => {
            json!({
                "matchExpressions": [{
                    "key": "app",
                    "operator": "In",
                    "values": [dice.pick(&APPS), dice.pick(&APPS)],
                }],
            })
        }
        2 => {
            json!({
                "matchExpressions": [{
                    "key": "app",
                    "operator": "NotIn",
                    "values": ["web", "db", "cache"],
                }],
            })
        }
        3..7 => json!({"matchLabels": {"app": dice.pick(&APPS)}}),
        _ => json!({"matchLabels": {"app": app}}),
    }
}

fn pod_term(dice: &mut Dice, app: &str, keys: &[&str]) -> Value {
    let scopes = [
        "{}",
        "{}",
        "{}",
        "namespaces: [red, green]",
        "namespaceSelector: {}",
        "namespaceSelector: {matchLabels: {team: one}}",
        "matchLabelKeys: [version]",
        "mismatchLabelKeys: [version]",
    ];
    merged(
        json!({"labelSelector": selector(dice, app), "topologyKey": dice.pick(keys)}),
        &dice.pick_yaml(&scopes),
    )
}

fn affinity(dice: &mut Dice, app: &str) -> Value {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    let mut affinity = json!({});
    if dice.chance(15) {
        affinity["nodeAffinity"][REQUIRED] =
            json!({"nodeSelectorTerms": dice.several(1, 2, |dice, _| node_term(dice))});
    }
    if dice.chance(25) {
        affinity["nodeAffinity"][PREFERRED] = dice.several(
            1,
            3,
            |dice, _| json!({"weight": dice.0.u8(1..=100), "preference": node_term(dice)}),
        );
    }
    for (kind, keys) in [
        ("podAffinity", [ZONE, "rack", HOST]),
        ("podAntiAffinity", [HOST, HOST, "rack"]),
    ] {
        if dice.chance(9) {
            affinity[kind][REQUIRED] = dice.several(1, 2, |dice, _| pod_term(dice, app, &keys));
        }
        if dice.chance(15) {
            let wish = |dice: &mut Dice, _| {
                json!({
                    "weight": dice.0.u8(1..=100),
                    "podAffinityTerm": pod_term(dice, app, &[ZONE, "rack", HOST]),
                })
            };
            affinity[kind][PREFERRED] = dice.several(1, 2, wish);
        }
    }
    affinity
}

fn spread(dice: &mut Dice, app: &str) -> Value {
    let first = dice.0.usize(..3);
    dice.several(1, 2, |dice, index| {
        let when = dice.pick(&["DoNotSchedule", "ScheduleAnyway"]);
        let mut constraint = json!({
            "topologyKey": ([ZONE, "rack", HOST][(first + index) % 3]),
            "maxSkew": dice.0.u8(1..4),
            "whenUnsatisfiable": when,
            "labelSelector": selector(dice, app),
        });
        if when == "DoNotSchedule" && dice.chance(20) {
            constraint["minDomains"] = dice.0.u8(2..6).into();
        }
        merged(
            constraint,
            &dice.pick_yaml(&[
                "{}",
                "{}",
                "nodeAffinityPolicy: Ignore",
                "nodeTaintsPolicy: Honor",
                "matchLabelKeys: [version]",
            ]),
        )
    })
}

pub fn pod(dice: &mut Dice, name: &str) -> Value {
    let app = dice.pick(&APPS);
    let mut metadata = json!({
        "name": name,
        "namespace": dice.pick(&NAMESPACES),
        "labels": {"app": app, "version": dice.pick(&["1", "2"])},
    });
    if dice.chance(40) {
        metadata["ownerReferences"] = json!([{
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": app,
            "uid": "1",
            "controller": true,
        }]);
    }

    let tolerations = [
        "{operator: Exists}",
        "{key: gpu, value: 'yes'}",
        "{key: gpu, value: 'no'}",
        "{key: spot, operator: Exists}",
        "{operator: Exists, effect: NoSchedule}",
        "{key: old, operator: Exists, effect: NoExecute}",
    ];
    let mut spec = json!({
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 0,
        "containers": dice.several(1, 2, |dice, index| container(dice, format!("c{index}"))),
        "tolerations": dice.several(0, 2, |dice, _| dice.pick_yaml(&tolerations)),
        "affinity": affinity(dice, app),
    });

    if dice.chance(30) {
        let kind = |dice: &mut Dice| dice.pick_yaml(&["{}", "restartPolicy: Always"]);
        spec["initContainers"] = dice.several(1, 3, |dice, index| {
            merged(container(dice, format!("i{index}")), &kind(dice))
        });
    }
    if dice.chance(25) {
        spec["topologySpreadConstraints"] = spread(dice, app);
    }
    if dice.chance(12) {
        let port = json!({
            "containerPort": 80,
            "hostPort": 8080,
            "protocol": dice.pick(&["TCP", "TCP", "UDP"]),
        });
        spec["containers"][0]["ports"] = json!([merged(
            port,
            &dice.pick_yaml(&["{}", "hostIP: 127.0.0.1", "hostIP: 127.0.0.2"])
        )]);
    }

    let extras = [
        "nodeSelector: {disk: ssd}",
        "{runtimeClassName: heavy, overhead: {cpu: 150m, memory: 100Mi}}",
        "resources: {requests: {cpu: '12', memory: 16Gi}}",
        "volumes: [{name: disk, iscsi: {targetPortal: a, iqn: 'iqn.2001-04.com.example:disk', \
             lun: 0}}]",
        "volumes: [{name: disk, iscsi: {targetPortal: a, iqn: 'iqn.2001-04.com.example:disk', \
             lun: 0, readOnly: true}}]",
    ];
    if dice.chance(25) {
        spec = merged(spec, &dice.pick_yaml(&extras));
    }

    // Pod-level requests must cover the containers' own.
    if spec.get("resources").is_some() && dice.chance(70) {
        spec["resources"] = dice.pick_yaml(&[
            "requests: {cpu: 700m}",
            "requests: {memory: 2Gi}",
            "limits: {cpu: '1', memory: 1Gi}",
        ]);
        spec.unset("initContainers");
        for container in spec.items_mut("containers") {
            container.unset("resources");
        }
    } else if spec.get("resources").is_some() {
        spec["resources"] = yaml("requests: {cpu: '13', memory: 16Gi}");
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// A pod that has a node already, and now and then a resize under way.
pub fn running_pod(dice: &mut Dice, name: &str, nodes: usize) -> Value {
    let mut pod = pod(dice, name);
    pod["spec"]["nodeName"] = format!("n{}", dice.0.usize(..nodes)).into();
    if dice.chance(15) {
        let held =
            json!({"cpu": dice.pick(&["100m", "2"]), "memory": dice.pick(&["100Mi", "2Gi"])});
        let status = json!({
            "name": "c0",
            "image": "c",
            "imageID": "",
            "ready": true,
            "restartCount": 0,
            "resources": {"requests": held},
            "allocatedResources": held,
        });
        let conditions = dice.pick_yaml(&[
            "[]",
            "[{type: PodResizePending, status: 'True', reason: Infeasible}]",
        ]);
        pod["status"] = json!({"containerStatuses": [status], "conditions": conditions});
    }
    pod
}
