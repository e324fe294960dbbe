//! A workload's pods with scripted metrics, and a HorizontalPodAutoscaler's spec for it.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use windlass_api::{condition::whole_seconds, json::drop_nulls};

use super::Dice;
use crate::merged;

pub struct Case {
    pub replicas: u32,
    /// The workload's `status.replicas`.
    pub running: usize,
    pub pods: Vec<Value>,
    /// For the namespace, and for the Service that an Object metric describes.
    pub annotations: Value,
    pub spec: Value,
}

/// No rule's outcome changes within some minutes: each time is far from any limit.
pub fn case(dice: &mut Dice, namespace: &str) -> Case {
    let replicas = dice.0.u32(0..9).max(u32::from(dice.chance(90)));
    let running =
        (replicas as usize + dice.pick(&[0, 0, 0, 1, 2])).saturating_sub(dice.chance(15).into());
    let load = dice.pick(&[5, 20, 45, 50, 55, 90, 200]);
    let pods = (0..running)
        .map(|index| pod(dice, namespace, index, load))
        .collect();

    let series = format!("{},{}", dice.0.u32(..200), dice.0.u32(..50));
    let annotations = json!({
        "sandbox.windlass.dev/metric.queue": dice.chance(90).then_some(series),
        "sandbox.windlass.dev/metric.hits": dice.chance(90).then(|| format!(
            "{}m",
            dice.0.u32(..200_000),
        )),
    });

    let min = dice.pick(&[1, 1, 1, 2, 3]);
    let mut spec = json!({
        "minReplicas": min,
        "maxReplicas": min + dice.pick(&[2, 8, 30, 30]),
        "metrics": dice.chance(95).then(|| {
            let most = dice.pick(&[1, 1, 3]);
            dice.several(1, most, |dice, _| metric(dice))
        }),
        "behavior": dice.chance(45).then(|| json!({
            "scaleUp": rules(dice),
            "scaleDown": dice.chance(80).then(|| rules(dice)),
        })),
    });
    drop_nulls(&mut spec);
    Case {
        replicas,
        running,
        pods,
        annotations,
        spec,
    }
}

fn pod(dice: &mut Dice, namespace: &str, index: usize, load: u32) -> Value {
    let at = |minutes: i64| whole_seconds(Timestamp::now()) + SignedDuration::from_mins(minutes);
    let [cpu, sidecar, memory, requests] = [(); 4].map(|()| load * dice.0.u32(70..130));
    let usage = json!({
        "sandbox.windlass.dev/cpu": format!("{}m", cpu / 20),
        "sandbox.windlass.dev/cpu.proxy": format!("{}m", sidecar / 100),
        "sandbox.windlass.dev/memory": format!("{}Ki", memory * 10),
        "sandbox.windlass.dev/metric.requests": format!("{}m", requests * 2),
    });

    let container = |name: &str, cpu: &str| {
        json!({
            "name": name,
            "image": "a",
            "resources": {"requests": {"cpu": cpu, "memory": "100Mi"}},
        })
    };
    let mut spec = json!({"containers": [container("app", dice.pick(&["500m", "500m", "333m"]))]});
    match dice.0.u8(..100) {
        0..20 => {
            spec["initContainers"] = json!([merged(
                container("proxy", "100m"),
                &json!({"restartPolicy": "Always"})
            )])
        }
        20..30 => spec["initContainers"] = json!([container("setup", "2")]),
        30 => spec["containers"][0]["resources"] = json!({}),
        _ => {}
    }

    let (phase, started, ready, since) = match dice.0.u8(..30) {
        0 | 1 => ("Pending", 0, "False", 0),
        2 => ("Failed", -60, "False", -30),
        3 => ("Running", 0, "False", 0),
        // Ready only after the sample began.
        4 => ("Running", 0, "True", 60),
        5 => ("Running", -60, "False", -60),
        6 => ("Running", -60, "False", -30),
        _ => ("Running", -60, "True", -59),
    };
    let conditions = json!([{"type": "Ready", "status": ready, "lastTransitionTime": at(since)}]);
    let metadata = json!({
        "namespace": namespace,
        "name": format!("p{index}"),
        "labels": {"app": "web"},
        "annotations": dice.chance(88).then_some(usage),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": spec,
        "status": {"phase": phase, "startTime": at(started), "conditions": conditions},
    })
}

fn metric(dice: &mut Dice) -> Value {
    let utilization =
        json!({"type": "Utilization", "averageUtilization": dice.pick(&[30, 50, 50, 150])});
    let average = |amount: &str| json!({"type": "AverageValue", "averageValue": amount});
    let total =
        [average("25"), json!({"type": "Value", "value": "100"})][dice.0.usize(..2)].clone();
    let described = dice.pick_yaml(&[
        "{apiVersion: v1, kind: Service, name: web}",
        "{apiVersion: v1, kind: Namespace, name: other}",
    ]);

    match dice.0.u8(..10) {
        0..3 => json!({"type": "Resource", "resource": {"name": "cpu", "target": utilization}}),
        3 => {
            json!({
                "type": "Resource",
                "resource": {
                    "name": "memory",
                    "target": dice.pick(&[
                        utilization,
                        merged(average("50Mi"), &json!({"type": "Value"})),
                    ]),
                },
            })
        }
        4 => json!({"type": "Resource", "resource": {"name": "cpu", "target": average("250m")}}),
        5 => {
            json!({
                "type": "ContainerResource",
                "containerResource": {
                    "name": "cpu",
                    "container": dice.pick(&["app", "app", "proxy"]),
                    "target": utilization,
                },
            })
        }
        6 => {
            json!({
                "type": "Pods",
                "pods": {"metric": {"name": "requests"}, "target": average("10")},
            })
        }
        7 => {
            json!({
                "type": "Object",
                "object": {
                    "metric": {"name": "hits"},
                    "describedObject": described,
                    "target": total,
                },
            })
        }
        _ => {
            json!({"type": "External", "external": {"metric": {"name": "queue"}, "target": total}})
        }
    }
}

fn rules(dice: &mut Dice) -> Value {
    let policy = |dice: &mut Dice, _| {
        let (unit, value) = dice.pick(&[
            ("Pods", 1),
            ("Pods", 3),
            ("Percent", 10),
            ("Percent", 35),
            ("Percent", 100),
        ]);
        json!({"type": unit, "value": value, "periodSeconds": 1800})
    };
    json!({
        "stabilizationWindowSeconds": dice.pick(&[None, Some(0), Some(0), Some(3600)]),
        "selectPolicy": dice.pick(&[
            None,
            None,
            Some("Max"),
            Some("Min"),
            Some("Min"),
            Some("Disabled"),
        ]),
        "policies": dice.several(1, 2, policy),
    })
}
