//! The kinds that placement reads, and how those that are neither pods nor nodes enter the index.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use windlass_api::{decode::FieldError, platform::DeviceClass, selector::LabelSelector};

use super::{Cluster, event::Event, peers::Selecting, storage::ClaimPlan, store};
use crate::model::{
    Key, Name,
    labels::Labels,
    storage::{Specified, Volume, VolumeSource},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Pod,
    Node,
    Namespace,
    Service,
    ReplicationController,
    ReplicaSet,
    StatefulSet,
    Budget,
    Claim,
    Volume,
    Class,
    Driver,
    NodeDrivers,
    Capacity,
    Attachment,
    PodGroup,
    Approval,
    Quota,
    DeviceClass,
}

const STORAGE: &str = "storage.k8s.io/v1";

impl Kind {
    /// Every kind, with its apiVersion, its name and its resource.
    pub const ALL: &[(Self, &str, &str, &str)] = &[
        (Self::Pod, "v1", "Pod", "pods"),
        (Self::Node, "v1", "Node", "nodes"),
        (Self::Namespace, "v1", "Namespace", "namespaces"),
        (Self::Service, "v1", "Service", "services"),
        (
            Self::ReplicationController,
            "v1",
            "ReplicationController",
            "replicationcontrollers",
        ),
        (Self::ReplicaSet, "apps/v1", "ReplicaSet", "replicasets"),
        (Self::StatefulSet, "apps/v1", "StatefulSet", "statefulsets"),
        (
            Self::Budget,
            "policy/v1",
            "PodDisruptionBudget",
            "poddisruptionbudgets",
        ),
        (
            Self::Claim,
            "v1",
            "PersistentVolumeClaim",
            "persistentvolumeclaims",
        ),
        (Self::Volume, "v1", "PersistentVolume", "persistentvolumes"),
        (Self::Class, STORAGE, "StorageClass", "storageclasses"),
        (Self::Driver, STORAGE, "CSIDriver", "csidrivers"),
        (Self::NodeDrivers, STORAGE, "CSINode", "csinodes"),
        (
            Self::Capacity,
            STORAGE,
            "CSIStorageCapacity",
            "csistoragecapacities",
        ),
        (
            Self::Attachment,
            STORAGE,
            "VolumeAttachment",
            "volumeattachments",
        ),
        (
            Self::PodGroup,
            "scheduling.x-k8s.io/v1alpha1",
            "PodGroup",
            "podgroups",
        ),
        (
            Self::Approval,
            windlass_api::API_VERSION,
            "PodApproval",
            "podapprovals",
        ),
        (Self::Quota, "v1", "ResourceQuota", "resourcequotas"),
        (
            Self::DeviceClass,
            DeviceClass::API_VERSION,
            "DeviceClass",
            "deviceclasses",
        ),
    ];

    /// Whether its objects only give a waiting pod a better message.
    pub fn is_advisory(self) -> bool {
        matches!(self, Self::Quota | Self::DeviceClass)
    }

    pub fn named(api_version: &str, kind: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .find(|(_, version, name, _)| *version == api_version && *name == kind)
            .map(|(found, ..)| *found)
    }
}

/// Only a failure pays for finding the field.
pub(crate) fn parse<T: DeserializeOwned>(json: Option<&str>) -> Result<Option<T>, FieldError> {
    let Some(json) = json else { return Ok(None) };
    serde_json::from_str(json).map(Some).or_else(|error| {
        let value =
            serde_json::from_str(json).map_err(|_| FieldError::new(".", error.to_string()))?;
        windlass_api::decode::typed(&value).map(Some)
    })
}

fn spec<T: DeserializeOwned + Default>(json: Option<&str>) -> Result<Option<T>, FieldError> {
    Ok(parse::<Specified<T>>(json)?.map(|object| object.spec))
}

fn selector(json: Option<&str>) -> Result<Option<LabelSelector>, FieldError> {
    Ok(spec::<Selecting<LabelSelector>>(json)?.map(|spec| spec.selector))
}

fn plain_selector(json: Option<&str>) -> Result<Option<LabelSelector>, FieldError> {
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
    /// Stores an object, or without `json` removes it. Returns what waiting pods should hear of it.
    pub fn set_object(
        &mut self,
        kind: Kind,
        key: &Key,
        json: Option<&str>,
    ) -> Result<Option<Event<'static>>, FieldError> {
        let peers = &mut self.peers;
        let storage = &mut self.storage;

        let (changed, event) = match kind {
            Kind::Pod | Kind::Node | Kind::Approval | Kind::Quota | Kind::DeviceClass => {
                return Ok(None);
            }
            Kind::PodGroup => (
                store(&mut self.groups, key, parse(json)?),
                Event::PodGroup(key.clone()),
            ),
            Kind::Namespace => {
                let labels = parse::<Namespace>(json)?.map(|namespace| namespace.metadata.labels);
                (self.census.set_namespace(key, labels), Event::Namespace)
            }
            Kind::Service => {
                let is_changed = peers.services.store(key, plain_selector(json)?);
                // A profile's default spread constraints use it.
                if let Some(selector) = peers.services.get(key) {
                    self.classes.note_selector(selector);
                }
                (is_changed, Event::Peers)
            }
            Kind::ReplicationController => (
                store(
                    &mut peers.replication_controllers,
                    key,
                    plain_selector(json)?,
                ),
                Event::Peers,
            ),
            Kind::ReplicaSet => (
                store(&mut peers.replica_sets, key, selector(json)?),
                Event::Peers,
            ),
            Kind::StatefulSet => (
                store(&mut peers.stateful_sets, key, selector(json)?),
                Event::Peers,
            ),
            // A budget changes who is evicted, never whether a pod can be placed.
            Kind::Budget => {
                peers.budgets.store(key, parse(json)?);
                return Ok(None);
            }
            Kind::Claim => (
                storage.set_claim(key, parse(json)?),
                Event::Claim(key.clone()),
            ),
            Kind::Volume => {
                let parts = parse::<Volume>(json)?.zip(parse::<VolumeSource>(json)?);
                let volume = parts.map(|(volume, source)| volume.with(&source));
                (store(&mut storage.volumes, key, volume), Event::Storage)
            }
            Kind::Class => (
                store(&mut storage.classes, key, parse(json)?),
                Event::Storage,
            ),
            Kind::Driver => (
                store(&mut storage.drivers, key, spec(json)?),
                Event::Storage,
            ),
            Kind::NodeDrivers => (
                store(&mut storage.node_drivers, key, spec(json)?),
                Event::Storage,
            ),
            Kind::Capacity => (
                store(&mut storage.capacities, key, parse(json)?),
                Event::Storage,
            ),
            Kind::Attachment => (storage.set_attachment(key, spec(json)?), Event::Storage),
        };

        if !changed {
            return Ok(None);
        }
        self.version += 1;
        Ok(Some(event))
    }

    pub fn promise(&mut self, plans: &[ClaimPlan], node: &Name) {
        self.version += 1;
        self.storage.promise(plans, node);
    }

    pub fn release(&mut self, plans: &[ClaimPlan]) {
        self.version += 1;
        self.storage.release(plans);
    }
}
