//! The objects that `resource.Get` and `resource.List` answer from.

use std::{collections::BTreeMap, sync::Arc};

use windlass_expr::lookup::{Collection, Source, Wanted};

const LEFT_OUT: &str = "the fields that are read take too much memory, so only those of enforced \
    policies are kept; read fewer fields";

/// A source that is not here has not been loaded. It never counts as empty.
#[derive(Clone, Debug, Default)]
pub struct Lookups(pub BTreeMap<Source, Loaded>);

/// The objects of a source, or why they cannot be had and the fix.
pub type Loaded = Result<Arc<Collection>, String>;

#[derive(Debug, thiserror::Error)]
pub enum Unavailable<'a> {
    #[error("the {0} are not loaded yet; try again")]
    Loading(Source),
    #[error("the {0} cannot be looked up: {1}")]
    Failed(Source, &'a str),
}

impl Lookups {
    /// A collection that was loaded for an earlier policy may lack a field that `wanted` reads.
    pub fn get(&self, source: &Source, wanted: &Wanted) -> Result<&Collection, Unavailable<'_>> {
        match (self.0.get(source), wanted.0.get(source)) {
            (Some(Ok(collection)), Some(read)) if collection.projection().covers(read) => {
                Ok(collection)
            }
            (Some(Ok(collection)), _) if collection.is_reduced => {
                Err(Unavailable::Failed(source.clone(), LEFT_OUT))
            }
            (Some(Err(why)), _) => Err(Unavailable::Failed(source.clone(), why)),
            _ => Err(Unavailable::Loading(source.clone())),
        }
    }

    /// What keeps each of the wanted sources from being read.
    pub fn unavailable<'a>(&'a self, wanted: &'a Wanted) -> impl Iterator<Item = Unavailable<'a>> {
        wanted
            .0
            .keys()
            .filter_map(|source| self.get(source, wanted).err())
    }

    pub fn is_loading(&self, wanted: &Wanted) -> bool {
        self.unavailable(wanted)
            .any(|why| matches!(why, Unavailable::Loading(_)))
    }
}
