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
        let mut named = |classes: &BTreeMap<String, Value>, field: &str| {
            let name = spec[field].as_str().filter(|name| !name.is_empty())?;
            let missing = format!(
                "spec.{field}: the class {name:?} is not in the state; the API server refuses a pod without it"
            );
            warnings.extend((!classes.contains_key(name)).then_some(missing));
            Some(classes.get(name).cloned().unwrap_or_default())
        };
        let (priority, runtime) = (
            named(&self.priority, "priorityClassName"),
            named(&self.runtime, "runtimeClassName"),
        );
        let priority = priority.or_else(|| {
            self.priority
                .values()
                .find(|own| own["globalDefault"] == true)
                .cloned()
        });
        if let Some(class) = priority.filter(|own| own["value"].is_i64()) {
            spec.fill("priority", class["value"].clone());
            if class["preemptionPolicy"] == "Never" {
                spec["preemptionPolicy"] = "Never".into();
            }
        }
        let runtime = runtime.unwrap_or_default();
        if runtime["overhead"]["podFixed"].is_object() {
            spec.fill("overhead", runtime["overhead"]["podFixed"].clone());
        }
        for (key, value) in runtime["scheduling"]["nodeSelector"].entries() {
            spec.slot("nodeSelector").fill(key, value.clone());
        }
        for toleration in runtime["scheduling"]["tolerations"].items() {
            spec.slot("tolerations").list().push(toleration.clone());
        }
        warnings
    }
}
