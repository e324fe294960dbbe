//! The claims that controllers make for a pod, and the class that the API server gives a claim.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use windlass_api::json::Lenient;

/// The StorageClasses, by name.
#[derive(Default)]
pub struct Storage(pub BTreeMap<String, Value>);

impl Storage {
    pub fn fill_class(&self, claim: &mut Value) {
        let is_default = |own: &Value| {
            own["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true"
        };
        if let Some((name, _)) = self.0.iter().find(|(_, own)| is_default(own)) {
            claim.slot("spec").fill("storageClassName", name.as_str());
        }
    }

    /// The claims of a StatefulSet's templates and of ephemeral volumes that do not `exist` yet. One
    /// whose volume is provisioned at once, wherever that may be, is taken out of the pod instead.
    pub fn claims_for(
        &self,
        manifest: &Value,
        pod: &mut Value,
        ordinal: usize,
        exists: impl Fn(&str) -> bool,
    ) -> Vec<Value> {
        let (owner, mut claims) = (manifest["metadata"]["name"].text(), Vec::new());
        let Some(Value::Array(volumes)) = pod["spec"].get_mut("volumes") else {
            return claims;
        };
        volumes.retain_mut(|volume| {
            let listed = manifest["spec"]["volumeClaimTemplates"].items().iter().find(|own| own["metadata"]["name"] == volume["name"]);
            let Some(template) = listed.or(volume["ephemeral"].get("volumeClaimTemplate")) else { return true };
            let name = format!("{}-{owner}-{ordinal}", volume["name"].text());
            let metadata = json!({"name": name, "namespace": manifest["metadata"]["namespace"]});
            let mut claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": template["spec"]});
            self.fill_class(&mut claim);
            *volume = json!({"name": volume["name"], "persistentVolumeClaim": {"claimName": name}});
            let class = self.0.get(claim["spec"]["storageClassName"].text());
            let is_immediate = class.is_some_and(|own| own["volumeBindingMode"] != "WaitForFirstConsumer");
            claims.extend((!exists(&name) && !is_immediate).then_some(claim));
            exists(&name) || !is_immediate
        });
        claims
    }
}
