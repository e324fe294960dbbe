//! A snapshot's record of a source that it could not list, which must not pass for empty.

use serde_json::{Value, json};

use crate::chart;

const NAME: &str = "windlass-snapshot-unlisted";

pub fn record(source: &str, why: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": NAME, "labels": {chart::NAME_LABEL: chart::NAME}},
        "data": {"source": source, "reason": why},
    })
}

/// Returns why the source is not among these objects, if they record that.
pub(crate) fn reason<'a>(
    source: &str,
    mut objects: impl Iterator<Item = &'a Value>,
) -> Option<&'a str> {
    let is_record = |object: &&Value| {
        object["metadata"]["name"] == NAME
            && object["metadata"]["uid"].is_null()
            && object["data"]["source"] == source
    };
    objects.find(is_record)?["data"]["reason"].as_str()
}
