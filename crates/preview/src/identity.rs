//! What names an object.

use serde::Serialize;
use serde_json::Value;
use windlass_api::json::Lenient;

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Identity {
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            api_version: object["apiVersion"].text().to_owned(),
            kind: object["kind"].text().to_owned(),
            namespace: metadata["namespace"].text().to_owned(),
            name: metadata["name"]
                .as_str()
                .unwrap_or(metadata["generateName"].text())
                .to_owned(),
        }
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.namespace.is_empty() {
            write!(f, "{} {}", self.kind, self.name)
        } else {
            write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
        }
    }
}
