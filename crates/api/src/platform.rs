//! What is true of a whole cluster, and bears on how a pod is admitted and placed.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::version::KubeVersion;

/// Every DeviceClass supplies a resource of this prefix and its own name.
const IMPLICIT_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Clone, Debug, Default)]
pub struct Platform {
    pub version: KubeVersion,
    /// Maps a DeviceClass's name to its `extendedResourceName`.
    device_resources: BTreeMap<String, String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClass {
    spec: DeviceClassSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceClassSpec {
    extended_resource_name: Option<String>,
}

impl DeviceClass {
    pub const API_VERSION: &str = "resource.k8s.io/v1";
}

impl Platform {
    /// Describes a cluster that has no DeviceClass.
    pub const fn new(version: KubeVersion) -> Self {
        Self {
            version,
            device_resources: BTreeMap::new(),
        }
    }

    /// Stores a DeviceClass, or forgets it if `class` is `None`. Returns whether that has changed
    /// which resources are devices.
    pub fn store_device_class(&mut self, name: &str, class: Option<DeviceClass>) -> bool {
        let resource = class.and_then(|class| class.spec.extended_resource_name);
        let before = match &resource {
            Some(resource) => self
                .device_resources
                .insert(name.to_owned(), resource.clone()),
            None => self.device_resources.remove(name),
        };
        before != resource
    }

    /// Whether a node that does not advertise this resource may have it through Dynamic Resource
    /// Allocation.
    pub fn is_device(&self, resource: &str) -> bool {
        resource.starts_with(IMPLICIT_PREFIX)
            || self.device_resources.values().any(|name| name == resource)
    }
}
