//! Keeps on the ReplicaSets what a Rollout must not lose with its status. Pure.
//!
//! The status leads. Its record is written before anything acts on it, so a restore can put an
//! update back by a step, and never forward.

use windlass_api::v1alpha1::{RolloutStatus, Update};

use super::observed::{Record, Revision, Rollout, position};

/// Fills in a status that names no stable revision.
pub fn restore(status: &mut RolloutStatus, revisions: &[Revision]) {
    if position(revisions, &status.stable_replica_set).is_some() {
        return;
    }
    let mut promoted = Vec::from_iter(
        revisions
            .iter()
            .filter(|revision| revision.record.promotion.is_some()),
    );
    promoted.sort_by_key(|revision| revision.record.promotion);
    let Some(stable) = promoted.pop() else { return };

    if status.stable_replica_set.is_empty() {
        status.claims = stable.record.claims.clone();
        status.update = revisions
            .iter()
            .find_map(|revision| revision.record.update.clone());
    }
    status.stable_replica_set.clone_from(&stable.metadata.name);
    status.stable_template_hash.clone_from(&stable.source);
    status.previous_replica_set = promoted
        .pop()
        .map(|previous| previous.metadata.name.clone())
        .unwrap_or_default();
}

/// Samples come too often to be recorded. After a restore, the present check starts again.
fn without_samples(update: &Update) -> Update {
    let mut update = Update {
        checks: Vec::new(),
        ..update.clone()
    };
    for background in &mut update.background_checks {
        background.passing = false;
        background.result = None;
    }
    update
}

fn wanted(revision: &Revision, rollout: &Rollout, revisions: &[Revision]) -> Record {
    let status = &rollout.status;
    let name = &revision.metadata.name;
    let mut record = Record {
        promotion: revision.record.promotion,
        aborted: revision.record.aborted.clone(),
        ..Record::default()
    };

    if *name == status.stable_replica_set {
        let others = revisions
            .iter()
            .filter(|other| other.metadata.name != *name);
        let latest = others
            .filter_map(|other| other.record.promotion)
            .max()
            .unwrap_or(0);
        record.promotion = record.promotion.max(Some(latest.saturating_add(1)));
        record.aborted = None;
        record.claims = status.claims.clone();
    } else if *name == status.previous_replica_set {
        record.promotion.get_or_insert(0);
    }
    if let Some(update) = status
        .update
        .as_ref()
        .filter(|update| update.replica_set == *name)
    {
        record.aborted.clone_from(&update.aborted);
        // A plain rolling update has nothing to remember.
        if !update.steps.is_empty()
            || !update.active_services.is_empty()
            || update.aborted.is_some()
        {
            record.update = Some(without_samples(update));
        }
    }
    record
}

/// Whether a restore without this record could act on an older state. Otherwise it is only history,
/// and a ReplicaSet that refuses it must not hold up the others.
pub fn is_urgent(rollout: &Rollout, revision: &Revision, record: &Record) -> bool {
    revision.metadata.name == rollout.status.stable_replica_set
        || record.update != revision.record.update
}

/// The records that differ from the status, in an order that may be cut short at any point: the
/// stable revision's, then those of updates that are over, then that of the update under way.
pub fn outdated<'a>(rollout: &Rollout, revisions: &'a [Revision]) -> Vec<(&'a Revision, Record)> {
    let mut records = Vec::from_iter(
        revisions
            .iter()
            .map(|revision| (revision, wanted(revision, rollout, revisions))),
    );
    records.retain(|(revision, record)| revision.record != *record);
    records.sort_by_key(|(revision, record)| {
        (
            revision.metadata.name != rollout.status.stable_replica_set,
            record.update.is_some(),
        )
    });
    records
}
