//! Why a node's devices cannot serve a pod's claims.

use std::{fmt, sync::Arc};

use crate::{
    model::{
        device::PoolId,
        device_class::Selector,
        resource_claim::{Alternative, Constraint, MAX_RESULTS},
        taint::Taint,
    },
    plugin::{Reason, Rejection},
};

pub(super) enum Misfit<'a> {
    /// A claim has its devices already, and they are out of the node's reach.
    Elsewhere,
    /// The pod's status names a claim for extended resources, which cannot be taken back. On this
    /// node there would be no such claim, and the kubelet would wait for it.
    NamedClaim,
    /// For a request with several alternatives, this is the first.
    Request(&'a Alternative, Shortage<'a>),
    Constraint(&'a Constraint),
    /// Several requests compete for the same devices.
    Together {
        wanted: usize,
        free: usize,
    },
    Combination,
    OutOfBudget,
}

pub(super) enum Shortage<'a> {
    NoneInClass,
    Selector(&'a Selector),
    SelectorFailed(&'a Selector, Arc<str>),
    TooSmall,
    Tainted(usize, &'a Taint),
    UnsettledPool(&'a PoolId),
    TooManyResults(usize),
    TooFew {
        wanted: usize,
        matching: usize,
    },
    InUse {
        wanted: usize,
        free: usize,
        matching: usize,
    },
}

impl Misfit<'_> {
    /// In kube-scheduler's words, which name no request.
    pub fn rejection<'r>(&self) -> Rejection<'r> {
        const WHOLE: usize = 1_000_000;
        let missing = |wanted: usize, present: usize| WHOLE / 2 * (wanted - present) / wanted;

        let (shortfall, resolvable) = match *self {
            Self::Elsewhere | Self::NamedClaim => {
                return Rejection::unresolvable("resourceclaim not available on the node");
            }
            Self::OutOfBudget => {
                return Rejection::unresolvable("timed out trying to allocate devices");
            }
            Self::Request(_, Shortage::InUse { wanted, free, .. })
            | Self::Together { wanted, free } => (missing(wanted, free), true),
            Self::Constraint(_) | Self::Combination => (WHOLE / 2, true),
            Self::Request(_, Shortage::TooFew { wanted, matching }) => {
                (missing(wanted, matching), false)
            }
            Self::Request(_, Shortage::NoneInClass) => (WHOLE, false),
            Self::Request(..) => (WHOLE * 3 / 4, false),
        };

        let reasons = [Reason::Devices {
            shortfall: shortfall as u64,
        }];
        Rejection {
            reasons: reasons.into_iter().collect(),
            resolvable,
        }
    }

    pub fn is_about_devices_in_use(&self) -> bool {
        matches!(self, Self::Request(_, Shortage::InUse { .. }))
    }
}

impl fmt::Display for Misfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Elsewhere => {
                f.write_str("a claim has been allocated devices that it cannot reach")
            }
            Self::NamedClaim => f.write_str(
                "it has a device plugin, and the pod's status names a claim; recreate the pod",
            ),
            Self::Request(wanted, Shortage::NoneInClass) => {
                write!(
                    f,
                    "request {}: no device is of the class {}",
                    wanted.name, wanted.device_class_name
                )
            }
            Self::Request(wanted, shortage) => write!(f, "request {}: {shortage}", wanted.name),
            Self::Constraint(constraint) => {
                let kind = if constraint.match_attribute.is_some() {
                    "matchAttribute"
                } else {
                    "distinctAttribute"
                };
                let attribute = constraint.attribute().unwrap_or_default();
                write!(
                    f,
                    "its free devices do not meet the constraint {kind}: {attribute}"
                )
            }
            Self::Together { wanted, free } => {
                write!(
                    f,
                    "several requests want {wanted} devices together, of {free} that are free"
                )
            }
            Self::Combination => f.write_str("its free devices cannot meet all requests at once"),
            Self::OutOfBudget => f.write_str(
                "the search ran out of its budget; simplify the claims, or raise filterTimeout",
            ),
        }
    }
}

impl fmt::Display for Shortage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A selector may be kilobytes long, and may have line breaks.
        let quoted = |selector: &Selector| {
            let words = Vec::from_iter(selector.expression().split_whitespace());
            format!("`{:.200}`", words.join(" "))
        };

        match self {
            Self::NoneInClass => f.write_str("no device is of its class"),
            Self::Selector(selector) => {
                write!(f, "no device meets the selector {}", quoted(selector))
            }
            Self::SelectorFailed(selector, error) => {
                write!(f, "the selector {} fails: {error}", quoted(selector))
            }
            Self::TooSmall => f.write_str("no device can give the capacity that it asks for"),
            Self::Tainted(count, Taint { key, effect, .. }) => {
                write!(
                    f,
                    "{count} of the devices that match are tainted {key}:{effect}"
                )
            }
            Self::UnsettledPool(PoolId { driver, name }) => {
                write!(
                    f,
                    "the pool {name} of {driver}, which may have devices of its class, is incomplete or invalid"
                )
            }
            Self::TooManyResults(count) => write!(
                f,
                "wants {count} devices, and a claim can have {MAX_RESULTS}"
            ),
            Self::TooFew { wanted, matching } => {
                write!(f, "wants {wanted} devices, of {matching} that match")
            }
            Self::InUse {
                wanted,
                free,
                matching,
            } => write!(
                f,
                "wants {wanted}, and {free} of the {matching} matching devices are free"
            ),
        }
    }
}
