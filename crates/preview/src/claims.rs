//! The claims that controllers make for a pod, and the class that the API server gives a claim.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use windlass_api::json::Lenient;

#[derive(Default)]
pub struct Storage {
    /// The StorageClasses are kept by name.
    pub classes: BTreeMap<String, Value>,
}

impl Storage {
    pub fn fill_class(&self, claim: &mut Value) {
        if let Some((name, _)) = self.classes.iter().find(|(_, class)| is_default(class)) {
            claim.slot("spec").fill("storageClassName", name.as_str());
        }
    }

    /// Returns the claims that would be made for one replica, and points its volumes at them.
    ///
    /// A new claim whose volume is provisioned at once may land anywhere, so its volume is taken
    /// out of the pod instead.
    pub fn claims_for(
        &self,
        manifest: &Value,
        pod: &mut Value,
        ordinal: usize,
        exists: impl Fn(&str) -> bool,
    ) -> Vec<Value> {
        let Some(Value::Array(volumes)) = pod["spec"].get_mut("volumes") else {
            return Vec::new();
        };
        let owner = manifest["metadata"]["name"].text();
        let mut claims = Vec::new();

        volumes.retain_mut(|volume| {
            let Some(template) = claim_template(manifest, volume) else {
                return true;
            };
            let name = format!("{}-{owner}-{ordinal}", volume["name"].text());
            let mut claim = json!({
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": name, "namespace": manifest["metadata"]["namespace"]},
                "spec": template["spec"],
            });
            self.fill_class(&mut claim);
            *volume = json!({"name": volume["name"], "persistentVolumeClaim": {"claimName": name}});

            if exists(&name) {
                return true;
            }
            if self.binds_immediately(&claim) {
                return false;
            }
            claims.push(claim);
            true
        });
        claims
    }

    fn binds_immediately(&self, claim: &Value) -> bool {
        let class = self.classes.get(claim["spec"]["storageClassName"].text());
        class.is_some_and(|class| class["volumeBindingMode"] != "WaitForFirstConsumer")
    }
}

fn is_default(class: &Value) -> bool {
    class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true"
}

/// Finds the template that a StatefulSet has for the volume, or else that of an ephemeral volume.
fn claim_template<'a>(manifest: &'a Value, volume: &'a Value) -> Option<&'a Value> {
    let templates = manifest["spec"]["volumeClaimTemplates"].items();
    templates
        .iter()
        .find(|template| template["metadata"]["name"] == volume["name"])
        .or(volume["ephemeral"].get("volumeClaimTemplate"))
}
