//! What a Kyverno test says in place of a cluster: namespaces, ConfigMaps, the user and the request.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use windlass_api::json::{Lenient, drop_nulls};

use super::Files;
use crate::{
    inputs::{name_of, namespace_of},
    node::{Node, Result},
    output::put,
};

pub(super) struct Values {
    /// The objects of the cluster.
    pub state: Vec<Value>,
    written: Value,
    user: Value,
}

impl Values {
    pub fn read(test: &Node<'_>, files: &Files<'_>, policies: &[Value]) -> Result<Self> {
        let written = files
            .read(&test.get("variables"))?
            .pop()
            .unwrap_or_else(|| test.get("values").value.clone());
        let user = files.read(&test.get("userinfo"))?.pop().unwrap_or_default()["userInfo"].clone();

        let mut state = Vec::new();
        for context in files.read(&test.get("context"))? {
            state.extend_from_slice(context["spec"]["resources"].items());
        }
        let namespace = |metadata: &Value| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        state.extend(written["namespaceSelector"].items().iter().map(namespace));
        state.extend(
            written["namespaces"]
                .items()
                .iter()
                .map(|object| namespace(&object["metadata"])),
        );

        let mut values = Self {
            state,
            written,
            user,
        };
        values.add_config_maps(policies).map_err(|variable| {
            test.get("variables").fault(format!(
                "{variable} stands in for the result of a lookup, and the objects behind it are not known; \
                write a PolicyTest that has them in its state"
            ))
        })?;
        Ok(values)
    }

    /// The error is a variable that no ConfigMap can give.
    fn add_config_maps(&mut self, policies: &[Value]) -> std::result::Result<(), String> {
        let rules = policies
            .iter()
            .flat_map(|policy| policy["spec"]["rules"].items());
        let entries: BTreeMap<&str, &Value> = rules
            .flat_map(|rule| rule["context"].items())
            .map(|entry| (entry["name"].text(), entry))
            .collect();

        let per_policy = self.written["policies"].items().iter();
        let groups = per_policy.flat_map(|policy| {
            policy["rules"]
                .items()
                .iter()
                .chain(policy["resources"].items())
        });
        let all = groups
            .flat_map(|group| group["values"].entries())
            .chain(self.written["globalValues"].entries());

        let mut data = BTreeMap::<_, Value>::new();
        for (variable, value) in all {
            let (root, rest) = variable.split_once('.').unwrap_or((variable, ""));
            let Some(entry) = entries.get(root) else {
                continue;
            };
            let map = &entry["configMap"];
            let key = rest
                .strip_prefix("data.")
                .filter(|_| map.is_object())
                .ok_or(variable)?;

            let place = (
                map["namespace"].as_str().unwrap_or("default"),
                map["name"].text(),
            );
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            *data.entry(place).or_default().slot(key) = text.into();
        }

        for ((namespace, name), data) in data {
            let metadata = json!({"name": name, "namespace": namespace});
            self.state.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
        }
        Ok(())
    }

    /// The value of a variable for one resource under one policy.
    fn variable(&self, policy: &str, resource: &Value, name: &str) -> Option<&str> {
        let per_policy = self.written["policies"]
            .items()
            .iter()
            .filter(|entry| entry["name"] == policy);
        per_policy
            .flat_map(|entry| {
                let resources = entry["resources"].items().iter();
                resources
                    .filter(|entry| entry["name"] == name_of(resource))
                    .chain(entry["rules"].items())
            })
            .find_map(|entry| entry["values"][name].as_str())
            .or(self.written["globalValues"][name].as_str())
    }

    /// A case without its expectation.
    pub fn case(&self, policy: &str, resource: &Value) -> Value {
        let variable = |name| self.variable(policy, resource, name);
        let mut object = resource.clone();
        drop_nulls(&mut object);
        let mut case = json!({"name": format!("{} {}", object["kind"].text(), name_of(&object))});

        put(&mut case, "user", self.user.clone());
        if let Some(account) = variable("serviceAccountName") {
            let namespace = variable("serviceAccountNamespace").unwrap_or("default");
            case["user"] =
                json!({"username": format!("system:serviceaccount:{namespace}:{account}")});
        }

        match variable("request.operation") {
            Some("DELETE") => case["operation"] = "DELETE".into(),
            Some("UPDATE") => case["oldObject"] = earlier_form(&object),
            _ => {}
        }
        case["object"] = object;
        case
    }
}

/// Kyverno's tests give no old object, and an update that changes nothing is not judged.
fn earlier_form(object: &Value) -> Value {
    let mut metadata = json!({"name": name_of(object)});
    if !namespace_of(object).is_empty() {
        metadata["namespace"] = namespace_of(object).into();
    }
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata})
}
