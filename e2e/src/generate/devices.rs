//! Nodes with ResourceSlices, and claims on their devices.

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::Dice;
use crate::{merged, yaml};

pub const GATES: &str = "DRAPartitionableDevices=true,DRADeviceTaints=true,DRAConsumableCapacity=true,\
    DRAExtendedResource=true,DRADeviceBindingConditions=true";
/// kube-scheduler does not start with device taints on, unless their rules are served.
pub const TAINT_RULES: &str = "--runtime-config=resource.k8s.io/v1alpha3=true";
pub const EXTENDED: &str = "example.com/gpu";

pub struct Selector {
    pub expression: &'static str,
    /// The same test, on a device's JSON.
    pub holds: fn(&Value) -> bool,
}

pub const SELECTORS: [Selector; 6] = [
    Selector {
        expression: "device.attributes['gpu.io'].model == 'a100'",
        holds: |device| device["attributes"]["model"]["string"] == "a100",
    },
    Selector {
        expression: "cel.bind(bus, device.attributes['bus.io'], has(bus.numa) && bus.numa > 0)",
        holds: |device| device["attributes"]["bus.io/numa"]["int"].as_i64() > Some(0),
    },
    Selector {
        expression: "device.capacity['gpu.io'].memory.compareTo(quantity('20Gi')) >= 0",
        holds: |device| device["capacity"]["memory"]["value"] != "10Gi",
    },
    Selector {
        expression: "device.attributes['gpu.io'].firmware.isGreaterThan(semver('1.9.0'))",
        holds: |device| device["attributes"]["firmware"]["version"] == "1.10.0",
    },
    Selector {
        expression: "!('fast' in device.attributes['none.io']) && device.attributes['gpu.io'].ecc",
        holds: |device| device["attributes"]["ecc"]["bool"] == true,
    },
    Selector {
        expression: "device.attributes['gpu.io'].model in ['t4', 'l4']",
        holds: |device| device["attributes"]["model"]["string"] != "a100",
    },
];

/// What kube-scheduler 1.34 cannot be asked about.
#[derive(Clone, Copy, PartialEq)]
pub enum Features {
    AsStock,
    /// Every request is for one device. With DRAConsumableCapacity on, 1.34 takes a device's place
    /// in its request for its place in the slice, and panics.
    OneEach,
    /// Devices may be shared, and counters may have a slice of their own.
    All,
}

pub fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Each class is named after its driver, without the `.io`.
pub fn classes() -> [Value; 2] {
    let class = |name: &str, more: Value| {
        let selector = json!({"cel": {"expression": format!("device.driver == '{name}.io'")}});
        object(
            "DeviceClass",
            name,
            &merged(json!({"selectors": [selector]}), &more),
        )
    };
    [
        class("gpu", json!({"extendedResourceName": EXTENDED})),
        class("nic", json!({})),
    ]
}

pub fn slice(name: &str, driver: &str, spec: &Value) -> Value {
    let pool = json!({"name": name, "generation": 2, "resourceSliceCount": 1});
    object(
        "ResourceSlice",
        name,
        &merged(json!({"driver": driver, "pool": pool}), spec),
    )
}

fn device(dice: &mut Dice, name: &str) -> Value {
    let mut device = json!({
        "name": name,
        "attributes": {
            "model": {"string": dice.pick(&["a100", "a100", "t4"])},
            "firmware": {"version": dice.pick(&["1.2.0", "1.10.0"])},
            "ecc": {"bool": dice.chance(70)},
        },
        "capacity": {"memory": {"value": dice.pick(&["10Gi", "20Gi", "40Gi"])}},
    });
    if dice.chance(90) {
        device["attributes"]["bus.io/numa"] = json!({"int": dice.0.u8(..3)});
    }
    if dice.chance(10) {
        device["taints"] =
            json!([{"key": "hot", "effect": dice.pick(&["NoSchedule", "NoExecute"])}]);
    }
    device
}

fn share(dice: &mut Dice, device: &mut Value) {
    device["allowMultipleAllocations"] = true.into();
    let policy = dice.pick_yaml(&[
        "{}",
        "{requestPolicy: {default: 4Gi, validValues: [4Gi, 8Gi]}}",
        "{requestPolicy: {default: 2Gi, validRange: {min: 2Gi, step: 3Gi, max: 8Gi}}}",
    ]);
    device["capacity"]["memory"] = merged(device["capacity"]["memory"].take(), &policy);
}

fn slices_of_node(dice: &mut Dice, node: &str, features: Features) -> Vec<Value> {
    let mut devices = dice.several(0, 5, |dice, index| device(dice, &format!("gpu-{index}")));
    let on_node = |spec: Value| slice(node, "gpu.io", &merged(spec, &json!({"nodeName": node})));
    let part = |spec: Value, suffix: &str, pool: Value| {
        let changes =
            json!({"metadata": {"name": format!("{node}-{suffix}")}, "spec": {"pool": pool}});
        merged(on_node(spec), &changes)
    };
    let of_two = json!({"resourceSliceCount": 2});

    for device in devices.list() {
        if features == Features::All && dice.chance(50) {
            share(dice, device);
        }
    }
    let counters = json!([{"name": "card", "counters": {"cores": {"value": "4"}}}]);
    let mut partitions = devices.clone();
    for device in partitions.list() {
        // 1.34 does not give back the counters of a partition that a taint rules out.
        if features != Features::All {
            device["taints"] = json!([]);
        }
        let cores = dice.pick(&["1", "2", "4"]);
        device["consumesCounters"] =
            json!([{"counterSet": "card", "counters": {"cores": {"value": cores}}}]);
    }

    match dice.0.u8(..10) {
        0 | 1 => vec![on_node(
            json!({"devices": partitions, "sharedCounters": counters}),
        )],
        2 if features == Features::All => vec![
            part(json!({"sharedCounters": counters}), "a", of_two.clone()),
            part(json!({"devices": partitions}), "b", of_two),
        ],
        3 => vec![
            on_node(json!({"devices": devices})),
            part(
                json!({"devices": [device(dice, "old")]}),
                "old",
                json!({"generation": 1}),
            ),
        ],
        4 => vec![
            part(json!({"devices": devices}), "a", of_two.clone()),
            part(json!({"devices": [device(dice, "extra")]}), "b", of_two),
        ],
        _ => vec![on_node(json!({"devices": devices}))],
    }
}

