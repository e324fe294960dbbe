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
        rejection
            .reasons
            .iter()
            .for_each(|reason| self.count(*reason, 1));
    }

    pub fn add_nodes(&mut self, reason: Reason<'a>, nodes: usize) {
        self.nodes += nodes;
        self.count(reason, nodes);
    }

    fn count(&mut self, reason: Reason<'a>, nodes: usize) {
        let reads_the_same = |own: &Reason<'_>| match (own, &reason) {
            (
                Reason::Short { resource: one, .. },
                Reason::Short {
                    resource: other, ..
                },
            ) => one == other,
            (Reason::Taint(_), Reason::Taint(_)) => true,
            (one, other) => one == other,
        };
        match self.counts.iter_mut().find(|(own, _)| reads_the_same(own)) {
            Some((_, count)) => *count += nodes,
            None => self.counts.extend((nodes > 0).then_some((reason, nodes))),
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
        refusal
            .filter
            .into_iter()
            .for_each(|filter| rejected_by.add(filter));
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

    /// For a pod that no node passes.
    pub fn of(filters: &Filters<'_>, profile: &Profile) -> Self {
        let nodes = &filters.cluster.nodes;
        let (mut diagnosis, mut reasons, mut nearest) =
            (Self::default(), Histogram::default(), None);
        for node in nodes.present().ones() {
            let mut objections = filters.objections(node, &[]);
            let Some((filter, first)) = objections.next() else {
                continue;
            };
            diagnosis.rejected_by.add(filter);
            diagnosis
                .resolvable
                .extend(first.resolvable.then_some(node));
            reasons.add(&first);
            let all = [first]
                .into_iter()
                .chain(objections.map(|(_, rejection)| rejection));
            let rank = (distance(filters.pod, all), nodes.name(node), node);
            nearest = Some(nearest.map_or(rank, |other| rank.min(other)));
        }
        diagnosis.summary = if nodes.count() == 0 {
            "no nodes available to schedule pods".to_owned()
        } else {
            reasons.to_string()
        };
        diagnosis.closest = nearest.map(|(_, name, node)| {
            let mut misses: Vec<_> = filters
                .objections(node, &[])
                .map(|(id, own)| miss(profile.filters[id].name, &own))
                .collect();
            misses.dedup();
            for reason in filters
                .objections(node, &[])
                .flat_map(|(_, own)| own.reasons)
            {
                if let Reason::Short { resource, .. } = reason {
                    diagnosis.lacking.push(resource.to_owned());
                }
            }
            format!("{name}, {}", misses.join(", "))
        });
        diagnosis
    }
}

/// How far a node is from taking a pod. Fewer objections are nearer; then those that time can cure;
/// then the smaller shortfall.
pub(crate) fn distance<'a>(
    pod: &Pod,
    objections: impl Iterator<Item = Rejection<'a>>,
) -> (u32, u32, u64) {
    let share = |reason: &Reason<'_>| match *reason {
        Reason::Short { resource, missing } => {
            (1e6 * missing as f64 / pod.footprint.requests.get(resource).max(missing) as f64) as u64
        }
        _ => 1_000_000,
    };
    objections.fold((0, 0, 0), |sum, own| {
        (
            sum.0 + 1,
            sum.1 + u32::from(!own.resolvable),
            sum.2 + own.reasons.iter().map(share).sum::<u64>(),
        )
    })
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
        self.preemption
            .iter()
            .try_for_each(|why| write!(f, " preemption: {why}"))?;
        self.closest
            .iter()
            .try_for_each(|miss| write!(f, "{CLOSEST}{miss}"))
    }
}
