//! Lets the namespaces, classes, claims and policies among the manifests take effect, as they would
//! when applied.

use serde_json::Value;
use windlass_admission::Catalog;
use windlass_api::{
    json::Lenient,
    key::{Key, key_of},
    workload::Workload,
};

use super::State;
use crate::{Error, Found, form, inventory, reapply};

impl State {
    /// Whether a manifest changes what becomes of the others. Pods and workloads do not, since each
    /// is judged alone.
    pub fn is_joined_by(manifest: &Value) -> bool {
        inventory::is_read(manifest)
            && manifest["kind"] != "Pod"
            && Workload::of(manifest).is_none()
    }

    /// `judge` does this too. Call it before, to learn what the policies will be.
    pub fn join(&mut self, manifests: &[Found]) -> Result<(), Error> {
        let mut joining: Vec<&Found> = manifests
            .iter()
            .filter(|found| Self::is_joined_by(&found.object))
            .collect();
        // Claims go last, since they may take their class from another manifest.
        joining.sort_by_key(|found| found.object["kind"] == "PersistentVolumeClaim");

        for Found { place, object, .. } in joining {
            form::check(object).map_err(|error| place.fault(&error))?;
            if let Some(mut object) = self.after_apply(object) {
                self.add(&mut object).map_err(|error| place.fault(&error))?;
            }
        }

        self.enact_policies();
        self.admit_namespaces(manifests)
    }

    /// The labels that mutations give a Namespace decide which policies cover what is in it.
    fn admit_namespaces(&mut self, manifests: &[Found]) -> Result<(), Error> {
        let is_namespace = |found: &&Found| {
            found.object["kind"] == "Namespace" && Self::is_joined_by(&found.object)
        };
        if manifests.iter().any(|found| is_namespace(&found)) {
            self.reset_lookups();
        }

        for found in manifests.iter().filter(is_namespace) {
            let submission = self.submit(found.clone())?;
            let judgement = submission.judge(&self.policies, &self.namespaces, &self.caller)?;
            if !judgement.preview.patch.is_empty()
                && let Some(admitted) = submission.result(&judgement.preview)
                && let Some(mut namespace) = self.after_apply(&admitted)
            {
                self.add(&mut namespace)
                    .map_err(|error| found.place.fault(&error))?;
            }
        }
        Ok(())
    }

    /// Returns the object that an apply would leave, or `None` if the state is to stay as it is.
    fn after_apply(&self, manifest: &Value) -> Option<Value> {
        let name = manifest["metadata"]["name"].text();
        match manifest["kind"].text() {
            // An apply keeps the labels that others have set.
            "Namespace" if let Some(stored) = self.namespaces.objects.get(name) => {
                Some(reapply::applied(stored, manifest).unwrap_or_else(|| stored.clone()))
            }
            // Only its kubelet says how much room a node has.
            "Node" => None,
            // A claim that exists keeps its volume.
            "PersistentVolumeClaim" if self.claims.contains(&self.key_of(manifest)) => None,
            // So does one of these keep its devices.
            "ResourceClaim" if self.device_claims.contains(&self.key_of(manifest)) => None,
            // The API server would refuse a broken policy, and the stored one would stay.
            _ if is_broken_policy(manifest) => None,
            _ => Some(manifest.clone()),
        }
    }

    fn key_of(&self, manifest: &Value) -> Key {
        let mut located = manifest.clone();
        self.kinds.locate(&mut located, &self.namespace);
        key_of(&located)
    }
}

fn is_broken_policy(manifest: &Value) -> bool {
    let kind = manifest["kind"].text();
    inventory::is_policy(manifest) && Catalog::default().apply(kind, manifest.clone()).is_some()
}
