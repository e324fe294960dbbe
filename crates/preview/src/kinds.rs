//! Each kind's resource and scope: by discovery, by its definition, or else by a guess.

use std::{collections::HashMap, sync::LazyLock};

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;
use windlass_api::{
    crds,
    json::{Lenient, split_api_version},
    scope::ClusterScoped,
};

pub(crate) static OUR_DEFINITIONS: LazyLock<Vec<Value>> = LazyLock::new(crds::all);

pub struct Kinds {
    defined: HashMap<GroupKind, Resource>,
}

#[derive(PartialEq, Eq, Hash)]
struct GroupKind {
    group: String,
    kind: String,
}

#[derive(Clone)]
struct Resource {
    plural: String,
    is_namespaced: bool,
}

impl GroupKind {
    fn new(group: &str, kind: &str) -> Self {
        Self {
            group: group.to_owned(),
            kind: kind.to_owned(),
        }
    }

    fn of(object: &Value) -> Self {
        let (group, _) = split_api_version(object["apiVersion"].text());
        Self::new(group, object["kind"].text())
    }
}

impl Resource {
    fn guess(object: &Value) -> Self {
        let (group, version) = split_api_version(object["apiVersion"].text());
        let kind = GroupVersionKind::gvk(group, version, object["kind"].text());
        let plural = ApiResource::from_gvk(&kind).plural;

        let is_cluster_scoped =
            plural == "clusterpolicyreports" || ClusterScoped::default().contains(group, &plural);
        Self {
            plural,
            is_namespaced: !is_cluster_scoped,
        }
    }
}

impl Kinds {
    pub(crate) fn new() -> Self {
        let mut kinds = Self {
            defined: HashMap::new(),
        };
        for definition in OUR_DEFINITIONS.iter() {
            kinds.define(definition);
        }
        kinds
    }

    pub fn define(&mut self, definition: &Value) {
        let spec = &definition["spec"];
        let kind = GroupKind::new(spec["group"].text(), spec["names"]["kind"].text());
        let resource = Resource {
            plural: spec["names"]["plural"].text().to_owned(),
            is_namespaced: spec["scope"] != "Cluster",
        };
        self.defined.insert(kind, resource);
    }

    pub fn is_defined(&self, object: &Value) -> bool {
        self.defined.contains_key(&GroupKind::of(object))
    }

    /// Takes in what the cluster's discovery says of a kind.
    pub fn define_served(&mut self, served: &ApiResource, is_namespaced: bool) {
        let kind = GroupKind::new(&served.group, &served.kind);
        let resource = Resource {
            plural: served.plural.clone(),
            is_namespaced,
        };
        self.defined.insert(kind, resource);
    }

    fn resource(&self, object: &Value) -> Resource {
        match self.defined.get(&GroupKind::of(object)) {
            Some(resource) => resource.clone(),
            None => Resource::guess(object),
        }
    }

    pub(crate) fn plural(&self, object: &Value) -> String {
        self.resource(object).plural
    }

    /// Returns the object's resource. The object gains `namespace` if it needs one, and loses one
    /// that it cannot have.
    pub fn locate(&self, object: &mut Value, namespace: &str) -> String {
        let resource = self.resource(object);

        let metadata = object.slot("metadata");
        if !resource.is_namespaced {
            metadata.unset("namespace");
        } else if metadata["namespace"].text().is_empty() {
            *metadata.slot("namespace") = namespace.into();
        }
        resource.plural
    }
}
