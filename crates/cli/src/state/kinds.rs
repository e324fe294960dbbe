//! What discovery would say of a kind.

use std::{collections::HashMap, sync::LazyLock};

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;
use windlass_api::{
    crds,
    json::{Lenient, split_api_version},
};

pub(super) static OUR_DEFINITIONS: LazyLock<Vec<Value>> = LazyLock::new(crds::all);

const CLUSTER_SCOPED: [&str; 27] = [
    "APIService",
    "CSIDriver",
    "CSINode",
    "CertificateSigningRequest",
    "ClusterPolicyReport",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "DeviceClass",
    "FlowSchema",
    "IPAddress",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "ResourceSlice",
    "RuntimeClass",
    "ServiceCIDR",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeAttachment",
    "VolumeAttributesClass",
];

pub struct Kinds {
    /// By group and kind: the resource, and whether it is namespaced.
    defined: HashMap<(String, String), (String, bool)>,
}

impl Kinds {
    pub fn new() -> Self {
        let mut kinds = Self { defined: HashMap::new() };
        OUR_DEFINITIONS.iter().for_each(|own| kinds.define(own));
        kinds
    }

    pub fn define(&mut self, definition: &Value) {
        let (spec, names) = (&definition["spec"], &definition["spec"]["names"]);
        let kind = (spec["group"].text().to_owned(), names["kind"].text().to_owned());
        self.defined.insert(kind, (names["plural"].text().to_owned(), spec["scope"] != "Cluster"));
    }

    /// The object's resource. The object gains `namespace` if it needs one, and loses one that it cannot have.
    pub fn locate(&self, object: &mut Value, namespace: &str) -> String {
        let ((group, version), kind) =
            (split_api_version(object["apiVersion"].text()), object["kind"].text());
        let guess = || {
            (
                ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural,
                !CLUSTER_SCOPED.contains(&kind),
            )
        };
        let (resource, is_namespaced) =
            self.defined.get(&(group.to_owned(), kind.to_owned())).cloned().unwrap_or_else(guess);
        let metadata = object.slot("metadata");
        if !is_namespaced {
            metadata.unset("namespace");
        } else if metadata["namespace"].text().is_empty() {
            *metadata.slot("namespace") = namespace.into();
        }
        resource
    }
}
