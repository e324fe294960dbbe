//! Prints the API reference, for `hack/generate`.

use serde_json::Value;
use windlass_api::{crds, json::Lenient};

fn kind_of(schema: &Value) -> String {
    match schema["type"].text() {
        _ if schema["enum"].is_array() => {
            Vec::from_iter(schema["enum"].items().iter().map(Value::text)).join(", ")
        }
        "array" => format!("list of {}", kind_of(&schema["items"])),
        "object" if schema["additionalProperties"].is_object() => {
            format!("map of {}", kind_of(&schema["additionalProperties"]))
        }
        "" if schema["x-kubernetes-int-or-string"] == true => "integer or string".to_owned(),
        "" => "any".to_owned(),
        other => other.to_owned(),
    }
}

fn rows(path: &str, schema: &Value) {
    for (name, field) in schema["properties"].entries() {
        let path = format!("{path}.{name}");
        let is_required = schema["required"].items().iter().any(|own| own == name);
        let default = field
            .get("default")
            .map(|own| format!("`{own}`"))
            .or(is_required.then(|| "required".to_owned()));
        let meaning = field["description"]
            .text()
            .replace('|', "\\|")
            .replace('<', "&lt;")
            .replace('*', "\\*");
        println!(
            "| `{path}` | {} | {} | {meaning} |",
            kind_of(field),
            default.unwrap_or_default()
        );
        // Kubernetes' own shapes are documented there.
        let inner = field.get("items").unwrap_or(field);
        if inner["x-kubernetes-preserve-unknown-fields"] != true
            && !["conditions", "selector"].contains(&&**name)
            && !name.ends_with("Selector")
        {
            rows(
                &format!(
                    "{path}{}",
                    if field["items"].is_object() { "[]" } else { "" }
                ),
                inner,
            );
        }
    }
}

fn main() {
    println!(
        "# API reference\n\nEvery kind is in `{}`, and `kubectl get windlass` lists them all.",
        windlass_api::API_VERSION
    );
    for crd in crds::all() {
        let (spec, schema) = (&crd["spec"], crds::schema_of(&crd));
        let [kind, short, scope] = [
            &spec["names"]["kind"],
            &spec["names"]["shortNames"][0],
            &spec["scope"],
        ]
        .map(Value::text);
        println!(
            "\n## {kind}\n\n{} Short name: `{short}`. Scope: {scope}.\n",
            schema["description"].text()
        );
        println!("| Field | Type | Default | Meaning |\n|---|---|---|---|");
        ["spec", "status"]
            .into_iter()
            .for_each(|part| rows(part, &schema["properties"][part]));
    }
}
