//! The ReplicaSets of every Rollout, and the writes of ours that the watch has yet to show.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use windlass_service::watch::{Key, split_key};

use super::observed::{Metadata, Revision, Watched};

/// A write that the watch has not shown after this long was undone, or lost in a relist.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Revisions {
    by_owner: BTreeMap<Key, BTreeMap<Key, Revision>>,
    owners: HashMap<Key, Key>,
    orphans: BTreeSet<Key>,
    /// By Rollout: a ReplicaSet's name and generation, and when we wrote it.
    awaited: HashMap<Key, Vec<(String, i64, Instant)>>,
    /// By Rollout: a version of it that is known to have been replaced, and since when.
    outdated: HashMap<Key, (String, Instant)>,
}

impl Revisions {
    /// Returns the Rollouts that this concerns.
    pub fn store(&mut self, key: &Key, watched: Watched) -> Vec<Key> {
        self.orphans.remove(key);
        self.orphans
            .extend(matches!(watched, Watched::Orphan).then(|| key.clone()));
        let revision = if let Watched::Ours(revision) = watched {
            Some(*revision)
        } else {
            None
        };
        let mut concerned = Vec::from_iter(self.owners.remove(key));
        for owner in &concerned {
            if self
                .by_owner
                .get_mut(owner)
                .is_some_and(|own| own.remove(key).is_some() && own.is_empty())
            {
                self.by_owner.remove(owner);
            }
            if revision.is_none() {
                self.awaited.remove(owner);
            }
        }
        if let Some(revision) = revision {
            let owner: Key = format!("{}/{}", split_key(key).0, revision.owner.0).into();
            self.by_owner
                .entry(owner.clone())
                .or_default()
                .insert(key.clone(), revision);
            self.owners.insert(key.clone(), owner.clone());
            concerned.push(owner);
        }
        concerned.dedup();
        concerned
    }

    /// Spares each new Rollout a list of its namespace, which would cost the API server the square of their number.
    /// The ReplicaSets of an earlier Rollout of its name may be orphans that the watch has yet to show.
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
            || namesakes.any(|revision| revision.owner.1 != rollout.uid)
    }

    /// The Rollout of the revision that has exactly these labels.
    pub fn owner_of(&self, namespace: &str, labels: &BTreeMap<String, String>) -> Option<Key> {
        let prefix: Key = format!("{namespace}/").into();
        let mut near = self
            .by_owner
            .range(prefix.clone()..)
            .take_while(|(key, _)| key.starts_with(&*prefix));
        near.find(|(_, all)| all.values().any(|own| own.labels == *labels))
            .map(|(key, _)| key.clone())
    }

    pub fn forget(&mut self, owner: &Key) {
        self.awaited.remove(owner);
        self.outdated.remove(owner);
    }

    pub fn expect(&mut self, owner: &Key, name: &str, generation: i64) {
        self.awaited.entry(owner.clone()).or_default().push((
            name.to_owned(),
            generation,
            Instant::now(),
        ));
    }

    pub fn outdate(&mut self, owner: &Key, rollout: &Metadata) {
        self.outdated.insert(
            owner.clone(),
            (rollout.resource_version.clone(), Instant::now()),
        );
    }

    /// Oldest first. While they lag behind our own writes, it says how long to wait for them.
    pub fn of(
        &mut self,
        owner: &Key,
        rollout: &Metadata,
        now: Instant,
    ) -> Result<Vec<Revision>, Duration> {
        let outdated = self
            .outdated
            .get(owner)
            .filter(|(version, _)| *version == rollout.resource_version);
        if let Some(left) = outdated
            .and_then(|(_, since)| PATIENCE.checked_sub(now.saturating_duration_since(*since)))
        {
            return Err(left);
        }
        self.outdated.remove(owner);
        let known = self
            .by_owner
            .get(owner)
            .into_iter()
            .flat_map(BTreeMap::values);
        let mut revisions: Vec<Revision> = known
            .filter(|own| own.owner.1 == rollout.uid)
            .cloned()
            .collect();
        for (name, generation, written) in self.awaited.get(owner).into_iter().flatten() {
            let is_seen = revisions
                .iter()
                .any(|own| own.metadata.name == *name && own.metadata.generation >= *generation);
            if let Some(left) = PATIENCE
                .checked_sub(now.saturating_duration_since(*written))
                .filter(|_| !is_seen)
            {
                return Err(left);
            }
        }
        self.awaited.remove(owner);
        revisions.retain(|own| own.metadata.deletion_timestamp.is_none());
        revisions.sort_by_key(|own| (own.metadata.creation_timestamp, own.number));
        Ok(revisions)
    }
}
