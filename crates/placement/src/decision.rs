//! What the engine asks its caller to do.

use std::{sync::Arc, time::Duration};

use crate::{
    approval::{ApprovalEndpoint, ApprovalStep},
    cluster::{Allocated, ObjectEdit},
    custom::Steps,
    model::pod::Pod,
};

pub struct Decision {
    pub pod: Arc<Pod>,
    pub outcome: Outcome,
}

pub enum Outcome {
    /// Room is reserved. Bind the pod, or hand the reservation back.
    Bind(Reservation),
    /// Room is reserved for a gang, this pod included. Bind none until all may be bound.
    BindGang {
        members: Vec<ReservedPod>,
        /// How long they may hold the room before their binds begin.
        timeout: Option<Duration>,
    },
    /// This pod has been preempted, and its gang is evicted whole. Evict these, its other members.
    EvictGang(Vec<Arc<Pod>>),
    /// It fits nowhere yet, or may not be placed.
    Wait {
        report: Report,
        /// Whether the report says something that the pod's status does not.
        is_news: bool,
        /// Pods to evict from the nominated node.
        victims: Vec<Arc<Pod>>,
        /// These free what an earlier attempt has left with the pod.
        clean_up: Vec<ObjectEdit>,
    },
}

/// A pod that would preempt, and for which an approval endpoint may give leave.
pub struct Question {
    pub endpoint: Arc<ApprovalEndpoint>,
    /// The node that would be cleared for it.
    pub node: Arc<str>,
}

#[derive(Clone)]
pub struct Reservation {
    pub node: Arc<str>,
    /// These are to be written, and to take effect, before the pod is bound.
    pub allocations: Vec<Allocated>,
    /// It is `None` if the pod needs no approval.
    pub approval: Option<ApprovalStep>,
    /// It is `None` if the pod's profile has no custom plugin.
    pub hooks: Option<Arc<Steps>>,
    /// The plugin that is said to have failed if the Binding is refused.
    pub binder: &'static str,
    /// Tells it from a later reservation for a pod of the same name.
    pub(crate) serial: u64,
}

pub struct ReservedPod {
    pub pod: Arc<Pod>,
    pub reservation: Reservation,
}

/// Why a reservation has come to nothing.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ReservationLost {
    #[error("the pod has been deleted, or bound by someone else")]
    PodGone,
    #[error("its room has gone to a pod of higher priority")]
    Preempted,
    #[error("its node has been deleted")]
    NodeGone,
    #[error("{node} no longer passes {plugin}")]
    NodeRejected {
        node: Arc<str>,
        plugin: &'static str,
    },
    #[error("{message}")]
    PodRejected { message: String },
}

/// What a waiting pod's status should say.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// Node autoscalers act on `Unschedulable`, and on no other.
    pub reason: &'static str,
    pub message: Arc<str>,
    pub nominated: Option<Arc<str>>,
}
