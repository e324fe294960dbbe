//! Claims, volumes, and the objects that say where they can be used.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use windlass_api::{quantity::Quantity, selector::LabelSelector};

use super::{Key, Owner, labels::Labels, node::Node, node_selector::NodeSelector};

/// A volume of a pod, or the spec of a PersistentVolume.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Source {
    pub name: String,
    pub persistent_volume_claim: Option<ClaimSource>,
    pub ephemeral: Option<IgnoredAny>,
    pub image: Option<ImageSource>,
    aws_elastic_block_store: Option<Box<Device>>,
    gce_persistent_disk: Option<Box<Device>>,
    azure_disk: Option<Box<Device>>,
    cinder: Option<Box<Device>>,
    portworx_volume: Option<Box<Device>>,
    iscsi: Option<Box<Device>>,
    rbd: Option<Box<Device>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimSource {
    pub claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ImageSource {
    pub reference: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    #[serde(
        alias = "volumeID",
        alias = "pdName",
        alias = "diskURI",
        alias = "iqn",
        alias = "image"
    )]
    id: String,
    pool: String,
    monitors: Vec<String>,
    read_only: bool,
}

const EBS: &str = "ebs.csi.aws.com";
const GCE: &str = "pd.csi.storage.gke.io";
const AZURE: &str = "disk.csi.azure.com";
const CINDER: &str = "cinder.csi.openstack.org";
const PORTWORX: &str = "pxd.portworx.com";

/// A disk of one of the kinds that are built into Kubernetes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Disk {
    /// The CSI driver that serves it, or else its kind.
    pub driver: &'static str,
    pub id: String,
    monitors: Vec<String>,
    read_only: bool,
}

impl Disk {
    pub(super) fn of(source: &Source) -> Option<Self> {
        let kinds = [
            (EBS, &source.aws_elastic_block_store),
            (GCE, &source.gce_persistent_disk),
            (AZURE, &source.azure_disk),
            (CINDER, &source.cinder),
            (PORTWORX, &source.portworx_volume),
            ("iscsi", &source.iscsi),
            ("rbd", &source.rbd),
        ];
        let (driver, device) = kinds
            .into_iter()
            .find_map(|(driver, device)| Some((driver, device.as_ref()?)))?;

        let id = if driver == "rbd" {
            format!("{}/{}", device.pool, device.id)
        } else {
            device.id.clone()
        };
        Some(Self {
            driver,
            id,
            monitors: device.monitors.clone(),
            read_only: device.read_only,
        })
    }

    /// Whether two pods on one node cannot use these at once.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let written = !(self.read_only && other.read_only);
        if self.driver != other.driver || self.id != other.id {
            return false;
        }

