//! A ResourceSlice, and the devices that it publishes.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::Deserialize;
use smallvec::SmallVec;
use windlass_api::quantity::Quantity;
use windlass_expr::device::{Attribute, DeviceFacts};

use super::{Name, json::null_as_empty, node::Node, node_selector::NodeSelector, taint::Taint};

/// The API server allows no more in one slice.
pub(crate) const MAX_DEVICES: usize = 128;

/// One amount for each of a device's capacities, in their order.
pub(crate) type Amounts = SmallVec<[Quantity; 1]>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PoolId {
    pub driver: Name,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeviceId {
    pub pool: PoolId,
    pub name: Name,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.pool.driver, self.pool.name, self.name)
    }
}

/// The nodes from which a device can be used.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    Node(Name),
    Selected(NodeSelector),
    All,
}

impl Access {
    pub fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selected(selector) => selector.matches(node),
            Self::All => true,
        }
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "SliceView")]
pub(crate) struct Slice {
    pub pool: PoolId,
    pub generation: i64,
    /// How many slices the pool has in this generation.
    pub slice_count: usize,
    /// It is `None` if each device has its own.
    access: Option<Access>,
    pub devices: Vec<Arc<Device>>,
    pub counter_sets: Vec<CounterSet>,
}

impl Slice {
    pub fn access_to<'a>(&'a self, device: &'a Device) -> Option<&'a Access> {
        self.access.as_ref().or(device.access.as_deref())
    }

    /// The nodes that have some of its devices to themselves.
    pub fn owners(&self) -> impl Iterator<Item = &Name> {
        self.accesses().filter_map(|access| match access {
            Access::Node(name) => Some(name),
            _ => None,
        })
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        let of_devices = self
            .devices
            .iter()
            .filter_map(|device| device.access.as_deref());
        self.access.iter().chain(of_devices)
    }
}

/// In a slice it says what there is, and in a device what that draws.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct CounterSet {
    #[serde(alias = "counterSet")]
    pub name: Name,
    pub counters: BTreeMap<Name, Counter>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Counter {
    pub value: Quantity,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "DeviceView")]
pub(crate) struct Device {
    pub name: Name,
    pub attributes: Box<[(Name, Attribute)]>,
    pub capacity: Box<[(Name, Capacity)]>,
    pub draws: Box<[CounterSet]>,
    pub taints: Box<[Taint]>,
    pub is_shareable: bool,
    pub binds_to_node: bool,
    pub binding_conditions: Box<[String]>,
    pub binding_failure_conditions: Box<[String]>,
    access: Option<Box<Access>>,
}

impl Device {
    /// `qualified` has a domain, which the device leaves out if it is its driver's.
    pub fn attribute(&self, driver: &str, qualified: &str) -> Option<&Attribute> {
        let named = |wanted: &str| self.attributes.iter().find(|(name, _)| **name == *wanted);
        let short = qualified
            .strip_prefix(driver)
            .and_then(|rest| rest.strip_prefix('/'));

        let (_, value) = named(qualified).or_else(|| named(short?))?;
        Some(value)
    }

    pub fn facts<'a>(&'a self, driver: &'a str) -> DeviceFacts<'a> {
        let capacity = self.capacity.iter();
        DeviceFacts {
            driver,
            allows_multiple_allocations: self.is_shareable,
            attributes: self
                .attributes
                .iter()
                .map(|(name, value)| (&**name, value))
                .collect(),
            capacity: capacity
                .map(|(name, capacity)| (&**name, capacity.value))
                .collect(),
        }
    }

