//! Compares pod templates by what they mean.

use serde_json::Value;
use windlass_api::{fingerprint, json::Lenient, pod::defaults, quantity::Quantity};

pub use windlass_api::workload::TEMPLATE_HASH;

/// Fields whose `false` the API server does not store.
const OFF_BY_DEFAULT: [&str; 7] = [
    "hostNetwork",
    "hostPID",
    "hostIPC",
    "readOnly",
    "stdin",
    "stdinOnce",
    "tty",
];

/// A fingerprint that is the same for a template as it is written and as the API server stores it.
pub fn meaning(template: &Value) -> u64 {
    let mut template = template.clone();
    template
        .slot("metadata")
        .slot("labels")
        .unset(TEMPLATE_HASH);
    defaults::template(template.slot("spec"));
    simplify(&mut template, "");
    fingerprint::of(&template)
}

fn simplify(value: &mut Value, parent: &str) {
    match value {
        Value::Array(items) => {
            for item in items {
                simplify(item, parent);
            }
        }
        // Keys that users choose say something even with an empty value.
        Value::Object(_)
            if ["labels", "annotations", "nodeSelector", "matchLabels"].contains(&parent) => {}
        Value::Object(amounts) if ["requests", "limits", "overhead"].contains(&parent) => {
            for amount in amounts.values_mut() {
                *amount = Quantity::from_json(amount).map_or_else(|| amount.clone(), Value::from);
            }
        }
        Value::Object(fields) => fields.retain(|key, child| {
            simplify(child, key);
            match child {
                Value::Null => false,
                Value::Bool(on) => *on || !OFF_BY_DEFAULT.contains(&key.as_str()),
                Value::String(text) => !text.is_empty() || key == "storageClassName",
                Value::Array(items) => !items.is_empty(),
                // An empty label selector selects everything, and an absent one nothing.
                Value::Object(map) => {
                    !map.is_empty()
                        || ["labelSelector", "namespaceSelector"].contains(&key.as_str())
                }
                Value::Number(_) => true,
            }
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(container: Value) -> u64 {
        meaning(&json!({"spec": {"containers": [container]}}))
    }

    #[test]
    fn spelling_out_a_default_means_nothing_and_a_real_change_does() {
        let plain = of(json!({"image": "a:1", "resources": {"limits": {"cpu": 0.5}}}));
        let spelled = json!({
            "image": "a:1",
            "imagePullPolicy": "IfNotPresent",
            "env": [],
            "tty": false,
            "resources": {"limits": {"cpu": "500m"}},
        });
        assert_eq!(of(spelled), plain);
        assert_ne!(
            of(json!({"image": "a:2", "resources": {"limits": {"cpu": 0.5}}})),
            plain
        );
        assert_ne!(
            of(json!({"securityContext": {"runAsNonRoot": false}})),
            of(json!({}))
        );
        assert_ne!(of(json!({"args": [""]})), of(json!({})));
    }
}
