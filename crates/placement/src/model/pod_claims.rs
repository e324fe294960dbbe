//! How a pod asks for devices: by claims, and by extended resources that a DeviceClass may supply.

use std::sync::Arc;

use super::{Key, Name, pod_view::PodView};

/// The API server sets no bound. A pod with more is refused.
pub(super) const MAX_CLAIMS: usize = 64;

/// One entry of `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ClaimRef {
    Named(Key),
    Generated {
        /// The entry's name in the pod.
        name: Name,
        template: Key,
        /// It is `None` until the pod's status names the claim.
        claim: Option<Key>,
    },
}

impl ClaimRef {
    /// Returns `None` if the pod needs no claim.
    pub(super) fn all_of(namespace: &str, view: &PodView) -> Option<Arc<[Self]>> {
        let key = |name: &str| Key::from(format!("{namespace}/{name}"));
        let mut refs = Vec::new();

        for entry in view.spec.resource_claims.iter().take(MAX_CLAIMS) {
            let mut statuses = view.status.resource_claim_statuses.iter();
            let status = statuses.find(|status| status.name == entry.name);

            let reference = match (&entry.resource_claim_name, status) {
                (Some(name), _) => Self::Named(key(name)),
                (None, Some(status)) if status.resource_claim_name.is_none() => continue,
                (None, _) => Self::Generated {
                    name: entry.name.as_str().into(),
                    template: key(&entry.resource_claim_template_name),
                    claim: status
                        .and_then(|status| status.resource_claim_name.as_deref())
                        .map(key),
                },
            };
            if !refs.contains(&reference) {
                refs.push(reference);
            }
        }
        (!refs.is_empty()).then(|| refs.into())
    }

    /// The same entry in another pod, which gets a generated claim of its own.
    pub(super) fn for_copy(&self) -> Self {
        let mut copy = self.clone();
        if let Self::Generated { claim, .. } = &mut copy {
            *claim = None;
        }
        copy
    }

    pub fn claim(&self) -> Option<&Key> {
        match self {
            Self::Named(key) => Some(key),
            Self::Generated { claim, .. } => claim.as_ref(),
        }
    }

    /// The claim or the template that it names.
    pub fn source(&self) -> &Key {
        let (Self::Named(key) | Self::Generated { template: key, .. }) = self;
        key
    }
}

/// One container's request for one extended resource.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExtendedRequest {
    pub container: String,
    /// It is an init container that ends before the next one starts.
    pub is_short_lived: bool,
    pub resource: Name,
    pub count: usize,
    /// Its name in the claim that the scheduler makes.
    pub name: String,
}

impl ExtendedRequest {
    /// In the order in which the containers start.
    pub(super) fn all_of(view: &PodView) -> Vec<Self> {
        let spec = &view.spec;
        let mut all = Vec::new();

        for (position, container) in spec
            .init_containers
            .iter()
            .chain(&spec.containers)
            .enumerate()
        {
            for (index, (resource, amount)) in container.resources.requests.iter().enumerate() {
                if resource.contains('/') && amount.units() > 0 {
                    all.push(Self {
                        container: container.name.clone(),
                        is_short_lived: position < spec.init_containers.len()
                            && !container.is_sidecar(),
                        resource: resource.clone(),
                        count: amount.units() as usize,
                        name: format!("container-{position}-request-{index}"),
                    });
                }
            }
        }
        all
    }
}
