//! What a pool writes on a node that it means to remove, and how that is taken off again. Pure.

use serde_json::{Value, json};
use windlass_api::v1alpha1::DRAINING;

use super::views::Node;

/// Keeps evicted pods, and new ones, off nodes that are next to go, as far as there is room
/// elsewhere.
const UNNEEDED: &str = "windlass.dev/unneeded";

#[derive(Clone, Copy, PartialEq)]
pub enum Mark<'a> {
    None,
    Unneeded,
    /// The pool of this name has cordoned the node.
    Cordoned(&'a str),
}

impl Node {
    /// The merge patch that leaves the node with just this mark. Someone else's cordon stays.
    pub fn marking(&self, mark: Mark<'_>) -> Option<Value> {
        let mut patch = match mark {
            Mark::Cordoned(pool) if !self.spec.unschedulable => {
                json!({
                    "metadata": {"annotations": {DRAINING: pool}},
                    "spec": {"unschedulable": true},
                })
            }
            Mark::None | Mark::Unneeded if self.metadata.annotations.draining.is_some() => {
                json!({
                    "metadata": {"annotations": {DRAINING: null}},
                    "spec": {"unschedulable": null},
                })
            }
            _ => Value::Null,
        };

        let is_wanted = mark == Mark::Unneeded;
        let is_tainted = self
            .spec
            .taints
            .iter()
            .any(|taint| taint["key"] == UNNEEDED);
        if is_tainted != is_wanted {
            let mut taints = self.spec.taints.clone();
            taints.retain(|taint| taint["key"] != UNNEEDED);
            if is_wanted {
                taints.push(json!({"key": UNNEEDED, "effect": "PreferNoSchedule"}));
            }
            patch["spec"]["taints"] = taints.into();
        }
        patch.is_object().then_some(patch)
    }
}
