//! Everything that is in force, indexed so that what cannot match a request costs nothing.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::Value;
use windlass_api::v1alpha1::Mode;
use windlass_expr::lookup::Wanted;

use crate::{
    Exception, Facts, Need, Policy, Review, Template,
    applied::Applied,
    candidates::{Candidate, Candidates, LabelBits},
    part::Interest,
    pins::Pins,
    review::{Place, labels},
    waivers::Waivers,
};

/// An immutable snapshot. Build another when an object changes.
#[derive(Debug, Default)]
pub struct PolicySet {
    /// The policies are sorted by name.
    pub(crate) policies: Vec<Arc<Policy>>,
    /// The templates are in the order of injection.
    pub(crate) templates: Vec<Arc<Template>>,
    /// The positions in `policies` of those that list their namespaces with no glob.
    by_namespace: FxHashMap<String, Vec<usize>>,
    /// The positions of all the other policies.
    anywhere: Vec<usize>,
    /// The exceptions are keyed by the name of their policy.
    exceptions: FxHashMap<String, Vec<Arc<Exception>>>,
    candidates: Candidates,
    pub(crate) has_mutations: bool,
    pub(crate) pins: Pins,
    /// What all the policies look up.
    pub lookups: Wanted,
    /// The part of that which enforced policies look up.
    pub enforced_lookups: Wanted,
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
            set.lookups.add(&policy.lookups);
            if policy.spec.mode == Mode::Enforce {
                set.enforced_lookups.add(&policy.lookups);
            }
            set.has_mutations |= !policy.mutations.is_empty();
            set.pins.0.extend_from_slice(&policy.signatures);

            let listed = &policy.spec.r#match.namespaces;
            if listed.is_empty() || listed.iter().any(|name| name.contains(['*', '?'])) {
                set.anywhere.push(position);
                continue;
            }

            for name in listed {
                let positions = set.by_namespace.entry(name.clone()).or_default();
                if positions.last() != Some(&position) {
                    positions.push(position);
                }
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

    /// A set with only what covers one namespace, and with at most one template.
    pub(crate) fn narrowed(&self, place: Place<'_>, template: Option<Arc<Template>>) -> Self {
        let policies: Vec<_> = self
            .positions(place)
            .into_iter()
            .map(|position| Arc::clone(&self.policies[position]))
            .collect();
        let exceptions: Vec<_> = policies
            .iter()
            .flat_map(|policy| self.exceptions_to(policy))
            .filter(|exception| place.within(&exception.spec.r#match))
            .cloned()
            .collect();

        Self::new(policies, exceptions, template)
    }

    /// The policies that cover a namespace, by name.
    pub(crate) fn covering(&self, place: Place<'_>) -> Vec<&Policy> {
        self.positions(place)
            .into_iter()
            .map(|position| &*self.policies[position])
            .collect()
    }

    /// Those of the covering policies that could concern a request about `resource`, by name.
    pub(crate) fn candidates(&self, resource: &str, place: Place<'_>) -> Arc<[Candidate]> {
        self.candidates.get_or_find(resource, place, || {
            let candidate = |position: usize| {
                let policy = &self.policies[position];
                policy.concerns(resource, place).then(|| Candidate {
                    position,
                    required_labels: LabelBits::required_by(&policy.spec.r#match.object_selector),
                })
            };
            self.positions(place)
                .into_iter()
                .filter_map(candidate)
                .collect()
        })
    }

    /// The candidates, less most of those whose `objectSelector` needs other labels.
    pub(crate) fn concerning(
        &self,
        resource: &str,
        place: Place<'_>,
        labels: LabelBits,
    ) -> Vec<&Policy> {
        self.candidates(resource, place)
            .iter()
            .filter(|candidate| labels.may_have(candidate.required_labels))
            .map(|candidate| &*self.policies[candidate.position])
            .collect()
    }

    /// Whether a policy that the request may meet has a lookup that is still loading.
    pub(crate) fn needs_lookups(&self, review: &Review<'_>, facts: &Facts<'_>) -> bool {
        if !facts.lookups.is_loading(&self.lookups) {
            return false;
        }

        let place = review.place(facts);
        let mut policies = self.concerning(review.resource, place, LabelBits::ALL);
        if review.written_workload().is_some() {
            policies.extend(self.concerning("pods", place, LabelBits::ALL));
        }
        policies
            .iter()
            .any(|policy| facts.lookups.is_loading(&policy.lookups))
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

    /// Applies `policy`, which must cover the namespace, if it also selects the object.
    pub(crate) fn select<'a>(
        &'a self,
        policy: &'a Policy,
        place: Place<'_>,
        object: &Value,
        facts: &Facts<'_>,
    ) -> Option<Applied<'a>> {
        if !policy.spec.r#match.object_selector.matches(labels(object)) {
            return None;
        }

        let exceptions: Vec<_> = self
            .exceptions_to(policy)
            .iter()
            .map(Arc::as_ref)
            .filter(|exception| exception.applies(place, object, facts))
            .collect();
        let pinned = self.pins.excepted(object, &exceptions, facts);
        Some(Applied::new(policy, Waivers::new(exceptions, pinned)))
    }

    pub fn has_signatures(&self) -> bool {
        !self.pins.0.is_empty()
    }

    /// The next tag without whose digest the exceptions of the request's pod are not known.
    pub(crate) fn needs_tag(&self, review: &Review<'_>, facts: &Facts<'_>) -> Option<Need> {
        if !self.has_signatures() || review.resource != "pods" {
            return None;
        }

        let place = review.place(facts);
        let exceptions: Vec<&Exception> = self
            .exceptions
            .values()
            .flatten()
            .map(Arc::as_ref)
            .filter(|exception| !exception.spec.images.is_empty())
            .filter(|exception| place.within(&exception.spec.r#match))
            .collect();
        let pod = facts.answers.get(&Need::Pod).unwrap_or(review.object);
        self.pins.need(pod, &exceptions, facts)
    }

    pub(crate) fn exceptions_to(&self, policy: &Policy) -> &[Arc<Exception>] {
        self.exceptions
            .get(&*policy.name)
            .map_or(&[], Vec::as_slice)
    }

    /// Whether the request enters a pod whose labels or images matter. Such a request does not
    /// carry the pod.
    pub(crate) fn needs_pod(&self, review: &Review<'_>, facts: &Facts<'_>) -> bool {
        if !review.enters_pod() {
            return false;
        }

        let policies = self.concerning("pods", review.place(facts), LabelBits::ALL);
        policies.into_iter().any(|policy| {
            let may_judge = policy.checks(Interest::EnteredPod) || !policy.rules.is_empty();
            may_judge && self.tells_pods_apart(policy)
        })
    }

    fn tells_pods_apart(&self, policy: &Policy) -> bool {
        let is_for_some_pods = |exception: &Arc<Exception>| {
            !exception.spec.r#match.object_selector.is_empty()
                || !exception.spec.images.is_empty()
                || !exception.spec.objects.is_empty()
        };
        !policy.spec.r#match.object_selector.is_empty()
            || self.exceptions_to(policy).iter().any(is_for_some_pods)
    }
}
