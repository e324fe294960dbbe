//! A PodGroup.

use std::collections::BTreeMap;

use serde::Deserialize;
use windlass_api::quantity::Quantity;

use super::{Name, Owner};

/// The label by which a pod joins a PodGroup in its namespace.
pub const POD_GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";

/// In a PodGroup's `status.occupiedBy`, this stands for the pods that have no controller.
pub const NO_CONTROLLER: &str = "none";

/// The annotations, on a PodGroup or a pod, that name a label of nodes. The gang lands on nodes
/// that have one value of that label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Topology {
    #[serde(rename = "windlass.dev/required-topology")]
    pub required: Option<String>,
    #[serde(rename = "windlass.dev/preferred-topology")]
    pub preferred: Option<String>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct PodGroup {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Metadata {
    pub annotations: Topology,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub min_member: i32,
    pub min_resources: BTreeMap<Name, Quantity>,
    pub schedule_timeout_seconds: i32,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub succeeded: i32,
    pub failed: i32,
    /// The UIDs, parted by commas, of the controllers whose pods ran beside a member that has
    /// succeeded.
    occupied_by: Option<String>,
}

impl Status {
    /// Whether a member has succeeded in this controller's run. A later Job may reuse the PodGroup.
    pub fn has_success_for(&self, controller: Option<&Owner>) -> bool {
        let Some(occupants) = &self.occupied_by else {
            return self.succeeded > 0;
        };
        let uid = controller.map_or(NO_CONTROLLER, |owner| &owner.uid);
        !uid.is_empty() && occupants.split(',').any(|occupant| occupant == uid)
    }
}
