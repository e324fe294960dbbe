//! The schemas that the plugin carries are those of the API server.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;
use windlass_api::{json::Lenient, openapi::BUILT_IN_JSON, version::KubeVersion};
use windlass_client::rest::Url;
use windlass_e2e::{STOCK, cluster::Cluster, eventually};

const KEYWORDS: [&str; 9] = [
    "type",
    "enum",
    "default",
    "x-kubernetes-list-type",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-map-type",
    "x-kubernetes-patch-strategy",
    "x-kubernetes-patch-merge-key",
    "x-kubernetes-group-version-kind",
];

/// Keeps the keywords that `windlass_api::openapi` reads of a built-in kind.
fn cut_down(schema: &Value) -> Value {
    let mut kept = Value::Object(Default::default());
    for (keyword, value) in schema.entries() {
        match keyword.as_str() {
            "$ref" => kept["$ref"] = value.text().rsplit('/').next().into(),
            "allOf" => kept["$ref"] = cut_down(&value[0])["$ref"].take(),
            "items" | "additionalProperties" => kept[keyword] = cut_down(value),
            "properties" => {
                let properties = value
                    .entries()
                    .map(|(name, field)| (name.clone(), cut_down(field)));
                kept[keyword] = Value::Object(properties.collect());
            }
            "default" if value.is_object() => {}
            _ if KEYWORDS.contains(&keyword.as_str()) => kept[keyword] = value.clone(),
            _ => {}
        }
    }
    kept
}

fn is_never_admitted(name: &str) -> bool {
    ["List", ".DeleteOptions", ".WatchEvent"]
        .iter()
        .any(|suffix| name.ends_with(suffix))
}

#[test]
fn the_built_in_schemas_are_the_api_server_s() {
    let cluster = Cluster::bare("oracle-schemas");
    let get = |path: &str| -> Value {
        eventually(|| {
            cluster
                .runtime
                .block_on(Url::raw(path).require(&cluster.client))
        })
    };
    if KubeVersion::of_server(&get("/version")) != Some(STOCK) {
        eprintln!("skipped: the schemas are those of {STOCK}");
        return;
    }

    let mut types = BTreeMap::new();
    for (path, _) in get("/openapi/v3")["paths"].entries() {
        if path.starts_with("api") {
            for (name, schema) in
                get(&format!("/openapi/v3/{path}"))["components"]["schemas"].entries()
            {
                if !is_never_admitted(name) {
                    types.insert(name.clone(), cut_down(schema));
                }
            }
        }
    }

    let lines = Vec::from_iter(
        types
            .iter()
            .map(|(name, schema)| format!("{name:?}:{schema}")),
    );
    let served = format!("{{\n{}\n}}\n", lines.join(",\n"));
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join("built_in.json");
    std::fs::write(&copy, &served).unwrap();
    assert!(
        served == BUILT_IN_JSON,
        "they differ; copy {} to crates/api/src/openapi",
        copy.display()
    );
}
