//! Finds or provisions a volume, within the node's reach, for each of a pod's claims.

mod allocation;
mod claims;

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use windlass_api::{decode::FieldError, version::Behavior};

use self::{allocation::Volumes, claims::Claims};
use super::{Args, curve::Curve};
use crate::{
    cluster::{Allocation, Cluster, Kind, NodeId},
    model::pod::Pod,
    plugin::{
        Event, MAX_SCORE, Plugin, Prepared, Reason, Rejection, Scores, Seat, Unschedulable,
        predicate,
    },
};

const DEFAULT_TIMEOUT_SECONDS: u32 = 600;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct VolumeBinding {
    bind_timeout_seconds: Option<u32>,
    /// Without a shape, the emptiest storage wins. Giving one switches scoring on in every version.
    shape: Curve,
}

impl Args for VolumeBinding {
    fn validate(&self) -> Result<(), FieldError> {
        self.shape.validate("shape")
    }
}

pub(super) fn concerns(pod: &Pod, claim: &str) -> bool {
    pod.footprint.claims.iter().any(|used| *used.key == *claim)
}

pub(super) fn storage_may_help(pod: &Pod, event: &Event<'_>) -> bool {
    match event {
        Event::Claim(key) => concerns(pod, key),
        event => matches!(event, Event::Storage | Event::Node),
    }
}

impl Plugin for VolumeBinding {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        if pod.footprint.claims.is_empty() {
            return Ok(None);
        }

        let claims =
            Claims::of(pod, &cluster.storage).map_err(|error| Unschedulable(error.to_string()))?;
        predicate(move |node, _| {
            let node = cluster.nodes.get(node)?;
            let reasons = claims
                .check_bound(node)
                .into_iter()
                .chain(claims.choose(node).err())
                .map(Reason::Text);
            let rejection = Rejection {
                reasons: reasons.collect(),
                resolvable: false,
            };
            (!rejection.reasons.is_empty()).then_some(rejection)
        })
    }

    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        let is_on = cluster.has(Behavior::StorageCapacityScoring) || !self.shape.is_empty();
        if !is_on || pod.footprint.claims.is_empty() {
            return Scores::Skipped;
        }
        let Ok(claims) = Claims::of(pod, &cluster.storage) else {
            return Scores::Skipped;
        };

        let shaped = |utilization: &i64| {
            if self.shape.is_empty() {
                MAX_SCORE - utilization
            } else {
                self.shape.at(*utilization)
            }
        };
        let score = |node: &NodeId| {
            let node = cluster.nodes.get(*node);
            let utilizations = node
                .map(|node| claims.utilizations(node))
                .unwrap_or_default();
            let count = utilizations.len().max(1) as i64;
            (2 * utilizations.iter().map(shaped).sum::<i64>() + count) / (2 * count)
        };
        Scores::Each(nodes.iter().map(score).collect())
    }

    fn may_help(&self, pod: &Pod, event: &Event<'_>, _: &Cluster) -> bool {
        storage_may_help(pod, event)
    }

    fn reserve(&self, seat: &Seat<'_>) -> Option<Arc<dyn Allocation>> {
        let Seat {
            pod, node, cluster, ..
        } = *seat;
        if pod.footprint.claims.is_empty() {
            return None;
        }

        let claims = Claims::of(pod, &cluster.storage).ok()?;
        let plans = claims.plan(cluster.nodes.get(node)?).ok()?;
        if plans.is_empty() {
            return None;
        }

        let seconds = self.bind_timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        Some(Arc::new(Volumes {
            plans,
            node: cluster.nodes.name(node).clone(),
            timeout: Duration::from_secs(seconds.into()),
        }))
    }

    fn awaited_kinds(&self) -> &'static [Kind] {
        &[Kind::Claim, Kind::Volume]
    }
}
