//! A pool's counts and its Ready condition.

use jiff::Timestamp;
use windlass_api::{
    condition::{Observation, READY},
    v1alpha1::{DeclinedPods, MachinePhase as Phase, NodePoolStatus},
};

use super::Pool;

const HOLDING: &str = "TooManyFailures";
pub const RESIZING: &str = "Resizing";

/// Whether the last report found so many failing machines that the pool holds still.
pub fn is_holding(status: &NodePoolStatus) -> bool {
    status
        .conditions
        .get(READY)
        .is_some_and(|ready| ready.reason == HOLDING)
}

pub fn describe_declined(declined: &DeclinedPods) -> String {
    let DeclinedPods {
        pod, gang, message, ..
    } = declined;
    match gang {
        Some(gang) => format!("no machine is added for the gang {gang}: {message}"),
        None => format!("no machine is added for the pod {pod}: {message}"),
    }
}

pub fn report(pool: &mut Pool, outage: Option<&str>, now: Timestamp) {
    let generation = pool.metadata.generation;
    let status = &mut pool.status;
    let ready = status
        .machines
        .iter()
        .filter(|machine| machine.phase == Phase::Ready);
    status.ready_nodes = ready.count() as i32;
    status.nodes = status.machines.len() as i32;
    status.observed_generation = generation;

    let at = Observation { generation, now };
    let conditions = &mut status.conditions;
    if let Some(message) = outage {
        conditions.set(at, READY, false, HOLDING, message);
    } else if let Some(backoff) = &status.backoff {
        conditions.set(at, READY, false, &backoff.reason, backoff.message.clone());
    } else if let Some(stranded) = status.stranded.iter().find(|entry| now < entry.until) {
        let advice =
            "compare spec.template with the real Node, and run `kubectl windlass why` on the pod";
        let message = format!(
            "the pod {} did not land on the machine that was added for it; {advice}",
            stranded.pod
        );
        conditions.set(at, READY, false, "PodDidNotLand", message);
    } else if status.ready_nodes < status.nodes {
        let message = format!(
            "{} of {} machines are Ready nodes",
            status.ready_nodes, status.nodes
        );
        conditions.set(at, READY, false, RESIZING, message);
    } else {
        let declined = status.declined.first().map(describe_declined);
        let reason = if status.nodes >= pool.spec.max_nodes {
            "AtMaxNodes"
        } else if declined.is_some() {
            "CannotGrow"
        } else {
            "Steady"
        };
        conditions.set(at, READY, true, reason, declined.unwrap_or_default());
    }
}
