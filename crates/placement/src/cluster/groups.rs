//! What the index knows of a PodGroup and its members.

use std::sync::Arc;

use windlass_api::selector::LabelSelector;

use super::{Cluster, NodeCounts, Query};
use crate::model::{
    Key,
    affinity::Scope,
    group::{POD_GROUP_LABEL, PodGroup, Topology},
    pod::Pod,
    split_key,
};

/// Where the members that hold room are.
pub(crate) fn placed(group: &str, cluster: &Cluster) -> Arc<NodeCounts> {
    count_members(group, false, cluster)
}

/// How many members are being deleted, and still have their room.
pub(crate) fn stopping(group: &str, cluster: &Cluster) -> i64 {
    let total = |counts: Arc<NodeCounts>| counts.iter().map(|(_, count)| count).sum::<i64>();
    total(count_members(group, true, cluster)) - total(placed(group, cluster))
}

fn count_members(group: &str, counts_terminating: bool, cluster: &Cluster) -> Arc<NodeCounts> {
    let (namespace, name) = split_key(group);
    let selector = LabelSelector {
        match_labels: [(POD_GROUP_LABEL.to_owned(), name.to_owned())].into(),
        ..LabelSelector::default()
    };
    let scope = Scope {
        namespaces: vec![namespace.to_owned()],
        namespace_selector: None,
        selector: Some(selector),
    };
    cluster.count(&Query {
        scopes: vec![scope],
        counts_terminating,
    })
}

/// The PodGroup's annotation, or else the pod's.
pub(crate) fn topology_key<'a>(
    group: &'a PodGroup,
    pod: &'a Pod,
    which: fn(&Topology) -> &Option<String>,
) -> Option<&'a str> {
    which(&group.metadata.annotations.topology)
        .as_ref()
        .or(which(&pod.needs.topology).as_ref())
        .map(String::as_str)
        .filter(|key| !key.is_empty())
}

/// The pod's PodGroup, if its members need each other.
pub(crate) fn running_gang(pod: &Pod, cluster: &Cluster) -> Option<Key> {
    pod.group().filter(|key| {
        cluster
            .groups
            .get(key)
            .is_some_and(|group| group.spec.min_member > 1)
    })
}

/// The pod's gang, if that is evicted whole or not at all.
pub(crate) fn whole_gang(pod: &Pod, cluster: &Cluster) -> Option<Key> {
    let key = pod.group()?;
    let is_marked = cluster.groups.get(&key).is_some_and(|group| {
        group.metadata.annotations.is_evicted_whole || group.metadata.labels.is_evicted_whole
    });
    (is_marked || pod.footprint.is_evicted_whole).then_some(key)
}

/// The members that hold room, and are neither being deleted nor evicted.
pub(crate) fn staying_members<'a>(group: &str, cluster: &'a Cluster) -> Vec<&'a Arc<Pod>> {
    let (namespace, name) = split_key(group);
    let is_staying_member = |pod: &&Arc<Pod>| {
        pod.labels.get(POD_GROUP_LABEL) == Some(name)
            && pod.namespace() == namespace
            && !pod.terminating
            && !cluster.is_being_evicted(pod)
    };

    let nodes = placed(group, cluster);
    let pods = nodes.iter().flat_map(|(node, _)| cluster.nodes.pods(node));
    pods.filter(is_staying_member).collect()
}
