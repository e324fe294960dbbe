//! Prints the answer about one pod for people.

use windlass_placement::{Blocker, BlockerReason, Explanation, QueuePlace, Remedy};

use super::{answer::Answer, node_pools::Decline};
use crate::{
    explain,
    terminal::{BAD, BOLD, DOUBTFUL, FAINT, GOOD, PLAIN, Page},
};

pub fn show(page: &mut Page, answer: &Answer) {
    show_headline(page, answer);
    for line in &answer.status {
        page.note(FAINT, "status", line);
    }
    if let Some(blocker) = &answer.blocker {
        page.note(BAD, "blocked", &blocker.message);
    }
    if let Some(place) = &answer.queue {
        page.note(PLAIN, "queue", &describe_place(place));
    }
    if let Some(placement) = &answer.placement {
        show_placement(page, placement, &answer.status);
    }

    for (index, Remedy { node, changes }) in answer.remedies.iter().enumerate() {
        let label = if index == 0 { "to fit" } else { "or" };
        page.note(
            GOOD,
            label,
            &format!("{}, for {node}", changes.join(" and ")),
        );
    }
    for Decline { name, message } in &answer.node_pools {
        let text = format!("{name} will not grow for it: {message}");
        page.note(BAD, "pool", &text);
    }

    for sidecar in &answer.sidecars {
        let containers = sidecar.containers.join(", ");
        let text = format!("[{}] {containers}: {}", sidecar.template, sidecar.reason);
        page.note(GOOD, "sidecar", &text);
    }
    for change in &answer.changes {
        page.note(GOOD, "changed", &change.to_string());
    }
    for what in &answer.not_checked {
        page.note(DOUBTFUL, "unknown", &format!("not checked: {what}"));
    }
}

fn show_headline(page: &mut Page, answer: &Answer) {
    let (style, headline) = match &answer.placement {
        None if let Some(node) = &answer.node => (GOOD, format!("on {node}")),
        None if answer.is_waiting => (BAD, "Pending".to_owned()),
        None => (BAD, "ended without a node".to_owned()),
        Some(_) if let Some(blocker) = &answer.blocker => {
            (BAD, format!("Pending, because {}", cause(blocker)))
        }
        Some(placement) if let Some(node) = &placement.node => {
            (DOUBTFUL, format!("Pending, though it fits {node} now"))
        }
        Some(placement) if let Some(node) = &placement.nominated_node => {
            (DOUBTFUL, format!("Pending, and fits {node} by preemption"))
        }
        Some(_) => (BAD, "Pending, and fits on no node".to_owned()),
    };
    page.add(&[
        (BOLD, &format!("{}: ", answer.object)),
        (style.bold(), &headline),
    ]);
}

fn cause(blocker: &Blocker) -> String {
    let name = &blocker.name;
    match blocker.reason {
        BlockerReason::HeldGang => format!("its room is held for the PodGroup {name}"),
        BlockerReason::EarlierPod => format!("its room goes to {name}"),
        BlockerReason::Quota => format!("the ResourceQuota {name} blocks its gang"),
        BlockerReason::Approval => "an approval is missing".to_owned(),
        BlockerReason::QueueLimit => format!("the Queue {name} is at its limit"),
    }
}

fn describe_place(place: &QueuePlace) -> String {
    let line = match &place.name {
        Some(name) => format!("in {name}"),
        None => "among the pods in no Queue".to_owned(),
    };
    let others = match place.queues_ahead {
        0 => String::new(),
        1 => ", behind 1 other Queue".to_owned(),
        count => format!(", behind {count} other Queues"),
    };
    format!(
        "number {} of {} {line}{others}; it waits for {}",
        place.position, place.waiting, place.waits_for
    )
}

fn show_placement(page: &mut Page, placement: &Explanation, status: &[String]) {
    if let Some(message) = &placement.message
        && !status.iter().any(|line| line.ends_with(message))
    {
        page.note(BAD, "now", message);
    }
    for warning in &placement.warnings {
        page.note(DOUBTFUL, "warning", &warning.to_string());
    }
    for victim in &placement.victims {
        page.note(DOUBTFUL, "evicts", victim);
    }
    for device in &placement.devices {
        page.note(PLAIN, "device", device);
    }
    explain::text::show_nodes(page, &placement.nodes);
}
