//! The fields of an object that are worth keeping.

use std::collections::BTreeMap;

use serde_json::{Value, value::RawValue};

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

    /// Parses what is read of an object, and its name. The rest may nest to any depth.
    pub fn parse_object(&self, object: &RawValue) -> serde_json::Result<Value> {
        let mut with_identity = self.clone();
        for name in ["name", "namespace"] {
            with_identity.reach(&["metadata", name].map(|field| Hop::Field(field.to_owned())));
        }
        with_identity.parse(object)
    }

    fn parse(&self, raw: &RawValue) -> serde_json::Result<Value> {
        let text = raw.get();

        match (text.bytes().next(), &self.each) {
            _ if self.is_whole => serde_json::from_str(text),
            (Some(b'{'), None) => {
                let entries: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
                let read = entries.into_iter().filter_map(|(name, child)| {
                    let parsed = self.fields.get(&name)?.parse(child);
                    Some(parsed.map(|value| (name, value)))
                });
                read.collect()
            }
            (Some(b'['), None) => Ok(Value::Array(Vec::new())),
            (Some(b'['), Some(each)) => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                items.into_iter().map(|item| each.parse(item)).collect()
            }
            _ => serde_json::from_str(text),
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
