//! Turns kube's events, relists included, into the changes that a consumer has not yet seen.

use std::hash::BuildHasher;

use kube::{Resource, runtime::watcher::Event};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Change, Key, Viewed};

/// What the consumer has been told, in as little memory as will do.
#[derive(Default)]
pub(super) struct Known {
    resource: String,
    objects: FxHashMap<Key, Seen>,
    /// Counts the lists that have begun.
    current_list: u32,
    is_loaded: bool,
}

struct Seen {
    uid_hash: u64,
    version_hash: u64,
    /// An object whose last list is not the current one when that ends has been deleted.
    last_list: u32,
}

impl Known {
    pub(super) fn new(resource: String) -> Self {
        Self {
            resource,
            ..Self::default()
        }
    }

    pub(super) fn changes<T>(&mut self, event: Event<Viewed<T>>) -> Vec<Change<T>> {
        match event {
            Event::Init => {
                self.current_list += 1;
                Vec::new()
            }
            Event::Apply(object) | Event::InitApply(object) => self.apply(object),
            Event::Delete(object) => match self.objects.remove_entry(&object.key()) {
                Some((key, _)) => vec![Change::Delete(key)],
                None => Vec::new(),
            },
            Event::InitDone => self.finish_list(),
        }
    }

    fn apply<T>(&mut self, object: Viewed<T>) -> Vec<Change<T>> {
        let uid_hash = FxBuildHasher.hash_one(&object.meta().uid);
        let version_hash = FxBuildHasher.hash_one(&object.meta().resource_version);

        // Reusing the stored key lets the consumer share its text.
        let key = object.key();
        let (key, previous) = match self.objects.remove_entry(&key) {
            Some((stored_key, previous)) => (stored_key, Some(previous)),
            None => (key, None),
        };
        let seen = Seen {
            uid_hash,
            version_hash,
            last_list: self.current_list,
        };
        self.objects.insert(key.clone(), seen);

        let mut changes = Vec::new();
        if let Some(previous) = previous {
            let was_recreated = previous.uid_hash != uid_hash;
            if was_recreated {
                changes.push(Change::Delete(key.clone()));
            } else if previous.version_hash == version_hash {
                return changes;
            }
        }

        match object.view {
            Ok(view) => changes.push(Change::Apply(key, view)),
            Err(error) => {
                tracing::warn!(
                    self.resource,
                    object = &*key, %error,
                    "cannot read an object"
                );
            }
        }
        changes
    }

    fn finish_list<T>(&mut self) -> Vec<Change<T>> {
        let gone = self
            .objects
            .extract_if(|_, seen| seen.last_list != self.current_list);
        let mut changes: Vec<_> = gone.map(|(key, _)| Change::Delete(key)).collect();

        if !self.is_loaded {
            self.is_loaded = true;
            changes.push(Change::Loaded);
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[derive(Clone, Debug, Deserialize)]
    struct Size {
        #[allow(dead_code)]
        size: u32,
    }

    /// The size is also the resource version. A negative size cannot be read.
    fn object(name: &str, uid: &str, size: i32) -> Viewed<Size> {
        let metadata = json!({"name": name, "uid": uid, "resourceVersion": size.to_string()});
        let text = json!({"metadata": metadata, "size": size}).to_string();
        serde_json::from_str(&text).unwrap()
    }

    fn list(known: &mut Known, objects: impl IntoIterator<Item = Viewed<Size>>) -> Vec<String> {
        let mut changes = known.changes(Event::Init);
        for object in objects {
            changes.extend(known.changes(Event::InitApply(object)));
        }
        changes.extend(known.changes(Event::InitDone));

        let describe = |change: Change<Size>| match change {
            Change::Apply(key, _) => format!("apply {key}"),
            Change::Delete(key) => format!("delete {key}"),
            Change::Loaded => "loaded".to_owned(),
        };
        changes.into_iter().map(describe).collect()
    }

    #[test]
    fn a_relist_yields_exactly_what_was_missed() {
        let mut known = Known::default();
        let before = [
            object("same", "1", 1),
            object("edited", "2", 1),
            object("recreated", "3", 1),
            object("gone", "4", 1),
        ];
        list(&mut known, before);

        let after = [
            object("same", "1", 1),
            object("edited", "2", 2),
            object("recreated", "5", 2),
        ];
        assert_eq!(
            list(&mut known, after),
            [
                "apply edited",
                "delete recreated",
                "apply recreated",
                "delete gone"
            ]
        );
    }

    #[test]
    fn an_unreadable_object_does_not_stop_the_others() {
        let objects = [object("bad", "1", -1), object("good", "2", 1)];
        assert_eq!(
            list(&mut Known::default(), objects),
            ["apply good", "loaded"]
        );
    }
}
