//! Each kind's resource and scope: by discovery, by its definition, or else by a guess.

use std::{
    collections::{BTreeSet, HashMap},
    sync::LazyLock,
};

use kube::{
    Client,
    api::{ApiResource, GroupVersionKind},
};
use serde_json::Value;
use windlass_api::{
    crds,
    json::{Lenient, split_api_version},
    scope::ClusterScoped,
};
use windlass_service::{client::describe, discovery::Discovery};

use crate::{files::Found, terminal};

pub(super) static OUR_DEFINITIONS: LazyLock<Vec<Value>> = LazyLock::new(crds::all);

pub struct Kinds {
    /// By group and kind: the resource, and whether it is namespaced.
    defined: HashMap<(String, String), (String, bool)>,
}

impl Kinds {
    pub fn new() -> Self {
        let mut kinds = Self {
            defined: HashMap::new(),
        };
        OUR_DEFINITIONS.iter().for_each(|own| kinds.define(own));
        kinds
    }

    pub fn define(&mut self, definition: &Value) {
        let (spec, names) = (&definition["spec"], &definition["spec"]["names"]);
        let kind = (
            spec["group"].text().to_owned(),
            names["kind"].text().to_owned(),
        );
        self.defined.insert(
            kind,
            (
                names["plural"].text().to_owned(),
                spec["scope"] != "Cluster",
            ),
        );
    }

    pub fn is_defined(&self, object: &Value) -> bool {
        let group = split_api_version(object["apiVersion"].text()).0;
        self.defined
            .contains_key(&(group.to_owned(), object["kind"].text().to_owned()))
    }

    /// Asks the cluster about the versions that these objects have.
    pub async fn discover(&mut self, client: &Client, objects: &[Found]) {
        let discovery = Discovery::default();
        for api_version in
            BTreeSet::from_iter(objects.iter().map(|own| own.object["apiVersion"].text()))
        {
            let resources = discovery
                .resources(client, api_version)
                .await
                .unwrap_or_else(|error| {
                    terminal::warn(&format!(
                        "the kinds of {api_version} are guessed: {}",
                        describe(&error)
                    ));
                    Vec::new()
                });
            for own in resources {
                let kind = (
                    split_api_version(api_version).0.to_owned(),
                    own["kind"].text().to_owned(),
                );
                self.defined.insert(
                    kind,
                    (own["name"].text().to_owned(), own["namespaced"] == true),
                );
            }
        }
    }

    /// The object's resource. The object gains `namespace` if it needs one, and loses one that it cannot have.
    pub fn locate(&self, object: &mut Value, namespace: &str) -> String {
        let ((group, version), kind) = (
            split_api_version(object["apiVersion"].text()),
            object["kind"].text(),
        );
        let guess = || {
            let resource =
                ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural;
            let is_report = resource == "clusterpolicyreports";
            let is_namespaced = !is_report && !ClusterScoped::default().contains(group, &resource);
            (resource, is_namespaced)
        };
        let (resource, is_namespaced) = self
            .defined
            .get(&(group.to_owned(), kind.to_owned()))
            .cloned()
            .unwrap_or_else(guess);
        let metadata = object.slot("metadata");
        if !is_namespaced {
            metadata.unset("namespace");
        } else if metadata["namespace"].text().is_empty() {
            *metadata.slot("namespace") = namespace.into();
        }
        resource
    }
}
