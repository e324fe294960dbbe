//! The ReplicaSets of every Rollout, and the writes of ours that the watch has yet to show.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use windlass_client::watch::{Key, split_key};

use super::observed::{Metadata, Revision, Watched};

/// A write that the watch has not shown after this long was undone, or lost in a relist.
pub const WATCH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Revisions {
    /// The revisions are boxed, since even a map of one has room for eleven.
    by_owner: BTreeMap<Key, BTreeMap<Key, Box<Revision>>>,
    owners: HashMap<Key, Key>,
    orphans: BTreeSet<Key>,
    /// For each Rollout, the writes to its ReplicaSets that the watch must show first.
    awaited: HashMap<Key, Vec<AwaitedWrite>>,
    /// For each Rollout, a version of it that is known to have been replaced.
    outdated: HashMap<Key, OutdatedVersion>,
}

struct AwaitedWrite {
    replica_set: String,
    generation: i64,
    at: Instant,
}

struct OutdatedVersion {
    resource_version: String,
    since: Instant,
}

impl Revisions {
    /// Returns the Rollouts that this concerns.
    pub fn store(&mut self, key: &Key, watched: Watched) -> Vec<Key> {
        let mut concerned = Vec::new();
        self.orphans.remove(key);
        if let Some(owner) = self.owners.remove(key) {
            if let Some(siblings) = self.by_owner.get_mut(&owner) {
                siblings.remove(key);
                if siblings.is_empty() {
                    self.by_owner.remove(&owner);
                }
            }
            if !matches!(watched, Watched::Ours(_)) {
                self.awaited.remove(&owner);
            }
            concerned.push(owner);
        }

        match watched {
            Watched::Ours(revision) => {
                let owner: Key = format!("{}/{}", split_key(key).0, revision.rollout_name).into();
                self.by_owner
                    .entry(owner.clone())
                    .or_default()
                    .insert(key.clone(), revision);
                self.owners.insert(key.clone(), owner.clone());
                concerned.push(owner);
            }
            Watched::Orphan => {
                self.orphans.insert(key.clone());
            }
            Watched::Foreign => {}
        }

        concerned.dedup();
        concerned
    }

    /// Spares each new Rollout a list of its namespace, which would cost the API server the square
    /// of their number. The ReplicaSets of an earlier Rollout of its name may be orphans that the
    /// watch has yet to show.
    pub fn may_have_orphans(&self, owner: &Key, rollout: &Metadata) -> bool {
        let prefix: Key = format!("{}/", split_key(owner).0).into();
        let mut namesakes = self
            .by_owner
            .get(owner)
            .into_iter()
            .flat_map(BTreeMap::values);
        self.orphans
            .range(prefix.clone()..)
            .next()
            .is_some_and(|key| key.starts_with(&*prefix))
            || namesakes.any(|revision| revision.rollout_uid != rollout.uid)
    }

    /// The Rollout of the revision that has exactly these labels.
    pub fn owner_of(&self, namespace: &str, labels: &BTreeMap<String, String>) -> Option<Key> {
        let prefix: Key = format!("{namespace}/").into();
        let mut near = self
            .by_owner
            .range(prefix.clone()..)
            .take_while(|(key, _)| key.starts_with(&*prefix));
        near.find(|(_, revisions)| {
            revisions
                .values()
                .any(|revision| revision.labels == *labels)
        })
        .map(|(key, _)| key.clone())
    }

    pub fn forget(&mut self, owner: &Key) {
        self.awaited.remove(owner);
        self.outdated.remove(owner);
    }

    pub fn expect(&mut self, owner: &Key, name: &str, generation: i64) {
        self.awaited
            .entry(owner.clone())
            .or_default()
            .push(AwaitedWrite {
                replica_set: name.to_owned(),
                generation,
                at: Instant::now(),
            });
    }

    pub fn outdate(&mut self, owner: &Key, rollout: &Metadata) {
        self.outdated.insert(
            owner.clone(),
            OutdatedVersion {
                resource_version: rollout.resource_version.clone(),
                since: Instant::now(),
            },
        );
    }

    /// A Rollout's revisions, oldest first. While the watch lags behind our writes, the error says
    /// how long to wait for it.
    pub fn of(
        &mut self,
        owner: &Key,
        rollout: &Metadata,
        now: Instant,
    ) -> Result<Vec<Revision>, Duration> {
        let time_left =
            |since: Instant| WATCH_TIMEOUT.checked_sub(now.saturating_duration_since(since));

        if let Some(outdated) = self.outdated.get(owner)
            && outdated.resource_version == rollout.resource_version
            && let Some(left) = time_left(outdated.since)
        {
            return Err(left);
        }
        self.outdated.remove(owner);

        let mut revisions: Vec<Revision> = self
            .by_owner
            .get(owner)
            .into_iter()
            .flat_map(BTreeMap::values)
            .filter(|revision| revision.rollout_uid == rollout.uid)
            .map(|revision| Revision::clone(revision))
            .collect();
        for write in self.awaited.get(owner).into_iter().flatten() {
            let is_seen = revisions.iter().any(|Revision { metadata, .. }| {
                metadata.name == write.replica_set && metadata.generation >= write.generation
            });
            if !is_seen && let Some(left) = time_left(write.at) {
                return Err(left);
            }
        }
        self.awaited.remove(owner);

        revisions.retain(|revision| revision.metadata.deletion_timestamp.is_none());
        revisions.sort_by_key(|revision| (revision.metadata.creation_timestamp, revision.number));
        Ok(revisions)
    }
}
