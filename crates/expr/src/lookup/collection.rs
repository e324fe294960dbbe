//! The objects of one source, cut down to the fields that are read.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use serde_json::{Number, Value};
use windlass_api::json::Lenient;

use super::Projection;

/// The most memory that one collection may take.
pub const MAX_COLLECTION_BYTES: usize = 32 << 20;
/// About what the allocator adds to each block.
const BLOCK_BYTES: usize = 8;

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the fields that are read take more than {} MiB; read fewer fields, or name one namespace",
    MAX_COLLECTION_BYTES >> 20
)]
pub struct TooLarge;

/// JSON in a fifth of the memory that a `serde_json::Value` takes.
#[derive(Debug)]
pub enum Kept {
    Null,
    Bool(bool),
    Number(Number),
    Text(Box<str>),
    List(Box<[Kept]>),
    /// The entries are sorted by key.
    Map(Box<[(Box<str>, Kept)]>),
}

impl Kept {
    /// With no projection, all of `value` is kept.
    fn of(value: &Value, projection: Option<&Projection>) -> Self {
        let projection = projection.filter(|projection| !projection.is_whole);

        match (value, projection) {
            (Value::Null, _) => Self::Null,
            (Value::Bool(flag), _) => Self::Bool(*flag),
            (Value::Number(number), _) => Self::Number(number.clone()),
            (Value::String(text), _) => Self::Text(text.as_str().into()),
            (Value::Array(_), Some(Projection { each: None, .. })) => Self::List([].into()),
            (Value::Array(items), _) => {
                let each = projection.and_then(|projection| projection.each.as_deref());
                Self::List(items.iter().map(|item| Self::of(item, each)).collect())
            }
            (Value::Object(map), Some(read @ Projection { each: None, .. })) => {
                Self::map(read.fields.iter().filter_map(|(name, child)| {
                    Some((name, Self::of(map.get(name)?, Some(child))))
                }))
            }
            (Value::Object(map), _) => Self::map(
                map.iter()
                    .map(|(name, child)| (name, Self::of(child, None))),
            ),
        }
    }

    fn map<'k>(entries: impl Iterator<Item = (&'k String, Self)>) -> Self {
        let mut entries: Box<[(Box<str>, Self)]> = entries
            .map(|(name, child)| (name.as_str().into(), child))
            .collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Self::Map(entries)
    }

    /// Calls `visit` with each key and each string, until it returns true.
    fn any_text(&self, visit: &mut impl FnMut(&str) -> bool) -> bool {
        match self {
            Self::Text(text) => visit(text),
            Self::List(items) => items.iter().any(|item| item.any_text(visit)),
            Self::Map(entries) => entries
                .iter()
                .any(|(key, child)| visit(key) || child.any_text(visit)),
            Self::Null | Self::Bool(_) | Self::Number(_) => false,
        }
    }

    fn bytes(&self) -> usize {
        let entry_bytes = |(key, child): &(Box<str>, Self)| {
            size_of::<Box<str>>() + BLOCK_BYTES + key.len() + child.bytes()
        };
        let held = match self {
            Self::Text(text) => BLOCK_BYTES + text.len(),
            Self::List(items) => BLOCK_BYTES + items.iter().map(Self::bytes).sum::<usize>(),
            Self::Map(entries) => BLOCK_BYTES + entries.iter().map(entry_bytes).sum::<usize>(),
            Self::Null | Self::Bool(_) | Self::Number(_) => 0,
        };
        size_of::<Self>() + held
    }
}

#[derive(Debug)]
struct Object {
    namespace: Box<str>,
    name: Box<str>,
    body: Kept,
}

#[derive(Clone, Debug)]
pub struct Entry {
    /// A Bloom filter of the strings in the body, so that a search touches few bodies.
    signature: u128,
    object: Arc<Object>,
}

/// A string to search objects for.
pub(crate) struct Needle<'a> {
    text: &'a str,
    signature: u128,
}

impl<'a> Needle<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);

        let bits = hasher.finish().to_le_bytes();
        let signature = bits[..3].iter().fold(0, |all, bit| all | 1 << (bit % 128));
        Self { text, signature }
    }
}

impl Entry {
    pub(crate) fn body(&self) -> &Kept {
        &self.object.body
    }

    /// Whether the needle is one of the object's keys or strings. Those that had to be looked at
    /// are added to `compared`.
    pub(crate) fn holds(&self, needle: &Needle<'_>, compared: &mut usize) -> bool {
        self.signature & needle.signature == needle.signature
            && self.body().any_text(&mut |text| {
                *compared += 1;
                text == needle.text
            })
    }

    fn bytes(&self) -> usize {
        let names = self.object.namespace.len() + self.object.name.len();
        size_of::<Self>() + size_of::<Object>() + 4 * BLOCK_BYTES + names + self.body().bytes()
    }
}

/// A copy shares the objects, and costs little.
#[derive(Clone, Debug)]
pub struct Collection {
    projection: Arc<Projection>,
    /// The entries are sorted by namespace, and then by name.
    entries: Vec<Entry>,
    bytes: usize,
    /// Whether fields that are wanted have been left out, since they would pass the limit.
    pub is_reduced: bool,
}

impl Collection {
    pub fn new(projection: Projection) -> Self {
        Self {
            projection: Arc::new(projection),
            entries: Vec::new(),
            bytes: 0,
            is_reduced: false,
        }
    }

    pub fn projection(&self) -> &Projection {
        &self.projection
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds an object, or replaces the one of its name. After an error the collection must go.
    pub fn insert(&mut self, mut object: Value) -> Result<(), TooLarge> {
        object.slot("metadata").unset("managedFields");
        let namespace = object["metadata"]["namespace"].text();
        let name = object["metadata"]["name"].text();

        let body = Kept::of(&object, Some(&self.projection));
        let mut signature = 0;
        body.any_text(&mut |text| {
            signature |= Needle::new(text).signature;
            false
        });
        let entry = Entry {
            signature,
            object: Arc::new(Object {
                namespace: namespace.into(),
                name: name.into(),
                body,
            }),
        };

        self.bytes += entry.bytes();
        match self.position(namespace, name) {
            Ok(index) => self.bytes -= std::mem::replace(&mut self.entries[index], entry).bytes(),
            Err(index) => self.entries.insert(index, entry),
        }

        if self.bytes > MAX_COLLECTION_BYTES {
            return Err(TooLarge);
        }
        Ok(())
    }

    pub fn remove(&mut self, namespace: &str, name: &str) {
        if let Ok(index) = self.position(namespace, name) {
            self.bytes -= self.entries.remove(index).bytes();
        }
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&Kept> {
        let index = self.position(self.scoped(namespace), name).ok()?;
        Some(self.entries[index].body())
    }

    /// The objects of one namespace, or all of them if `namespace` is empty.
    pub(crate) fn list(&self, namespace: &str) -> &[Entry] {
        let namespace = self.scoped(namespace);
        if namespace.is_empty() {
            return &self.entries;
        }

        let entries = &self.entries;
        let start = entries.partition_point(|entry| &*entry.object.namespace < namespace);
        let end = entries.partition_point(|entry| &*entry.object.namespace <= namespace);
        &entries[start..end]
    }

    /// A namespace means nothing for a kind that has none.
    fn scoped<'n>(&self, namespace: &'n str) -> &'n str {
        match self.entries.first() {
            Some(entry) if entry.object.namespace.is_empty() => "",
            _ => namespace,
        }
    }

    fn position(&self, namespace: &str, name: &str) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| {
            (&*entry.object.namespace, &*entry.object.name).cmp(&(namespace, name))
        })
    }
}
