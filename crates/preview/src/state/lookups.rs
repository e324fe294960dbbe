//! What `resource.Get` and `resource.List` find: the state's objects, and the admitted manifests.

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;
use windlass_admission::{Loaded, Lookups};
use windlass_api::{
    json::{Lenient, drop_nulls, split_api_version},
    packed::Packed,
};
use windlass_expr::lookup::{Collection, Source};

use super::{LookedUp, State};
use crate::{inventory, reapply, unlisted};

/// An object of the state's files.
pub(super) enum Filed {
    Whole(Value),
    Packed(Packed),
}

impl Filed {
    fn whole(&self) -> Option<&Value> {
        match self {
            Self::Whole(object) => Some(object),
            Self::Packed(_) => None,
        }
    }
}

impl State {
    /// Takes the lists of a live cluster.
    pub fn set_lookups(&mut self, lookups: Lookups) {
        self.looked_up = LookedUp::Listed(lookups);
        self.reset_lookups();
    }

    pub(super) fn is_looked_up(&self, object: &Value) -> bool {
        inventory::is_looked_up(object, &self.kinds, &self.policies.lookups)
    }

    /// Names the sources that policies look up, and of which the files have no object.
    pub fn empty_sources(&self) -> Vec<String> {
        let LookedUp::InFiles(objects) = &self.looked_up else {
            return Vec::new();
        };

        let sources = self.policies.lookups.0.keys();
        sources
            .filter(|source| self.members(source, objects).next().is_none())
            .map(ToString::to_string)
            .collect()
    }

    /// Forgets the manifests that lookups have been shown.
    pub(super) fn reset_lookups(&mut self) {
        let lookups = match &self.looked_up {
            LookedUp::Listed(lookups) => lookups.clone(),
            LookedUp::InFiles(objects) => self.collect(objects),
        };
        self.namespaces_mut().lookups = lookups;
    }

    fn collect(&self, objects: &[Filed]) -> Lookups {
        let mut lookups = Lookups::default();
        for (source, projection) in &self.policies.lookups.0 {
            let mut loaded = match unlisted::reason(
                &source.to_string(),
                objects.iter().filter_map(Filed::whole),
            ) {
                Some(why) => Err(format!("the snapshot lacks them: {why}")),
                None => Ok(Arc::new(Collection::new(projection.clone()))),
            };
            for object in self.members(source, objects) {
                insert(&mut loaded, source, &object);
            }
            lookups.0.insert(source.clone(), loaded);
        }
        lookups
    }

    /// The objects of one source. Those of other kinds stay packed.
    fn members<'a>(
        &'a self,
        source: &'a Source,
        objects: &'a [Filed],
    ) -> impl Iterator<Item = Cow<'a, Value>> {
        let candidates = objects.iter().filter_map(|filed| match filed {
            Filed::Whole(object) => Some(Cow::Borrowed(object)),
            Filed::Packed(packed) if packed.resource.plural == source.resource => {
                let mut object = packed.unpack();
                drop_nulls(&mut object);
                self.kinds.locate(&mut object, &self.namespace);
                Some(Cow::Owned(object))
            }
            Filed::Packed(_) => None,
        });
        candidates.filter(|object| self.is_in(source, object))
    }

    /// Lets lookups find an object that has been admitted.
    pub(super) fn show_to_lookups(&mut self, object: &Value) {
        let policies = Arc::clone(&self.policies);
        for source in policies.lookups.0.keys() {
            if self.is_in(source, object)
                && let Some(loaded) = self.namespaces_mut().lookups.0.get_mut(source)
            {
                insert(loaded, source, object);
            }
        }
    }

    /// Whether the source has the object, in whichever version that is written.
    fn is_in(&self, source: &Source, object: &Value) -> bool {
        let (group, _) = split_api_version(object["apiVersion"].text());
        let namespace = source.namespace.as_deref();

        split_api_version(&source.api_version).0 == group
            && namespace.is_none_or(|name| object["metadata"]["namespace"] == name)
            && self.kinds.plural(object) == source.resource
    }
}

/// An object that cannot be added spoils the source, which would otherwise pass for whole.
fn insert(loaded: &mut Loaded, source: &Source, object: &Value) {
    let Ok(collection) = loaded else { return };

    if object["apiVersion"] != source.api_version {
        *loaded = Err(format!(
            "{} is written in {}, and only the API server can convert; write it in {}",
            object["metadata"]["name"],
            object["apiVersion"].text(),
            source.api_version
        ));
    } else if let Err(error) = Arc::make_mut(collection).insert(reapply::as_sent(object.clone())) {
        *loaded = Err(error.to_string());
    }
}
