//! How an Autoscaler names its target, and the object that a metric describes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectName {
    /// Its group and version, such as apps/v1.
    #[serde(default)]
    #[schemars(length(max = 317), pattern(r"^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]*$"))]
    pub api_version: String,
    /// Its kind.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// Its name.
    #[schemars(schema_with = "schema::segment")]
    pub name: String,
}
