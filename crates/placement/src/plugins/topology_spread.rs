//! Spreads pods over zones, hosts or any other label of nodes.

use std::{borrow::Cow, sync::Arc};

use fixedbitset::FixedBitSet;
use serde::Deserialize;
use windlass_api::{decode::FieldError, selector::LabelSelector};

use super::{Args, within};
use crate::{
    cluster::{Cluster, NodeCounts, NodeId, Query, nodes::Domains},
    model::{
        affinity::{Scope, Spread},
        node::HOSTNAME,
        node::Node,
        pod::Pod,
    },
    plugin::{Event, MAX_SCORE, Plugin, Prepared, Reason, Rejection, Scores, WhatIf, predicate},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct PodTopologySpread {
    #[serde(deserialize_with = "crate::strict::spread")]
    default_constraints: Vec<Spread>,
    defaulting_type: Defaulting,
}

#[derive(Default, PartialEq, Deserialize)]
enum Defaulting {
    #[default]
    System,
    List,
}

impl Args for PodTopologySpread {
    fn validate(&self) -> Result<(), FieldError> {
        if self.defaulting_type == Defaulting::System && !self.default_constraints.is_empty() {
            return Err(FieldError::new(
                "defaultingType",
                "set it to List, or remove defaultConstraints",
            ));
        }

        for (index, spread) in self.default_constraints.iter().enumerate() {
            let field = |name: &str| format!("defaultConstraints[{index}].{name}");
            within(
                &field("maxSkew"),
                spread.max_skew.into(),
                1..=i32::MAX.into(),
            )?;
            if spread.topology_key.is_empty() {
                return Err(FieldError::new(
                    field("topologyKey"),
                    "name a label of nodes",
                ));
            }
            if !["DoNotSchedule", "ScheduleAnyway"].contains(&spread.when_unsatisfiable.as_str()) {
                return Err(FieldError::new(
                    field("whenUnsatisfiable"),
                    "use DoNotSchedule or ScheduleAnyway",
                ));
            }
        }
        Ok(())
    }
}

/// One constraint, tied to the cluster.
struct Constraint<'a> {
    spread: Cow<'a, Spread>,
    domains: Arc<Domains>,
    /// `None` if it counts no pod.
    query: Option<Query>,
    counts: Arc<NodeCounts>,
}

/// The soft constraints that kube-scheduler applies when it is given none.
fn system_defaults() -> [Spread; 2] {
    [(HOSTNAME, 3), ("topology.kubernetes.io/zone", 5)].map(|(key, max_skew)| Spread {
        max_skew,
        topology_key: key.to_owned(),
        ..Spread::default()
    })
}

impl PodTopologySpread {
    /// The pod's hard or soft constraints, or if it has none at all, the defaults.
    fn spreads<'a>(&self, pod: &'a Pod, cluster: &Cluster, hard: bool) -> Vec<Cow<'a, Spread>> {
        if !pod.needs.spread.is_empty() {
            return pod
                .needs
                .spread
                .iter()
                .filter(|spread| spread.is_hard() == hard)
                .map(Cow::Borrowed)
                .collect();
        }

        let is_system = self.defaulting_type == Defaulting::System;
        let uses_system = is_system && !hard;
        let listed = || {
            self.default_constraints
                .iter()
                .filter(|spread| spread.is_hard() == hard)
        };
        if !uses_system && listed().next().is_none() {
            return Vec::new();
        }

        let selector = cluster.peers.selector_for(pod);
        if selector.is_empty() {
            return Vec::new();
        }

        let mut defaults: Vec<Spread> = if uses_system {
            system_defaults().into()
        } else {
            listed().cloned().collect()
        };
        for spread in &mut defaults {
            spread.label_selector = Some(selector.clone());
        }
        defaults.into_iter().map(Cow::Owned).collect()
    }

    fn constraints<'a>(&self, pod: &'a Pod, cluster: &Cluster, hard: bool) -> Vec<Constraint<'a>> {
        let tie = |spread: Cow<'a, Spread>| {
            let query = spread
                .label_selector
                .clone()
                .filter(|selector| !selector.is_empty())
                .map(|selector| {
                    let scope = Scope {
                        namespaces: vec![pod.namespace().to_owned()],
                        namespace_selector: None,
                        selector: Some(selector),
                    };
                    Query {
                        scopes: vec![scope],
                        counts_terminating: false,
                    }
                });
            let counts = query
                .as_ref()
                .map(|query| cluster.count(query))
                .unwrap_or_default();
            Constraint {
                domains: cluster.nodes.domains(&spread.topology_key),
                spread,
                query,
                counts,
            }
        };
        self.spreads(pod, cluster, hard)
            .into_iter()
            .map(tie)
            .collect()
    }
}

