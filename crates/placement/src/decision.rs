//! What the engine asks its caller to do.

use std::{sync::Arc, time::Duration};

use crate::{ClaimPlan, Pod};

#[derive(Debug)]
pub struct Decision {
    pub pod: Arc<Pod>,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub enum Outcome {
    /// Room is reserved. Bind the pod, or hand the reservation back.
    Bind(Reservation),
    /// It fits nowhere yet.
    Wait {
        report: Report,
        /// Whether the report says something that the pod's status does not.
        is_news: bool,
        /// Pods to evict from the nominated node.
        victims: Vec<Arc<Pod>>,
    },
}

#[derive(Clone, Debug)]
pub struct Reservation {
    pub node: Arc<str>,
    /// To be written, and to take effect, before the pod is bound.
    pub claims: Vec<ClaimPlan>,
    /// How long the claims may take.
    pub claim_timeout: Duration,
    /// Tells it from a later reservation for a pod of the same name.
    pub(crate) serial: u64,
}

/// What a waiting pod's status should say.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub message: Arc<str>,
    pub nominated: Option<Arc<str>>,
}
