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
        pod::Pod,
    },
    plugin::{Event, MAX_SCORE, Plugin, Prepared, Rejection, Scores, predicate},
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
        for (index, own) in self.default_constraints.iter().enumerate() {
            let field = |name: &str| format!("defaultConstraints[{index}].{name}");
            within(&field("maxSkew"), own.max_skew.into(), 1..=i32::MAX.into())?;
            if own.topology_key.is_empty() {
                return Err(FieldError::new(
                    field("topologyKey"),
                    "name a label of nodes",
                ));
            }
            if !["DoNotSchedule", "ScheduleAnyway"].contains(&own.when_unsatisfiable.as_str()) {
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

impl PodTopologySpread {
    /// The pod's own constraints of one kind, or else the defaults.
    fn spreads<'a>(&self, pod: &'a Pod, cluster: &Cluster, hard: bool) -> Vec<Cow<'a, Spread>> {
        if !pod.needs.spread.is_empty() {
            return pod
                .needs
                .spread
                .iter()
                .filter(|own| own.is_hard() == hard)
                .map(Cow::Borrowed)
                .collect();
        }
        let is_system = self.defaulting_type == Defaulting::System;
        let applies = if is_system {
            !hard
        } else {
            self.default_constraints
                .iter()
                .any(|own| own.is_hard() == hard)
        };
        let Some(selector) = applies
            .then(|| cluster.peers.selector_for(pod))
            .filter(|own| !own.is_empty())
        else {
            return Vec::new();
        };
        let system = [(HOSTNAME, 3), ("topology.kubernetes.io/zone", 5)]
            .into_iter()
            .filter(|_| is_system);
        let system = system.map(|(key, max_skew)| Spread {
            max_skew,
            topology_key: key.to_owned(),
            ..Spread::default()
        });
        let listed = self
            .default_constraints
            .iter()
            .filter(|own| own.is_hard() == hard)
            .cloned();
        system
            .chain(listed)
            .map(|own| {
                Cow::Owned(Spread {
                    label_selector: Some(selector.clone()),
                    ..own
                })
            })
            .collect()
    }

    fn constraints<'a>(&self, pod: &'a Pod, cluster: &Cluster, hard: bool) -> Vec<Constraint<'a>> {
        let tie = |spread: Cow<'a, Spread>| {
            let query = spread
                .label_selector
                .clone()
                .filter(|own| !own.is_empty())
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
}

/// The nodes that have the label of every constraint.
fn labelled(constraints: &[Constraint<'_>], cluster: &Cluster) -> FixedBitSet {
    let mut nodes = cluster.nodes.present().clone();
    constraints
        .iter()
        .for_each(|own| nodes.intersect_with(&own.domains.labelled));
    nodes
}

/// A hard constraint's counts.
struct Skew<'a> {
    constraint: Constraint<'a>,
    eligible: FixedBitSet,
    sums: Vec<i64>,
    /// The two emptiest domains: count and number. Both are 0 while there are too few domains.
    emptiest: [(i64, usize); 2],
    /// How far a domain may be above the emptiest before the pod is added.
    allowed: i64,
}

impl<'a> Skew<'a> {
    fn new(constraint: Constraint<'a>, eligible: FixedBitSet, pod: &Pod) -> Self {
        let (domains, spread) = (&constraint.domains, &constraint.spread);
        let sums = domains.sum(&constraint.counts, |node| eligible.contains(node));
        let mut exists = vec![false; domains.count];
        eligible
            .ones()
            .for_each(|node| exists[domains.of[node] as usize] = true);
        let (mut emptiest, mut found) = ([(i64::MAX, 0); 2], 0);
        for entry in sums
            .iter()
            .copied()
            .zip(0..)
            .filter(|(_, domain)| exists[*domain])
        {
            emptiest = [
                emptiest[0].min(entry),
                emptiest[1].min(emptiest[0].max(entry)),
            ];
            found += 1;
        }
        if found < spread.min_domains.unwrap_or(1).max(1) {
            emptiest = [(0, 0); 2];
        }
        let counts_itself = spread
            .label_selector
            .as_ref()
            .is_some_and(|own| own.matches(&*pod.labels));
        let allowed = i64::from(spread.max_skew) - i64::from(counts_itself);
        Self {
            constraint,
            eligible,
            sums,
            emptiest,
            allowed,
        }
    }
}

