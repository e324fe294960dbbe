//! What is known of the kinds that a policy names: the built-in ones, and those of the definitions
//! among the inputs.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, split_api_version},
    openapi::{Schemas, Type},
};

/// A kind in one group.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Resource {
    pub group: String,
    pub plural: String,
    pub kind: String,
    api_versions: BTreeSet<String>,
}

pub(crate) struct Kinds {
    schemas: Schemas,
    by_name: BTreeMap<String, Vec<Resource>>,
}

/// The plural that Kubernetes' own tools would make of a kind.
pub(crate) fn guess_plural(kind: &str) -> String {
    ApiResource::from_gvk(&GroupVersionKind::gvk("", "", kind)).plural
}

impl Kinds {
    pub fn new<'a>(definitions: impl Iterator<Item = &'a Value>) -> Self {
        let mut schemas = Schemas::default();
        let mut plurals = BTreeMap::new();
        for definition in definitions {
            schemas.add_definition(definition);
            let spec = &definition["spec"];
            let names = &spec["names"];
            plurals.insert(
                (spec["group"].text(), names["kind"].text()),
                names["plural"].text(),
            );
        }

        let mut versions = BTreeMap::<_, BTreeSet<String>>::new();
        for (api_version, kind) in schemas.kinds() {
            let (group, _) = split_api_version(api_version);
            versions
                .entry((group, kind))
                .or_default()
                .insert(api_version.to_owned());
        }

        let mut by_name = BTreeMap::<String, Vec<Resource>>::new();
        for ((group, kind), api_versions) in versions {
            let stated = plurals.get(&(group, kind));
            by_name.entry(kind.to_owned()).or_default().push(Resource {
                group: group.to_owned(),
                plural: stated.map_or_else(|| guess_plural(kind), |plural| (*plural).to_owned()),
                kind: kind.to_owned(),
                api_versions,
            });
        }
        Self { schemas, by_name }
    }

    /// The group `*` stands for any.
    pub fn named(&self, group: &str, kind: &str) -> Vec<&Resource> {
        let all = self.by_name.get(kind).into_iter().flatten();
        all.filter(|resource| group == "*" || resource.group == group)
            .collect()
    }

    pub fn by_plural(&self, group: &str, plural: &str) -> Option<&Resource> {
        let mut all = self.by_name.values().flatten();
        all.find(|resource| resource.group == group && resource.plural == plural)
    }

    /// The type of each of its versions.
    pub fn types_of(&self, resource: &Resource) -> Vec<Type<'_>> {
        let type_in = |api_version| {
            self.schemas
                .type_of(&json!({"apiVersion": api_version, "kind": resource.kind}))
        };
        resource.api_versions.iter().filter_map(type_in).collect()
    }

    /// The type of any object's `metadata`.
    pub fn metadata(&self) -> Option<Type<'_>> {
        let pod = self
            .schemas
            .type_of(&json!({"apiVersion": "v1", "kind": "Pod"}))?;
        pod.entry("metadata")
    }
}
