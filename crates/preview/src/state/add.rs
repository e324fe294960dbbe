//! Gives one object to the engines that read its kind.

use serde_json::Value;
use windlass_api::{
    API_VERSION,
    decode::{FieldError, typed},
    json::Lenient,
    key::key_of,
    pod::DEFAULT_PODS_PER_NODE,
};
use windlass_placement::Kind;

use super::State;

impl State {
    /// The object is left as the API server would have stored it.
    pub(super) fn add(&mut self, object: &mut Value) -> Result<(), FieldError> {
        self.kinds.locate(object, &self.namespace);
        self.ensure_namespace(object["metadata"]["namespace"].text())?;

        let is_for_placement = Kind::named(API_VERSION, object["kind"].text()).is_some();
        if object["apiVersion"] == API_VERSION && !is_for_placement {
            return self.add_to_catalog(object);
        }

        self.fill_defaults(object);
        self.add_for_admission(object)?;
        self.add_for_placement(object)
    }

    fn add_to_catalog(&mut self, object: &Value) -> Result<(), FieldError> {
        // A later file replaces an earlier one, whatever their generations.
        let mut copy = object.clone();
        copy["metadata"].unset("generation");

        match self.catalog.apply(object["kind"].text(), copy) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    fn fill_defaults(&self, object: &mut Value) {
        let is_handwritten = object["metadata"]["resourceVersion"].is_null();

        match object["kind"].text() {
            "Namespace" => windlass_api::defaults::fill(object),
            "PersistentVolumeClaim" if is_handwritten => self.storage.fill_class(object),
            "Node" => fill_pod_slots(object.slot("status")),
            "Pod" => *object = self.as_stored(object.take()),
            _ => {}
        }
    }

    fn add_for_admission(&mut self, object: &Value) -> Result<(), FieldError> {
        let name = object["metadata"]["name"].text().to_owned();

        match object["kind"].text() {
            "CustomResourceDefinition" => {
                self.kinds.define(object);
                self.namespaces_mut().schemas.add_definition(object);
            }
            "LimitRange" => {
                let namespace = object["metadata"]["namespace"].text().to_owned();
                let ranges = self.namespaces_mut().limit_ranges.entry(namespace);
                ranges.or_default().0.insert(name, typed(object)?);
            }
            "Namespace" => {
                self.namespaces_mut().objects.insert(name, object.clone());
            }
            _ => {}
        }
        Ok(())
    }

    fn add_for_placement(&mut self, object: &Value) -> Result<(), FieldError> {
        let name = object["metadata"]["name"].text().to_owned();
        let kind = object["kind"].text();

        match kind {
            "PriorityClass" => {
                self.classes.priority.insert(name, object.clone());
            }
            "RuntimeClass" => {
                self.classes.runtime.insert(name, object.clone());
            }
            "StorageClass" => {
                self.storage.classes.insert(name, object.clone());
            }
            "PersistentVolumeClaim" => {
                self.claims.insert(key_of(object));
            }
            "ResourceClaim" => {
                self.device_claims.insert(key_of(object));
            }
            // With no node, no pod is said to fit or not to fit.
            "Node" if self.hidden.placement => return Ok(()),
            _ => {}
        }

        if let Some(kind) = Kind::named(object["apiVersion"].text(), kind) {
            self.scheduler.apply_value(kind, &key_of(object), object)?;
        }
        Ok(())
    }
}

fn fill_pod_slots(status: &mut Value) {
    let resources = if status["allocatable"].is_object() {
        "allocatable"
    } else {
        "capacity"
    };
    status.slot(resources).fill("pods", DEFAULT_PODS_PER_NODE);
}
