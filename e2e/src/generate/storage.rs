//! Storage classes, volumes and claims.

use serde_json::{Value, json};

use super::{
    Dice,
    placement::{HOST, NAMESPACES, ZONE, ZONES},
};
use crate::{merged, yaml};

const API_VERSION: &str = "storage.k8s.io/v1";
const DRIVER: &str = "disks.example.com";

fn object(api_version: &str, kind: &str, name: &str, rest: &Value) -> Value {
    merged(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}),
        rest,
    )
}

fn volume(name: &str, class: &str, size: &str, place: (&str, &str)) -> Value {
    let term =
        json!({"matchExpressions": [{"key": place.0, "operator": "In", "values": [place.1]}]});
    let spec = json!({
        "storageClassName": class,
        "capacity": {"storage": size},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": DRIVER, "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    object(
        "v1",
        "PersistentVolume",
        name,
        &json!({"spec": spec, "status": {"phase": "Available"}}),
    )
}

fn unbound(name: &str, namespace: &str, class: &str, size: &str) -> Value {
    let spec = json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": size}},
    });
    object(
        "v1",
        "PersistentVolumeClaim",
        name,
        &json!({"metadata": {"namespace": namespace}, "spec": spec}),
    )
}

/// Classes, attachment limits, capacity, free local volumes, and claims that are bound already.
pub fn classes_and_volumes(dice: &mut Dice, nodes: usize) -> Vec<Value> {
    let waits = |rest: &str| {
        merged(
            json!({"volumeBindingMode": "WaitForFirstConsumer", "provisioner": DRIVER}),
            &yaml(rest),
        )
    };
    let mut objects = vec![
        object(
            API_VERSION,
            "CSIDriver",
            DRIVER,
            &json!({"spec": {"storageCapacity": true}}),
        ),
        object(
            API_VERSION,
            "StorageClass",
            "local",
            &waits("provisioner: kubernetes.io/no-provisioner"),
        ),
        object(API_VERSION, "StorageClass", "counted", &waits("{}")),
        object(
            API_VERSION,
            "StorageClass",
            "zonal",
            &waits(
                "{provisioner: other.example.com, \
                 allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, \
                         values: [a, c]}]}]}",
            ),
        ),
        object(
            API_VERSION,
            "StorageClass",
            "immediate",
            &json!({"provisioner": DRIVER}),
        ),
    ];

    for zone in ZONES {
        let room = json!({
            "metadata": {"namespace": NAMESPACES[0]},
            "storageClassName": "counted",
            "capacity": dice.pick(&["3Gi", "50Gi"]),
            "nodeTopology": {"matchLabels": {ZONE: zone}},
        });
        objects.push(object(API_VERSION, "CSIStorageCapacity", zone, &room));
    }

    for node in (0..nodes).map(|index| format!("n{index}")) {
        let driver = json!({
            "name": DRIVER,
            "nodeID": node,
            "allocatable": {"count": dice.pick(&[1, 2, 16])},
        });
        objects.push(object(
            API_VERSION,
            "CSINode",
            &node,
            &json!({"spec": {"drivers": [driver]}}),
        ));
        if dice.chance(50) {
            objects.push(volume(
                &format!("local-{node}"),
                "local",
                dice.pick(&["2Gi", "10Gi"]),
                (HOST, &node),
            ));
        }
    }

    for (namespace, index) in NAMESPACES
        .into_iter()
        .flat_map(|namespace| (0..3).map(move |index| (namespace, index)))
    {
        let name = format!("{namespace}-{index}");
        let claim_name = format!("bound-{index}");
        let modes = json!([if index == 0 {
            "ReadWriteOncePod"
        } else {
            "ReadWriteOnce"
        }]);
        let mut bound = json!({
            "spec": {
                "accessModes": modes,
                "claimRef": {"namespace": namespace, "name": claim_name},
            },
            "status": {"phase": "Bound"},
        });
        let mut volume = volume(&name, "immediate", "1Gi", (ZONE, dice.pick(&ZONES)));
        if dice.chance(40) {
            bound = merged(
                bound,
                &json!({"metadata": {"labels": {ZONE: dice.pick(&["a", "b__c"])}}}),
            );
            volume = merged(volume, &json!({"spec": {"nodeAffinity": null}}));
        }
        objects.push(merged(volume, &bound));
        let completed = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": name, "accessModes": modes},
        });
        objects.push(merged(
            unbound(&claim_name, namespace, "immediate", "1Gi"),
            &completed,
        ));
    }
    objects
}

/// Gives a pod a claim. Returns the claim if it is a new one, which must be created first.
pub fn claim(dice: &mut Dice, pod: &mut Value) -> Option<Value> {
    let [namespace, pod_name] =
        ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap().to_owned());
    let name = dice
        .pick(&[
            &pod_name, &pod_name, &pod_name, &pod_name, "bound-0", "bound-1", "bound-2", "absent",
        ])
        .to_owned();
    pod["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    let class = dice.pick(&["local", "local", "counted", "counted", "zonal", "immediate"]);
    if name != pod_name {
        return None;
    }

    let size = dice.pick(&["1Gi", "5Gi"]);
    Some(unbound(&name, &namespace, class, size))
}