impl Plugin for PodTopologySpread {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let constraints = self.constraints(pod, cluster, true);
        if constraints.is_empty() {
            return Ok(None);
        }
        let labelled = labelled(&constraints, cluster);
        let measure = |own: Constraint<'a>| {
            let eligible = own.eligible(&labelled, pod, cluster);
            Skew::new(own, eligible, pod)
        };
        let skews: Vec<_> = constraints.into_iter().map(measure).collect();
        predicate(move |node, what_if| {
            for Skew {
                constraint,
                eligible,
                sums,
                emptiest,
                allowed,
            } in &skews
            {
                let Some(domain) = constraint.domains.get(node) else {
                    return Some(Rejection::unresolvable(
                        "node(s) didn't match pod topology spread constraints (missing required label)",
                    ));
                };
                let (mut count, mut least) = (sums[domain], emptiest[0].0);
                if !what_if.is_empty()
                    && eligible.contains(node)
                    && let Some(query) = &constraint.query
                {
                    count += what_if
                        .change(|other| cluster.census.namespaces.answers(query, other).into());
                    least = emptiest[usize::from(emptiest[0].1 == domain)].0.min(count);
                }
                if count - least > *allowed {
                    return Some(Rejection::resolvable(
                        "node(s) didn't match pod topology spread constraints",
                    ));
                }
            }
            None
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
        for own in &constraints {
            let (domains, slack) = (&own.domains, f64::from(own.spread.max_skew) - 1.0);
            let mut size = 0_u32;
            let mut seen = vec![false; domains.count];
            let by_host = own.spread.topology_key == HOSTNAME;
            for node in nodes.iter().filter(|node| scored.contains(**node)) {
                size += u32::from(
                    !std::mem::replace(&mut seen[domains.of[*node] as usize], true) || by_host,
                );
            }
            let sums = if by_host {
                let mut sums = vec![0; cluster.nodes.slots()];
                own.counts
                    .iter()
                    .for_each(|(node, count)| sums[node] = count);
                sums
            } else {
                let eligible = own.eligible(&scored, pod, cluster);
                domains.sum(&own.counts, |node| eligible.contains(node))
            };
            let weight = f64::from(size + 2).ln();
            for (crowding, node) in crowding.iter_mut().zip(nodes) {
                if let Some(domain) = domains.get(*node) {
                    *crowding += sums[if by_host { *node } else { domain }] as f64 * weight + slack;
                }
            }
        }
        let rounded = |(crowding, node): (f64, &NodeId)| {
            if scored.contains(*node) {
                (crowding + 0.5) as i64
            } else {
                -1
            }
        };
        let mut scores: Vec<i64> = crowding.into_iter().zip(nodes).map(rounded).collect();
        let counted = || scores.iter().copied().filter(|score| *score >= 0);
        let (least, most) = (counted().min().unwrap_or(0), counted().max().unwrap_or(0));
        for score in &mut scores {
            *score = match *score {
                ..0 => 0,
                own if own == least => MAX_SCORE,
                own => MAX_SCORE * (most + least - own) / most,
            };
        }
        Scores::Each(scores)
    }

    fn may_help(&self, pod: &Pod, event: &Event<'_>, cluster: &Cluster) -> bool {
        match event {
            Event::PodCame(other) | Event::PodLeft(other)
                if other.namespace() == pod.namespace() =>
            {
                let selects = |selector: &LabelSelector| selector.matches(&*other.labels);
                self.spreads(pod, cluster, true)
                    .iter()
                    .any(|own| own.label_selector.as_ref().is_some_and(selects))
            }
            Event::Node => true,
            Event::Peers => pod.needs.spread.is_empty(),
            _ => false,
        }
    }
}
