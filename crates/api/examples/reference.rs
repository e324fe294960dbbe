//! Prints the API reference, for `hack/generate`.

use serde_json::Value;
use windlass_api::{crds, json::Lenient};

fn type_name(schema: &Value) -> String {
    if let Some(variants) = schema["enum"].as_array() {
        let names: Vec<&str> = variants.iter().map(Value::text).collect();
        return names.join(", ");
    }

    match schema["type"].text() {
        "array" => format!("list of {}", type_name(&schema["items"])),
        "object" if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_name(&schema["additionalProperties"]))
        }
        "" if schema["x-kubernetes-int-or-string"] == true => "integer or string".to_owned(),
        "" => "any".to_owned(),
        other => other.to_owned(),
    }
}

fn escape_markdown(text: &str) -> String {
    text.replace('|', "\\|")
        .replace('<', "&lt;")
        .replace('*', "\\*")
}

/// Kubernetes documents its own shapes, so the reference does not list their fields.
fn is_kubernetes_shape(name: &str, schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true
        || ["conditions", "selector"].contains(&name)
        || name.ends_with("Selector")
}

fn print_rows(parent_path: &str, schema: &Value) {
    let required = schema["required"].items();

    for (name, field) in schema["properties"].entries() {
        let path = format!("{parent_path}.{name}");
        let default = match field.get("default") {
            Some(value) => format!("`{value}`"),
            None if required.iter().any(|entry| entry == name) => "required".to_owned(),
            None => String::new(),
        };
        let meaning = escape_markdown(field["description"].text());
        println!(
            "| `{path}` | {} | {default} | {meaning} |",
            type_name(field)
        );

        let inner = field.get("items").unwrap_or(field);
        if !is_kubernetes_shape(name, inner) {
            let brackets = if field["items"].is_object() { "[]" } else { "" };
            print_rows(&format!("{path}{brackets}"), inner);
        }
    }
}

fn main() {
    println!(
        "# API reference\n\nEvery kind is in `{}`, and `kubectl get windlass` lists them all.",
        windlass_api::API_VERSION
    );

    for crd in crds::all() {
        let schema = crds::schema_of(&crd);
        let kind = crd["spec"]["names"]["kind"].text();
        let short_name = crd["spec"]["names"]["shortNames"][0].text();
        let scope = crd["spec"]["scope"].text();
        let description = schema["description"].text();
        println!("\n## {kind}\n\n{description} Short name: `{short_name}`. Scope: {scope}.\n");

        println!("| Field | Type | Default | Meaning |\n|---|---|---|---|");
        for part in ["spec", "status"] {
            print_rows(part, &schema["properties"][part]);
        }
    }
}
