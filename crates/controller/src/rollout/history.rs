//! Which old revisions are deleted. Pure.

use super::{
    action::Action,
    observed::{Revision, Rollout},
};

/// Deletes the oldest revisions beyond the limit. With steps, the way back is the last to go.
pub fn prune<'a>(rollout: &Rollout, mut history: Vec<&'a Revision>) -> Vec<Action<'a>> {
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
