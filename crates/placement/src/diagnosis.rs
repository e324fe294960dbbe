//! Why a pod fits nowhere: in kube-scheduler's words, and then the nearest miss.

use std::fmt;

use crate::{
    cluster::{Cluster, NodeId},
    filters::{FilterId, Filters, Refusal},
    model::{pod::Pod, requests::describe, taint::Taint},
    plugin::{Reason, Rejection},
    profile::Profile,
};

/// Where our addition to the stock message begins.
const CLOSEST: &str = " closest: ";

/// The part of a message that kube-scheduler would have written too.
pub(crate) fn stock_part(message: &str) -> &str {
    message.split(CLOSEST).next().unwrap_or(message)
}

/// The filters that rejected a pod somewhere.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RejectedBy(u64);

impl RejectedBy {
    pub const ALL: Self = Self(u64::MAX);

    pub fn add(&mut self, filter: FilterId) {
        self.0 |= 1 << filter.min(63);
    }

    pub fn has(self, filter: FilterId) -> bool {
        self.0 & (1 << filter.min(63)) != 0
    }
}

/// How many nodes gave each reason.
#[derive(Default)]
pub(crate) struct Histogram<'a> {
    counts: Vec<(Reason<'a>, usize)>,
    nodes: usize,
}

impl<'a> Histogram<'a> {
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    pub fn add(&mut self, rejection: &Rejection<'a>) {
        self.nodes += 1;
        for reason in &rejection.reasons {
            self.count(*reason, 1);
        }
    }

    pub fn add_nodes(&mut self, reason: Reason<'a>, nodes: usize) {
        self.nodes += nodes;
        self.count(reason, nodes);
    }

    fn count(&mut self, reason: Reason<'a>, nodes: usize) {
        let reads_the_same = |known: &Reason<'_>| match (known, &reason) {
            (
                Reason::Short { resource: one, .. },
                Reason::Short {
                    resource: other, ..
                },
            ) => one == other,
            (Reason::Taint(_), Reason::Taint(_))
            | (Reason::Devices { .. }, Reason::Devices { .. }) => true,
            (one, other) => one == other,
        };

        match self
            .counts
            .iter_mut()
            .find(|(known, _)| reads_the_same(known))
        {
            Some((_, count)) => *count += nodes,
            None if nodes > 0 => self.counts.push((reason, nodes)),
            None => {}
        }
    }
}

impl fmt::Display for Histogram<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self
            .counts
            .iter()
            .map(|(reason, count)| format!("{count} {reason}"))
            .collect();
        parts.sort_unstable();

        write!(
            f,
            "0/{} nodes are available: {}.",
            self.nodes,
            parts.join(", ")
        )
    }
}

#[derive(Default)]
pub(crate) struct Diagnosis {
    pub rejected_by: RejectedBy,
    /// The nodes on which evicting pods could help.
    pub resolvable: Vec<NodeId>,
    summary: String,
    /// Why preemption did not help, if it was tried and did not.
    pub preemption: Option<String>,
    closest: Option<String>,
    /// The resources that the closest node lacks.
    pub lacking: Vec<String>,
}

impl Diagnosis {
    pub fn of_refusal(refusal: &Refusal, cluster: &Cluster) -> Self {
        let mut rejected_by = RejectedBy::default();
        if let Some(filter) = refusal.filter {
            rejected_by.add(filter);
        }

        let summary = format!(
            "0/{} nodes are available: {}.",
            cluster.nodes.count(),
            refusal.message
        );
        Self {
            rejected_by,
            summary,
            ..Self::default()
        }
    }

    /// Diagnoses a pod that no node passes. Only a node's first objection is counted, since
    /// kube-scheduler stops there.
    pub fn of(filters: &Filters<'_>) -> Self {
        let nodes = &filters.cluster.nodes;
        let mut diagnosis = Self::default();
        let mut reasons = Histogram::default();

        for node in nodes.present().ones() {
            let Some((filter, rejection)) = filters.check(node, &[]) else {
                continue;
            };

            diagnosis.rejected_by.add(filter);
            reasons.add(&rejection);
            if rejection.resolvable {
                diagnosis.resolvable.push(node);
            }
        }

        diagnosis.summary = if nodes.count() == 0 {
            "no nodes available to schedule pods".to_owned()
        } else {
            reasons.to_string()
        };
        diagnosis
    }

    /// Adds the nearest miss. That runs every filter on every node.
    pub fn find_closest(&mut self, filters: &Filters<'_>, profile: &Profile) {
        let nodes = &filters.cluster.nodes;
        let ranks = nodes.present().ones().filter_map(|node| {
            let rejections = filters.objections(node, &[]);
            let distance = Distance::of(filters.pod, rejections.map(|(_, rejection)| rejection));
            (distance.objections > 0).then(|| (distance, nodes.name(node), node))
        });

        if let Some((_, _, node)) = ranks.min() {
            self.describe_closest(node, filters, profile);
        }
    }

    fn describe_closest(&mut self, node: NodeId, filters: &Filters<'_>, profile: &Profile) {
        let mut misses = Vec::new();
        for (id, rejection) in filters.objections(node, &[]) {
            let detail = filters.detail(id, node);
            misses.push(detail.unwrap_or_else(|| miss(profile.filters[id].name, &rejection)));
            for reason in rejection.reasons {
                if let Reason::Short { resource, .. } = reason {
                    self.lacking.push(resource.to_owned());
                }
            }
        }
        misses.dedup();

        let name = filters.cluster.nodes.name(node);
        self.closest = Some(format!("{name}, {}", misses.join(", ")));
    }
}

/// How far a node is from taking a pod. The fields are compared in their order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Distance {
    objections: u32,
    /// How many of the objections would stand even if pods left the node.
    unresolvable: u32,
    /// The millionths of each request that are missing. Any other reason counts as a whole one.
    shortfall: u64,
}

impl Distance {
    pub fn of<'a>(pod: &Pod, objections: impl Iterator<Item = Rejection<'a>>) -> Self {
        let millionths = |reason: &Reason<'_>| match *reason {
            Reason::Short { resource, missing } => {
                let requested = pod.footprint.requests.get(resource).max(missing);
                (1e6 * missing as f64 / requested as f64) as u64
            }
            Reason::Devices { shortfall } => shortfall,
            _ => 1_000_000,
        };

        let mut distance = Self::default();
        for rejection in objections {
            distance.objections += 1;
            distance.unresolvable += u32::from(!rejection.resolvable);
            distance.shortfall += rejection.reasons.iter().map(millionths).sum::<u64>();
        }
        distance
    }
}

fn miss(plugin: &str, rejection: &Rejection<'_>) -> String {
    let lacking = rejection.reasons.iter().filter_map(|reason| match reason {
        Reason::Short { resource, missing } => Some(describe(resource, *missing)),
        _ => None,
    });
    match rejection.reasons.first() {
        Some(Reason::Short { .. }) => {
            format!("short of {}", lacking.collect::<Vec<_>>().join(" and "))
        }
        Some(Reason::Taint(Taint { key, effect, .. })) => format!("tainted {key}:{effect}"),
        _ => format!("ruled out by {plugin}"),
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        if let Some(why) = &self.preemption {
            write!(f, " preemption: {why}")?;
        }
        if let Some(miss) = &self.closest {
            write!(f, "{CLOSEST}{miss}")?;
        }
        Ok(())
    }
}
