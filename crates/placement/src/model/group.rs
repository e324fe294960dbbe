//! A PodGroup.

use std::collections::BTreeMap;

use serde::Deserialize;
use windlass_api::quantity::Quantity;

use super::{Name, Owner};

/// The label by which a pod joins a PodGroup in its namespace.
pub const POD_GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";

/// In a PodGroup's `status.occupiedBy`, this stands for the pods that have no controller.
pub const NO_CONTROLLER: &str = "none";

/// On a Job's pod template, as an annotation or a label, `"true"` makes the Job's pods one gang.
pub const GANG_KEY: &str = "windlass.dev/gang";
/// On a pod or a PodGroup, `All` has the gang evicted whole or not at all.
pub(crate) const DISRUPTION_KEY: &str = "windlass.dev/disruption";

/// Labels of nodes. The gang lands on nodes that have one value of such a label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Topology {
    pub required: Option<String>,
    pub preferred: Option<String>,
}

/// What the annotations or the labels of a pod or a PodGroup say of its gang.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(from = "MarksView")]
pub(crate) struct Marks {
    pub topology: Topology,
    pub is_gang: bool,
    pub is_evicted_whole: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MarksView {
    #[serde(rename = "windlass.dev/required-topology")]
    required: Option<String>,
    #[serde(rename = "windlass.dev/preferred-topology")]
    preferred: Option<String>,
    #[serde(rename = "kueue.x-k8s.io/podset-required-topology")]
    required_for_kueue: Option<String>,
    #[serde(rename = "kueue.x-k8s.io/podset-preferred-topology")]
    preferred_for_kueue: Option<String>,
    #[serde(rename = "windlass.dev/gang")]
    gang: Option<String>,
    #[serde(rename = "windlass.dev/disruption")]
    disruption: Option<String>,
}

impl From<MarksView> for Marks {
    fn from(view: MarksView) -> Self {
        Self {
            topology: Topology {
                required: view.required.or(view.required_for_kueue),
                preferred: view.preferred.or(view.preferred_for_kueue),
            },
            is_gang: view.gang.is_some_and(|value| value == "true"),
            is_evicted_whole: view.disruption.is_some_and(|value| value == "All"),
        }
    }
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
    pub annotations: Marks,
    pub labels: Marks,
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
    pub fn with_successes(succeeded: i32) -> Self {
        Self {
            succeeded,
            ..Self::default()
        }
    }

    /// Whether a member has succeeded in this controller's run. A later Job may reuse the PodGroup.
    pub fn has_success_for(&self, controller: Option<&Owner>) -> bool {
        let Some(occupants) = &self.occupied_by else {
            return self.succeeded > 0;
        };
        let uid = controller.map_or(NO_CONTROLLER, |owner| &owner.uid);
        !uid.is_empty() && occupants.split(',').any(|occupant| occupant == uid)
    }
}
