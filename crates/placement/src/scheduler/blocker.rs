//! What keeps a pod waiting although the nodes would take it.

use serde::Serialize;

/// What keeps a pod from running, other than the nodes as they are.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Blocker {
    pub reason: BlockerReason,
    /// The object in the way, as `namespace/name`, or the name of a Queue.
    pub name: String,
    /// It says what is in the way, and what can be done.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum BlockerReason {
    /// The room is kept for a gang that has waited long, or has started.
    HeldGang,
    /// The room goes to a pod or a gang that is ahead in the queue, or has preempted for it.
    EarlierPod,
    Quota,
    Approval,
    QueueLimit,
}
