//! A ResourceClaim: the devices that it asks for, and those that it has got.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use windlass_api::quantity::Quantity;

use super::{
    Name, Owner,
    device::{DeviceId, PoolId},
    device_class::Selector,
    json::null_as_empty,
    node::Node,
    node_selector::NodeSelector,
    pod_view::Condition,
    taint::Toleration,
};

pub(crate) const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// These two limits are the API server's.
pub(crate) const MAX_RESULTS: usize = 32;
pub(crate) const MAX_CONSUMERS: usize = 256;

/// A claim's `spec.devices`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimSpec {
    #[serde(deserialize_with = "null_as_empty")]
    pub requests: Vec<Request>,
    pub constraints: Vec<Constraint>,
    pub config: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "RequestView")]
pub(crate) struct Request {
    pub name: String,
    /// The first that can be met is taken. A request of a form that we do not know has none.
    pub alternatives: Vec<Alternative>,
    pub is_prioritized: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Alternative {
    /// Its results have this name: the request's, or `request/subrequest`.
    pub name: String,
    pub device_class_name: Name,
    pub selectors: Vec<Selector>,
    pub allocation_mode: Mode,
    pub count: Option<usize>,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub capacity: CapacityRequests,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub(crate) enum Mode {
    #[default]
    ExactCount,
    All,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct CapacityRequests {
    pub requests: BTreeMap<Name, Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Constraint {
    requests: Vec<String>,
    pub match_attribute: Option<String>,
    pub distinct_attribute: Option<String>,
}

impl Constraint {
    pub fn covers(&self, request: &Request, alternative: &Alternative) -> bool {
        let names_it = |name: &String| *name == request.name || *name == alternative.name;
        self.requests.is_empty() || self.requests.iter().any(names_it)
    }

    /// It is `None` for a kind of constraint that we do not know.
    pub fn attribute(&self) -> Option<&str> {
        self.match_attribute
            .as_deref()
            .or(self.distinct_attribute.as_deref())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestView {
    name: String,
    exactly: Option<Alternative>,
    first_available: Vec<Alternative>,
}

impl From<RequestView> for Request {
    fn from(view: RequestView) -> Self {
        let mut alternatives = view.first_available;
        for alternative in &mut alternatives {
            alternative.name = format!("{}/{}", view.name, alternative.name);
        }
        let is_prioritized = !alternatives.is_empty();

        if let Some(exactly) = view.exactly {
            alternatives = vec![Alternative {
                name: view.name.clone(),
                ..exactly
            }];
        }
        Self {
            name: view.name,
            alternatives,
            is_prioritized,
        }
    }
}

/// What is set aside for a claim.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Grant {
    /// Devices with admin access are not among these, since they stay free for others.
    pub holdings: Vec<Holding>,
    /// Without a selector, every node can use the devices.
    pub nodes: Option<Arc<NodeSelector>>,
}

impl Grant {
    pub fn is_usable_from(&self, node: &Node) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.matches(node))
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Holding {
    pub device: DeviceId,
    /// What it consumes of a shared device. It is `None` if it has the whole device.
    pub share: Option<Box<[(Name, Quantity)]>>,
}

/// Whether the drivers have made the allocated devices ready for a pod to be bound.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Binding {
    Ready,
    Pending {
        since: Option<Timestamp>,
    },
    /// The text names the failure condition, with its message.
    Failed(Box<str>),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Consumer {
    pub resource: Name,
    pub name: Name,
    pub uid: Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "ClaimView")]
pub(crate) struct ResourceClaim {
    pub uid: Name,
    pub resource_version: u64,
    /// The pod that controls it.
    pub owner: Option<Consumer>,
    pub has_finalizer: bool,
    pub is_deleting: bool,
    pub spec: Arc<ClaimSpec>,
    pub grant: Option<Arc<Grant>>,
    pub consumers: Box<[Consumer]>,
    pub binding: Binding,
}

impl ResourceClaim {
    pub fn is_reserved_for(&self, uid: &str) -> bool {
        self.consumers.iter().any(|consumer| *consumer.uid == *uid)
    }

    pub fn is_owned_by(&self, uid: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| *owner.uid == *uid)
    }
}

/// The `spec` of a claim.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct SpecView {
    pub devices: ClaimSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimView {
    metadata: Metadata,
    spec: SpecView,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: Name,
    resource_version: String,
    owner_references: Vec<Owner>,
    finalizers: Vec<String>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<AllocationView>,
    reserved_for: Vec<Consumer>,
    devices: Vec<DeviceEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AllocationView {
    devices: Results,
    node_selector: Option<NodeSelector>,
    allocation_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<DeviceEntry>,
}

/// A result of the allocation, or the status of its device.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceEntry {
    driver: Name,
    pool: Name,
    device: Name,
    #[serde(rename = "shareID")]
    share_id: Option<String>,
    admin_access: bool,
    consumed_capacity: BTreeMap<Name, Quantity>,
    binding_conditions: Vec<String>,
    binding_failure_conditions: Vec<String>,
    #[serde(deserialize_with = "null_as_empty")]
    conditions: Vec<Condition>,
}

impl Status {
    fn binding(&self) -> Binding {
        let mut binding = Binding::Ready;
        let Some(allocation) = &self.allocation else {
            return binding;
        };

        for result in &allocation.devices.results {
            let statuses = self.devices.iter().filter(|status| status.is_about(result));
            let conditions = statuses.flat_map(|status| &status.conditions);
            let holds = |name: &String| {
                let mut conditions = conditions.clone();
                conditions.find(|condition| condition.r#type == *name && condition.status == "True")
            };

            if let Some(failure) = result.binding_failure_conditions.iter().find_map(holds) {
                return Binding::Failed(format!("{}: {}", failure.r#type, failure.message).into());
            }
            if !result
                .binding_conditions
                .iter()
                .all(|name| holds(name).is_some())
            {
                binding = Binding::Pending {
                    since: allocation.allocation_timestamp,
                };
            }
        }
        binding
    }
}

impl DeviceEntry {
    fn is_about(&self, result: &Self) -> bool {
        (&self.driver, &self.pool, &self.device) == (&result.driver, &result.pool, &result.device)
            && (self.share_id.is_none() || self.share_id == result.share_id)
    }

    fn into_holding(self) -> Holding {
        // A negative share would add to what the others can have.
        let mut amounts = self.consumed_capacity.values();
        let is_share = self.share_id.is_some() && amounts.all(|amount| *amount >= Quantity::ZERO);

        let pool = PoolId {
            driver: self.driver,
            name: self.pool,
        };
        Holding {
            device: DeviceId {
                pool,
                name: self.device,
            },
            share: is_share.then(|| self.consumed_capacity.into_iter().collect()),
        }
    }
}

impl From<ClaimView> for ResourceClaim {
    fn from(
        ClaimView {
            metadata,
            spec,
            status,
        }: ClaimView,
    ) -> Self {
        let binding = status.binding();
        let grant = status.allocation.map(|allocation| {
            let results = allocation.devices.results.into_iter();
            let held = results.filter(|result| !result.admin_access);
            let mut holdings = Vec::from_iter(held.map(DeviceEntry::into_holding));
            holdings.shrink_to_fit();
            Arc::new(Grant {
                holdings,
                nodes: allocation.node_selector.map(Arc::new),
            })
        });

        let mut owners = metadata.owner_references.into_iter();
        let owner = owners.find(|owner| owner.controller && owner.kind == "Pod");
        Self {
            uid: metadata.uid,
            resource_version: metadata.resource_version.parse().unwrap_or(0),
            owner: owner.map(|owner| Consumer {
                resource: Name::default(),
                name: owner.name.into(),
                uid: owner.uid.into(),
            }),
            has_finalizer: metadata.finalizers.iter().any(|name| name == FINALIZER),
            is_deleting: metadata.deletion_timestamp.is_some(),
            spec: Arc::new(spec.devices),
            grant,
            consumers: status.reserved_for.into(),
            binding,
        }
    }
}
