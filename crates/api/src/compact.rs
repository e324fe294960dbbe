//! JSON that is kept for long and seldom looked into.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::fingerprint;

/// A value as its text, with sorted keys. That takes about a tenth of the memory of its tree.
#[derive(Clone, Debug, PartialEq)]
pub struct CompactJson(Arc<str>);

impl CompactJson {
    pub fn to_value(&self) -> Value {
        // The text was made of a value that the same parser had read.
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    /// The same as [`fingerprint::of`] the value that it was made of.
    pub fn fingerprint(&self) -> u64 {
        fingerprint::of_text(&self.0)
    }
}

impl<'de> Deserialize<'de> for CompactJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Value::deserialize(deserializer)?.to_string().into()))
    }
}

impl Serialize for CompactJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_value().serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_value_and_the_fingerprint_of_the_tree() {
        let text = r#"{"b": [0.5, 1e3, "\u00e9\n"], "a": {"c": null}}"#;
        let tree: Value = serde_json::from_str(text).unwrap();
        let compact: CompactJson = serde_json::from_str(text).unwrap();

        assert_eq!(compact.fingerprint(), fingerprint::of(&tree));
        assert_eq!(compact.to_value(), tree);
    }
}
