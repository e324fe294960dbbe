//! The JSON of which a view is made.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;
use windlass_api::decode::{FieldError, typed};

/// An object in the form in which its caller has it, so that nobody prints one for us to parse.
#[derive(Clone, Copy)]
pub enum Json<'a> {
    Text(&'a str),
    Value(&'a Value),
}

impl<'a> From<&'a str> for Json<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a Value> for Json<'a> {
    fn from(value: &'a Value) -> Self {
        Self::Value(value)
    }
}

impl Json<'_> {
    pub(crate) fn view<T: DeserializeOwned>(self) -> Result<T, FieldError> {
        let view = match self {
            Self::Text(text) => serde_json::from_str(text),
            Self::Value(value) => T::deserialize(value),
        };
        view.map_err(|error| self.locate::<T>(&error))
    }

    /// Keeping track of the field slows reading down, so only a failure pays for it.
    fn locate<T: DeserializeOwned>(self, error: &serde_json::Error) -> FieldError {
        let located = match self {
            Self::Text(text) => serde_json::from_str(text)
                .ok()
                .and_then(|value| typed::<T>(&value).err()),
            Self::Value(value) => typed::<T>(value).err(),
        };
        located.unwrap_or_else(|| FieldError::new(".", error.to_string()))
    }
}

/// For a list that the API server writes as `null` when it is empty.
pub(super) fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
