//! Answers that are worked out when first asked for.

use std::{
    borrow::Borrow,
    cell::{Cell, RefCell},
    hash::Hash,
    sync::Arc,
};

use rustc_hash::FxHashMap;

const CAPACITY: usize = 256;

/// When it is full, the less recently used half goes. An `LruCache` would stay full of stale
/// answers instead, and each pod that comes or goes must update every answer that is kept.
pub(super) struct Cache<K, V> {
    entries: RefCell<FxHashMap<K, Cached<V>>>,
    uses: Cell<u64>,
}

struct Cached<V> {
    answer: Arc<V>,
    last_use: u64,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self {
            entries: RefCell::default(),
            uses: Cell::new(0),
        }
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn get<Q>(&self, question: &Q, answer: impl FnOnce() -> V) -> Arc<V>
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        K: Borrow<Q>,
    {
        self.uses.update(|uses| uses + 1);
        let last_use = self.uses.get();
        if let Some(entry) = self.entries.borrow_mut().get_mut(question) {
            entry.last_use = last_use;
            return Arc::clone(&entry.answer);
        }

        let answer = Arc::new(answer());
        let mut entries = self.entries.borrow_mut();
        if entries.len() >= CAPACITY {
            let mut uses: Vec<u64> = entries.values().map(|entry| entry.last_use).collect();
            let (_, &mut median, _) = uses.select_nth_unstable(CAPACITY / 2);
            entries.retain(|_, entry| entry.last_use >= median);
        }

        let entry = Cached {
            answer: Arc::clone(&answer),
            last_use,
        };
        entries.insert(question.to_owned(), entry);
        answer
    }

    pub fn contains<Q: Hash + Eq + ?Sized>(&self, question: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.entries.borrow().contains_key(question)
    }

    pub fn clear(&mut self) {
        self.entries.get_mut().clear();
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&K, &mut Arc<V>) -> bool) {
        self.entries
            .get_mut()
            .retain(|question, entry| keep(question, &mut entry.answer));
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut Arc<V>)> {
        self.entries
            .get_mut()
            .iter_mut()
            .map(|(question, entry)| (question, &mut entry.answer))
    }
}
