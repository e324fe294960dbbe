//! Which pods are where, by label: the counts behind spreading and affinity.
//!
//! A count is made once, from the pods that carry one of its labels, and then follows the pods as
//! they come and go. So the cost of asking does not grow with the cluster's pods.

use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::Arc,
};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use windlass_api::selector::{LabelSelector, Operator};

use super::{
    cache::Cache,
    nodes::{NodeCounts, NodeId},
};
use crate::model::{
    Key,
    affinity::{Scope, Term},
    labels::Labels,
    pod::Pod,
};

/// The pods that are in all of some scopes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Query {
    pub scopes: Vec<Scope>,
    pub counts_terminating: bool,
}

/// The labels of each namespace.
#[derive(Default)]
pub(crate) struct Namespaces(FxHashMap<Key, Labels>);

impl Namespaces {
    pub fn labels(&self, name: &str) -> Option<&Labels> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Labels)> {
        self.0.iter()
    }

    pub fn in_scope(&self, scope: &Scope, pod: &Pod) -> bool {
        let selected = |selector: &LabelSelector| match self.0.get(pod.namespace()) {
            Some(labels) => selector.matches(labels),
            None => selector.matches(&Labels::default()),
        };
        scope
            .selector
            .as_ref()
            .is_some_and(|selector| selector.matches(&*pod.labels))
            && (scope.namespaces.iter().any(|name| name == pod.namespace())
                || scope.namespace_selector.as_ref().is_some_and(selected))
    }

    pub fn answers(&self, query: &Query, pod: &Pod) -> bool {
        (query.counts_terminating || !pod.terminating)
            && query.scopes.iter().all(|scope| self.in_scope(scope, pod))
    }
}

/// The hash of a fact about a pod: that it has a label, or is in a namespace.
type Fingerprint = u64;

/// Every pod has this fingerprint.
const ANY: Fingerprint = 0;

fn fingerprint(key: &str, value: &str) -> Fingerprint {
    FxBuildHasher.hash_one((key, value))
}

fn fingerprints(pod: &Pod) -> impl Iterator<Item = Fingerprint> {
    pod.labels
        .iter()
        .chain([("", pod.namespace())])
        .map(|(key, value)| fingerprint(key, value))
}

/// The fingerprints that every pod in the scope has.
fn shared_fingerprints(scope: &Scope) -> impl Iterator<Item = Fingerprint> {
    let labels = scope.selector.iter().flat_map(|selector| {
        let single_valued = selector.match_expressions.iter().filter_map(|requirement| {
            match (&requirement.operator, requirement.values.as_slice()) {
                (Operator::In, [value]) => Some((&requirement.key, value)),
                _ => None,
            }
        });
        selector
            .match_labels
            .iter()
            .chain(single_valued)
            .map(|(key, value)| fingerprint(key, value))
    });
    labels.chain(only_namespace(scope).map(|namespace| fingerprint("", namespace)))
}

fn only_namespace(scope: &Scope) -> Option<&String> {
    match (scope.namespaces.as_slice(), &scope.namespace_selector) {
        ([only], None) => Some(only),
        _ => None,
    }
}

/// Many namespaces install the same chart, so their terms are filed apart.
fn within(namespace: &str, fingerprint: Fingerprint) -> Fingerprint {
    FxBuildHasher.hash_one((namespace, fingerprint))
}

/// A pod, compared by address.
struct ByAddress(Arc<Pod>);