impl Constraint<'_> {
    /// Those of `nodes` whose pods it counts.
    fn eligible(&self, nodes: &FixedBitSet, pod: &Pod, cluster: &Cluster) -> FixedBitSet {
        let mut nodes = nodes.clone();
        if let Some(selector) = &pod.needs.selector
            && self.spread.node_affinity_policy.as_deref() != Some("Ignore")
        {
            nodes.intersect_with(&cluster.nodes.selected_by(selector));
        }
        if self.spread.node_taints_policy.as_deref() == Some("Honor") {
            nodes.intersect_with(&cluster.nodes.tolerated_by(&pod.needs.tolerations));
        }
        nodes
    }

    /// Adds to each node's `crowding` what kube-scheduler would for this soft constraint.
    fn add_crowding(
        &self,
        crowding: &mut [f64],
        nodes: &[NodeId],
        scored: &FixedBitSet,
        pod: &Pod,
        cluster: &Cluster,
    ) {
        let domains = &self.domains;
        let by_host = self.spread.topology_key == HOSTNAME;

        let mut domain_count = 0_u32;
        let mut is_seen = vec![false; domains.count];
        for node in nodes.iter().filter(|node| scored.contains(**node)) {
            let domain = domains.of[*node] as usize;
            domain_count += u32::from(by_host || !is_seen[domain]);
            is_seen[domain] = true;
        }
        let weight = f64::from(domain_count + 2).ln();
        let slack = f64::from(self.spread.max_skew) - 1.0;

        // Each node is a domain to itself, even if several have the same host name.
        let sums = if by_host {
            let mut sums = vec![0; cluster.nodes.slots()];
            for (node, count) in self.counts.iter() {
                sums[node] = count;
            }
            sums
        } else {
            let eligible = self.eligible(scored, pod, cluster);
            domains.sum(&self.counts, |node| eligible.contains(node))
        };

        for (crowding, node) in crowding.iter_mut().zip(nodes) {
            if let Some(domain) = domains.get(*node) {
                let count = if by_host { sums[*node] } else { sums[domain] };
                *crowding += count as f64 * weight + slack;
            }
        }
    }
}