        match self.driver {
            EBS => true,
            GCE | "iscsi" => written,
            "rbd" => {
                written
                    && self
                        .monitors
                        .iter()
                        .any(|monitor| other.monitors.contains(monitor))
            }
            _ => false,
        }
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<Owner>,
    pub deletion_timestamp: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Annotations {
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    pub selected_node: Option<String>,
    #[serde(rename = "pv.kubernetes.io/bind-completed")]
    bind_completed: Option<String>,
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    class: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub phase: String,
}

/// The fields that a claim and a volume must agree on, and those that tie them together.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub access_modes: Vec<String>,
    storage_class_name: String,
    volume_mode: Option<String>,
    volume_attributes_class_name: String,
    pub volume_name: String,
    selector: Option<LabelSelector>,
    resources: Resources,
    capacity: Size,
    pub claim_ref: Option<ClaimRef>,
    pub node_affinity: VolumeAffinity,
    csi: Option<Csi>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Size,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Size {
    storage: Quantity,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimRef {
    namespace: String,
    name: String,
    uid: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct VolumeAffinity {
    pub required: Option<NodeSelector>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: String,
    volume_handle: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Claim {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

impl Claim {
    pub fn class(&self) -> &str {
        self.metadata
            .annotations
            .class
            .as_ref()
            .unwrap_or(&self.spec.storage_class_name)
    }

    pub fn size(&self) -> Quantity {
        self.spec.resources.requests.storage
    }

    pub fn is_bound(&self) -> bool {
        let completed =
            self.metadata.annotations.bind_completed.is_some() || self.status.phase == "Bound";
        completed && !self.spec.volume_name.is_empty()
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Volume {
    pub metadata: Metadata,
    pub spec: Spec,
    status: Status,
    #[serde(skip)]
    disk: Option<Disk>,
}

/// The same JSON as a [`Volume`], read for its built-in disk.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct VolumeSource {
    spec: Source,
}

impl Volume {
    pub fn with(self, source: &VolumeSource) -> Self {
        Self {
            disk: Disk::of(&source.spec),
            ..self
        }
    }

    pub fn size(&self) -> Quantity {
        self.spec.capacity.storage
    }

    pub fn class(&self) -> &str {
        let annotated = self.metadata.annotations.class.as_ref();
        annotated.unwrap_or(&self.spec.storage_class_name)
    }

    /// The key of the claim that it names.
    pub fn claim_key(&self) -> Option<Key> {
        let ClaimRef {
            namespace, name, ..
        } = self.spec.claim_ref.as_ref()?;
        Some(format!("{namespace}/{name}").into())
    }

    /// The CSI driver, and its name for this volume.
    pub fn handle(&self) -> Option<(&str, &str)> {
        let csi = self
            .spec
            .csi
            .as_ref()
            .map(|csi| (&*csi.driver, &*csi.volume_handle));
        csi.or_else(|| self.disk.as_ref().map(|disk| (disk.driver, &*disk.id)))
    }

    pub fn is_reachable_from(&self, node: &Node) -> bool {
        self.spec
            .node_affinity
            .required
            .as_ref()
            .is_none_or(|selector| selector.matches(node))
    }

    pub fn is_promised_to(&self, namespace: &str, claim: &Claim) -> bool {
        self.spec.claim_ref.as_ref().is_some_and(|claim_ref| {
            (claim_ref.namespace == namespace && claim_ref.name == claim.metadata.name)
                && (claim_ref.uid.is_empty() || claim_ref.uid == claim.metadata.uid)
        })
    }

    /// What must hold even for a volume that is promised to the claim.
    pub fn can_hold(&self, claim: &Claim) -> bool {
        let is_block = |spec: &Spec| spec.volume_mode.as_deref() == Some("Block");

        self.class() == claim.class()
            && self.size() >= claim.size()
            && is_block(&self.spec) == is_block(&claim.spec)
            && self.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
            && self.metadata.deletion_timestamp.is_none()
    }

    pub fn is_free_for(&self, claim: &Claim) -> bool {
        self.spec.claim_ref.is_none()
            && self.status.phase == "Available"
            && claim
                .spec
                .selector
                .as_ref()
                .is_none_or(|selector| selector.matches(&self.metadata.labels))
            && claim
                .spec
                .access_modes
                .iter()
                .all(|mode| self.spec.access_modes.contains(mode))
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StorageClass {
    provisioner: String,
    volume_binding_mode: String,
    allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyTerm {
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct TopologyLabel {
    key: String,
    values: Vec<String>,
}

impl StorageClass {
    pub fn waits_for_consumer(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    /// The CSI driver that makes its volumes.
    pub fn driver(&self) -> &str {
        match self.provisioner.as_str() {
            "kubernetes.io/aws-ebs" => EBS,
            "kubernetes.io/gce-pd" => GCE,
            "kubernetes.io/azure-disk" => AZURE,
            "kubernetes.io/cinder" => CINDER,
            "kubernetes.io/portworx-volume" => PORTWORX,
            other => other,
        }
    }

    pub fn can_provision_for(&self, node: &Node) -> bool {
        let holds = |label: &TopologyLabel| {
            node.labels
                .get(&label.key)
                .is_some_and(|value| label.values.iter().any(|allowed| allowed == value))
        };
        let allows = |term: &TopologyTerm| {
            !term.match_label_expressions.is_empty()
                && term.match_label_expressions.iter().all(holds)
        };
        !["", "kubernetes.io/no-provisioner"].contains(&self.provisioner.as_str())
            && (self.allowed_topologies.is_empty() || self.allowed_topologies.iter().any(allows))
    }
}

/// A CSIStorageCapacity.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Capacity {
    storage_class_name: String,
    pub node_topology: Option<LabelSelector>,
    pub capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

impl Capacity {
    pub fn can_hold(&self, claim: &Claim) -> bool {
        self.storage_class_name == claim.class()
            && self.maximum_volume_size.or(self.capacity) >= Some(claim.size())
    }
}

/// An object of which only the spec matters.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Specified<T: Default> {
    pub spec: T,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Driver {
    pub storage_capacity: bool,
    pub prevent_pod_scheduling_if_missing: bool,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct NodeDrivers {
    drivers: Option<Vec<NodeDriver>>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct NodeDriver {
    name: String,
    allocatable: BTreeMap<String, usize>,
}

impl NodeDrivers {
    pub fn has(&self, driver: &str) -> bool {
        self.drivers
            .iter()
            .flatten()
            .any(|installed| installed.name == driver)
    }

    /// How many volumes of a driver the node can attach.
    pub fn limit(&self, driver: &str) -> Option<usize> {
        self.drivers
            .iter()
            .flatten()
            .find(|installed| installed.name == driver)?
            .allocatable
            .get("count")
            .copied()
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Attachment {
    pub node_name: String,
    pub source: AttachmentSource,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AttachmentSource {
    pub persistent_volume_name: String,
}
