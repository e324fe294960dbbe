//! The events that we record about pods, with kube-scheduler's reasons and actions.

use windlass_api::resources::PODS;
use windlass_placement::Pod;
use windlass_server::events::{Event, Recorder, Subject};

#[derive(Clone, Copy)]
pub enum PodEvent<'a> {
    Scheduled,
    BindStalled,
    FailedScheduling,
    WaitingForApproval,
    Preempted { profile: &'a str },
}

/// The event's source is the profile that decided, which for a victim is the preemptor's.
pub fn record(recorder: &Recorder, pod: &Pod, event: PodEvent<'_>, note: String) {
    let (reason, action) = match event {
        PodEvent::Scheduled => ("Scheduled", "Binding"),
        PodEvent::BindStalled => ("FailedScheduling", "Binding"),
        PodEvent::FailedScheduling => ("FailedScheduling", "Scheduling"),
        PodEvent::WaitingForApproval => ("WaitingForApproval", "Scheduling"),
        PodEvent::Preempted { .. } => ("Preempted", "Preempting"),
    };
    let profile = match event {
        PodEvent::Preempted { profile } => profile,
        _ => pod.scheduler(),
    };

    recorder.record(Event {
        subject: Subject {
            api_version: PODS.api_version,
            kind: PODS.kind,
            key: pod.key.clone(),
            uid: pod.uid.clone(),
        },
        warning: matches!(event, PodEvent::BindStalled | PodEvent::FailedScheduling),
        reason,
        action,
        note,
        source: profile.into(),
    });
}
