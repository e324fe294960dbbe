//! `resource.Get` and `resource.List`: what they name, which fields they need, and their data.

mod collection;
mod projection;

use std::{collections::BTreeMap, fmt};

pub(crate) use self::{collection::Needle, projection::Hop};
pub use self::{
    collection::{Collection, Entry, Kept, MAX_COLLECTION_BYTES, TooLarge},
    projection::Projection,
};

/// The objects that a lookup reads. It is known when the expression is compiled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub api_version: String,
    pub resource: String,
    /// With a literal namespace, only that one needs to be read.
    pub namespace: Option<String>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.resource, self.api_version)?;
        match &self.namespace {
            Some(namespace) => write!(f, " in the namespace {namespace}"),
            None => Ok(()),
        }
    }
}

/// Each source that some expressions read, with the fields that they read of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted(pub BTreeMap<Source, Projection>);

impl Wanted {
    pub fn add(&mut self, other: &Self) {
        for (source, projection) in &other.0 {
            self.0.entry(source.clone()).or_default().add(projection);
        }
    }
}
