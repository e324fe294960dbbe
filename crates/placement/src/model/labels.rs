//! A set of labels, in little memory.

use std::collections::BTreeMap;

use serde::Deserialize;
use windlass_api::selector;

use super::Name;

/// The pairs are sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<Name, Name>")]
pub(crate) struct Labels(Box<[(Name, Name)]>);

impl From<BTreeMap<Name, Name>> for Labels {
    fn from(map: BTreeMap<Name, Name>) -> Self {
        Self(map.into_iter().collect())
    }
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let index = self
            .0
            .binary_search_by(|(name, _)| (**name).cmp(key))
            .ok()?;
        Some(&self.0[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn pairs(&self) -> &[(Name, Name)] {
        &self.0
    }

    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        self.0.iter_mut().flat_map(|(key, value)| [key, value])
    }
}

impl selector::Labels for Labels {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key)
    }
}
