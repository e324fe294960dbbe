//! What has been verified, for the times when a registry is down.
//!
//! The replicas share it in a ConfigMap, since the drain that makes a workload's pods anew may
//! replace a replica too. Its keys are hashes, and each value is a time and a digest.

use std::{
    collections::{HashMap, HashSet},
    num::NonZero,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::StreamExt;
use jiff::Timestamp;
use kube::Client;
use lru::LruCache;
use serde_json::{Map, Value, json};
use windlass_api::{json::Lenient, resources};
use windlass_client::{
    rest::{Patch, Url},
    watch::{Change, Watch},
};
use windlass_signature::{Answer, Digest, Failure, Question};

/// With its `managedFields`, the ConfigMap then takes about 700 KiB of the 1 MiB that it may.
const MAX_STORED: usize = 4096;
const MAX_SEEN: NonZero<usize> = NonZero::new(10_000).unwrap();
const MAX_PINNED_TAGS: NonZero<usize> = NonZero::new(1024).unwrap();
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// An entry that is in use is written again after this long, so that unused ones go first.
const REFRESH_SECONDS: i64 = 24 * 3600;

#[derive(Clone, Copy)]
struct Entry {
    second: i64,
    /// It is `None` once the registry has given a refusal.
    digest: Option<Digest>,
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        let (second, digest) = text.split_once(' ')?;
        Some(Self {
            second: second.parse().ok()?,
            digest: Some(Digest::parse(digest)?),
        })
    }
}

pub struct Ledger {
    trust: Digest,
    state: Mutex<State>,
}

struct State {
    /// What registries have told this replica, also for dry runs.
    seen: LruCache<String, Entry>,
    /// What the ConfigMap holds.
    stored: HashMap<String, Entry>,
    /// The keys of `seen` that the ConfigMap is to get, or to lose.
    unsaved: HashSet<String>,
    /// The keys of tags that have been pinned. Each is saved once its digest has been admitted.
    pinned_tags: LruCache<String, ()>,
}

