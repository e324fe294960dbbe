//! A set of labels, in little memory.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use windlass_api::selector;

use super::Name;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label {
    pub key: Name,
    pub value: Name,
}

/// They are sorted by key. Sets that differ in one label can share the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "BTreeMap<Name, Name>")]
pub(crate) struct Labels(Box<[Arc<Label>]>);

impl From<BTreeMap<Name, Name>> for Labels {
    fn from(map: BTreeMap<Name, Name>) -> Self {
        let label = |(key, value)| Arc::new(Label { key, value });
        Self(map.into_iter().map(label).collect())
    }
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        let index = self.0.binary_search_by(|label| (*label.key).cmp(key));
        Some(&self.0[index.ok()?].value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs().map(|(key, value)| (&**key, &**value))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().map(|label| (&label.key, &label.value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Arc<Label>> {
        self.0.iter_mut()
    }
}

impl selector::Labels for Labels {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key)
    }
}
