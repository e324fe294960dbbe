//! Turns raw JSON into a typed value, with errors that name the field.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::json::Lenient;

/// What is wrong with one field, and how to fix it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct FieldError {
    pub field: String,
    pub message: String,
}

impl FieldError {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            message: message.into(),
        }
    }

    /// The same error, seen from an enclosing object.
    pub fn under(self, parent: &str) -> Self {
        let field = match self.field.as_str() {
            "." => parent.to_owned(),
            index if index.starts_with('[') => format!("{parent}{index}"),
            field => format!("{parent}.{field}"),
        };
        Self { field, ..self }
    }
}

pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, FieldError> {
    // The path to a key that is itself wrong ends in a question mark.
    serde_path_to_error::deserialize(value).map_err(|error| {
        FieldError::new(
            error.path().to_string().trim_end_matches(".?"),
            error.inner().to_string(),
        )
    })
}

/// Advice for a name that is not among `known`: the nearest one, or else all of them.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let typed: String = name.chars().take(64).flat_map(char::to_lowercase).collect();
    let distance_to = |other: &str| strsim::damerau_levenshtein(&typed, &other.to_lowercase());

    match known.iter().map(|other| (distance_to(other), other)).min() {
        Some((distance, nearest)) if distance <= 1 + typed.len() / 4 => {
            format!("did you mean {nearest:?}?")
        }
        Some(_) => format!("use one of {}", known.join(", ")),
        None => "remove it".to_owned(),
    }
}

/// Refuses the first field of `value` that an OpenAPI `schema` does not have.
pub fn known_fields(value: &Value, schema: &Value) -> Result<(), FieldError> {
    let properties = &schema["properties"];
    let allows_unknown =
        properties.is_null() || schema["x-kubernetes-preserve-unknown-fields"] == true;

    for (key, child) in value.entries() {
        let child_schema = properties
            .get(key)
            .or_else(|| schema.get("additionalProperties"));
        if let Some(child_schema) = child_schema {
            known_fields(child, child_schema).map_err(|error| error.under(key))?;
        } else if !allows_unknown {
            let advice = suggest(key, properties.entries().map(|(name, _)| name.as_str()));
            return Err(FieldError::new(key, format!("unknown field; {advice}")));
        }
    }

    for (index, item) in value.items().iter().enumerate() {
        known_fields(item, &schema["items"]).map_err(|error| error.under(&format!("[{index}]")))?;
    }
    Ok(())
}
