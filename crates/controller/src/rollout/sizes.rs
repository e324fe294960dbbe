//! Moves the sizes of revisions within the bounds of surge and availability. Pure.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use windlass_api::v1alpha1::{RolloutSpec, StrategyType};

use super::observed::Revision;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub desired: i64,
    /// The most pods that may exist, which includes the surge.
    pub most: i64,
    pub least_available: i64,
}

impl Bounds {
    pub fn of(spec: &RolloutSpec) -> Self {
        match spec.strategy.r#type {
            StrategyType::Recreate => Self::exactly(spec.replicas.into()),
            _ => Self::rolling(spec),
        }
    }

    fn exactly(desired: i64) -> Self {
        Self {
            desired,
            most: desired,
            least_available: desired,
        }
    }

    /// The bounds that `strategy.rollingUpdate` gives, whatever the strategy is.
    pub fn rolling(spec: &RolloutSpec) -> Self {
        let desired = i64::from(spec.replicas);
        if desired == 0 {
            return Self::exactly(0);
        }

        let count = |bound: &IntOrString, rounding: i64| match bound {
            IntOrString::Int(count) => i64::from(*count),
            IntOrString::String(text) => {
                let percent = text
                    .trim_end_matches('%')
                    .parse::<u32>()
                    .map_or(0, i64::from);
                (desired * percent + rounding) / 100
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

    /// How many pods may still be added.
    pub fn room(self, revisions: &[Revision]) -> i64 {
        let taken: i64 = revisions
            .iter()
            .map(|revision| revision.replicas.max(revision.pods))
            .sum();
        (self.most - taken).max(0)
    }
}

/// One step towards `goals`: growing if there is room, and otherwise shrinking as far as is safe.
/// While pods of `leading` are not available, no others are given up for them.
pub fn approach(
    sizes: &mut [i64],
    goals: &[i64],
    revisions: &[Revision],
    leading: usize,
    bounds: Bounds,
) {
    let mut room = bounds.room(revisions);
    let mut has_grown = false;
    for index in [leading].into_iter().chain(0..sizes.len()) {
        let growth = (goals[index] - sizes[index]).clamp(0, room);
        sizes[index] += growth;
        room -= growth;
        has_grown |= growth > 0;
    }
    if has_grown {
        return;
    }

    let unready = (sizes[leading].min(goals[leading]) - revisions[leading].serving()).max(0);
    let mut spare = sizes.iter().sum::<i64>() - unready - bounds.least_available;
    let mut surplus = revisions.iter().map(Revision::serving).sum::<i64>() - bounds.least_available;

    // Unavailable pods go first: they serve nobody, and would block the surge for ever.
    for (index, size) in sizes.iter_mut().enumerate() {
        let cut = (*size - goals[index].max(revisions[index].serving()))
            .min(spare)
            .max(0);
        *size -= cut;
        spare -= cut;
    }

    for (size, goal) in sizes.iter_mut().zip(goals) {
        let cut = (*size - goal).min(surplus).min(spare).max(0);
        *size -= cut;
        surplus -= cut;
        spare -= cut;
    }
}

/// Follows a change of `replicas` without moving the update on: the revisions keep their shares.
pub fn rescale(sizes: &mut [i64], revisions: &[Revision], current: Option<usize>, bounds: Bounds) {
    let mut active: Vec<usize> = (0..sizes.len()).filter(|index| sizes[*index] > 0).collect();
    let is_complete = |index: &usize| {
        sizes[*index] == bounds.desired && revisions[*index].serving() == bounds.desired
    };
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

    let total: i64 = sizes.iter().sum();
    let mut left = bounds.most - total;
    // The largest first; among equals, the newer gains first and the older loses first.
    let direction = left.signum();
    active.sort_by_key(|index| (-sizes[*index], -direction * *index as i64));
    for &index in &active {
        let before = revisions[index]
            .sized_for
            .map_or(total, |(_, most)| most)
            .max(1);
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
