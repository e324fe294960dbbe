//! What the API server's OpenAPI says of each kind: its fields, list keys and atomic parts.

mod schema;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::schema::{Form, ListKind, Type};
use self::schema::{Schema, Types};
use crate::json::Lenient;

const OBJECT_META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta";

/// The built-in kinds, cut down from a real server's documents by `e2e/tests/oracle/schemas.rs`.
pub const BUILT_IN_JSON: &str = include_str!("built_in.json");

static BUILT_IN_TYPES: LazyLock<Arc<Types>> =
    LazyLock::new(|| serde_json::from_str(BUILT_IN_JSON).expect("a test reads this file"));

static BUILT_IN: LazyLock<Schemas> = LazyLock::new(|| {
    let mut schemas = Schemas::default();
    schemas.add_types(&BUILT_IN_TYPES);
    schemas
});

/// What `/openapi/v3` serves for one group and version.
#[derive(Deserialize)]
pub struct Document {
    components: Components,
}

#[derive(Deserialize)]
struct Components {
    #[serde(default)]
    schemas: Arc<Types>,
}

#[derive(Clone, Debug)]
struct Root {
    types: Arc<Types>,
    name: String,
}

/// The kinds that have been read from a cluster or from definitions, by `apiVersion` and `kind`.
#[derive(Clone, Debug, Default)]
pub struct Schemas(HashMap<String, HashMap<String, Root>>);

impl Schemas {
    /// The path under `/openapi/v3` that has the document of an `apiVersion`.
    pub fn path_of(api_version: &str) -> String {
        if api_version.contains('/') {
            format!("apis/{api_version}")
        } else {
            format!("api/{api_version}")
        }
    }

    pub fn add_document(&mut self, document: Document) {
        self.add_types(&document.components.schemas);
    }

    /// Adds each version of a CustomResourceDefinition, as the API server would publish it.
    pub fn add_definition(&mut self, definition: &Value) {
        let spec = &definition["spec"];
        for version in spec["versions"].items() {
            let mut root = version["schema"]["openAPIV3Schema"].clone();
            let kind = json!({
                "group": spec["group"], "version": version["name"], "kind": spec["names"]["kind"],
            });
            *root.slot("x-kubernetes-group-version-kind") = json!([kind]);

            let properties = root.slot("properties");
            *properties.slot("metadata") = json!({"$ref": OBJECT_META});
            properties.fill("apiVersion", json!({"type": "string"}));
            properties.fill("kind", json!({"type": "string"}));

            // The API server would refuse a definition that cannot be read here.
            if let Ok(root) = Schema::deserialize(root) {
                let mut types = schema::reachable(&BUILT_IN_TYPES, OBJECT_META);
                types.insert(definition["metadata"]["name"].text().to_owned(), root);
                self.add_types(&Arc::new(types));
            }
        }
    }

    fn add_types(&mut self, types: &Arc<Types>) {
        for (name, schema) in types.iter() {
            for kind in &schema.kinds {
                let api_version = match kind.group.as_str() {
                    "" => kind.version.clone(),
                    group => format!("{group}/{}", kind.version),
                };
                let root = Root {
                    types: Arc::clone(types),
                    name: name.clone(),
                };
                self.0
                    .entry(api_version)
                    .or_default()
                    .insert(kind.kind.clone(), root);
            }
        }
    }

    /// The `apiVersion` and the name of every kind that has been added or is built in.
    pub fn kinds(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .chain(&BUILT_IN.0)
            .flat_map(|(api_version, kinds)| {
                kinds
                    .keys()
                    .map(|kind| (api_version.as_str(), kind.as_str()))
            })
    }

    /// The type of `object`, if it has been added.
    pub fn added(&self, object: &Value) -> Option<Type<'_>> {
        let kinds = self.0.get(object["apiVersion"].text())?;
        let root = kinds.get(object["kind"].text())?;
        Some(Type::new(&root.types, root.types.get(&root.name)?))
    }

    /// The type of `object`, if it has been added or is built in.
    pub fn type_of(&self, object: &Value) -> Option<Type<'_>> {
        self.added(object).or_else(|| BUILT_IN.added(object))
    }
}
