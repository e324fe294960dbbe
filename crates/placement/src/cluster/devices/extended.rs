//! The claim that stands for a pod's extended resources, where no device plugin supplies them.

use serde::Serialize;
use windlass_api::version::Behavior;

use crate::{
    cluster::{Cluster, NodeId},
    model::{
        Name,
        pod::Pod,
        pod_claims::ExtendedRequest,
        resource_claim::{Alternative, ClaimSpec, Request},
    },
};

/// Every DeviceClass supplies a resource of this prefix and its own name.
const IMPLICIT_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// It tells the kubelet which of the claim's requests a container gets.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Mapping {
    container_name: String,
    resource_name: Name,
    request_name: String,
}

#[derive(Default)]
pub(crate) struct ExtendedClaim {
    pub spec: ClaimSpec,
    pub mappings: Vec<Mapping>,
}

impl ExtendedClaim {
    fn request(&mut self, name: &str, class: &Name, count: usize) {
        let exactly = Alternative {
            name: name.to_owned(),
            device_class_name: class.clone(),
            count: Some(count),
            ..Alternative::default()
        };
        self.spec.requests.push(Request {
            name: name.to_owned(),
            alternatives: vec![exactly],
            is_prioritized: false,
        });
    }

    fn map(&mut self, user: &ExtendedRequest, request: &str) {
        self.mappings.push(Mapping {
            container_name: user.container.clone(),
            resource_name: user.resource.clone(),
            request_name: request.to_owned(),
        });
    }

    /// An init container uses the devices of containers that start after it. All that those cannot
    /// cover is one more request, which the init containers have in turn.
    fn add_sharing(&mut self, users: &[&ExtendedRequest], class: &Name) {
        let mut uncovered = Vec::new();
        for (position, user) in users.iter().enumerate() {
            if !user.is_short_lived {
                self.request(&user.name, class, user.count);
                self.map(user, &user.name);
                continue;
            }

            let mut lacking = user.count;
            for lender in users[position..]
                .iter()
                .filter(|later| !later.is_short_lived)
            {
                if lacking > 0 {
                    self.map(user, &lender.name);
                    lacking = lacking.saturating_sub(lender.count);
                }
            }
            if lacking > 0 {
                uncovered.push((lacking, *user));
            }
        }

        if let Some((count, neediest)) = uncovered.iter().rev().max_by_key(|(lacking, _)| lacking) {
            self.request(&neediest.name, class, *count);
            for (_, user) in &uncovered {
                self.map(user, &neediest.name);
            }
        }
    }
}

impl Cluster {
    /// The name of the DeviceClass that supplies an extended resource.
    pub fn class_supplying(&self, resource: &str) -> Option<&Name> {
        let devices = &self.devices;
        let Some(class) = resource.strip_prefix(IMPLICIT_PREFIX) else {
            return devices.suppliers.get(resource);
        };

        // In an older cluster, a class that names a resource shows that the feature is on.
        if !self.has(Behavior::ImplicitDeviceResources) && devices.suppliers.is_empty() {
            return None;
        }
        devices.classes.get_key_value(class).map(|(name, _)| name)
    }

    /// Without a node, every resource that a class supplies is taken to come from it.
    pub fn extended_claim(&self, pod: &Pod, node: Option<NodeId>) -> Option<ExtendedClaim> {
        let mut resources =
            Vec::from_iter(pod.needs.extended.iter().map(|request| &request.resource));
        resources.sort_unstable();
        resources.dedup();

        let mut claim = ExtendedClaim::default();
        for resource in resources {
            let is_advertised =
                node.is_some_and(|node| self.ledger.column(resource)[node].allocatable > 0);
            let Some(class) = self.class_supplying(resource) else {
                continue;
            };
            if is_advertised {
                continue;
            }

            let users = pod
                .needs
                .extended
                .iter()
                .filter(|user| user.resource == *resource);
            if self.has(Behavior::InitContainersShareDevices) {
                claim.add_sharing(&Vec::from_iter(users), class);
                continue;
            }
            for user in users {
                claim.request(&user.name, class, user.count);
                claim.map(user, &user.name);
            }
        }
        (!claim.mappings.is_empty()).then_some(claim)
    }
}
