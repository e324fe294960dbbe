//! What a pod's claims come to at this moment, and which pods that makes alike.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use smallvec::SmallVec;

use super::claims::Entry;
use crate::{
    cluster::Cluster,
    model::{
        Key,
        pod::Pod,
        pod_claims::ClaimRef,
        resource_claim::{Binding, ClaimSpec, Grant, MAX_CONSUMERS},
        split_key,
    },
};

pub(crate) struct Wish<'a> {
    pub claim: Key,
    pub state: State<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum State<'a> {
    Open(&'a Arc<ClaimSpec>),
    Granted(&'a Arc<Grant>),
}

impl<'a> Wish<'a> {
    pub fn open_spec(&self) -> Option<&'a ClaimSpec> {
        match self.state {
            State::Open(spec) => Some(spec),
            State::Granted(_) => None,
        }
    }
}

/// Why a pod's claims let it onto no node. The words are kube-scheduler's, where it has any.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ClaimError {
    #[error("no ResourceClaim has been made yet from the template {:?}; create that if it is missing", name(.0))]
    NotGenerated(Key),
    #[error("resourceclaim.resource.k8s.io {:?} not found", name(.0))]
    GeneratedNotFound(Key),
    #[error("could not find ResourceClaim {0:?}")]
    NotFound(Key),
    #[error("resourceclaim {:?} is being deleted", name(.0))]
    Deleting(Key),
    #[error("ResourceClaim {0} was not created for this pod (pod is not owner)")]
    NotOwned(Key),
    #[error("a device of the ResourceClaim {0} has failed with {1}")]
    BindingFailed(Key, Box<str>),
    #[error("resourceclaim in use")]
    Full,
    #[error("the ResourceClaim {0} of an earlier attempt is yet to be removed")]
    LeftOver(Key),
}

fn name(key: &str) -> &str {
    split_key(key).1
}

/// Identifies pods whose claims get the same answer from every node.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct ClaimsId(Vec<Part>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Part {
    Spec(ByAddress<ClaimSpec>),
    Grant(ByAddress<Grant>),
    /// The pod cannot use its claims, for this reason.
    Unusable(String),
    NamesExtendedClaim,
}

struct ByAddress<T>(Arc<T>);

impl<T> Clone for ByAddress<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> PartialEq for ByAddress<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for ByAddress<T> {}

impl<T> Hash for ByAddress<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}

/// The claim that we make for a pod's extended resources. Its name is fixed, so that a request
/// which is sent again makes no second one.
pub(crate) fn extended_claim_key(pod: &Pod) -> Key {
    // The end of a long name is what tells the pods of one workload apart.
    let name = pod.name();
    let stem = name[name.ceil_char_boundary(name.len().saturating_sub(220))..]
        .trim_start_matches(['.', '-']);
    format!(
        "{}/{stem}-extended-resources-{:.8}",
        pod.namespace(),
        pod.uid
    )
    .into()
}

impl Cluster {
    /// Whether the pod has claims, or asks for a resource that a DeviceClass supplies.
    pub fn wants_devices(&self, pod: &Pod) -> bool {
        pod.claims.is_some() || self.wants_extended_devices(pod)
    }

    fn wants_extended_devices(&self, pod: &Pod) -> bool {
        let mut requests = pod.needs.extended.iter();
        requests.any(|request| self.class_supplying(&request.resource).is_some())
    }

    /// The claim for extended resources is among them only once it has been assumed, since it
    /// depends on the node.
    pub fn wishes(&self, pod: &Pod) -> Result<SmallVec<[Wish<'_>; 2]>, ClaimError> {
        let mut wishes = SmallVec::new();
        for reference in pod.claims() {
            wishes.push(self.wish(reference, pod)?);
        }

        if self.wants_extended_devices(pod) {
            let claim = extended_claim_key(pod);
            match self.devices.claims.get(&claim) {
                Some(entry) if entry.holders.contains(&pod.key) => {
                    wishes.extend(entry.grant().map(|grant| Wish {
                        claim,
                        state: State::Granted(grant),
                    }));
                }
                Some(entry) if !entry.is_released && self.placed(&pod.key).is_none() => {
                    return Err(ClaimError::LeftOver(claim));
                }
                _ => {}
            }
        }
        Ok(wishes)
    }

    fn wish(&self, reference: &ClaimRef, pod: &Pod) -> Result<Wish<'_>, ClaimError> {
        let claims = &self.devices.claims;
        let stored = |key: &Key| {
            let entry = claims.get(key)?;
            Some((entry, entry.stored.as_ref()?))
        };

        let (claim, (entry, stored)) = match reference {
            ClaimRef::Named(key) => (
                key,
                stored(key).ok_or_else(|| ClaimError::NotFound(key.clone()))?,
            ),
            ClaimRef::Generated {
                claim: Some(key), ..
            } => {
                let found =
                    stored(key).ok_or_else(|| ClaimError::GeneratedNotFound(key.clone()))?;
                if !found.1.is_owned_by(&pod.uid) {
                    return Err(ClaimError::NotOwned(key.clone()));
                }
                (key, found)
            }
            // Only a simulator knows the templates. It takes the claim as good as made.
            ClaimRef::Generated {
                name,
                template,
                claim: None,
            } => {
                let spec = self.devices.templates.get(template);
                let spec = spec.ok_or_else(|| ClaimError::NotGenerated(template.clone()))?;
                let claim = Key::from(format!("{}#{name}", pod.key));
                let grant = claims.get(&claim).and_then(Entry::grant);
                return Ok(Wish {
                    claim,
                    state: grant.map_or(State::Open(spec), State::Granted),
                });
            }
        };

        if stored.is_deleting {
            return Err(ClaimError::Deleting(claim.clone()));
        }
        if let Binding::Failed(why) = &stored.binding {
            return Err(ClaimError::BindingFailed(claim.clone(), why.clone()));
        }
        if stored.consumers.len() + entry.holders.len() >= MAX_CONSUMERS {
            let users = entry.users(claim);
            if users.len() + entry.gone.len() >= MAX_CONSUMERS && !users.contains(&pod.key) {
                return Err(ClaimError::Full);
            }
        }

        let state = entry
            .grant()
            .map_or(State::Open(&stored.spec), State::Granted);
        Ok(Wish {
            claim: claim.clone(),
            state,
        })
    }

    pub fn claims_id(&self, pod: &Pod) -> ClaimsId {
        if !self.wants_devices(pod) {
            return ClaimsId::default();
        }

        let part = |wish: &Wish<'_>| match wish.state {
            State::Open(spec) => Part::Spec(ByAddress(Arc::clone(spec))),
            State::Granted(grant) => Part::Grant(ByAddress(Arc::clone(grant))),
        };
        let mut parts: Vec<Part> = match self.wishes(pod) {
            Ok(wishes) => wishes.iter().map(part).collect(),
            Err(error) => vec![Part::Unusable(error.to_string())],
        };
        parts.extend(pod.names_extended_claim.then_some(Part::NamesExtendedClaim));
        ClaimsId(parts)
    }
}