/// Nodes in three zones with their GPUs, and NICs that a zone or a named node can reach.
pub fn cluster(dice: &mut Dice, nodes: usize, features: Features) -> Vec<Value> {
    let mut objects = Vec::from(classes());
    for index in 0..nodes {
        let name = format!("n{index}");
        let mut capacity = json!({"cpu": "64", "pods": "1000"});
        if index == 0 {
            capacity[EXTENDED] = "2".into();
        }
        objects.push(json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"zone": format!("z{}", index % 3)}},
            "status": {"capacity": capacity, "allocatable": capacity},
        }));
        objects.extend(slices_of_node(dice, &name, features));
    }

    let zone =
        yaml("nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [z1]}]}]");
    let nics = dice.several(2, 3, |dice, index| device(dice, &format!("nic-{index}")));
    objects.push(slice(
        "zone",
        "nic.io",
        &json!({"nodeSelector": zone, "devices": nics}),
    ));

    let accesses = [
        json!({"nodeName": "n0"}),
        json!({"nodeName": "n2"}),
        json!({"allNodes": true}),
    ];
    let nics = accesses
        .iter()
        .enumerate()
        .map(|(index, access)| merged(device(dice, &format!("nic-{index}")), access));
    objects.push(slice(
        "each",
        "nic.io",
        &json!({"perDeviceNodeSelection": true, "devices": Value::from_iter(nics)}),
    ));
    objects
}

fn alternative(dice: &mut Dice, features: Features) -> Value {
    let class = dice.pick(&["gpu", "gpu", "gpu", "gpu", "nic"]);
    let mut wanted = json!({"deviceClassName": class, "count": dice.pick(&[1, 1, 1, 2, 2, 3])});

    if dice.chance(8) {
        wanted = json!({"deviceClassName": class, "allocationMode": "All"});
    }
    if features == Features::OneEach {
        wanted = json!({"deviceClassName": class, "count": 1});
    }
    if class == "gpu" && dice.chance(50) {
        let selector = |dice: &mut Dice, _| json!({"cel": {"expression": SELECTORS[dice.0.usize(..SELECTORS.len())].expression}});
        wanted["selectors"] = dice.several(1, 2, selector);
    }
    if dice.chance(30) {
        wanted["tolerations"] = dice.pick_yaml(&[
            "[{operator: Exists}]",
            "[{key: hot, operator: Exists, effect: NoSchedule}]",
        ]);
    }

    if features == Features::All && dice.chance(70) {
        let amount = dice.pick(&["1Gi", "3Gi", "5Gi", "7Gi", "15Gi"]);
        wanted["capacity"] = json!({"requests": {"memory": amount}});
    }
    wanted
}

pub fn claim(dice: &mut Dice, name: &str, features: Features) -> Value {
    let most = dice.pick(&[1, 1, 2]);
    let requests = dice.several(1, most, |dice, index| {
        let name = format!("r{index}");
        if dice.chance(25) {
            let named = |dice: &mut Dice, index| {
                // In an alternative, 1.34 gives `All` too few devices, or none.
                let mut wanted = alternative(dice, features);
                if features != Features::All && wanted["allocationMode"] == "All" {
                    wanted["allocationMode"] = "ExactCount".into();
                }
                merged(wanted, &json!({"name": format!("s{index}")}))
            };
            return json!({"name": name, "firstAvailable": dice.several(2, 3, named)});
        }

        // On a partition that is in use, 1.34 refuses admin access for lack of counters.
        let mut exactly = alternative(dice, features);
        if (features == Features::All || exactly["deviceClassName"] == "nic") && dice.chance(15) {
            exactly["adminAccess"] = true.into();
        }
        json!({"name": name, "exactly": exactly})
    });

    let mut devices = json!({"requests": requests});
    if dice.chance(35) {
        // 1.34 keeps one value for each request, and so misjudges distinct devices within one.
        let is_distinct = dice.chance(30)
            && (features == Features::All
                || requests
                    .items()
                    .iter()
                    .all(|request| request["exactly"]["count"] == 1));
        let kind = if is_distinct {
            "distinctAttribute"
        } else {
            "matchAttribute"
        };
        let mut constraint = json!({kind: dice.pick(&["bus.io/numa", "gpu.io/model"])});
        // It also takes equal numbers for distinct.
        if is_distinct && features != Features::All {
            constraint[kind] = "gpu.io/model".into();
        }
        if dice.chance(25) {
            constraint["requests"] = json!(["r0"]);
        }
        devices["constraints"] = json!([constraint]);
    }
    merged(
        object("ResourceClaim", name, &json!({"devices": devices})),
        &json!({"metadata": {"namespace": "shop"}}),
    )
}

pub fn pod(name: &str, scheduler: &str, claims: &[&str]) -> Value {
    let entry = |(index, claim)| json!({"name": format!("c{index}"), "resourceClaimName": claim});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "shop"},
        "spec": {
            "schedulerName": scheduler,
            "containers": [{"name": "app", "image": "app:1"}],
            "resourceClaims": Value::from_iter(claims.iter().enumerate().map(entry)),
        },
    })
}
