//! The events that a change of status is worth. Pure.

use windlass_api::{condition::Condition, v1alpha1::RolloutStatus};

use super::{
    observed::Rollout,
    status::{
        ABORTED, CONFLICT, FAILED_OVER, MISROUTED, PROGRESSING, REFUSED, STABLE_LOST, STALLED,
    },
};

pub struct News {
    pub is_warning: bool,
    pub reason: &'static str,
    pub note: String,
}

pub fn since(stored: &Rollout, after: &RolloutStatus) -> Vec<News> {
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
        news.push(News {
            is_warning: true,
            reason,
            note: progressing.message.clone(),
        });
    }
    for reason in [CONFLICT, FAILED_OVER] {
        news.extend(changed(reason).map(|condition| News {
            is_warning: true,
            reason,
            note: condition.message.clone(),
        }));
    }

    if let (Some(old), Some(new)) = (&before.update, &after.update)
        && old.replica_set == new.replica_set
    {
        let kept = new
            .steps
            .iter()
            .skip(new.done())
            .filter(|step| step.removed && !old.steps.contains(step));
        news.extend(kept.map(|step| News {
            is_warning: true,
            reason: "GateKept",
            note: format!("the update will {step}"),
        }));
        if let Some(step) = old.present_step()
            && old.steps == new.steps
            && old.step < new.step
        {
            news.push(News {
                is_warning: false,
                reason: "StepCompleted",
                note: step.to_string(),
            });
        }
    }

    let is_promoted = before
        .update
        .as_ref()
        .is_some_and(|update| update.replica_set == after.stable_replica_set);
    if stored.has_steps() && is_promoted {
        let note = format!("{} is the stable revision", after.stable_replica_set);
        news.push(News {
            is_warning: false,
            reason: "Promoted",
            note,
        });
    }
    news
}
