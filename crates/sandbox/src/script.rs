//! The annotations under `sandbox.windlass.dev/`, with which a test scripts the simulation.

use serde_json::Value;
use windlass_api::json::Lenient;

/// An empty annotation counts as absent.
pub fn get<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    let value = object["metadata"]["annotations"][format!("sandbox.windlass.dev/{name}")].text();
    if value.is_empty() { None } else { Some(value) }
}

pub fn set(object: &mut Value, name: &str, value: String) {
    object["metadata"]["annotations"][format!("sandbox.windlass.dev/{name}")] = value.into();
}
