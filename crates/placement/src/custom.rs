//! What a plugin that is written outside this project implements.

use std::{future::ready, pin::Pin, sync::Arc};

use serde_json::Value;

/// The outcome of a step that may wait. An error goes into the pod's `PodScheduled` condition.
pub type PluginFuture<'a, T = ()> = Pin<Box<dyn Future<Output = Result<T, String>> + 'a>>;

/// Why a pod may not go to a node, such as `"node(s) were too warm".into()`.
#[derive(Clone, Debug)]
pub struct Objection(pub(crate) &'static str);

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
pub trait CustomPlugin: Send + Sync + 'static {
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

/// A custom plugin at one extension point.
pub struct Hook {
    pub name: &'static str,
    pub plugin: Arc<dyn CustomPlugin>,
}

/// The custom plugins at each point after a node is chosen.
pub struct Steps {
    pub reserve: Vec<Hook>,
    pub permit: Vec<Hook>,
    pub pre_bind: Vec<Hook>,
    pub bind: Vec<Hook>,
}