impl PartialEq for ByAddress {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ByAddress {}

impl Hash for ByAddress {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

struct Tally {
    /// A fingerprint that every counted pod has, to pass over the others quickly.
    fingerprint: Fingerprint,
    counts: Arc<NodeCounts>,
}

#[derive(Default)]
pub(crate) struct Census {
    pub namespaces: Namespaces,
    carriers: FxHashMap<Fingerprint, FxHashSet<ByAddress>>,
    tallies: Cache<Query, Tally>,
    /// The terms of placed pods, each under one of its fingerprints, with the nodes of its pods.
    terms: FxHashMap<Fingerprint, FxHashMap<Term, NodeCounts>>,
}

impl Census {
    /// All placed pods are looked at only if the query names no label and no single namespace.
    pub(super) fn count(
        &self,
        query: &Query,
        placed: &FxHashMap<Key, (Arc<Pod>, NodeId)>,
    ) -> Arc<NodeCounts> {
        let tally = self.tallies.get(query, || {
            let mut counts = NodeCounts::default();
            let mut consider = |pod: &Pod| {
                if self.namespaces.answers(query, pod)
                    && let Some((_, node)) = placed.get(&pod.key)
                {
                    counts.add(*node, 1);
                }
            };

            let frequency = |fingerprint: &Fingerprint| {
                self.carriers.get(fingerprint).map_or(0, FxHashSet::len)
            };
            let rarest = query
                .scopes
                .iter()
                .flat_map(shared_fingerprints)
                .min_by_key(frequency);
            if let Some(fingerprint) = rarest {
                for ByAddress(pod) in self.carriers.get(&fingerprint).into_iter().flatten() {
                    consider(pod);
                }
            } else {
                for (pod, _) in placed.values() {
                    consider(pod);
                }
            }

            Tally {
                fingerprint: rarest.unwrap_or(ANY),
                counts: Arc::new(counts),
            }
        });
        Arc::clone(&tally.counts)
    }

    /// The terms of placed pods that speak of `pod`, each with the nodes of the pods that have it.
    pub fn terms_about<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = (&'a Term, &'a NodeCounts)> {
        let filed = fingerprints(pod)
            .flat_map(|fingerprint| [fingerprint, within(pod.namespace(), fingerprint)])
            .chain([ANY])
            .filter_map(|fingerprint| self.terms.get(&fingerprint))
            .flatten();
        filed.filter(|(term, _)| self.namespaces.in_scope(&term.scope, pod))
    }

    /// `change` is 1 for a pod that comes, and -1 for one that goes.
    pub(super) fn record(&mut self, pod: &Arc<Pod>, node: NodeId, change: i64) {
        let pod_fingerprints: Vec<Fingerprint> = fingerprints(pod).collect();
        for fingerprint in &pod_fingerprints {
            let member = ByAddress(Arc::clone(pod));
            if change > 0 {
                self.carriers
                    .entry(*fingerprint)
                    .or_default()
                    .insert(member);
            } else if let Some(members) = self.carriers.get_mut(fingerprint) {
                members.remove(&member);
                if members.is_empty() {
                    self.carriers.remove(fingerprint);
                }
            }
        }

        // A count goes with its last pod, unless making it again would take a look at every pod.
        self.tallies.retain(|query, tally| {
            if (tally.fingerprint == ANY || pod_fingerprints.contains(&tally.fingerprint))
                && self.namespaces.answers(query, pod)
                && let Some(tally) = Arc::get_mut(tally)
            {
                Arc::make_mut(&mut tally.counts).add(node, change);
                return tally.fingerprint == ANY || !tally.counts.is_empty();
            }
            true
        });

        for term in &pod.footprint.terms {
            self.record_term(term, node, change);
        }
    }

    fn record_term(&mut self, term: &Term, node: NodeId, change: i64) {
        let mut fingerprint = shared_fingerprints(&term.scope).next().unwrap_or(ANY);
        if let Some(namespace) = only_namespace(&term.scope) {
            fingerprint = within(namespace, fingerprint);
        }

        let filed = self.terms.entry(fingerprint).or_default();
        // Looking it up first spares a clone of a term that is known.
        let counts = match filed.get_mut(term) {
            Some(counts) => counts,
            None => filed.entry(term.clone()).or_default(),
        };
        counts.add(node, change);

        if counts.is_empty() {
            filed.remove(term);
        }
        if filed.is_empty() {
            self.terms.remove(&fingerprint);
        }
    }

    /// Returns whether anything changed.
    pub(super) fn set_namespace(&mut self, name: &Key, labels: Option<Labels>) -> bool {
        let changed = super::store(&mut self.namespaces.0, name, labels);
        if changed {
            self.tallies.retain(|query, _| {
                query
                    .scopes
                    .iter()
                    .all(|scope| scope.namespace_selector.is_none())
            });
        }
        changed
    }
}
