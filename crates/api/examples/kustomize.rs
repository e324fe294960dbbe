//! Prints the OpenAPI file by which Kustomize merges a Rollout's lists, for `hack/generate`.

use serde_json::{Map, Value, json};
use windlass_api::{GROUP, crds, json::Lenient};

/// Kustomize needs only the lists that merge, and the way to them.
fn merging(schema: &Value) -> Option<Value> {
    if let Some(key) = schema["x-kubernetes-list-map-keys"].get(0) {
        let items = merging(&schema["items"]).unwrap_or_else(|| json!({"type": "object"}));
        return Some(json!({
            "type": "array",
            "items": items,
            "x-kubernetes-patch-strategy": "merge",
            "x-kubernetes-patch-merge-key": key,
        }));
    }

    let mut properties = Map::new();
    for (name, child) in schema["properties"].entries() {
        if let Some(child) = merging(child) {
            properties.insert(name.clone(), child);
        }
    }
    if properties.is_empty() {
        return None;
    }
    Some(json!({"type": "object", "properties": properties}))
}

fn main() {
    let crd = crds::all()
        .into_iter()
        .find(|crd| crd["spec"]["names"]["kind"] == "Rollout")
        .expect("Rollout has a definition");

    let mut schema = merging(&crds::schema_of(&crd)).expect("a Rollout has lists that merge");
    schema["properties"].unset("status");
    schema["x-kubernetes-group-version-kind"] =
        json!([{"group": GROUP, "version": "v1alpha1", "kind": "Rollout"}]);

    let file = json!({"definitions": {"dev.windlass.v1alpha1.Rollout": schema}});
    println!("{file:#}");
}
