//! Everything that is in force, indexed so that what cannot match a request costs nothing.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::{
    Exception, Policy, Review, Surroundings, Template,
    exception::Waivers,
    review::{Place, labels},
};

/// An immutable snapshot. Build another when an object changes.
#[derive(Debug, Default)]
pub struct PolicySet {
    /// By name.
    pub(crate) policies: Vec<Arc<Policy>>,
    /// In the order of injection.
    pub(crate) templates: Vec<Arc<Template>>,
    /// Positions in `policies`: those that list namespaces with no glob, and all the others.
    by_namespace: FxHashMap<String, Vec<usize>>,
    anywhere: Vec<usize>,
    exceptions: FxHashMap<String, Vec<Arc<Exception>>>,
}

/// A policy that matches an object, with the object's exceptions to it.
pub(crate) struct Applied<'a> {
    pub policy: &'a Policy,
    pub waivers: Waivers<'a>,
}

impl PolicySet {
    pub fn new(
        policies: impl IntoIterator<Item = Arc<Policy>>,
        exceptions: impl IntoIterator<Item = Arc<Exception>>,
        templates: impl IntoIterator<Item = Arc<Template>>,
    ) -> Self {
        let mut set = Self {
            policies: Vec::from_iter(policies),
            templates: Vec::from_iter(templates),
            ..Self::default()
        };
        set.policies.sort_by(|a, b| a.name.cmp(&b.name));
        set.templates
            .sort_by(|a, b| (a.spec.order, &a.name).cmp(&(b.spec.order, &b.name)));
        for (position, policy) in set.policies.iter().enumerate() {
            let listed = &policy.spec.r#match.namespaces;
            if listed.is_empty() || listed.iter().any(|name| name.contains(['*', '?'])) {
                set.anywhere.push(position);
                continue;
            }
            for name in listed {
                let positions = set.by_namespace.entry(name.clone()).or_default();
                positions.extend((positions.last() != Some(&position)).then_some(position));
            }
        }
        for exception in exceptions {
            set.exceptions
                .entry(exception.spec.policy.clone())
                .or_default()
                .push(exception);
        }
        set
    }

    pub fn templates(&self) -> &[Arc<Template>] {
        &self.templates
    }

    /// Only what covers one namespace, and at most one template.
    pub(crate) fn narrowed(&self, place: Place<'_>, template: Option<Arc<Template>>) -> Self {
        let policies = Vec::from_iter(
            self.positions(place)
                .into_iter()
                .map(|position| Arc::clone(&self.policies[position])),
        );
        let exceptions = policies
            .iter()
            .filter_map(|policy| self.exceptions.get(&*policy.name))
            .flatten();
        let exceptions = Vec::from_iter(
            exceptions
                .filter(|exception| place.within(&exception.spec.r#match))
                .cloned(),
        );
        Self::new(policies, exceptions, template)
    }

    /// The policies that cover a namespace, by name.
    pub(crate) fn covering(&self, place: Place<'_>) -> Vec<&Policy> {
        self.positions(place)
            .into_iter()
            .map(|position| &*self.policies[position])
            .collect()
    }

    fn positions(&self, place: Place<'_>) -> Vec<usize> {
        let listed = self.by_namespace.get(place.name).into_iter().flatten();
        let covers = |position: &usize| place.within(&self.policies[*position].spec.r#match);
        let mut positions: Vec<usize> = self
            .anywhere
            .iter()
            .chain(listed)
            .copied()
            .filter(covers)
            .collect();
        positions.sort();
        positions
    }

    /// `policy`, which covers the namespace, if it also selects the object.
    pub(crate) fn select<'a>(
        &'a self,
        policy: &'a Policy,
        place: Place<'_>,
        object: &Value,
        around: &Surroundings<'_>,
    ) -> Option<Applied<'a>> {
        policy
            .spec
            .r#match
            .object_selector
            .matches(labels(object))
            .then(|| {
                let own = self
                    .exceptions
                    .get(&*policy.name)
                    .into_iter()
                    .flatten()
                    .map(Arc::as_ref);
                let waivers = Waivers(
                    own.filter(|exception| exception.applies(place, object, around.now))
                        .collect(),
                );
                Applied { policy, waivers }
            })
    }

    pub(crate) fn has_exceptions(&self, policy: &Policy) -> bool {
        self.exceptions.contains_key(&*policy.name)
    }

    /// Whether the request enters a pod, which it does not carry, and the pod's labels or images matter.
    pub fn needs_pod(&self, review: &Review<'_>, around: &Surroundings<'_>) -> bool {
        let selective = |policy: &&Policy| {
            let narrow = |exception: &Arc<Exception>| {
                !exception.spec.r#match.object_selector.is_empty()
                    || !exception.spec.images.is_empty()
            };
            (policy.spec.require.exec.is_some() || !policy.rules.is_empty())
                && (!policy.spec.r#match.object_selector.is_empty()
                    || self
                        .exceptions
                        .get(&*policy.name)
                        .is_some_and(|own| own.iter().any(narrow)))
        };
        review.enters_pod() && self.covering(review.place(around)).iter().any(selective)
    }
}