/// The nodes that have the label of every constraint.
fn labelled(constraints: &[Constraint<'_>], cluster: &Cluster) -> FixedBitSet {
    let mut nodes = cluster.nodes.present().clone();
    for constraint in constraints {
        nodes.intersect_with(&constraint.domains.labelled);
    }
    nodes
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct DomainCount {
    count: i64,
    domain: usize,
}

/// A hard constraint's counts.
struct Skew<'a> {
    constraint: Constraint<'a>,
    eligible: FixedBitSet,
    sums: Vec<i64>,
    /// The two emptiest domains. Both count as empty while there are fewer than `minDomains`.
    emptiest: [DomainCount; 2],
    /// How far a domain may be above the emptiest before the pod is added.
    allowed: i64,
}

impl<'a> Skew<'a> {
    fn new(constraint: Constraint<'a>, eligible: FixedBitSet, pod: &Pod) -> Self {
        let Constraint {
            domains, spread, ..
        } = &constraint;
        let sums = domains.sum(&constraint.counts, |node| eligible.contains(node));

        let mut exists = vec![false; domains.count];
        for node in eligible.ones() {
            exists[domains.of[node] as usize] = true;
        }

        let mut emptiest = [DomainCount {
            count: i64::MAX,
            domain: 0,
        }; 2];
        let mut found = 0;
        for (domain, &count) in sums.iter().enumerate() {
            if exists[domain] {
                let entry = DomainCount { count, domain };
                let [first, second] = emptiest;
                emptiest = [first.min(entry), second.min(first.max(entry))];
                found += 1;
            }
        }
        if found < spread.min_domains.unwrap_or(1).max(1) {
            emptiest = Default::default();
        }

        let counts_itself = spread
            .label_selector
            .as_ref()
            .is_some_and(|selector| selector.matches(&*pod.labels));
        let allowed = i64::from(spread.max_skew) - i64::from(counts_itself);
        Self {
            constraint,
            eligible,
            sums,
            emptiest,
            allowed,
        }
    }

    #[inline]
    fn check(&self, node: NodeId, what_if: WhatIf<'_>, cluster: &Cluster) -> Option<Rejection<'a>> {
        let Some(domain) = self.constraint.domains.get(node) else {
            return Some(Rejection::unresolvable(
                "node(s) didn't match pod topology spread constraints (missing required label)",
            ));
        };

        let [first, second] = self.emptiest;
        let mut count = self.sums[domain];
        let mut least = first.count;
        if !what_if.is_empty()
            && self.eligible.contains(node)
            && let Some(query) = &self.constraint.query
        {
            count += what_if.change(|other| cluster.census.namespaces.answers(query, other).into());
            let emptiest_other = if first.domain == domain {
                second
            } else {
                first
            };
            least = emptiest_other.count.min(count);
        }

        let reason = "node(s) didn't match pod topology spread constraints";
        (count - least > self.allowed).then(|| Rejection::resolvable(reason))
    }
}

impl Plugin for PodTopologySpread {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let constraints = self.constraints(pod, cluster, true);
        if constraints.is_empty() {
            return Ok(None);
        }

        let labelled = labelled(&constraints, cluster);
        let measure = |constraint: Constraint<'a>| {
            let eligible = constraint.eligible(&labelled, pod, cluster);
            Skew::new(constraint, eligible, pod)
        };
        let skews: Vec<_> = constraints.into_iter().map(measure).collect();

        predicate(move |node, what_if| {
            skews
                .iter()
                .find_map(|skew| skew.check(node, what_if, cluster))
        })
    }

    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let constraints = self.constraints(pod, cluster, false);
        if constraints.is_empty() {
            return Scores::Skipped;
        }

        // The system defaults also score nodes that lack a zone.
        let lenient = pod.needs.spread.is_empty() && self.defaulting_type == Defaulting::System;
        let scored = if lenient {
            cluster.nodes.present().clone()
        } else {
            labelled(&constraints, cluster)
        };

        let mut crowding = vec![0.0; nodes.len()];
        for constraint in &constraints {
            constraint.add_crowding(&mut crowding, nodes, &scored, pod, cluster);
        }

        let rounded = || {
            let by_node = crowding.iter().zip(nodes);
            by_node
                .map(|(crowding, node)| scored.contains(*node).then_some((crowding + 0.5) as i64))
        };
        let mut least = i64::MAX;
        let mut most = 0;
        for crowding in rounded().flatten().filter(|crowding| *crowding >= 0) {
            least = least.min(crowding);
            most = most.max(crowding);
        }

        let score = |crowding| match crowding {
            None | Some(..0) => 0,
            Some(crowding) if crowding == least => MAX_SCORE,
            Some(crowding) => MAX_SCORE * (most + least - crowding) / most,
        };
        Scores::Each(rounded().map(score).collect())
    }

    fn may_help(&self, pod: &Pod, event: &Event<'_>, cluster: &Cluster) -> bool {
        match event {
            Event::PodCame(other) | Event::PodLeft(other)
                if other.namespace() == pod.namespace() =>
            {
                let selects = |selector: &LabelSelector| selector.matches(&*other.labels);
                self.spreads(pod, cluster, true)
                    .iter()
                    .any(|spread| spread.label_selector.as_ref().is_some_and(selects))
            }
            Event::Node => true,
            Event::Peers => pod.needs.spread.is_empty(),
            _ => false,
        }
    }

    fn remedy(&self, _: &Pod, _: &Node, _: Reason<'_>) -> Option<Vec<String>> {
        let change = "raise maxSkew, or set whenUnsatisfiable to ScheduleAnyway";
        Some(vec![change.to_owned()])
    }
}
