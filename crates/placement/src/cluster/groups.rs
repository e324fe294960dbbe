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
        counts_terminating: false,
    })
}

/// The PodGroup's annotation, or else the pod's.
pub(crate) fn topology_key<'a>(
    group: &'a PodGroup,
    pod: &'a Pod,
    which: fn(&Topology) -> &Option<String>,
) -> Option<&'a str> {
    which(&group.metadata.annotations)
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
