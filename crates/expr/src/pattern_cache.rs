//! The compiled patterns that were used last.

use std::{num::NonZero, sync::Arc};

use lru::LruCache;
use regex::Regex;

const CAPACITY: NonZero<usize> = NonZero::new(32).unwrap();

pub(crate) struct CompiledPattern {
    pub(crate) regex: Regex,
    /// What it was charged to compile it.
    pub(crate) cost: usize,
    /// It may take up megabytes.
    pub(crate) is_huge: bool,
}

/// Most evaluations compute no pattern, so the cache allocates nothing until it is used.
#[derive(Default)]
pub(crate) struct PatternCache(Option<LruCache<String, Arc<CompiledPattern>>>);

impl PatternCache {
    pub(crate) fn get(&mut self, source: &str) -> Option<Arc<CompiledPattern>> {
        self.0.as_mut()?.get(source).cloned()
    }

    pub(crate) fn insert(&mut self, source: &str, pattern: &Arc<CompiledPattern>) {
        let patterns = self.0.get_or_insert_with(|| LruCache::new(CAPACITY));

        // To bound memory, the cache holds only one huge pattern.
        if pattern.is_huge {
            patterns.clear();
        }
        patterns.put(source.to_owned(), Arc::clone(pattern));
    }
}
