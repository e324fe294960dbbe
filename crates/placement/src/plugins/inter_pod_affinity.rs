//! Affinity and anti-affinity between pods: the new pod's, and that of the pods already placed.

use std::sync::Arc;

use serde::Deserialize;
use windlass_api::decode::FieldError;

use super::{Args, within};
use crate::{
    cluster::{Cluster, NodeCounts, NodeId, Query, nodes::Domains},
    model::{
        affinity::{Term, TermKind},
        node::Node,
        pod::Pod,
    },
    plugin::{Event, Filter, MAX_SCORE, Plugin, Prepared, Reason, Rejection, Scores, WhatIf},
};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct InterPodAffinity {
    hard_pod_affinity_weight: i64,
    ignore_preferred_terms_of_existing_pods: bool,
}

impl Default for InterPodAffinity {
    fn default() -> Self {
        Self {
            hard_pod_affinity_weight: 1,
            ignore_preferred_terms_of_existing_pods: false,
        }
    }
}

impl Args for InterPodAffinity {
    fn validate(&self) -> Result<(), FieldError> {
        within(
            "hardPodAffinityWeight",
            self.hard_pod_affinity_weight,
            0..=100,
        )
    }
}

/// A sum for each value of one label.
struct Sums<'a> {
    key: &'a str,
    domains: Arc<Domains>,
    sums: Vec<i64>,
}

impl<'a> Sums<'a> {
    fn new(key: &'a str, cluster: &Cluster) -> Self {
        let domains = cluster.nodes.domains(key);
        Self {
            key,
            sums: vec![0; domains.count],
            domains,
        }
    }

    /// Returns whether any of the counted nodes has the label.
    fn add(&mut self, counts: &NodeCounts, weight: i64) -> bool {
        let mut has_labelled = false;
        for (node, count) in counts.iter() {
            if let Some(domain) = self.domains.get(node) {
                self.sums[domain] += count * weight;
                has_labelled = true;
            }
        }
        has_labelled
    }

    fn of(term: &'a Term, query: &Query, cluster: &Cluster) -> Self {
        let mut sums = Self::new(&term.topology_key, cluster);
        sums.add(&cluster.count(query), 1);
        sums
    }

    fn at(&self, node: NodeId) -> Option<i64> {
        self.domains.get(node).map(|domain| self.sums[domain])
    }

    /// The entry for `key` in a list, which gains one if it has none.
    fn among<'l>(list: &'l mut Vec<Self>, key: &'a str, cluster: &Cluster) -> &'l mut Self {
        let index = list
            .iter()
            .position(|sums| sums.key == key)
            .unwrap_or_else(|| {
                list.push(Self::new(key, cluster));
                list.len() - 1
            });
        &mut list[index]
    }
}

fn terms(pod: &Pod, kind: TermKind) -> impl Iterator<Item = &Term> {
    pod.footprint
        .terms
        .iter()
        .filter(move |term| term.kind == kind)
}

fn query<'a>(terms: impl IntoIterator<Item = &'a Term>) -> Query {
    Query {
        scopes: terms.into_iter().map(|term| term.scope.clone()).collect(),
        counts_terminating: true,
    }
}

struct Neighbours<'a> {
    pod: &'a Pod,
    cluster: &'a Cluster,
    /// Selects the pods that meet all of the pod's affinity terms.
    affinity_query: Query,
    /// Where those pods are, by each term's topology key.
    affinity_counts: Vec<Sums<'a>>,
    /// The sum of all of `affinity_counts`.
    affinity_total: i64,
    matches_itself: bool,
    /// Each of the pod's anti-affinity terms, with where the pods are that it selects.
    anti_affinity_counts: Vec<(&'a Term, Sums<'a>)>,
    /// By key, the terms of placed pods that keep this one away.
    existing_anti_affinity: Vec<Sums<'a>>,
}

impl Neighbours<'_> {
    fn satisfies_affinity(&self, node: NodeId, what_if: WhatIf<'_>) -> bool {
        let change = what_if.change(|other| {
            self.cluster
                .census
                .namespaces
                .answers(&self.affinity_query, other)
                .into()
        });
        // The first pod of a group that seeks its own company may go anywhere.
        let is_first = self.matches_itself
            && self.affinity_total + change * self.affinity_counts.len() as i64 == 0;
        self.affinity_counts.iter().all(|sums| {
            sums.at(node)
                .is_some_and(|count| is_first || count + change > 0)
        })
    }

    fn is_repelled(&self, node: NodeId, what_if: WhatIf<'_>) -> bool {
        let standing: i64 = self
            .existing_anti_affinity
            .iter()
            .filter_map(|sums| sums.at(node))
            .sum();

        let repels = |term: &&Term| {
            let labels = self.cluster.nodes.get(node).map(|node| &node.labels);
            labels.is_some_and(|labels| labels.get(&term.topology_key).is_some())
                && self
                    .cluster
                    .census
                    .namespaces
                    .in_scope(&term.scope, self.pod)
        };
        let change =
            what_if.change(|other| terms(other, TermKind::Forbidden).filter(repels).count() as i64);

        standing + change > 0
    }
}

