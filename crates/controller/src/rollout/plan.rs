//! From stored progress to writes, for every strategy and phase. Pure.

use windlass_api::v1alpha1::StrategyType;

use super::{
    action::Action,
    by_count,
    course::Course,
    letting_go,
    observed::{Revision, Rollout, Situation},
    record, rolling,
    sizes::Bounds,
    traffic::Traffic,
};

/// What a strategy wants.
#[derive(Default)]
struct Layout<'a> {
    /// What must happen before any revision is resized.
    first: Vec<Action<'a>>,
    sizes: Vec<i64>,
    /// The changes of traffic whose pods are there.
    moves: Vec<Action<'a>>,
    /// Whether a new revision is made with as many pods as the surge allows.
    may_start_full: bool,
}

pub fn plan(situation: Situation<'_>) -> Vec<Action<'_>> {
    let Situation {
        rollout, revisions, ..
    } = situation;
    let records = record::outdated(rollout, revisions);
    let write = |(revision, record)| Action::Record {
        revision,
        record: Box::new(record),
    };
    if records
        .iter()
        .any(|(revision, record)| record::is_urgent(rollout, revision, record))
    {
        return records.into_iter().map(write).collect();
    }

    let current = rollout.current(revisions);
    let others = revisions
        .iter()
        .enumerate()
        .filter(|(index, _)| Some(*index) != current);
    let others = Vec::from_iter(others.map(|(_, revision)| revision));
    let next_number = others
        .iter()
        .map(|revision| revision.number)
        .max()
        .unwrap_or(0)
        + 1;
    let layout = layout(situation, current);

    let mut actions = layout.first;
    actions.extend(resize(situation, &layout.sizes, current, next_number));
    actions.extend(layout.moves);
    // This comes last, since a template that is refused must not keep the running revisions from
    // being scaled. No old pod goes before the API server has accepted the new ReplicaSet.
    if current.is_none() && !rollout.spec.paused {
        let bounds = Bounds::of(&rollout.spec);
        let replicas = if layout.may_start_full {
            bounds.room(revisions).min(bounds.desired)
        } else {
            0
        };
        actions.push(Action::Create {
            replicas,
            number: next_number,
        });
    }
    actions.extend(records.into_iter().map(write));

    if actions.is_empty()
        && (rollout.spec.paused || others.iter().all(|revision| revision.replicas == 0))
    {
        return prune(rollout, others);
    }
    actions
}

fn layout(situation: Situation<'_>, current: Option<usize>) -> Layout<'_> {
    let Situation {
        rollout,
        revisions,
        routing,
    } = situation;
    let Some(course) = Course::of(rollout, revisions) else {
        let may_start_full = !rollout.has_lost_stable(revisions) || rollout.has_stable_template();
        return Layout {
            may_start_full,
            ..Layout::default()
        };
    };
    if let Some(traffic) = Traffic::of(situation, course) {
        return Layout {
            sizes: traffic.sizes(),
            moves: traffic.moves(),
            ..Layout::default()
        };
    }

    let moves = letting_go::of_routes(routing);
    if !routing.former_services.is_empty() {
        let first = letting_go::of_services(situation, course, course.stable);
        let is_widening = first
            .iter()
            .any(|action| matches!(action, Action::Widen { .. }));
        let sizes = if is_widening {
            Vec::new()
        } else {
            letting_go::sizes(situation, course)
        };
        return Layout {
            first,
            sizes,
            moves,
            ..Layout::default()
        };
    }
    if rollout.has_steps() {
        return Layout {
            sizes: by_count::sizes(situation, course),
            moves,
            ..Layout::default()
        };
    }

    let rolling = rolling::sizes(situation, current);
    let is_gradual = rollout.spec.strategy.r#type == StrategyType::RollingUpdate;
    let awaited = if rolling.awaited.is_empty() {
        Vec::new()
    } else {
        vec![Action::AwaitGone(rolling.awaited)]
    };
    Layout {
        first: awaited,
        sizes: rolling.sizes,
        moves,
        may_start_full: is_gradual && rolling.has_room_for_new,
    }
}

/// Shrinking goes first, so that the total never passes the surge on the way.
fn resize<'a>(
    situation: Situation<'a>,
    sizes: &[i64],
    current: Option<usize>,
    next_number: i64,
) -> Vec<Action<'a>> {
    let rollout = situation.rollout;
    let bounds = Bounds::of(&rollout.spec);
    let cause = &rollout.metadata.annotations.change_cause;

    let mut updates = Vec::new();
    for (index, (revision, &replicas)) in situation.revisions.iter().zip(sizes).enumerate() {
        let is_current = Some(index) == current;
        let number = if is_current {
            revision.number.max(next_number)
        } else {
            revision.number
        };
        let has_old_bounds =
            replicas > 0 && revision.sized_for != Some((bounds.desired, bounds.most));
        let has_old_min_ready =
            revision.min_ready_seconds != i64::from(rollout.spec.min_ready_seconds);
        let has_old_cause = cause.is_some() && *cause != revision.metadata.annotations.change_cause;
        let is_outdated = has_old_bounds || (is_current && (has_old_min_ready || has_old_cause));

        if is_outdated || replicas != revision.replicas || number != revision.number {
            updates.push((
                replicas - revision.replicas,
                Action::Update {
                    revision,
                    replicas,
                    number,
                },
            ));
        }
    }

    updates.sort_by_key(|(growth, _)| *growth);
    updates.into_iter().map(|(_, action)| action).collect()
}

/// Deletes the oldest revisions beyond the limit. With steps, the way back is the last to go.
fn prune<'a>(rollout: &Rollout, mut history: Vec<&'a Revision>) -> Vec<Action<'a>> {
    let status = &rollout.status;
    let limit = usize::try_from(rollout.spec.revision_history_limit).unwrap_or(0);
    let is_way_back = |name: &str| rollout.has_steps() && name == status.previous_replica_set;
    let is_in_use = |name: &str| {
        name == status.stable_replica_set
            || status
                .update
                .as_ref()
                .is_some_and(|update| update.replica_set == name)
            || status
                .routed
                .iter()
                .any(|routed| routed.replica_set == name)
    };

    history.sort_by_key(|revision| (is_way_back(&revision.metadata.name), revision.number));
    history.truncate(history.len().saturating_sub(limit));
    history.retain(|revision| revision.is_empty() && !is_in_use(&revision.metadata.name));
    history.into_iter().map(Action::Delete).collect()
}
