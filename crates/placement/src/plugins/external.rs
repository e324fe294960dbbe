//! Plugins that are written in Rust outside this project.

use std::{cell::OnceCell, sync::Arc};

use serde_json::Value;
use windlass_api::decode::FieldError;

use super::Registration;
use crate::{
    cluster::{Cluster, NodeId},
    custom::CustomPlugin,
    model::{excerpt::Reach, pod::Pod},
    plugin::{Event, MAX_SCORE, Plugin, Prepared, Rejection, Scores, predicate},
    profile::Point::{self, *},
};

const POINTS: &[Point] = &[
    PreFilter, Filter, PreScore, Score, Reserve, Permit, PreBind, Bind,
];

/// A plugin's name, and how to make it from its `args`.
pub struct Custom(pub(crate) &'static Registration);

impl Custom {
    /// It lives as long as the program.
    pub fn new<P: CustomPlugin>(
        name: &'static str,
        make: impl Fn(&Value) -> Result<P, String> + Sync + 'static,
    ) -> Self {
        let build = move |args: &Value| match make(args) {
            Ok(plugin) => Ok(Arc::new(External(Arc::new(plugin))) as Arc<dyn Plugin>),
            Err(message) => Err(FieldError::new(".", message)),
        };
        Self(Box::leak(Box::new(Registration {
            name,
            points: POINTS,
            is_default: false,
            weight: 1,
            kubelet_rule: None,
            build: Box::leak(Box::new(build)),
        })))
    }

    /// It replaces a plugin that this program was built without, and lives as long as the program.
    pub(crate) fn stand_in(name: &str) -> Self {
        Self(Box::leak(Box::new(Registration {
            name: name.to_owned().leak(),
            points: POINTS,
            is_default: false,
            weight: 1,
            kubelet_rule: None,
            build: &|_: &Value| Ok(Arc::new(StandIn) as Arc<dyn Plugin>),
        })))
    }
}

struct StandIn;

impl Plugin for StandIn {
    fn is_stand_in(&self) -> bool {
        true
    }
}

struct External(Arc<dyn CustomPlugin>);

fn excerpts<'a>(
    pod: &'a Pod,
    cluster: &'a Cluster,
    node: NodeId,
) -> Option<(&'a Value, &'a Value)> {
    pod.needs
        .excerpt
        .as_deref()
        .zip(cluster.nodes.get(node)?.excerpt.as_deref())
}

impl Plugin for External {
    fn custom_steps(&self) -> Option<Arc<dyn CustomPlugin>> {
        Some(Arc::clone(&self.0))
    }

    fn reach(&self) -> Reach {
        let paths = |all: &[&str]| {
            Vec::from_iter(
                all.iter()
                    .map(|path| path.split('.').map(str::to_owned).collect()),
            )
        };
        let pod = paths(&[
            "metadata.name",
            "metadata.namespace",
            "metadata.labels",
            "metadata.annotations",
            "metadata.ownerReferences",
            "spec",
        ]);

        let mut node = pod.clone();
        node.extend(paths(&[
            "status.allocatable",
            "status.capacity",
            "status.nodeInfo",
        ]));
        Reach { pod, node }
    }

    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        // One cycle may ask about a node twice, and must get one answer.
        let answers = vec![OnceCell::new(); cluster.nodes.slots()];
        predicate(move |node, _| {
            let ask = || {
                excerpts(pod, cluster, node).and_then(|(pod, node)| self.0.filter(pod, node).err())
            };
            answers[node]
                .get_or_init(ask)
                .as_ref()
                .map(|objection| Rejection::unresolvable(objection.0))
        })
    }

    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let score = |node: &NodeId| {
            excerpts(pod, cluster, *node).map_or(0, |(pod, node)| {
                i64::from(self.0.score(pod, node)).min(MAX_SCORE)
            })
        };
        Scores::Each(nodes.iter().map(score).collect())
    }

    fn may_help(&self, _: &Pod, event: &Event<'_>, _: &Cluster) -> bool {
        matches!(event, Event::Node | Event::PodLeft(_))
    }
}
