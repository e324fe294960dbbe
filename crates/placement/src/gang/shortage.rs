//! Says what a gang that cannot start is short of.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{Gang, Planner, plan::Placement};
use crate::{
    cluster::{Class, NodeId},
    diagnosis::Diagnosis,
    filters::Filters,
    model::{
        pod::Pod,
        requests::{amount, describe},
    },
};

/// Members that each have a claim are all of different classes, so only this many are diagnosed.
const MAX_DIAGNOSES: usize = 8;

impl Planner<'_> {
    /// Says why these members found no room, while the others hold theirs.
    pub(super) fn lack_of_room(&self, unplaced: &[Arc<Pod>]) -> String {
        let mut diagnoses: FxHashMap<Class, Diagnosis> = FxHashMap::default();
        let mut missing: BTreeMap<&str, i64> = BTreeMap::new();

        for pod in unplaced {
            let sample = if diagnoses.len() < MAX_DIAGNOSES {
                pod
            } else {
                &unplaced[0]
            };
            let class = self.cluster.class_of(sample);
            let diagnosis = diagnoses.entry(class).or_insert_with(|| self.diagnose(pod));

            for (resource, amount) in pod.footprint.requests.real() {
                if diagnosis.lacking.iter().any(|lacking| lacking == resource) {
                    let sum = missing.entry(resource).or_default();
                    *sum = sum.saturating_add(amount);
                }
            }
        }

        let next = unplaced
            .first()
            .and_then(|pod| diagnoses.get(&self.cluster.class_of(pod)))
            .map(ToString::to_string)
            .unwrap_or_default();
        match describe_missing(&missing) {
            Some(text) => format!("{text} For the next pod, {next}"),
            None => format!("for the next pod, {next}"),
        }
    }

    fn diagnose(&self, pod: &Pod) -> Diagnosis {
        match Filters::prepare(self.profile, pod, self.cluster) {
            Ok(filters) => {
                let mut diagnosis = Diagnosis::of(&filters);
                diagnosis.find_closest(&filters, self.profile);
                diagnosis
            }
            Err(refusal) => Diagnosis::of_refusal(&refusal, self.cluster),
        }
    }

    /// Says what the free room lacks of `minResources`, counting what the `placed` members hold.
    /// With no members, it says what the empty cluster would lack.
    pub(super) fn lack_of_resources(
        &self,
        gang: &Gang,
        placed: &[Placement],
        within: Option<&[NodeId]>,
    ) -> Option<String> {
        if gang.has_started {
            return None;
        }
        let cluster = &*self.cluster;
        let group = cluster.groups.get(&gang.key)?;

        let mut nodes = cluster.nodes.all_or(within);
        nodes.retain(|id| {
            cluster
                .nodes
                .get(*id)
                .is_some_and(|node| !node.unschedulable)
        });

        let mut missing = BTreeMap::new();
        for (resource, quantity) in &group.spec.min_resources {
            let column = cluster.ledger.column(resource);
            let on_nodes = nodes.iter().map(|node| {
                let stock = column[*node];
                if placed.is_empty() {
                    stock.allocatable
                } else {
                    stock.free().max(0)
                }
            });
            let held = placed
                .iter()
                .map(|member| member.pod.footprint.requests.get(resource));

            let room = on_nodes.chain(held).fold(0, i64::saturating_add);
            missing.insert(&**resource, amount(resource, *quantity) - room);
        }
        describe_missing(&missing).map(|text| format!("minResources is {text}"))
    }
}

fn describe_missing(missing: &BTreeMap<&str, i64>) -> Option<String> {
    let parts: Vec<_> = missing
        .iter()
        .filter(|(_, amount)| **amount > 0)
        .map(|(resource, amount)| describe(resource, *amount))
        .collect();
    if parts.is_empty() {
        return None;
    }
    Some(format!("short of {}.", parts.join(" and ")))
}
