//! One shared copy of each value, for indexes in which many objects have equal parts.

use std::{collections::HashSet, hash::Hash, sync::Arc};

pub struct Pool<T: ?Sized> {
    // The standard hasher, since tenants choose these values.
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self {
            values: HashSet::default(),
            sweep_at: 0,
        }
    }
}

impl<T: Hash + Eq + ?Sized> Pool<T> {
    pub fn get(&self, value: &T) -> Option<&Arc<T>> {
        self.values.get(value)
    }

    /// Values that nobody holds go whenever the pool has doubled.
    pub fn add(&mut self, value: Arc<T>) -> Arc<T> {
        if self.values.len() >= self.sweep_at {
            self.values.retain(|held| Arc::strong_count(held) > 1);
            self.sweep_at = 64 + 2 * self.values.len();
        }
        self.values.insert(Arc::clone(&value));
        value
    }

    /// Replaces a value with the shared copy, which it becomes if there is none.
    pub fn intern(&mut self, value: &mut Arc<T>) {
        *value = match self.get(value) {
            Some(known) => Arc::clone(known),
            None => self.add(Arc::clone(value)),
        };
    }
}

impl<T: Hash + Eq> Pool<T> {
    pub fn share(&mut self, value: T) -> Arc<T> {
        match self.get(&value) {
            Some(known) => Arc::clone(known),
            None => self.add(Arc::new(value)),
        }
    }
}