impl Ledger {
    pub fn new(trust: Digest) -> Self {
        let state = State {
            seen: LruCache::sparse(MAX_SEEN),
            stored: HashMap::new(),
            unsaved: HashSet::new(),
            pinned_tags: LruCache::sparse(MAX_PINNED_TAGS),
        };
        Self {
            trust,
            state: Mutex::new(state),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A verdict's key changes with the signers, the attestations and the trusted root.
    fn key(&self, step: &Question) -> String {
        let image = &step.image;
        let named = match &step.requirement {
            Some(requirement) => format!("{image} {} {}", requirement.fingerprint, self.trust),
            None => image.to_string(),
        };

        let mut key = Digest::of(named.as_bytes()).hex();
        key.truncate(32);
        key
    }

    /// The last answer that any replica had from the registry, if that was a digest.
    pub fn recall(&self, step: &Question) -> Option<Digest> {
        self.state().newest(&self.key(step))?.digest
    }

    /// Notes what the registry has said, even if no review waits for it any more.
    pub fn record(&self, step: &Question, answer: &Answer) {
        let digest = match answer {
            Ok(digest) => Some(*digest),
            Err(Failure::Refused(_)) => None,
            Err(Failure::Unavailable(_)) => return,
        };

        let key = self.key(step);
        let mut state = self.state();
        if digest.is_none() {
            // Tenants can think of any number of bad images, which must not push out the good.
            if state.newest(&key).is_none() {
                return;
            }
            state.unsaved.insert(key.clone());
        }

        let second = Timestamp::now().as_second();
        state.seen.put(key, Entry { second, digest });
    }

    pub fn mark_used(&self, step: &Question) {
        let key = self.key(step);
        let mut state = self.state();
        if !state.is_worth_saving(&key) {
            return;
        }

        if step.requirement.is_some() {
            state.unsaved.insert(key);
        } else {
            state.pinned_tags.put(key, ());
        }
    }

    /// Follows the ConfigMap, which the chart has made, and adds to it.
    pub async fn share(self: Arc<Self>, client: Client, namespace: String, name: String) {
        let watch = Watch::new(&client, resources::CONFIG_MAPS).within(&namespace);
        let mut changes = pin!(watch.named(&name).changes::<Value>());
        let url = Url::within(resources::CONFIG_MAPS, &namespace).join(&name);
        let mut ticks = tokio::time::interval(SAVE_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut exists = false;

        loop {
            tokio::select! {
                Some(change) = changes.next() => match change {
                    Change::Apply(_, config_map) => {
                        self.state().load(&config_map);
                        exists = true;
                    }
                    Change::Delete(_) => {
                        self.state().stored.clear();
                        exists = false;
                    }
                    Change::Loaded => {}
                },
                _ = ticks.tick(), if exists => self.save(&client, url.clone()).await,
            }
        }
    }

    async fn save(&self, client: &Client, url: Url) {
        let keys = self.state().take_unsaved();
        let data = self.state().patch_for(&keys);
        if data.is_empty() {
            return;
        }

        let patch = json!({"data": data});
        if let Err(error) = url.patch::<Value>(client, Patch::Merge, &patch).await {
            tracing::warn!(%error, "cannot record the verified images");
            self.state().unsaved.extend(keys);
        }
    }
}

impl State {
    fn newest(&self, key: &str) -> Option<Entry> {
        let entries = [self.stored.get(key), self.seen.peek(key)];
        let newest = entries
            .into_iter()
            .flatten()
            .max_by_key(|entry| entry.second);
        newest.copied()
    }

    fn take_unsaved(&mut self) -> HashSet<String> {
        let mut keys = std::mem::take(&mut self.unsaved);
        if self.pinned_tags.is_empty() {
            return keys;
        }

        let digest_of = |key: &String| self.seen.peek(key)?.digest;
        let stored = self.stored.values().filter_map(|entry| entry.digest);
        let admitted: HashSet<Digest> = stored.chain(keys.iter().filter_map(digest_of)).collect();
        for (key, ()) in &self.pinned_tags {
            if digest_of(key).is_some_and(|digest| admitted.contains(&digest)) {
                keys.insert(key.clone());
            }
        }

        for key in &keys {
            self.pinned_tags.pop(key);
        }
        keys
    }

    fn is_worth_saving(&self, key: &str) -> bool {
        match (self.seen.peek(key), self.stored.get(key)) {
            (None, _) => false,
            (Some(seen), None) => seen.digest.is_some(),
            (Some(seen), Some(stored)) if seen.digest == stored.digest => {
                seen.second.saturating_sub(stored.second) > REFRESH_SECONDS
            }
            (Some(seen), Some(stored)) => seen.second >= stored.second,
        }
    }

    fn load(&mut self, config_map: &Value) {
        let stored: HashMap<String, Entry> = config_map["data"]
            .entries()
            .filter_map(|(key, text)| Some((key.to_owned(), Entry::parse(text.text())?)))
            .collect();

        // Another replica has had a refusal for what is gone, or nobody has used it for long.
        for key in self.stored.keys() {
            if !stored.contains_key(key) {
                self.seen.pop(key);
            }
        }
        self.stored = stored;
    }

    /// The `data` of a merge patch, which also drops the oldest entries beyond the limit.
    fn patch_for(&self, keys: &HashSet<String>) -> Map<String, Value> {
        let mut data = Map::new();
        let worth_saving = keys.iter().filter(|key| self.is_worth_saving(key));

        for key in worth_saving.take(MAX_STORED) {
            let Some(Entry { second, digest }) = self.seen.peek(key) else {
                continue;
            };
            let text = digest.map(|digest| format!("{second} {digest}"));
            data.insert(key.clone(), json!(text));
        }
        if data.is_empty() {
            return data;
        }

        let mut others = Vec::from_iter(self.stored.iter());
        others.retain(|(key, _)| !data.contains_key(*key));
        others.sort_by_key(|(_, entry)| entry.second);

        let excess = (others.len() + data.len()).saturating_sub(MAX_STORED);
        for (key, _) in others.into_iter().take(excess) {
            data.insert(key.clone(), Value::Null);
        }
        data
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_ledger_drops_its_oldest_entry_for_a_new_one() {
        let digest = Digest::of(b"image");
        let entry = |index: usize| (format!("key-{index}"), json!(format!("{index} {digest}")));
        let ledger = Ledger::new(digest);
        let mut state = ledger.state();
        state.load(&json!({"data": Map::from_iter((0..MAX_STORED).map(entry))}));

        let new = Entry {
            second: 5000,
            digest: Some(digest),
        };
        state.seen.put("new".to_owned(), new);
        let patch = state.patch_for(&HashSet::from(["new".to_owned()]));

        let expected = json!({"new": format!("5000 {digest}"), "key-0": null});
        assert_eq!(json!(patch), expected);
    }
}
