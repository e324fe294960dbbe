//! How many pods each revision should have next. Pure.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use windlass_api::v1alpha1::{RolloutSpec, StrategyType};

use super::observed::{Revision, Rollout};

/// In the order in which they must happen; one that fails stops the rest.
#[derive(Debug)]
pub enum Action<'a> {
    /// Go on only if no pod of these revisions still runs, terminating ones included.
    AwaitGone(Vec<&'a Revision>),
    Create {
        replicas: i64,
        number: i64,
    },
    Update {
        revision: &'a Revision,
        replicas: i64,
        number: i64,
    },
    Delete(&'a Revision),
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub desired: i64,
    /// With the surge.
    pub most: i64,
    pub least_available: i64,
}

impl Bounds {
    pub fn of(spec: &RolloutSpec) -> Self {
        let desired = i64::from(spec.replicas);
        if spec.strategy.r#type == StrategyType::Recreate || desired == 0 {
            return Self { desired, most: desired, least_available: desired };
        }
        let count = |bound: &IntOrString, rounding: i64| match bound {
            IntOrString::Int(count) => i64::from(*count),
            IntOrString::String(text) => {
                (desired * text.trim_end_matches('%').parse::<u32>().map_or(0, i64::from) + rounding) / 100
            }
        };
        let limits = &spec.strategy.rolling_update;
        let surge = count(&limits.max_surge, 99);
        // Rounding must not leave an update with no room to move.
        let unavailable = count(&limits.max_unavailable, 0).max(i64::from(surge == 0));
        Self {
            desired,
            most: (desired + surge).min(i32::MAX.into()),
            least_available: (desired - unavailable).max(0),
        }
    }
}

/// `revisions` are the oldest first.
pub fn plan<'a>(rollout: &Rollout, revisions: &'a [Revision]) -> Vec<Action<'a>> {
    if rollout.metadata.deletion_timestamp.is_some() {
        return Vec::new();
    }
    let (spec, bounds, current) = (&rollout.spec, Bounds::of(&rollout.spec), rollout.current(revisions));
    let old =
        || revisions.iter().enumerate().filter(move |(index, _)| Some(*index) != current).map(|(_, own)| own);
    let next_number = old().map(|own| own.number).max().unwrap_or(0) + 1;
    let was_rescaled = revisions
        .iter()
        .any(|own| own.replicas > 0 && own.sized_for.is_some_and(|(then, _)| then != bounds.desired));
    let mut sizes: Vec<i64> = revisions.iter().map(|own| own.replicas).collect();
    let (mut actions, mut new_size) = (Vec::new(), None);
    if spec.paused || was_rescaled {
        rescale(&mut sizes, revisions, current, bounds);
    } else if spec.strategy.r#type == StrategyType::RollingUpdate {
        new_size = Some(roll(&mut sizes, revisions, current, bounds));
    } else if old().all(|own| own.replicas == 0 && own.pods == 0 && own.is_observed) {
        if bounds.desired > 0 && current.is_none_or(|index| sizes[index] == 0) && old().next().is_some() {
            actions.push(Action::AwaitGone(old().collect()));
        }
        new_size = Some(bounds.desired);
    } else {
        (0..sizes.len()).filter(|index| Some(*index) != current).for_each(|index| sizes[index] = 0);
    }
    match (current, new_size) {
        (Some(index), Some(size)) => sizes[index] = size,
        (None, Some(replicas)) => actions.push(Action::Create { replicas, number: next_number }),
        (_, None) => {}
    }

    let mut updates = Vec::new();
    for (index, (revision, &replicas)) in revisions.iter().zip(&sizes).enumerate() {
        let is_current = Some(index) == current;
        let number = if is_current { revision.number.max(next_number) } else { revision.number };
        let is_outdated = replicas > 0 && revision.sized_for != Some((bounds.desired, bounds.most))
            || is_current && revision.min_ready_seconds != i64::from(spec.min_ready_seconds);
        if is_outdated || (replicas, number) != (revision.replicas, revision.number) {
            updates.push((replicas - revision.replicas, Action::Update { revision, replicas, number }));
        }
    }
    // Shrinking goes first, so that the total never passes the surge on the way.
    updates.sort_by_key(|(growth, _)| *growth);
    actions.extend(updates.into_iter().map(|(_, action)| action));

    let is_settled = spec.paused || current.is_some() && old().all(|own| own.replicas == 0);
    if actions.is_empty() && is_settled {
        let mut history: Vec<&Revision> = old().collect();
        history.sort_by_key(|own| own.number);
        history.truncate(
            history.len().saturating_sub(usize::try_from(spec.revision_history_limit).unwrap_or(0)),
        );
        actions.extend(
            history
                .into_iter()
                .filter(|own| own.replicas == 0 && own.pods == 0 && own.is_observed)
                .map(Action::Delete),
        );
    }
    actions
}

/// One step of a rolling update. Shrinks the old revisions in `sizes`, and returns the new one's size.
fn roll(sizes: &mut [i64], revisions: &[Revision], current: Option<usize>, bounds: Bounds) -> i64 {
    let size = current.map_or(0, |index| sizes[index]);
    let existing: i64 = revisions.iter().map(|own| own.replicas.max(own.pods)).sum();
    let grown = (size + (bounds.most - existing).max(0)).min(bounds.desired);
    // Old pods go only once the new ReplicaSet is known to be acceptable.
    let Some(current) = current.filter(|_| grown == size) else { return grown };
    let old = || (0..revisions.len()).filter(|index| *index != current);
    let unready_new = size - revisions[current].serving();
    let mut spare = sizes.iter().sum::<i64>() - unready_new - bounds.least_available;
    let mut surplus = revisions.iter().map(Revision::serving).sum::<i64>() - bounds.least_available;
    // Unavailable pods go first: they serve nobody, and would block the surge for ever.
    for index in old() {
        let cut = (sizes[index] - revisions[index].serving()).min(spare).max(0);
        sizes[index] -= cut;
        spare -= cut;
    }
    for index in old() {
        let cut = sizes[index].min(surplus).min(spare).max(0);
        sizes[index] -= cut;
        surplus -= cut;
        spare -= cut;
    }
    size
}

/// Follows a change of `replicas` without moving the update on: the revisions keep their shares.
fn rescale(sizes: &mut [i64], revisions: &[Revision], current: Option<usize>, bounds: Bounds) {
    let mut active: Vec<usize> = (0..sizes.len()).filter(|index| sizes[*index] > 0).collect();
    let is_complete =
        |index: &usize| sizes[*index] == bounds.desired && revisions[*index].serving() == bounds.desired;
    let only = match active[..] {
        [] => current.or_else(|| (0..sizes.len()).max_by_key(|index| revisions[*index].number)),
        [only] => Some(only),
        _ => current.filter(is_complete),
    };
    if let Some(only) = only {
        sizes.fill(0);
        sizes[only] = bounds.desired;
        return;
    }
    let mut left = bounds.most - sizes.iter().sum::<i64>();
    // The largest first; among equals, the newer gains first and the older loses first.
    let direction = left.signum();
    active.sort_by_key(|index| (-sizes[*index], -direction * *index as i64));
    let total: i64 = sizes.iter().sum();
    for &index in &active {
        let before = revisions[index].sized_for.map_or(total, |(_, most)| most).max(1);
        let share = (sizes[index] * bounds.most + before / 2) / before;
        let change = (share - sizes[index]).clamp(left.min(0), left.max(0));
        sizes[index] += change;
        left -= change;
    }
    for index in active {
        let change = left.max(-sizes[index]);
        sizes[index] += change;
        left -= change;
    }
}
