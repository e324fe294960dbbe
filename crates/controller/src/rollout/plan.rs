//! From stored progress to writes, for every strategy and phase. Pure.

use super::{action::Action, history::prune, layout, observed::Situation, record, sizes::Bounds};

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
    let last_number = others.iter().map(|revision| revision.number).max();
    let next_number = last_number.unwrap_or(0) + 1;
    let layout = layout::of(situation, current);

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
