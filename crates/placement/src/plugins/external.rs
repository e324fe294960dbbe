//! Plugins that are written in Rust outside this project.

use std::{cell::OnceCell, future::ready, pin::Pin, sync::Arc};

use serde_json::Value;
use windlass_api::decode::FieldError;

use super::Registration;
use crate::{
    cluster::{Cluster, NodeId},
    model::{excerpt::Reach, pod::Pod},
    plugin::{self, Event, MAX_SCORE, Prepared, Rejection, Scores, predicate},
    profile::{
        Enabled,
        Point::{self, *},
    },
};

/// The outcome of a step that may wait. An error goes into the pod's `PodScheduled` condition.
pub type PluginFuture<'a, T = ()> = Pin<Box<dyn Future<Output = Result<T, String>> + 'a>>;

/// Why a pod may not go to a node, such as `"node(s) were too warm".into()`.
#[derive(Clone, Debug)]
pub struct Objection(&'static str);

impl From<&'static str> for Objection {
    fn from(reason: &'static str) -> Self {
        Self(reason)
    }
}

/// A scheduler plugin. Every method has a default that does nothing.
///
/// All of them run on the scheduler's one thread, so none may block. `filter` and `score` see the
/// pod's `metadata` (name, namespace, labels, annotations and owners) and `spec`, and the same of
/// the node with its `status.allocatable`, `capacity` and `nodeInfo`. The later steps see the whole
/// pod.
#[allow(unused_variables)]
pub trait Plugin: Send + Sync + 'static {
    /// Whether the pod may go to the node.
    /// A rejected pod is tried again when a node changes or a pod leaves, and every five minutes.
    fn filter(&self, pod: &Value, node: &Value) -> Result<(), Objection> {
        Ok(())
    }

    /// From 0 to 100; higher is better.
    fn score(&self, pod: &Value, node: &Value) -> u8 {
        0
    }

    /// The pod has room on the node. Other pods may have been given room since it was filtered.
    fn reserve(&self, pod: &Value, node: &str) -> Result<(), String> {
        Ok(())
    }

    /// A pod for which `reserve` was called is not going to be bound by this attempt.
    fn unreserve(&self, pod: &Value, node: &str) {}

    /// May wait for up to 15 minutes, while the room stays reserved and other pods are placed.
    fn permit<'a>(&'a self, pod: &'a Value, node: &'a str) -> PluginFuture<'a> {
        Box::pin(ready(Ok(())))
    }

    /// Prepares what the pod needs, once it and the rest of its gang are permitted.
    fn pre_bind<'a>(&'a self, pod: &'a Value, node: &'a str) -> PluginFuture<'a> {
        Box::pin(ready(Ok(())))
    }

    /// Returns whether it has bound the pod. If no plugin has, the scheduler does.
    fn bind<'a>(&'a self, pod: &'a Value, node: &'a str) -> PluginFuture<'a, bool> {
        Box::pin(ready(Ok(false)))
    }
}

const POINTS: &[Point] = &[
    PreFilter, Filter, PreScore, Score, Reserve, Permit, PreBind, Bind,
];

/// A plugin's name, and how to make it from its `args`.
pub struct Custom(pub(crate) &'static Registration);

impl Custom {
    /// It lives as long as the program.
    pub fn new<P: Plugin>(
        name: &'static str,
        make: impl Fn(&Value) -> Result<P, String> + Sync + 'static,
    ) -> Self {
        let build = move |args: &Value| match make(args) {
            Ok(plugin) => Ok(Arc::new(External(Arc::new(plugin))) as Arc<dyn plugin::Plugin>),
            Err(message) => Err(FieldError::new(".", message)),
        };
        Self(Box::leak(Box::new(Registration {
            name,
            points: POINTS,
            is_default: false,
            weight: 1,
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
            build: &|_: &Value| Ok(Arc::new(StandIn) as Arc<dyn plugin::Plugin>),
        })))
    }
}

pub(crate) struct StandIn;

impl plugin::Plugin for StandIn {}

/// The custom plugins at one extension point, with their names.
pub type Hooks = Vec<(&'static str, Arc<dyn Plugin>)>;

pub(crate) fn hooks(list: &[Enabled]) -> Hooks {
    list.iter()
        .filter_map(|enabled| Some((enabled.name, Arc::clone(&enabled.downcast::<External>()?.0))))
        .collect()
}

struct External(Arc<dyn Plugin>);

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

impl plugin::Plugin for External {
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
