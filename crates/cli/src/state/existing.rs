//! Compares manifests with what a live cluster has already.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, stream};
use kube::Client;
use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_client::rest::Url;

use super::{CONCURRENT_REQUESTS, Identity, State};
use crate::{files::Found, terminal};

impl State {
    /// Warns of the namespaces and kinds that neither the cluster nor the manifests have. Returns
    /// whether there are any.
    pub fn lacks_prerequisites(&mut self, manifests: &[Found]) -> bool {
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

        for what in &missing {
            terminal::warn(&format!(
                "an apply would fail, since the cluster lacks {what}"
            ));
        }
        !missing.is_empty()
    }

    /// Finds the objects that an apply of the manifests would update.
    pub async fn find_stored(&mut self, client: &Client, manifests: &[Found]) {
        let stored: Vec<_> = stream::iter(manifests)
            .map(|found| self.read_stored(client, found.object.clone()))
            .buffered(CONCURRENT_REQUESTS)
            .collect()
            .await;
        self.stored = stored.into_iter().flatten().collect();
    }

    /// An object that cannot be read is taken to be new, with a warning.
    async fn read_stored(&self, client: &Client, mut manifest: Value) -> Option<(Identity, Value)> {
        let resource = self.kinds.locate(&mut manifest, &self.namespace);
        if manifest["metadata"]["name"].text().is_empty() {
            return None;
        }

        let identity = Identity::of(&manifest);
        let collection = Url::discovered(&identity.api_version, &resource, &identity.namespace);
        let mut stored: Value = match collection.join(&identity.name).get(client).await {
            Ok(stored) => stored?,
            Err(error) => {
                terminal::warn(&format!(
                    "{identity} is judged as new, since it cannot be read: {error}"
                ));
                return None;
            }
        };
        stored["metadata"].unset("managedFields");
        Some((identity, stored))
    }
}
