//! What the API server copies into a pod from its PriorityClass and RuntimeClass.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use windlass_api::json::Lenient;

pub struct Classes {
    pub priority: BTreeMap<String, Value>,
    pub runtime: BTreeMap<String, Value>,
}

impl Classes {
    pub fn new() -> Self {
        let built_in = [
            ("system-cluster-critical", 2_000_000_000),
            ("system-node-critical", 2_000_001_000),
        ];
        Self {
            priority: built_in
                .map(|(name, value)| (name.to_owned(), json!({"value": value})))
                .into(),
            runtime: BTreeMap::new(),
        }
    }

    /// Returns a warning for each class that the pod names and the state lacks.
    pub fn apply(&self, spec: &mut Value) -> Vec<String> {
        let mut warnings = Vec::new();

        let priority_class = match spec["priorityClassName"].text() {
            "" => self
                .priority
                .values()
                .find(|class| class["globalDefault"] == true),
            name if let Some(class) = self.priority.get(name) => Some(class),
            name => {
                warnings.push(missing_class("priorityClassName", name));
                None
            }
        };
        if let Some(class) = priority_class {
            copy_priority(class, spec);
        }

        match spec["runtimeClassName"].text() {
            "" => {}
            name if let Some(class) = self.runtime.get(name) => copy_runtime(class, spec),
            name => warnings.push(missing_class("runtimeClassName", name)),
        }
        warnings
    }
}

fn missing_class(field: &str, name: &str) -> String {
    format!(
        "spec.{field}: the class {name:?} is not in the state; \
         the API server refuses a pod without it"
    )
}

fn copy_priority(class: &Value, spec: &mut Value) {
    if !class["value"].is_i64() {
        return;
    }
    spec.fill("priority", class["value"].clone());
    if class["preemptionPolicy"] == "Never" {
        spec["preemptionPolicy"] = "Never".into();
    }
}

fn copy_runtime(class: &Value, spec: &mut Value) {
    if class["overhead"]["podFixed"].is_object() {
        spec.fill("overhead", class["overhead"]["podFixed"].clone());
    }
    for (key, value) in class["scheduling"]["nodeSelector"].entries() {
        spec.slot("nodeSelector").fill(key, value.clone());
    }
    for toleration in class["scheduling"]["tolerations"].items() {
        spec.slot("tolerations").list().push(toleration.clone());
    }
}
