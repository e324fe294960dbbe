//! What administrators say about devices: classes, and rules that taint.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Name, taint::Taint};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Selector {
    cel: Cel,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct Cel {
    expression: String,
}

impl Selector {
    pub fn expression(&self) -> &str {
        &self.cel.expression
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceClass {
    pub metadata: Created,
    pub spec: ClassSpec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Created {
    pub creation_timestamp: Option<Timestamp>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClassSpec {
    pub selectors: Vec<Selector>,
    pub config: Vec<Value>,
    pub extended_resource_name: Option<Name>,
}

/// The spec of a DeviceTaintRule.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TaintRule {
    /// Without one, the rule taints nothing.
    pub device_selector: Option<TaintTarget>,
    pub taint: Taint,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TaintTarget {
    pub driver: Option<Name>,
    pub pool: Option<Name>,
    pub device: Option<Name>,
    pub device_class_name: Option<Name>,
    pub selectors: Vec<Selector>,
}
