//! A part of an input, which knows its own field for the sake of refusals.

use serde_json::Value;
use windlass_api::{decode::FieldError, json::Lenient};

/// The error says why the meaning cannot be kept, and what to do.
pub(crate) type Result<T> = std::result::Result<T, FieldError>;

#[derive(Clone)]
pub(crate) struct Node<'a> {
    pub value: &'a Value,
    pub field: String,
}

impl<'a> Node<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self {
            value,
            field: String::new(),
        }
    }

    /// It is null if there is no such entry.
    pub fn get(&self, key: &str) -> Self {
        let separator = if self.field.is_empty() { "" } else { "." };
        Self {
            value: &self.value[key],
            field: format!("{}{separator}{key}", self.field),
        }
    }

    /// Follows keys that are parted by dots.
    pub fn at(&self, path: &str) -> Self {
        path.split('.')
            .fold(self.clone(), |node, key| node.get(key))
    }

    /// Whether it says anything: null, false and empty lists and maps do not.
    pub fn is_set(&self) -> bool {
        match self.value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        }
    }

    pub fn is_null(&self) -> bool {
        self.value.is_null()
    }

    pub fn fault(&self, message: impl Into<String>) -> FieldError {
        FieldError::new(&self.field, message)
    }

    pub fn refuse<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(self.fault(message))
    }

    pub fn refuse_if_set(&self, message: &str) -> Result<()> {
        if self.is_set() {
            return self.refuse(message);
        }
        Ok(())
    }

    /// Refuses every entry that is not among `known`, which are parted by spaces.
    pub fn only(&self, known: &str) -> Result<()> {
        for (key, child) in self.entries()? {
            if child.is_set() && !known.split(' ').any(|name| name == key) {
                return child
                    .refuse("has no counterpart in Windlass; remove it, if you can do without");
            }
        }
        Ok(())
    }

    /// Null counts as an empty list.
    pub fn items(&self) -> Result<Vec<Self>> {
        if !self.is_null() && !self.value.is_array() {
            return self.refuse("must be a list");
        }

        let item = |(index, value)| Self {
            value,
            field: format!("{}[{index}]", self.field),
        };
        Ok(self.value.items().iter().enumerate().map(item).collect())
    }

    /// Null counts as an empty map.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        if !self.is_null() && !self.value.is_object() {
            return self.refuse("must be a map");
        }

        let entries = self.value.entries();
        Ok(entries
            .map(|(key, _)| (key.as_str(), self.get(key)))
            .collect())
    }

    pub fn text(&self) -> Result<&'a str> {
        self.optional_text()?
            .ok_or_else(|| self.fault("is missing; give it"))
    }

    pub fn optional_text(&self) -> Result<Option<&'a str>> {
        match self.value {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text)),
            _ => self.refuse("must be a string"),
        }
    }

    pub fn texts(&self) -> Result<Vec<&'a str>> {
        self.items()?.iter().map(Self::text).collect()
    }

    /// Other projects also take a number as a string.
    pub fn count_or(&self, default: i64) -> Result<i64> {
        let count = match self.value {
            Value::Null => Some(default),
            Value::String(text) => text.trim().parse().ok(),
            other => other.as_i64(),
        };
        count
            .filter(|count| (0..=i64::from(i32::MAX)).contains(count))
            .ok_or_else(|| self.fault("must be a whole number from 0"))
    }

    /// Copies those of the entries that are there. `keys` are parted by spaces.
    pub fn copy(&self, keys: &str) -> Value {
        let present = keys.split(' ').filter(|key| !self.value[key].is_null());
        let entries = present.map(|key| (key.to_owned(), self.value[key].clone()));
        Value::Object(entries.collect())
    }
}
