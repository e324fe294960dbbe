//! What the engine asks its caller to do.

use std::{sync::Arc, time::Duration};

use crate::{ApprovalEndpoint, ClaimPlan, Pod, plugins::external::Hooks};

pub struct Decision {
    pub pod: Arc<Pod>,
    pub outcome: Outcome,
}

pub enum Outcome {
    /// Room is reserved. Bind the pod, or hand the reservation back.
    Bind(Reservation),
    /// Room is reserved for a gang, this pod included. Bind none until all may be bound.
    BindGang {
        members: Vec<(Arc<Pod>, Reservation)>,
        /// How long they may hold the room before their binds begin.
        timeout: Option<Duration>,
    },
    /// It fits nowhere yet, or may not be placed.
    Wait {
        report: Report,
        /// Whether the report says something that the pod's status does not.
        is_news: bool,
        /// Pods to evict from the nominated node.
        victims: Vec<Arc<Pod>>,
    },
}

#[derive(Clone)]
pub struct ApprovalStep {
    pub timeout: Duration,
    pub endpoint: Option<Arc<ApprovalEndpoint>>,
}

/// A pod that would preempt, and for which an approval endpoint may give leave.
pub struct Question {
    pub endpoint: Arc<ApprovalEndpoint>,
    /// The node that would be cleared for it.
    pub node: Arc<str>,
}

/// The custom plugins at each point after a node is chosen.
pub struct Steps {
    pub reserve: Hooks,
    pub permit: Hooks,
    pub pre_bind: Hooks,
    pub bind: Hooks,
}

#[derive(Clone)]
pub struct Reservation {
    pub node: Arc<str>,
    /// These are to be written, and to take effect, before the pod is bound.
    pub claims: Vec<ClaimPlan>,
    /// How long the claims may take.
    pub claim_timeout: Duration,
    /// It is `None` if the pod needs no approval.
    pub approval: Option<ApprovalStep>,
    /// It is `None` if the pod's profile has no custom plugin.
    pub hooks: Option<Arc<Steps>>,
    /// Tells it from a later reservation for a pod of the same name.
    pub(crate) serial: u64,
}

/// What a waiting pod's status should say.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// Node autoscalers act on `Unschedulable`, and on no other.
    pub reason: &'static str,
    pub message: Arc<str>,
    pub nominated: Option<Arc<str>>,
}
