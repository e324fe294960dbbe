//! Gangs, as one member sees them: it needs its PodGroup, and stays near the members that have a
//! node. Placing the members together is the work of the `gang` module.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};

use super::Args;
use crate::{
    cluster::{
        Cluster, NodeId,
        groups::{placed, topology_key},
    },
    model::{
        gang_sources::{JOB_PREFIX, NATIVE_PREFIX},
        pod::Pod,
        split_key,
    },
    plugin::{Event, GangSettings, Plugin, Prepared, Rejection, Scores, Unschedulable, predicate},
};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Coscheduling {
    #[serde(deserialize_with = "crate::strict::duration")]
    hold_after: Duration,
    /// These two are from scheduler-plugins, where members wait for each other. Here they never do.
    #[serde(rename = "permitWaitingTimeSeconds")]
    _waiting_time: IgnoredAny,
    #[serde(rename = "podGroupBackoffSeconds")]
    _backoff: IgnoredAny,
}

impl Default for Coscheduling {
    fn default() -> Self {
        Self {
            hold_after: Duration::from_mins(5),
            _waiting_time: IgnoredAny,
            _backoff: IgnoredAny,
        }
    }
}

impl Args for Coscheduling {}

fn not_found(name: &str) -> Unschedulable {
    Unschedulable(if let Some(job) = name.strip_prefix(JOB_PREFIX) {
        format!("the Job {job:?} does not exist, or its template lacks windlass.dev/gang")
    } else if let Some(group) = name.strip_prefix(NATIVE_PREFIX) {
        format!(
            "spec.schedulingGroup names the PodGroup {group:?}, which does not exist in \
             scheduling.k8s.io/v1beta1; create it, or use default-scheduler"
        )
    } else {
        format!(
            "the PodGroup {name:?} does not exist; create it, after \
             `kubectl windlass add-definitions gangs` if the cluster lacks that kind"
        )
    })
}

impl Plugin for Coscheduling {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let Some(key) = pod.group() else {
            return Ok(None);
        };
        let group = cluster
            .groups
            .get(&key)
            .ok_or_else(|| not_found(split_key(&key).1))?;
        let Some(label) = topology_key(group, pod, |topology| &topology.required) else {
            return Ok(None);
        };

        let domains = cluster.nodes.domains(label);
        let members = domains.sum(&placed(&key, cluster), |_| true);
        // The entry 0 counts the members on nodes that lack the label.
        let is_first = members[1..].iter().all(|count| *count == 0);

        predicate(move |node, _| {
            let reason = match domains.get(node) {
                None => "node(s) lacked the label of the gang's required topology",
                Some(domain) if is_first || members[domain] != 0 => return None,
                Some(_) => "node(s) were outside the gang's topology domain",
            };
            Some(Rejection::unresolvable(reason))
        })
    }

    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let Some(key) = pod.group() else {
            return Scores::Skipped;
        };
        let group = cluster.groups.get(&key);
        let preferred =
            group.and_then(|group| topology_key(group, pod, |topology| &topology.preferred));
        let Some(label) = preferred else {
            return Scores::Skipped;
        };

        let domains = cluster.nodes.domains(label);
        let members = domains.sum(&placed(&key, cluster), |_| true);
        Scores::normalized(
            nodes
                .iter()
                .map(|node| domains.get(*node).map_or(0, |domain| members[domain]))
                .collect(),
            false,
        )
    }

    fn may_help(&self, pod: &Pod, event: &Event<'_>, cluster: &Cluster) -> bool {
        let counts_all_nodes = || {
            pod.group()
                .and_then(|key| cluster.groups.get(&key))
                .is_some_and(|group| !group.spec.min_resources.is_empty())
        };
        match event {
            Event::PodGroup(key) => pod.group().as_ref() == Some(key),
            Event::PodLeft(other) => {
                other.group().is_some_and(|key| Some(key) == pod.group()) || counts_all_nodes()
            }
            Event::Node => counts_all_nodes(),
            _ => false,
        }
    }

    fn gangs(&self) -> Option<GangSettings> {
        Some(GangSettings {
            hold_after: self.hold_after,
        })
    }
}
