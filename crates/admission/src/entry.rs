//! Which entry of the validating webhook's registration judges which part of a policy.

use windlass_api::{
    GROUP,
    v1alpha1::{Mode, WorkloadMode},
};

use crate::Policy;

/// The entries of the validating webhook's registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// This entry fails closed.
    Enforce,
    /// This entry fails open. It judges whatever only warns, and everything about our own kinds.
    Advise,
}

impl Entry {
    /// The entry in which `policy` judges an object of `group`.
    pub(crate) fn for_object(policy: &Policy, group: &str) -> Self {
        if policy.spec.mode == Mode::Enforce && group != GROUP {
            Self::Enforce
        } else {
            Self::Advise
        }
    }

    /// The entry in which `policy` judges the pod template of a workload of `group`.
    pub(crate) fn for_template(policy: &Policy, group: &str) -> Self {
        if policy.spec.workloads == WorkloadMode::Enforce {
            Self::for_object(policy, group)
        } else {
            Self::Advise
        }
    }
}
