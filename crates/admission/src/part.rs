//! What a part of a policy is, such as `require/nonRoot`. The parts themselves are in `parts`.

use std::{any::Any, fmt::Debug};

use windlass_api::{decode::FieldError, v1alpha1::AdmissionPolicySpec};

use crate::{Facts, Review, edit::Edit, findings::Findings, waivers::Authority};

/// A sort of request on which a part can act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    NewPod,
    UpdatedPod,
    NewEphemeralContainer,
    ResizedPod,
    /// Exec, attach and port-forward.
    EnteredPod,
    NewClaim,
}

impl Interest {
    /// The requests that can bring a new container, image or label into a pod.
    pub const POD_WRITES: &[Self] = &[Self::NewPod, Self::UpdatedPod, Self::NewEphemeralContainer];

    pub fn of(review: &Review<'_>) -> Option<Self> {
        if review.creates("persistentvolumeclaims") {
            return Some(Self::NewClaim);
        }
        if review.enters_pod() {
            return Some(Self::EnteredPod);
        }
        if !review.writes_pod() {
            return None;
        }

        Some(match review.subresource {
            "ephemeralcontainers" => Self::NewEphemeralContainer,
            "resize" => Self::ResizedPod,
            _ if review.operation == "CREATE" => Self::NewPod,
            _ => Self::UpdatedPod,
        })
    }

    /// The resources of the core group that the webhook must be registered for.
    pub fn resources(self) -> &'static [&'static str] {
        match self {
            Self::NewPod | Self::UpdatedPod => &["pods"],
            Self::NewEphemeralContainer => &["pods/ephemeralcontainers"],
            Self::ResizedPod => &["pods/resize"],
            Self::EnteredPod => &["pods/exec", "pods/attach", "pods/portforward"],
            Self::NewClaim => &["persistentvolumeclaims"],
        }
    }

    pub fn operation(self) -> &'static str {
        match self {
            Self::NewPod | Self::NewClaim => "CREATE",
            Self::UpdatedPod | Self::NewEphemeralContainer | Self::ResizedPod => "UPDATE",
            Self::EnteredPod => "CONNECT",
        }
    }
}

/// A value of this type is the part as one policy has it, compiled.
pub(crate) trait Part: Any + Debug + Send + Sync + Sized {
    /// The names by which violations and exceptions know the part.
    const ADDRESSES: &[&str];
    /// The requests for which `change` and `finish` are called.
    const CHANGES: &[Interest] = &[];
    /// The requests that the part judges.
    const CHECKS: &[Interest] = &[];

    /// Takes the part out of `spec`, or returns `None` if the policy does not use it. What is wrong
    /// goes to `faults`, and the rest must stay in force.
    fn compile(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Option<Self>;

    /// Changes an object for all the policies that use the part, since they may contradict each
    /// other. `uses` are in the order of the policies' names.
    fn change(_uses: &[Use<'_, Self>], _edit: &mut Edit<'_>, _facts: &Facts<'_>) {}

    /// Changes an object as `change` does, but after every mutation, and only in Enforce.
    fn finish(_uses: &[Use<'_, Self>], _edit: &mut Edit<'_>, _facts: &Facts<'_>) {}

    /// Judges a pod, or the pod that a workload would make.
    fn check_pod(&self, _findings: &mut Findings<'_>, _facts: &Facts<'_>) {}

    /// Judges a request that enters the pod of `findings`.
    fn check_entry(&self, _findings: &mut Findings<'_>, _review: &Review<'_>) {}
}

/// One policy's use of a part, on one object.
pub(crate) struct Use<'a, P> {
    pub part: &'a P,
    pub authority: &'a Authority<'a>,
}

/// Any part, as a policy holds it.
pub(crate) trait AnyPart: Any + Debug + Send + Sync {
    fn addresses(&self) -> &'static [&'static str];
    fn changes(&self) -> &'static [Interest];
    fn checks(&self) -> &'static [Interest];
    fn check_pod(&self, findings: &mut Findings<'_>, facts: &Facts<'_>);
    fn check_entry(&self, findings: &mut Findings<'_>, review: &Review<'_>);
}

impl<P: Part> AnyPart for P {
    fn addresses(&self) -> &'static [&'static str] {
        P::ADDRESSES
    }

    fn changes(&self) -> &'static [Interest] {
        P::CHANGES
    }

    fn checks(&self) -> &'static [Interest] {
        P::CHECKS
    }

    fn check_pod(&self, findings: &mut Findings<'_>, facts: &Facts<'_>) {
        findings.begin(P::ADDRESSES[0]);
        Part::check_pod(self, findings, facts);
    }

    fn check_entry(&self, findings: &mut Findings<'_>, review: &Review<'_>) {
        findings.begin(P::ADDRESSES[0]);
        Part::check_entry(self, findings, review);
    }
}
