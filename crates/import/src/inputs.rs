//! All the objects that were given, since many convert only together with others.

use std::{
    cell::{Cell, OnceCell},
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::Value;
use windlass_api::json::{Lenient, split_api_version};

use crate::kinds::Kinds;

pub struct Input {
    /// The paths in a test file start from this folder.
    pub folder: PathBuf,
    pub object: Value,
}

/// Reads the objects of a file that a test names.
pub type ReadFile<'a> = &'a dyn Fn(&Path) -> Result<Vec<Value>, String>;

pub(crate) struct Inputs<'a> {
    pub all: &'a [Input],
    pub kinds: Kinds,
    /// How many different ones the inputs name, once that has been counted.
    pub prometheus_servers: OnceCell<usize>,
    /// The positions in `all`, by kind.
    by_kind: HashMap<&'a str, Vec<usize>>,
    /// Whether each has been read for the sake of another.
    used: Vec<Cell<bool>>,
}

pub(crate) fn group_of(object: &Value) -> &str {
    split_api_version(object["apiVersion"].text()).0
}

pub(crate) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].text()
}

pub(crate) fn namespace_of(object: &Value) -> &str {
    object["metadata"]["namespace"].text()
}

impl<'a> Inputs<'a> {
    pub fn new(all: &'a [Input]) -> Self {
        let mut by_kind = HashMap::<_, Vec<_>>::new();
        for (position, input) in all.iter().enumerate() {
            by_kind
                .entry(input.object["kind"].text())
                .or_default()
                .push(position);
        }

        let objects = all.iter().map(|input| &input.object);
        Self {
            kinds: Kinds::new(
                objects.filter(|object| object["kind"] == "CustomResourceDefinition"),
            ),
            used: vec![Cell::new(false); all.len()],
            prometheus_servers: OnceCell::new(),
            all,
            by_kind,
        }
    }

    pub fn of_kind(&self, group: &str, kind: &str) -> impl Iterator<Item = (usize, &'a Value)> {
        let positions = self.by_kind.get(kind).into_iter().flatten();
        positions
            .map(|position| (*position, &self.all[*position].object))
            .filter(move |(_, object)| group_of(object) == group)
    }

    /// Returns the objects of a kind that pass the test, and counts them as used.
    pub fn take(&self, group: &str, kind: &str, test: impl Fn(&Value) -> bool) -> Vec<&'a Value> {
        let mut taken = Vec::new();
        for (position, object) in self.of_kind(group, kind) {
            if test(object) {
                self.used[position].set(true);
                taken.push(object);
            }
        }
        taken
    }

    pub fn is_used(&self, position: usize) -> bool {
        self.used[position].get()
    }
}
