//! One OpenAPI schema, with only the keywords that merging and checking need.

use std::{
    collections::{BTreeMap, HashMap},
    sync::LazyLock,
};

use serde::Deserialize;
use serde_json::Value;

const QUANTITY: &str = "io.k8s.apimachinery.pkg.api.resource.Quantity";

/// The named schemas of one document.
pub(super) type Types = HashMap<String, Schema>;

static ANY: LazyLock<Schema> = LazyLock::new(Schema::default);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Schema {
    r#type: Box<str>,
    #[serde(rename = "$ref")]
    reference: Option<Box<str>>,
    /// A field that has a default or a description holds its reference here.
    all_of: Box<[Schema]>,
    properties: BTreeMap<Box<str>, Box<Schema>>,
    additional_properties: Option<Box<Additional>>,
    items: Option<Box<Schema>>,
    required: Box<[String]>,
    r#enum: Box<[Value]>,
    default: Value,
    #[serde(rename = "x-kubernetes-list-type")]
    list_type: Box<str>,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_keys: Box<[String]>,
    #[serde(rename = "x-kubernetes-patch-strategy")]
    patch_strategy: Box<str>,
    #[serde(rename = "x-kubernetes-patch-merge-key")]
    merge_key: Option<String>,
    #[serde(rename = "x-kubernetes-map-type")]
    map_type: Box<str>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    keeps_unknown_fields: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    is_embedded_object: bool,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    pub kinds: Box<[Kind]>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
enum Additional {
    Allowed(bool),
    Typed(Box<Schema>),
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Kind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

impl Schema {
    /// The name of the schema that this one refers to.
    fn target(&self) -> Option<&str> {
        let holder = self.all_of.first().unwrap_or(self);
        holder.reference.as_deref()?.rsplit('/').next()
    }
}

/// A copy of one named schema, and of those that it refers to.
pub(super) fn reachable(types: &Types, name: &str) -> Types {
    let mut found = Types::new();
    let mut unvisited = Vec::from_iter(types.get(name));
    found.extend(
        types
            .get(name)
            .map(|schema| (name.to_owned(), schema.clone())),
    );

    while let Some(schema) = unvisited.pop() {
        unvisited.extend(
            schema
                .properties
                .values()
                .chain(&schema.items)
                .map(Box::as_ref),
        );
        if let Some(name) = schema.target()
            && let Some(target) = types.get(name)
            && found.insert(name.to_owned(), target.clone()).is_none()
        {
            unvisited.push(target);
        }
    }
    found
}

/// The sort of JSON value that a type takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Any,
    Map,
    List,
    Text,
    Integer,
    Number,
    Bool,
    Quantity,
}

/// How the items of a list are told apart.
pub enum ListKind<'a> {
    /// They are not, so the list can only be replaced.
    Atomic,
    /// Each is its own key.
    Set,
    Keyed(&'a [String]),
}

/// The type of one field.
#[derive(Clone, Copy)]
pub struct Type<'a> {
    types: &'a Types,
    /// The schema where the field is declared.
    field: &'a Schema,
    /// The schema that the field refers to, or else the same one.
    target: &'a Schema,
}

impl<'a> Type<'a> {
    pub(super) fn new(types: &'a Types, field: &'a Schema) -> Self {
        let target = field.target().and_then(|name| types.get(name));
        Self {
            types,
            field,
            target: target.unwrap_or(field),
        }
    }

    pub fn form(self) -> Form {
        match &*self.target.r#type {
            _ if self.field.target() == Some(QUANTITY) => Form::Quantity,
            "object" => Form::Map,
            "array" => Form::List,
            "string" => Form::Text,
            "integer" => Form::Integer,
            "number" => Form::Number,
            "boolean" => Form::Bool,
            _ => Form::Any,
        }
    }

    /// The type of one entry of a map, or `None` if the map cannot have it.
    pub fn entry(self, name: &str) -> Option<Self> {
        let schema = self.target;
        if let Some(property) = schema.properties.get(name) {
            return Some(Self::new(self.types, property));
        }

        let is_open = schema.properties.is_empty()
            || schema.keeps_unknown_fields
            || (schema.is_embedded_object && ["apiVersion", "kind", "metadata"].contains(&name));
        match schema.additional_properties.as_deref() {
            Some(Additional::Typed(value)) => Some(Self::new(self.types, value)),
            Some(Additional::Allowed(true)) => Some(Self::new(self.types, &ANY)),
            _ => is_open.then(|| Self::new(self.types, &ANY)),
        }
    }

    /// Whether users choose the keys, as they do in `labels`.
    pub fn is_dictionary(self) -> bool {
        self.target.additional_properties.is_some()
    }

    pub fn field_names(self) -> impl Iterator<Item = &'a str> {
        self.target.properties.keys().map(AsRef::as_ref)
    }

    pub fn is_atomic_map(self) -> bool {
        let marked = if self.field.map_type.is_empty() {
            self.target
        } else {
            self.field
        };
        &*marked.map_type == "atomic"
    }

    pub fn item(self) -> Self {
        Self::new(self.types, self.target.items.as_deref().unwrap_or(&ANY))
    }

    pub fn list_kind(self) -> ListKind<'a> {
        let schema = self.target;
        let merges = schema
            .patch_strategy
            .split(',')
            .any(|strategy| strategy == "merge");

        match (&*schema.list_type, &schema.merge_key) {
            ("map", _) => ListKind::Keyed(&schema.list_keys),
            ("set", _) => ListKind::Set,
            ("", Some(key)) if merges => ListKind::Keyed(std::slice::from_ref(key)),
            ("", None) if merges => ListKind::Set,
            _ => ListKind::Atomic,
        }
    }

    /// This is null if there is none.
    pub fn default_value(self) -> &'a Value {
        &self.field.default
    }

    /// This is empty if any value will do.
    pub fn allowed_values(self) -> &'a [Value] {
        &self.target.r#enum
    }

    pub fn required_fields(self) -> &'a [String] {
        &self.target.required
    }
}
