//! The typed views of objects, and how they enter the index.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, de::DeserializeOwned};
use windlass_api::{decode::FieldError, selector::LabelSelector};

use super::{
    Cluster,
    approvals::PodApprovalView,
    event::Event,
    kind::Kind,
    peers::{PeerBudget, Selecting},
    store,
};
use crate::model::{
    Key,
    device::Slice,
    device_class::{DeviceClass, TaintRule},
    gang_sources::{JOB_PREFIX, Job, NATIVE_PREFIX, NativeSpec},
    group::PodGroup,
    json::Json,
    labels::Labels,
    node::Node,
    pod::{Pod, Stage},
    pod_view::PodView,
    quota::Quota,
    resource_claim::{ClaimSpec, ResourceClaim, SpecView},
    split_key,
    storage::{
        Attachment, Capacity, Claim, Driver, NodeDrivers, Specified, StorageClass, Volume,
        VolumeSource,
    },
    team::StoredQueue,
};

/// The view of one object. `None` stands for an object that has been deleted.
#[allow(
    clippy::large_enum_variant,
    reason = "it is stored at once, and a box would cost more"
)]
pub(crate) enum Object {
    Pod(Option<PodView>),
    Node(Option<Node>),
    Namespace(Option<Labels>),
    Service(Option<LabelSelector>),
    ReplicationController(Option<LabelSelector>),
    ReplicaSet(Option<LabelSelector>),
    StatefulSet(Option<LabelSelector>),
    Budget(Option<PeerBudget>),
    Claim(Option<Claim>),
    Volume(Option<Volume>),
    Class(Option<StorageClass>),
    Driver(Option<Driver>),
    NodeDrivers(Option<NodeDrivers>),
    Capacity(Option<Capacity>),
    Attachment(Option<Attachment>),
    /// The text is put before its name, to tell apart the kinds that make gangs.
    PodGroup(&'static str, Option<PodGroup>),
    Queue(Option<StoredQueue>),
    Approval(Option<PodApprovalView>),
    Quota(Option<Quota>),
    DeviceClass(Option<DeviceClass>),
    ResourceSlice(Option<Slice>),
    ResourceClaim(Option<ResourceClaim>),
    ClaimTemplate(Option<ClaimSpec>),
    /// A cluster may serve one rule in several versions, each of which is a kind here.
    TaintRule(Kind, Option<TaintRule>),
}

impl Object {
    pub fn read(kind: Kind, json: Option<Json<'_>>) -> Result<Self, FieldError> {
        Ok(match kind {
            Kind::Pod => Self::Pod(view(json)?),
            Kind::Node => Self::Node(view(json)?),
            Kind::Namespace => Self::Namespace(namespace_labels(json)?),
            Kind::Service => Self::Service(plain_selector(json)?),
            Kind::ReplicationController => Self::ReplicationController(plain_selector(json)?),
            Kind::ReplicaSet => Self::ReplicaSet(selector(json)?),
            Kind::StatefulSet => Self::StatefulSet(selector(json)?),
            Kind::Budget => Self::Budget(view(json)?),
            Kind::Claim => Self::Claim(view(json)?),
            Kind::Volume => Self::Volume(volume(json)?),
            Kind::Class => Self::Class(view(json)?),
            Kind::Driver => Self::Driver(spec(json)?),
            Kind::NodeDrivers => Self::NodeDrivers(spec(json)?),
            Kind::Capacity => Self::Capacity(view(json)?),
            Kind::Attachment => Self::Attachment(spec(json)?),
            Kind::PodGroup => Self::PodGroup("", view(json)?),
            Kind::NativeGroup => {
                Self::PodGroup(NATIVE_PREFIX, spec::<NativeSpec>(json)?.map(PodGroup::from))
            }
            Kind::Job => Self::PodGroup(JOB_PREFIX, view(json)?.and_then(Job::into_group)),
            Kind::Queue => Self::Queue(view(json)?),
            Kind::Approval => Self::Approval(view(json)?),
            Kind::Quota => Self::Quota(view(json)?),
            Kind::DeviceClass => Self::DeviceClass(view(json)?),
            Kind::ResourceSlice => Self::ResourceSlice(view(json)?),
            Kind::ResourceClaim => Self::ResourceClaim(view(json)?),
            Kind::ClaimTemplate => {
                let template = spec::<Specified<SpecView>>(json)?;
                Self::ClaimTemplate(template.map(|template| template.spec.devices))
            }
            Kind::TaintRule | Kind::BetaTaintRule | Kind::AlphaTaintRule => {
                Self::TaintRule(kind, spec(json)?)
            }
        })
    }
}

fn view<T: DeserializeOwned>(json: Option<Json<'_>>) -> Result<Option<T>, FieldError> {
    json.map(Json::view).transpose()
}

fn volume(json: Option<Json<'_>>) -> Result<Option<Volume>, FieldError> {
    let parts = view::<Volume>(json)?.zip(view::<VolumeSource>(json)?);
    Ok(parts.map(|(volume, source)| volume.with(&source)))
}

fn namespace_labels(json: Option<Json<'_>>) -> Result<Option<Labels>, FieldError> {
    Ok(view::<Namespace>(json)?.map(|namespace| namespace.metadata.labels))
}

fn spec<T: DeserializeOwned + Default>(json: Option<Json<'_>>) -> Result<Option<T>, FieldError> {
    Ok(view::<Specified<T>>(json)?.map(|object| object.spec))
}

fn selector(json: Option<Json<'_>>) -> Result<Option<LabelSelector>, FieldError> {
    Ok(spec::<Selecting<LabelSelector>>(json)?.map(|spec| spec.selector))
}

fn plain_selector(json: Option<Json<'_>>) -> Result<Option<LabelSelector>, FieldError> {
    let labels = spec::<Selecting<BTreeMap<String, String>>>(json)?.map(|spec| spec.selector);
    Ok(labels.map(|match_labels| LabelSelector {
        match_labels,
        ..LabelSelector::default()
    }))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Namespace {
    metadata: Labelled,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labelled {
    labels: Labels,
}

impl Cluster {
    /// Stores or removes an object. Returns what waiting pods should hear of it.
    ///
    /// A scheduler stores pods, nodes, approvals and quotas itself, since it must
    /// know more of those changes than an event says.
    pub fn store(&mut self, key: &Key, object: Object) -> Option<Event<'static>> {
        let peers = &mut self.peers;
        let storage = &mut self.storage;

        let (changed, event) = match object {
            Object::Pod(view) => {
                self.store_pod(key, view);
                return None;
            }
            Object::Node(node) => return self.set_node(key, node).map(|_| Event::Node),
            Object::Approval(approval) => {
                self.approvals.store(key, approval);
                return None;
            }
            Object::Quota(quota) => {
                self.quotas.store(key, quota);
                return None;
            }
            Object::DeviceClass(class) => (self.set_device_class(key, class), Event::DeviceRules),
            Object::TaintRule(kind, rule) => {
                let key = format!("{kind:?} {key}").into();
                (self.set_taint_rule(key, rule), Event::DeviceRules)
            }
            // These note the nodes on which they free devices.
            Object::ResourceSlice(slice) => {
                if self.devices.inventory.slice(key) != slice.as_ref() {
                    self.replace_slice(key, slice);
                }
                return None;
            }
            Object::ResourceClaim(claim) => {
                self.set_resource_claim(key, claim);
                return None;
            }
            Object::ClaimTemplate(spec) => {
                self.set_claim_template(key, spec);
                return None;
            }
            // A budget changes who is evicted, never whether a pod can be placed.
            Object::Budget(budget) => {
                peers.budgets.store(key, budget);
                return None;
            }
            Object::PodGroup(prefix, group) => {
                let (namespace, name) = split_key(key);
                let key = format!("{namespace}/{prefix}{name}").into();
                (store(&mut self.groups, &key, group), Event::PodGroup(key))
            }
            Object::Queue(queue) => (self.shares.set_queue(key, queue), Event::Queues),
            Object::Namespace(labels) => {
                let old = self.census.namespaces.labels(key);
                self.shares.set_namespace(key, old, labels.as_ref());
                (self.census.set_namespace(key, labels), Event::Namespace)
            }
            Object::Service(selector) => {
                // A profile's default spread constraints use it.
                if let Some(selector) = &selector {
                    self.classes.note_selector(selector);
                }
                (peers.services.store(key, selector), Event::Peers)
            }
            Object::ReplicationController(selector) => (
                store(&mut peers.replication_controllers, key, selector),
                Event::Peers,
            ),
            Object::ReplicaSet(selector) => {
                (store(&mut peers.replica_sets, key, selector), Event::Peers)
            }
            Object::StatefulSet(selector) => {
                (store(&mut peers.stateful_sets, key, selector), Event::Peers)
            }
            Object::Claim(claim) => (storage.set_claim(key, claim), Event::Claim(key.clone())),
            Object::Volume(volume) => (storage.volumes.set(key, volume), Event::Storage),
            Object::Class(class) => (store(&mut storage.classes, key, class), Event::Storage),
            Object::Driver(driver) => (store(&mut storage.drivers, key, driver), Event::Storage),
            Object::NodeDrivers(drivers) => (
                store(&mut storage.node_drivers, key, drivers),
                Event::Storage,
            ),
            Object::Capacity(capacity) => (
                store(&mut storage.capacities, key, capacity),
                Event::Storage,
            ),
            Object::Attachment(attachment) => {
                (storage.set_attachment(key, attachment), Event::Storage)
            }
        };

        if !changed {
            return None;
        }
        self.version += 1;
        Some(event)
    }

    /// Makes a pod of its view, and notes its selectors. `is_queued` says that it has been seen
    /// before, even if it has no node.
    pub fn note_pod(&mut self, key: &Key, view: PodView, is_queued: bool) -> (Pod, Stage) {
        let (pod, stage) = Pod::read(key.clone(), view, self.kube_version, &mut self.pools);

        self.classes.note_pod(&pod);
        if !is_queued && self.placed(key).is_none() {
            self.demand.note(&pod.footprint.requests);
        }
        (pod, stage)
    }

    /// A pod that has no node counts only by its nomination.
    fn store_pod(&mut self, key: &Key, view: Option<PodView>) {
        let seen = view.map(|view| self.note_pod(key, view, false));
        self.withdraw(key);

        if let Some((pod, Stage::Bound(node))) = &seen
            && let Some((known, id)) = self.placed(key)
            && **known == *pod
            && **self.nodes.name(*id) == **node
        {
            return;
        }

        if self.remove(key).is_some() && !matches!(seen, Some((_, Stage::Bound(_)))) {
            self.note_claims_left(key);
        }
        match seen {
            Some((pod, Stage::Bound(node))) => {
                self.place(Arc::new(pod), &node);
            }
            Some((pod, Stage::Pending { nominated, .. })) if !pod.terminating => {
                self.nominate(&Arc::new(pod), nominated);
            }
            _ => {}
        }
    }
}
