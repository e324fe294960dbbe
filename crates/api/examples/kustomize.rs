//! Prints the OpenAPI file by which Kustomize merges a Rollout's lists, for `hack/generate`.

use serde_json::{Value, json};
use windlass_api::{GROUP, crds, json::Lenient};

/// Kustomize needs only the lists that merge, and the way to them.
fn merging(schema: &Value) -> Option<Value> {
    if let Some(key) = schema["x-kubernetes-list-map-keys"].get(0) {
        let items = merging(&schema["items"]).unwrap_or_else(|| json!({"type": "object"}));
        return Some(
            json!({"type": "array", "items": items, "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": key}),
        );
    }
    let properties: Value = schema["properties"]
        .entries()
        .filter_map(|(name, child)| Some((name, merging(child)?)))
        .collect();
    properties
        .entries()
        .next()
        .map(|_| json!({"type": "object", "properties": properties}))
}

fn main() {
    let definition = |crd: Value| {
        let (kind, mut schema) = (
            crd["spec"]["names"]["kind"].text(),
            merging(&crds::schema_of(&crd))?,
        );
        schema["properties"].unset("status");
        schema["x-kubernetes-group-version-kind"] =
            json!([{"group": GROUP, "version": "v1alpha1", "kind": kind}]);
        (kind == "Rollout").then(|| (format!("dev.windlass.v1alpha1.{kind}"), schema))
    };
    println!(
        "{:#}",
        json!({"definitions": Value::from_iter(crds::all().into_iter().filter_map(definition))})
    );
}