impl<'a> Filter<'a> for Neighbours<'a> {
    #[inline]
    fn check(&self, node: NodeId, what_if: WhatIf<'_>) -> Option<Rejection<'a>> {
        if !self.affinity_counts.is_empty() && !self.satisfies_affinity(node, what_if) {
            return Some(Rejection::unresolvable(
                "node(s) didn't match pod affinity rules",
            ));
        }

        for (term, sums) in &self.anti_affinity_counts {
            let change = what_if.change(|other| {
                self.cluster
                    .census
                    .namespaces
                    .in_scope(&term.scope, other)
                    .into()
            });
            if sums.at(node).is_some_and(|count| count + change > 0) {
                return Some(Rejection::resolvable(
                    "node(s) didn't match pod anti-affinity rules",
                ));
            }
        }

        self.is_repelled(node, what_if).then(|| {
            Rejection::resolvable("node(s) didn't satisfy existing pods anti-affinity rules")
        })
    }

    fn retain(&self, nodes: &mut Vec<NodeId>) {
        if !self.affinity_counts.is_empty() {
            nodes.retain(|node| self.satisfies_affinity(*node, WhatIf::default()));
        }

        let repelling = self.anti_affinity_counts.iter().map(|(_, sums)| sums);
        for near in repelling.chain(&self.existing_anti_affinity) {
            nodes.retain(|node| near.sums[near.domains.of[*node] as usize] == 0);
        }
    }
}

impl Plugin for InterPodAffinity {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let mut existing_anti_affinity = Vec::new();
        for (term, counts) in cluster.census.terms_about(pod) {
            if term.kind == TermKind::Forbidden {
                Sums::among(&mut existing_anti_affinity, &term.topology_key, cluster)
                    .add(counts, 1);
            }
        }

        let affinity_query = query(terms(pod, TermKind::Required));
        let affinity_counts: Vec<_> = terms(pod, TermKind::Required)
            .map(|term| Sums::of(term, &affinity_query, cluster))
            .collect();
        let anti_affinity_counts = terms(pod, TermKind::Forbidden)
            .map(|term| (term, Sums::of(term, &query([term]), cluster)));

        Ok(Some(Box::new(Neighbours {
            pod,
            cluster,
            affinity_total: affinity_counts.iter().flat_map(|near| &near.sums).sum(),
            matches_itself: cluster.census.namespaces.answers(&affinity_query, pod),
            affinity_query,
            affinity_counts,
            anti_affinity_counts: anti_affinity_counts.collect(),
            existing_anti_affinity,
        })))
    }

    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let mut by_key = Vec::new();
        let mut has_preferences = false;
        let mut matched = false;
        for term in &pod.footprint.terms {
            if let TermKind::Preferred(weight) = term.kind {
                has_preferences = true;
                let counts = cluster.count(&query([term]));
                matched |= Sums::among(&mut by_key, &term.topology_key, cluster)
                    .add(&counts, weight.into());
            }
        }

        if self.ignore_preferred_terms_of_existing_pods && !has_preferences {
            return Scores::Skipped;
        }

        for (term, counts) in cluster.census.terms_about(pod) {
            let weight = match term.kind {
                TermKind::Preferred(weight) => weight.into(),
                TermKind::Required if self.hard_pod_affinity_weight > 0 => {
                    self.hard_pod_affinity_weight
                }
                _ => continue,
            };
            matched |= Sums::among(&mut by_key, &term.topology_key, cluster).add(counts, weight);
        }

        if !matched {
            return Scores::Skipped;
        }

        let sums: Vec<i64> = nodes
            .iter()
            .map(|node| by_key.iter().filter_map(|sums| sums.at(*node)).sum())
            .collect();
        let least = sums.iter().copied().min().unwrap_or(0);
        let range = (sums.iter().copied().max().unwrap_or(0) - least).max(1) as f64;
        Scores::Each(
            sums.into_iter()
                .map(|sum| (MAX_SCORE as f64 * ((sum - least) as f64 / range)) as i64)
                .collect(),
        )
    }

    fn may_help(&self, pod: &Pod, event: &Event<'_>, cluster: &Cluster) -> bool {
        let speaks_of = |subject: &Pod, kind: TermKind, object: &Pod| {
            terms(subject, kind).any(|term| cluster.census.namespaces.in_scope(&term.scope, object))
        };
        match event {
            Event::PodCame(other) => speaks_of(pod, TermKind::Required, other),
            Event::PodLeft(other) => {
                speaks_of(pod, TermKind::Forbidden, other)
                    || speaks_of(other, TermKind::Forbidden, pod)
                    || speaks_of(pod, TermKind::Required, other)
            }
            Event::Node | Event::Namespace => true,
            _ => false,
        }
    }

    fn remedy(&self, _: &Pod, _: &Node, reason: Reason<'_>) -> Option<Vec<String>> {
        Some(vec![format!(
            "make the pod affinity rule a preferred one ({reason})"
        )])
    }
}
