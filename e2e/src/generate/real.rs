//! Objects of the size and the variety that a production cluster has.

use serde_json::{Map, Value, json};
use windlass_api::json::Lenient;

use crate::{merged, yaml};

pub const PODS_PER_APP: usize = 100;
const IMAGES: usize = 400;
/// A kubelet reports at most this many.
const IMAGES_PER_NODE: usize = 50;
const TIME: &str = "2026-01-01T00:00:00Z";

thread_local! {
    static SPEC: Value = yaml(include_str!("real/spec.yaml"));
    static NODE: Value = yaml(include_str!("real/node.yaml"));
}

fn digest(seed: usize) -> String {
    let mut dice = fastrand::Rng::with_seed(seed as u64);
    format!("{:032x}{:032x}", dice.u128(..), dice.u128(..))
}

fn uid(seed: usize) -> String {
    digest(seed)[..36].to_owned()
}

fn repository(app: usize) -> String {
    format!("registry.example.com/shop/service-{}", app % IMAGES)
}

pub fn node(index: usize) -> Value {
    let name = format!("node-{index}");
    let labels = json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": format!("zone-{}", index % 10)});
    let image = |position: usize| {
        let app = (index + 7 * position) % IMAGES;
        let names = [
            format!("{}@sha256:{}", repository(app), digest(app)),
            format!("{}:1.4.2", repository(app)),
        ];
        json!({"names": names, "sizeBytes": 40_000_000 + 1_000_000 * app})
    };

    let changes = json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("example://{}", uid(index))},
        "status": {"images": Value::from_iter((0..IMAGES_PER_NODE).map(image))},
    });
    merged(NODE.with(Value::clone), &changes)
}

/// The workloads are of these kinds in turn.
#[derive(Clone, Copy)]
enum Workload {
    Deployment,
    StatefulSet,
    IndexedJob,
}

impl Workload {
    fn of(app: usize) -> Self {
        [Self::Deployment, Self::StatefulSet, Self::IndexedJob][app % 3]
    }

    fn reference(self, app: usize) -> Value {
        let (api_version, kind) = match self {
            Self::Deployment => ("apps/v1", "ReplicaSet"),
            Self::StatefulSet => ("apps/v1", "StatefulSet"),
            Self::IndexedJob => ("batch/v1", "Job"),
        };
        json!({"apiVersion": api_version, "kind": kind, "name": format!("app-{app}"), "uid": uid(app), "controller": true})
    }

    /// The labels that its controller adds to a pod.
    fn labels(self, app: usize, index: usize) -> Value {
        let ordinal = (index % PODS_PER_APP).to_string();
        let hash = &digest(app)[..10];
        match self {
            Self::Deployment => json!({"pod-template-hash": hash}),
            Self::StatefulSet => json!({
                "apps.kubernetes.io/pod-index": ordinal,
                "controller-revision-hash": format!("app-{app}-{hash}"),
                "statefulset.kubernetes.io/pod-name": format!("pod-{index}"),
            }),
            Self::IndexedJob => json!({
                "batch.kubernetes.io/controller-uid": uid(app),
                "batch.kubernetes.io/job-completion-index": ordinal,
                "batch.kubernetes.io/job-name": format!("app-{app}"),
            }),
        }
    }
}

pub fn template(app: usize) -> Value {
    let mut spec = SPEC.with(Value::clone);
    spec["containers"][0]["image"] = format!("{}:1.4.2", repository(app)).into();

    let labels = json!({"app": format!("app-{app}"), "app.kubernetes.io/part-of": "shop", "app.kubernetes.io/version": "1.4.2"});
    let annotations = json!({"prometheus.io/port": "9090", "prometheus.io/scrape": "true"});
    json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
}

/// A Deployment, a Rollout or another kind with a selector and a template.
pub fn workload(api_version: &str, kind: &str, app: usize, namespace: &str) -> Value {
    let name = format!("app-{app}");
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"replicas": 3, "selector": {"matchLabels": {"app": name}}, "template": template(app)},
    })
}

/// The ReplicaSet or the StatefulSet of an app, by which schedulers spread its pods.
pub fn owner(app: usize, namespace: &str) -> Option<Value> {
    let reference = Workload::of(app).reference(app);
    (reference["kind"] != "Job")
        .then(|| workload("apps/v1", reference["kind"].text(), app, namespace))
}

/// A pod as its controller creates it. Each [`PODS_PER_APP`] in a row are of one app.
pub fn pod(index: usize, namespace: &str) -> Value {
    let app = index / PODS_PER_APP;
    let workload = Workload::of(app);
    let metadata = json!({
        "name": format!("pod-{index}"),
        "namespace": namespace,
        "labels": workload.labels(app, index),
        "ownerReferences": [workload.reference(app)],
    });
    merged(
        template(app),
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}),
    )
}

/// The pod with what a scheduler and a kubelet add.
pub fn running(pod: Value, node: usize) -> Value {
    let condition =
        |kind: &str| json!({"type": kind, "status": "True", "lastTransitionTime": TIME});
    let conditions = [
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    ]
    .map(condition);
    let container = &pod["spec"]["containers"][0];
    let container_status = json!({
        "name": container["name"],
        "image": container["image"],
        "containerID": format!("containerd://{}", digest(fastrand::usize(..))),
        "ready": true,
        "restartCount": 0,
        "resources": container["resources"],
        "state": {"running": {"startedAt": TIME}},
    });

    let status = json!({"phase": "Running", "startTime": TIME, "conditions": conditions, "containerStatuses": [container_status]});
    merged(
        pod,
        &json!({"spec": {"nodeName": format!("node-{node}")}, "status": status}),
    )
}

/// The object with the metadata that an API server adds, managedFields included.
pub fn stored(mut object: Value) -> Value {
    let entry = json!({
        "manager": "kube-controller-manager",
        "operation": "Update",
        "time": TIME,
        "fieldsType": "FieldsV1",
        "fieldsV1": field_set(&object),
    });

    let added = json!({"uid": uid(fastrand::usize(..)), "resourceVersion": "1", "generation": 1, "creationTimestamp": TIME});
    json_patch::merge(&mut object["metadata"], &added);
    object["metadata"]["managedFields"] = json!([entry]);
    object
}

fn field_set(value: &Value) -> Value {
    let mut set = Map::new();
    for (key, field) in value.entries() {
        set.insert(format!("f:{key}"), field_set(field));
    }
    for item in value.items() {
        if let Some(name) = item.get("name").or(item.get("type")) {
            set.insert(format!("k:{{\"name\":{name}}}"), field_set(item));
        }
    }
    set.into()
}
