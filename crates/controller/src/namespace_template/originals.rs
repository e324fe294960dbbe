//! The Secrets and ConfigMaps of our own namespace that templates may copy. Pure.

use std::collections::HashMap;

use serde_json::{Value, json};
use windlass_api::v1alpha1::{CopiedKind, NamespaceCopy};

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("it may not be copied; add it to the chart's controller.copyable{}s", .0.as_str())]
    NotListed(CopiedKind),
    #[error("it is not in Windlass's namespace, so its copies stay as they are; create it there")]
    Missing,
    #[error("it is a ServiceAccount's token, which is never copied; remove it from copies")]
    Token,
}

/// Has an entry for each object that may be copied, with its copy if the object exists. It holds
/// the values of Secrets, and so has no `Debug`.
pub struct Originals(HashMap<NamespaceCopy, Option<Value>>);

impl Originals {
    pub fn new(copyable: impl IntoIterator<Item = NamespaceCopy>) -> Self {
        Self(copyable.into_iter().map(|name| (name, None)).collect())
    }

    /// Returns whether the copies must change.
    pub fn store(&mut self, name: &NamespaceCopy, original: Option<&Value>) -> bool {
        let Some(stored) = self.0.get_mut(name) else {
            return false;
        };

        let copy = original.map(|original| copy_of(name, original));
        let has_changed = *stored != copy;
        *stored = copy;
        has_changed
    }

    pub fn copy(&self, name: &NamespaceCopy) -> Result<&Value, CopyError> {
        match self.0.get(name) {
            None => Err(CopyError::NotListed(name.kind)),
            Some(None) => Err(CopyError::Missing),
            Some(Some(copy)) if copy["type"] == "kubernetes.io/service-account-token" => {
                Err(CopyError::Token)
            }
            Some(Some(copy)) => Ok(copy),
        }
    }
}

/// The original's labels and annotations stay behind. They name its managers, which would prune the
/// copy, and `kubectl apply` keeps a Secret's values in one of them.
fn copy_of(name: &NamespaceCopy, original: &Value) -> Value {
    let mut copy = json!({
        "apiVersion": "v1",
        "kind": name.kind,
        "metadata": {"name": name.name},
    });
    for field in ["type", "data", "binaryData"] {
        if let Some(value) = original.get(field) {
            copy[field] = value.clone();
        }
    }
    copy
}
