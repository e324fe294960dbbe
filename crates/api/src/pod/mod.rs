//! Pods as raw JSON: their containers, and what the API server fills in.

pub mod defaults;
pub mod limit_range;
pub mod whole;

use serde_json::Value;

use crate::{field_path::FieldPath, json::Lenient, quantity::Quantity};

/// The lists of a pod spec that hold containers.
const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", EPHEMERAL];
/// The lists whose containers can have resources.
pub const SIZED_LISTS: [&str; 2] = ["initContainers", "containers"];
pub const EPHEMERAL: &str = "ephemeralContainers";

/// How many pods a kubelet takes unless it is told otherwise.
pub const DEFAULT_PODS_PER_NODE: i64 = 110;

/// A container and its place in the pod.
#[derive(Clone, Copy, Debug)]
pub struct Container<'a> {
    pub list: &'static str,
    pub index: usize,
    pub value: &'a Value,
}

impl<'a> Container<'a> {
    pub fn name(&self) -> &'a str {
        self.value["name"].text()
    }

    pub fn image(&self) -> &'a str {
        self.value["image"].text()
    }

    pub fn security_context(&self) -> &'a Value {
        &self.value["securityContext"]
    }

    /// The path of one of its fields, from the pod's root.
    pub fn path(&self, field: impl Into<FieldPath>) -> FieldPath {
        FieldPath::from("spec")
            .join(self.list)
            .index(self.index)
            .join(field)
    }
}

/// Every container of a pod spec: init, regular, then ephemeral.
pub fn containers(spec: &Value) -> impl Iterator<Item = Container<'_>> {
    CONTAINER_LISTS.into_iter().flat_map(move |list| {
        spec[list]
            .items()
            .iter()
            .enumerate()
            .map(move |(index, value)| Container { list, index, value })
    })
}

/// The init and regular containers of a pod spec, which are those that can have resources.
pub(crate) fn sized_containers(spec: &Value) -> impl Iterator<Item = &Value> {
    SIZED_LISTS.into_iter().flat_map(|list| spec[list].items())
}

/// Whether the pod has ended for good, and so holds no room.
pub fn has_finished(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&pod["status"]["phase"].text())
}

/// Whether the pod is for Windows nodes, by `os` or else by its node selector.
pub fn is_windows(spec: &Value) -> bool {
    match spec["os"]["name"].as_str() {
        Some(name) => name == "windows",
        None => spec["nodeSelector"]["kubernetes.io/os"] == "windows",
    }
}

/// A container's or pod spec's amount of `resource`; `side` is `requests` or `limits`.
pub fn amount(holder: &Value, side: &str, resource: &str) -> Option<Quantity> {
    Quantity::from_json(&holder["resources"][side][resource])
}

/// The most that the pod's containers need at one time, if any of them names the resource.
pub fn container_total(spec: &Value, side: &str, resource: &str) -> Option<Quantity> {
    if containers(spec).all(|container| amount(container.value, side, resource).is_none()) {
        return None;
    }
    let amount_of = |container| amount(container, side, resource).unwrap_or_default();

    // Each init container runs beside the sidecars that were started before it.
    let mut sidecars = Quantity::ZERO;
    let mut init_peak = Quantity::ZERO;
    for container in spec["initContainers"].items() {
        let running = sidecars + amount_of(container);
        init_peak = init_peak.max(running);
        if container["restartPolicy"] == "Always" {
            sidecars = running;
        }
    }

    let regular: Quantity = spec["containers"].items().iter().map(amount_of).sum();
    Some(init_peak.max(sidecars + regular))
}
