//! Compares manifests with what a live cluster has already.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::State;
use crate::{Found, Identity, dry_run::Write, reapply};

impl State {
    /// Describes the namespaces and kinds that neither the cluster nor the manifests have, each
    /// with what to do about it.
    pub fn missing_prerequisites(&mut self, manifests: &[Found]) -> BTreeSet<String> {
        let mut new_namespaces = HashSet::new();
        for Found { object, .. } in manifests {
            if object["kind"] == "CustomResourceDefinition" {
                self.kinds.define(object);
            } else if object["kind"] == "Namespace" {
                new_namespaces.insert(object["metadata"]["name"].text());
            }
        }

        let mut missing = BTreeSet::new();
        for Found { object, .. } in manifests {
            let mut head = json!({
                "apiVersion": object["apiVersion"],
                "kind": object["kind"],
                "metadata": {"namespace": object["metadata"]["namespace"]},
            });
            self.kinds.locate(&mut head, &self.namespace);
            let namespace = head["metadata"]["namespace"].text();
            let has_namespace = namespace.is_empty()
                || new_namespaces.contains(namespace)
                || self.namespaces.objects.contains_key(namespace);

            if !self.kinds.is_defined(object) {
                missing.insert(format!(
                    "the kind {} of {}; install its definition",
                    object["kind"], object["apiVersion"]
                ));
            } else if !has_namespace {
                missing.insert(format!(
                    "the namespace {namespace:?}; create it, or add it to the files"
                ));
            }
        }
        missing
    }

    /// Says which object a manifest stands for, and returns its resource too.
    pub fn identify(&self, manifest: &Value) -> (Identity, String) {
        let mut manifest = manifest.clone();
        let resource = self.kinds.locate(&mut manifest, &self.namespace);
        (Identity::of(&manifest), resource)
    }

    /// Notes that the cluster has this object already, so that its manifest is an update.
    pub fn mark_stored(&mut self, identity: Identity, mut stored: Value) {
        stored["metadata"].unset("managedFields");
        self.stored.insert(identity, stored);
    }

    /// Returns what an apply would send for a manifest, or `None` if it would send nothing.
    pub fn write_for(&self, found: &Found) -> Option<Write> {
        let mut manifest = found.object.clone();
        let resource = self.kinds.locate(&mut manifest, &self.namespace);
        let identity = Identity::of(&manifest);

        let stored = self.stored.get(&identity);
        let mut object = match stored {
            Some(stored) => reapply::patched(stored, &found.place.restore_nulls(&manifest))?,
            None => manifest.clone(),
        };
        if stored.is_none() {
            object["metadata"].unset("resourceVersion");
        }
        let object = reapply::with_record(object, &manifest);
        Some(Write {
            identity,
            resource,
            object,
            is_update: stored.is_some(),
            is_looked_up: self.is_looked_up(&manifest),
        })
    }
}
