//! The nodes and pods of the scheduling benchmarks.

use serde_json::{Value, json};
use windlass_e2e::generate::{devices, real::PODS_PER_APP};

#[derive(Clone, Copy, PartialEq)]
pub enum Pods {
    Plain,
    ZoneSpread,
    HostAntiAffinity,
    AllDifferent,
}

pub fn node(index: usize) -> Value {
    let name = format!("node-{index}");
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/zone": format!("zone-{}", index % 10),
    });
    let capacity = json!({"cpu": "32", "memory": "128Gi", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": capacity},
    })
}

/// A ResourceSlice with the attributes that a GPU driver gives.
pub fn gpus_of(index: usize) -> Value {
    let gpu = |number: usize| {
        let attributes = json!({
            "uuid": {"string": format!("GPU-{index:08x}-0000-4000-8000-{number:012x}")},
            "index": {"int": number},
            "productName": {"string": "Example 80GB"},
            "architecture": {"string": "Example"},
            "driverVersion": {"version": "570.86.15"},
        });
        json!({"name": format!("gpu-{number}"), "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}})
    };

    let name = format!("node-{index}");
    devices::slice(
        &name,
        "gpu.io",
        &json!({"nodeName": name, "devices": Value::from_iter((0..8).map(gpu))}),
    )
}

pub fn claim_of(pod: &Value) -> Value {
    let name = &pod["metadata"]["name"];
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"], "controller": true});
    json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": pod["metadata"]["namespace"], "ownerReferences": [owner]},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}},
    })
}

impl Pods {
    pub const ALL: [Self; 4] = [
        Self::Plain,
        Self::ZoneSpread,
        Self::HostAntiAffinity,
        Self::AllDifferent,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::ZoneSpread => "zone spread",
            Self::HostAntiAffinity => "host anti-affinity",
            Self::AllDifferent => "every shape different",
        }
    }

    /// A pod with little but what placement reads.
    pub fn pod(self, index: usize) -> Value {
        let labels = json!({"app": format!("app-{}", index / PODS_PER_APP)});
        let container = json!({"name": "app", "image": "app:1", "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}});
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": format!("pod-{index}"), "namespace": "bench", "labels": labels},
            "spec": {"schedulerName": "bench", "containers": [container]},
        });
        self.vary(pod, index)
    }

    /// Makes a plain pod one of this kind.
    pub fn vary(self, mut pod: Value, index: usize) -> Value {
        let selector = json!({"matchLabels": {"app": pod["metadata"]["labels"]["app"]}});
        let spec = &mut pod["spec"];

        match self {
            Self::Plain => {}
            Self::ZoneSpread => {
                spec["topologySpreadConstraints"] = json!([{
                    "maxSkew": 1,
                    "topologyKey": "topology.kubernetes.io/zone",
                    "whenUnsatisfiable": "DoNotSchedule",
                    "labelSelector": selector,
                }]);
            }
            Self::HostAntiAffinity => {
                let term =
                    json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": selector});
                spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                    json!([term]);
            }
            Self::AllDifferent => {
                let requests = json!({"cpu": format!("{}m", 50 + index % 200), "memory": format!("{}Ki", 131_072 + index)});
                spec["containers"][0]["resources"]["requests"] = requests;
            }
        }
        pod
    }
}

/// With one profile, `bench`, and no limit on requests worth the name.
pub fn config() -> Value {
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": false},
        "profiles": [{"schedulerName": "bench"}],
    })
}
