//! The fields of an object that are worth keeping.

use std::collections::BTreeMap;

/// One step from a value to something that it holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hop {
    Field(String),
    /// Any item of a list, or any key or value of a map.
    Each,
}

/// A tree of what is read. A number or a string that the tree reaches is always kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Projection {
    pub(super) is_whole: bool,
    pub(super) fields: BTreeMap<String, Projection>,
    pub(super) each: Option<Box<Projection>>,
}

impl Projection {
    /// Adds a path, and returns what is read at its end.
    pub(crate) fn reach(&mut self, path: &[Hop]) -> &mut Self {
        path.iter().fold(self, |parent, hop| match hop {
            Hop::Field(name) => parent.fields.entry(name.clone()).or_default(),
            Hop::Each => parent.each.get_or_insert_default(),
        })
    }

    pub(crate) fn keep_whole(&mut self) {
        self.is_whole = true;
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.is_whole |= other.is_whole;
        for (name, child) in &other.fields {
            self.fields.entry(name.clone()).or_default().add(child);
        }
        if let Some(each) = &other.each {
            self.each.get_or_insert_default().add(each);
        }
    }

    /// Whether this keeps all that `other` keeps.
    pub fn covers(&self, other: &Self) -> bool {
        if self.is_whole || other.is_whole {
            return self.is_whole;
        }

        let covers_each = match (&self.each, &other.each) {
            (_, None) => true,
            (Some(kept), Some(read)) => kept.covers(read),
            (None, Some(_)) => false,
        };
        let covers_field = |(name, read): (&String, &Self)| {
            self.fields.get(name).is_some_and(|kept| kept.covers(read))
        };
        covers_each && other.fields.iter().all(covers_field)
    }
}
