//! The events that a change of status is worth. Pure.

use windlass_api::{condition::Condition, v1alpha1::RolloutStatus};

use super::{
    observed::Rollout,
    status::{
        ABORTED, CONFLICT, FAILED_OVER, MISROUTED, PROGRESSING, REFUSED, STABLE_LOST, STALLED,
    },
};
use crate::event::Event;

pub fn since(stored: &Rollout, after: &RolloutStatus) -> Vec<Event> {
    let before = &stored.status;
    let changed = |kind: &str| {
        let is_new = |now: &&Condition| {
            before
                .conditions
                .get(kind)
                .is_none_or(|then| then.reason != now.reason)
        };
        after.conditions.get(kind).filter(is_new)
    };
    let mut news = Vec::new();

    if let Some(progressing) = changed(PROGRESSING)
        && let Some(reason) = [STALLED, REFUSED, ABORTED, MISROUTED, STABLE_LOST]
            .into_iter()
            .find(|bad| *bad == progressing.reason)
    {
        news.push(Event::warning(reason, progressing.message.clone()));
    }
    for reason in [CONFLICT, FAILED_OVER] {
        news.extend(
            changed(reason).map(|condition| Event::warning(reason, condition.message.clone())),
        );
    }

    if let (Some(old), Some(new)) = (&before.update, &after.update)
        && old.replica_set == new.replica_set
    {
        let kept = new
            .steps
            .iter()
            .skip(new.done())
            .filter(|step| step.removed && !old.steps.contains(step));
        news.extend(kept.map(|step| Event::warning("GateKept", format!("the update will {step}"))));
        if let Some(step) = old.present_step()
            && old.steps == new.steps
            && old.step < new.step
        {
            news.push(Event::normal("StepCompleted", step.to_string()));
        }
    }

    let is_promoted = before
        .update
        .as_ref()
        .is_some_and(|update| update.replica_set == after.stable_replica_set);
    if stored.has_steps() && is_promoted {
        let note = format!("{} is the stable revision", after.stable_replica_set);
        news.push(Event::normal("Promoted", note));
    }
    news
}
