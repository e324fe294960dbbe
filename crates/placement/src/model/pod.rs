//! A pod, in three parts that pods of the same shape share: labels, footprint and needs.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use super::{
    Key, Name, Owner,
    affinity::{Spread, Term, TermKind},
    charge::Charge,
    group::{POD_GROUP_LABEL, Topology},
    labels::Labels,
    node_selector::{NodeSelector, Preference},
    pod_claims::{ClaimRef, ExtendedRequest},
    pod_view::Port,
    requests::{CPU, MEMORY, Requests},
    split_key,
    storage::Disk,
    taint::{Taint, Tolerance, Toleration},
};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Arc<str>,
    pub(crate) labels: Arc<Labels>,
    pub(crate) footprint: Arc<Footprint>,
    /// It is empty once the pod is bound.
    pub(crate) needs: Arc<Needs>,
    /// They are not among its needs, so that pods which differ only in their names share those.
    pub(crate) claims: Option<Arc<[ClaimRef]>>,
    /// An earlier attempt has told the kubelet of a claim for its extended resources.
    pub(crate) names_extended_claim: bool,
    pub(crate) priority: i32,
    /// When a bound pod started, or when a pending one was created, in Unix seconds.
    pub(crate) since: i64,
    pub(crate) terminating: bool,
    /// A scheduler is evicting it.
    pub(crate) preempted: bool,
    /// What an approval must name. Only a pending pod has it, and only if a profile has approvals.
    pub(crate) spec_hash: Option<Arc<str>>,
}

/// What a pod means to the other pods.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Footprint {
    pub requests: Requests,
    pub ports: Vec<Port>,
    pub claims: Vec<ClaimUse>,
    pub disks: Vec<Disk>,
    pub terms: Vec<Term>,
    /// A DaemonSet's pod or a static one, whose room is never free for long.
    pub is_node_bound: bool,
    /// Its gang is evicted whole or not at all.
    pub is_evicted_whole: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClaimUse {
    pub key: Key,
    pub ephemeral: bool,
}

/// What matters only until a pod has a node.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Needs {
    pub namespace: String,
    pub scheduler: String,
    pub tolerations: Vec<Toleration>,
    pub selector: Option<NodeSelector>,
    pub preferences: Vec<Preference>,
    pub spread: Vec<Spread>,
    pub images: Vec<String>,
    pub volume_images: Vec<String>,
    pub features: Vec<&'static str>,
    pub extended: Vec<ExtendedRequest>,
    pub controller: Option<Owner>,
    pub never_preempts: bool,
    pub gated: bool,
    pub topology: Topology,
    pub charge: Charge,
    pub excerpt: Option<Arc<Value>>,
    /// Why we cannot place it, if it has a hard constraint that we do not handle.
    pub unsupported: Option<&'static str>,
}

/// Where a pod is in its life.
pub(crate) enum Stage {
    Pending {
        nominated: Option<Name>,
        /// The message of its `PodScheduled=False` condition.
        reported: Option<String>,
    },
    Bound(String),
    Finished,
}

/// Identifies pods that get the same answer, for as long as one of them is held.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    labels: usize,
    spec: SpecId,
    /// A hash of the claims and the templates that it names.
    claims: u64,
    priority: i32,
}

/// The order in which to pack pods, the greatest first. The fields are compared in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bulk {
    priority: i32,
    pub(crate) devices: i64,
    pub(crate) cpu: i64,
    memory: i64,
}

/// Identifies pods that differ at most in labels and priority, for as long as one of them is held.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SpecId {
    needs: usize,
    footprint: usize,
}

impl Pod {
    pub fn namespace(&self) -> &str {
        split_key(&self.key).0
    }

    pub fn name(&self) -> &str {
        split_key(&self.key).1
    }

    /// The profile that it names, until it is bound.
    pub fn scheduler(&self) -> &str {
        &self.needs.scheduler
    }

    /// For how long it tolerates a taint. This is known only until it is bound.
    pub fn tolerance(&self, key: &str, value: &str, effect: &str) -> Tolerance {
        let taint = Taint {
            key: key.to_owned(),
            value: value.to_owned(),
            effect: effect.to_owned(),
        };
        taint.tolerance(&self.needs.tolerations)
    }

    /// The key of its PodGroup.
    pub fn group(&self) -> Option<Key> {
        let name = self
            .labels
            .get(POD_GROUP_LABEL)
            .filter(|name| !name.is_empty())?;
        Some(format!("{}/{name}", self.namespace()).into())
    }

    pub(crate) fn claims(&self) -> &[ClaimRef] {
        self.claims.as_deref().unwrap_or_default()
    }

    pub(crate) fn spec_id(&self) -> SpecId {
        SpecId {
            needs: Arc::as_ptr(&self.needs).addr(),
            footprint: Arc::as_ptr(&self.footprint).addr(),
        }
    }

    pub fn bulk(&self) -> Bulk {
        let requests = &self.footprint.requests;
        let devices = requests
            .real()
            .filter(|(name, _)| name.contains('/'))
            .map(|(_, amount)| amount);
        Bulk {
            priority: self.priority,
            devices: devices.fold(self.claims().len() as i64, i64::saturating_add),
            cpu: requests.get(CPU),
            memory: requests.get(MEMORY),
        }
    }

    /// Another pod like it.
    pub fn copy(&self, suffix: impl std::fmt::Display) -> Arc<Self> {
        Arc::new(Self {
            key: format!("{}#{suffix}", self.key).into(),
            claims: self
                .claims
                .as_ref()
                .map(|claims| claims.iter().map(ClaimRef::for_copy).collect()),
            ..self.clone()
        })
    }

    pub fn shape(&self) -> Shape {
        let claims = self.claims.as_deref().map_or(0, |claims| {
            let mut hasher = DefaultHasher::new();
            for claim in claims {
                claim.source().hash(&mut hasher);
            }
            hasher.finish()
        });

        Shape {
            claims,
            labels: Arc::as_ptr(&self.labels).addr(),
            spec: self.spec_id(),
            priority: self.priority,
        }
    }

    /// Whether placing another pod can give it a node that it could not have had before.
    pub fn may_follow_others(&self) -> bool {
        let mut terms = self.footprint.terms.iter();
        terms.any(|term| matches!(term.kind, TermKind::Required))
            || self.needs.spread.iter().any(Spread::is_hard)
    }

    /// The same for pods that differ only in their labels, as those of an Indexed Job do.
    pub fn unlabelled_shape(&self) -> Shape {
        Shape {
            labels: 0,
            ..self.shape()
        }
    }

    /// Whether other pods cannot tell the two apart.
    pub(crate) fn looks_same_to_others(&self, other: &Self) -> bool {
        (&self.labels, &self.footprint, self.terminating)
            == (&other.labels, &other.footprint, other.terminating)
    }
}