    /// What one allocation with these requests consumes, or `None` if the device is too small.
    pub fn consumption(&self, requests: &BTreeMap<Name, Quantity>) -> Option<Amounts> {
        let has = |wanted: &Name| self.capacity.iter().any(|(name, _)| name == wanted);
        if !requests.keys().all(has) {
            return None;
        }

        let consumed = |(name, capacity): &(Name, Capacity)| {
            let amount = capacity.round(requests.get(name).copied())?;
            (amount <= capacity.value).then_some(amount)
        };
        self.capacity.iter().map(consumed).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Capacity {
    pub value: Quantity,
    request_policy: Option<Box<RequestPolicy>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestPolicy {
    default: Option<Quantity>,
    valid_values: Vec<Quantity>,
    valid_range: Option<Range>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Range {
    min: Quantity,
    max: Option<Quantity>,
    step: Quantity,
}

impl Capacity {
    /// The least amount that the policy allows, and that covers the request.
    fn round(&self, requested: Option<Quantity>) -> Option<Quantity> {
        let policy = self.request_policy.as_deref();
        let Some(requested) = requested else {
            return Some(
                policy
                    .and_then(|policy| policy.default)
                    .unwrap_or(self.value),
            );
        };

        match policy {
            Some(RequestPolicy {
                valid_range: Some(range),
                ..
            }) => {
                let above_min = requested.max(range.min).minus(range.min);
                let amount = range.min + above_min.round_up_to(range.step);
                range.max.is_none_or(|max| amount <= max).then_some(amount)
            }
            Some(RequestPolicy { valid_values, .. }) if !valid_values.is_empty() => valid_values
                .iter()
                .copied()
                .filter(|value| *value >= requested)
                .min(),
            _ => Some(requested),
        }
    }
}

fn access_of(
    name: Option<Name>,
    selector: Option<NodeSelector>,
    is_for_all: bool,
) -> Option<Access> {
    let named = name.filter(|name| !name.is_empty()).map(Access::Node);
    named
        .or(selector.map(Access::Selected))
        .or(is_for_all.then_some(Access::All))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SliceView {
    spec: SliceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpec {
    driver: Name,
    pool: PoolView,
    node_name: Option<Name>,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    #[serde(deserialize_with = "null_as_empty")]
    devices: Vec<Device>,
    shared_counters: Vec<CounterSet>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PoolView {
    name: Name,
    generation: i64,
    resource_slice_count: usize,
}

impl TryFrom<SliceView> for Slice {
    type Error = &'static str;

    fn try_from(SliceView { spec }: SliceView) -> Result<Self, Self::Error> {
        if spec.devices.len() > MAX_DEVICES {
            return Err("spec.devices has more than 128 entries; split the slice");
        }

        Ok(Self {
            pool: PoolId {
                driver: spec.driver,
                name: spec.pool.name,
            },
            generation: spec.pool.generation,
            slice_count: spec.pool.resource_slice_count.max(1),
            access: access_of(spec.node_name, spec.node_selector, spec.all_nodes),
            devices: spec.devices.into_iter().map(Arc::new).collect(),
            counter_sets: spec.shared_counters,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceView {
    name: Name,
    attributes: BTreeMap<Name, AttributeView>,
    capacity: BTreeMap<Name, Capacity>,
    consumes_counters: Vec<CounterSet>,
    node_name: Option<Name>,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    taints: Vec<Taint>,
    binds_to_node: bool,
    binding_conditions: Vec<String>,
    binding_failure_conditions: Vec<String>,
    allow_multiple_allocations: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AttributeView {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Name>,
    version: Option<Name>,
}

impl AttributeView {
    /// It is `None` for a type that we do not know.
    fn known(self) -> Option<Attribute> {
        let number_or_flag = self
            .int
            .map(Attribute::Int)
            .or(self.bool.map(Attribute::Bool));
        number_or_flag
            .or(self.string.map(Attribute::Text))
            .or(self.version.map(Attribute::Version))
    }
}

impl From<DeviceView> for Device {
    fn from(view: DeviceView) -> Self {
        let attributes = view.attributes.into_iter();
        Self {
            name: view.name,
            attributes: attributes
                .filter_map(|(name, value)| Some((name, value.known()?)))
                .collect(),
            capacity: view.capacity.into_iter().collect(),
            draws: view.consumes_counters.into(),
            taints: view.taints.into(),
            is_shareable: view.allow_multiple_allocations,
            binds_to_node: view.binds_to_node,
            binding_conditions: view.binding_conditions.into(),
            binding_failure_conditions: view.binding_failure_conditions.into(),
            access: access_of(view.node_name, view.node_selector, view.all_nodes).map(Box::new),
        }
    }
}
