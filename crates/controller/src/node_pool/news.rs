//! A pool's events.

use std::collections::HashMap;

use windlass_api::{
    condition::{READY, Truth},
    v1alpha1::{DeclinedPods, MachinePhase as Phase, NodePoolStatus},
};

use super::plan::RESIZING;

pub fn declined(
    DeclinedPods {
        pod, gang, message, ..
    }: &DeclinedPods,
) -> String {
    match gang {
        Some(gang) => format!("no machine is added for the gang {gang}: {message}"),
        None => format!("no machine is added for the pod {pod}: {message}"),
    }
}

/// The events that a change of status is worth: whether each is a warning, its reason and its note.
pub fn between(
    before: &NodePoolStatus,
    after: &NodePoolStatus,
) -> Vec<(bool, &'static str, String)> {
    let mut news = Vec::new();
    if let Some(last) = after
        .machines
        .last()
        .filter(|_| after.requests > before.requests)
    {
        let cause = if last.for_pod.is_empty() {
            String::new()
        } else {
            format!(", for pods such as {}", last.for_pod)
        };
        news.push((
            false,
            "Growing",
            format!(
                "asking for {} more{cause}",
                after.requests - before.requests
            ),
        ));
    }
    let earlier =
        HashMap::<&str, Phase>::from_iter(before.machines.iter().map(|own| (&*own.id, own.phase)));
    for machine in after.machines.iter().filter(|own| !own.id.is_empty()) {
        let (is_warning, reason) = match (earlier.get(&*machine.id), machine.phase) {
            (was, phase) if was == Some(&phase) => continue,
            (_, Phase::Draining) => (false, "Draining"),
            (Some(Phase::Draining), Phase::Ready) => (true, "DrainUndone"),
            (was, Phase::Deleting) => (was != Some(&Phase::Draining), "DeletingMachine"),
            (_, Phase::Gone) => (true, "MachineGone"),
            _ => continue,
        };
        news.push((
            is_warning,
            reason,
            format!(
                "{}: {}",
                if machine.node.is_empty() {
                    &machine.id
                } else {
                    &machine.node
                },
                machine.message
            ),
        ));
    }
    let problem = after
        .conditions
        .get(READY)
        .filter(|own| own.status == Truth::False && own.reason != RESIZING);
    let is_new = |own: &&windlass_api::condition::Condition| {
        before
            .conditions
            .get(READY)
            .is_none_or(|old| old.reason != own.reason)
    };
    news.extend(
        problem
            .filter(is_new)
            .map(|own| (true, "CannotGrow", own.message.clone())),
    );

    let is_known = |now: &DeclinedPods| {
        before
            .declined
            .iter()
            .any(|then| then.owner == now.owner && then.gang == now.gang)
    };
    // While the pool is in trouble, that has had its event.
    if problem.is_none() {
        news.extend(
            after
                .declined
                .iter()
                .filter(|pods| !is_known(pods))
                .map(|pods| (true, "CannotGrow", declined(pods))),
        );
    }
    news
}
