//! The PodGroups and their members, and which groups are due for a new status.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use windlass_client::{
    status::Update,
    watch::{Key, split_key},
};

use super::{member::MemberView, summary::status_update};

#[derive(Default)]
pub struct GroupIndex {
    groups: HashMap<Key, Value>,
    /// A group that has lost its last member stays here until its status says so.
    members_by_group: HashMap<Key, HashMap<Key, MemberView>>,
    group_by_pod: HashMap<Key, Key>,
    /// For each group that a quota blocks, this holds what the engine says of that quota.
    quota_messages: HashMap<Key, String>,
    /// These groups have changed since their status was last written.
    dirty: BTreeSet<Key>,
}

impl GroupIndex {
    pub fn is_idle(&self) -> bool {
        self.dirty.is_empty() && self.members_by_group.is_empty()
    }

    pub fn set_group(&mut self, key: Key, group: Option<Value>) {
        self.dirty.insert(key.clone());
        match group {
            Some(group) => self.groups.insert(key, group),
            None => self.groups.remove(&key),
        };
    }

    pub fn set_pod(&mut self, key: Key, pod: Option<MemberView>) {
        if let Some(old_group) = self.group_by_pod.remove(&key) {
            self.members_of(&old_group).remove(&key);
            self.dirty.insert(old_group);
        }

        if let Some(pod) = pod {
            let (namespace, _) = split_key(&key);
            let group: Key = format!("{namespace}/{}", pod.metadata.labels.group).into();

            self.members_of(&group).insert(key.clone(), pod);
            self.group_by_pod.insert(key, group.clone());
            self.dirty.insert(group);
        }
    }

    fn members_of(&mut self, group: &Key) -> &mut HashMap<Key, MemberView> {
        self.members_by_group.entry(group.clone()).or_default()
    }

    pub fn refresh_quotas(&mut self, blocking_quota: impl Fn(&Key) -> Option<String>) {
        let mut messages = HashMap::new();
        for group in self.members_by_group.keys() {
            if let Some(message) = blocking_quota(group) {
                messages.insert(group.clone(), message);
            }
        }

        for group in messages.keys().chain(self.quota_messages.keys()) {
            if messages.get(group) != self.quota_messages.get(group) {
                self.dirty.insert(group.clone());
            }
        }
        self.quota_messages = messages;
    }

    /// Gives each dirty group's status to `write`, which says whether it is stored.
    pub async fn flush(&mut self, write: impl AsyncFn(&Key, Update<'_>) -> bool) {
        for key in std::mem::take(&mut self.dirty) {
            let Some(members) = self.members_by_group.get(&key) else {
                continue;
            };

            if let Some(group) = self.groups.get(&key) {
                let update = status_update(group, members, self.quota_messages.get(&key));
                if !write(&key, update).await {
                    self.dirty.insert(key);
                    continue;
                }
            }

            if members.is_empty() {
                self.members_by_group.remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::FutureExt;
    use serde_json::json;
    use windlass_placement::POD_GROUP_LABEL;

    use super::*;

    /// Returns a gang of one, whose pod has just gone.
    fn emptied_group() -> GroupIndex {
        let pod = json!({"metadata": {"labels": {POD_GROUP_LABEL: "g"}}});

        let mut index = GroupIndex::default();
        index.set_group("n/g".into(), Some(json!({})));
        index.set_pod("n/p".into(), Some(serde_json::from_value(pod).unwrap()));
        index.set_pod("n/p".into(), None);
        index
    }

    fn count_writes(index: &mut GroupIndex, is_stored: bool) -> usize {
        let count = Cell::new(0);
        let write = async |_: &Key, _: Update<'_>| {
            count.update(|count| count + 1);
            is_stored
        };

        index.flush(write).now_or_never().unwrap();
        count.get()
    }

    #[test]
    fn nothing_is_kept_of_a_group_that_goes_right_after_its_pods() {
        let mut index = emptied_group();
        index.set_group("n/g".into(), None);

        assert_eq!(count_writes(&mut index, true), 0);
        assert!(index.groups.is_empty());
        assert!(index.members_by_group.is_empty());
        assert!(index.group_by_pod.is_empty());
        assert!(index.dirty.is_empty());
    }

    #[test]
    fn the_status_of_an_emptied_group_is_written_until_it_is_stored() {
        let mut index = emptied_group();

        assert_eq!(count_writes(&mut index, false), 1);
        assert_eq!(count_writes(&mut index, true), 1);
        assert_eq!(count_writes(&mut index, true), 0);
    }
}
