//! Why a pod keeps its node, whatever room there is elsewhere.

use std::fmt;

use windlass_placement::{POD_GROUP_LABEL, Simulator, Tolerance};

use super::views::{Pod, Volume};

const CORDON: &str = "node.kubernetes.io/unschedulable";
const MARK_IT_SAFE: &str =
    "if it may be evicted, annotate it cluster-autoscaler.kubernetes.io/safe-to-evict: \"true\"";

#[derive(Debug, PartialEq)]
pub enum Pin {
    NotSafeToEvict,
    DoNotDisrupt,
    NoController,
    Gang,
    RunsToCompletion,
    /// The volume of this name holds data that would be lost.
    LocalData(Box<str>),
    ToleratesCordon,
    UnknownFilter,
}

impl Volume {
    /// Whether its data stays behind, or is deleted with the pod.
    fn is_local(&self) -> bool {
        let is_on_disk = self
            .empty_dir
            .as_ref()
            .is_some_and(|empty_dir| empty_dir.medium != "Memory");
        is_on_disk || self.host_path.is_some() || self.ephemeral.is_some()
    }
}

/// `draft` is the same pod, as the placement engine reads it.
pub fn of(pod: &Pod, draft: &windlass_placement::Pod, engine: &Simulator) -> Option<Pin> {
    let annotations = &pod.metadata.annotations;
    match annotations.safe_to_evict.as_str() {
        "true" => return None,
        "false" => return Some(Pin::NotSafeToEvict),
        _ => {}
    }

    if annotations.forbids_disruption() {
        return Some(Pin::DoNotDisrupt);
    }
    let Some(controller) = pod.metadata.controller() else {
        return Some(Pin::NoController);
    };
    if pod.metadata.labels.contains_key(POD_GROUP_LABEL) {
        return Some(Pin::Gang);
    }
    if controller.kind == "Job"
        || ["Never", "OnFailure"].contains(&pod.spec.restart_policy.as_str())
    {
        return Some(Pin::RunsToCompletion);
    }

    let is_expendable = |volume: &Volume| {
        annotations
            .safe_local_volumes
            .split(',')
            .any(|name| name.trim() == volume.name)
    };
    if let Some(volume) = pod
        .spec
        .volumes
        .iter()
        .find(|volume| volume.is_local() && !is_expendable(volume))
    {
        return Some(Pin::LocalData(volume.name.as_str().into()));
    }

    if engine.has_unknown_filter(draft) {
        return Some(Pin::UnknownFilter);
    }
    if draft.tolerance(CORDON, "", "NoSchedule") != Tolerance::None {
        return Some(Pin::ToleratesCordon);
    }
    None
}

/// The text completes a sentence that begins with "the pod NAME".
impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSafeToEvict => write!(f, "is annotated safe-to-evict: \"false\""),
            Self::DoNotDisrupt => write!(f, "is annotated karpenter.sh/do-not-disrupt"),
            Self::NoController => write!(f, "has no controller to replace it; {MARK_IT_SAFE}"),
            Self::Gang => write!(f, "is part of a running gang"),
            Self::RunsToCompletion => {
                write!(
                    f,
                    "is a Job's, or runs to completion like one, and would lose its work"
                )
            }
            Self::LocalData(volume) => write!(
                f,
                "would lose the data in its volume {volume}; if it may, \
                 list that in the annotation \
                 cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
            ),
            Self::UnknownFilter => write!(
                f,
                "is placed by a plugin that only your scheduler has, and may fit nowhere else; \
                 {MARK_IT_SAFE}"
            ),
            Self::ToleratesCordon => write!(
                f,
                "tolerates a cordon, so its replacement could land on the same node; {MARK_IT_SAFE}"
            ),
        }
    }
}
