//! Queues, as one pod sees them: it must not take its team past a limit. The order of teams and
//! their reclaims are in `precedence`.

use serde::Deserialize;

use super::Args;
use crate::{
    cluster::{Cluster, NodeId, shares::limits::Headroom},
    model::pod::Pod,
    plugin::{Event, Filter, Plugin, Prepared, Rejection, Unschedulable, WhatIf},
    precedence::{VictimPolicy, headroom},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FairShare {}

impl Args for FairShare {}

struct Limits<'a> {
    pod: &'a Pod,
    headroom: Headroom<'a>,
}

impl<'a> Filter<'a> for Limits<'a> {
    fn check(&self, node: NodeId, what_if: WhatIf<'_>) -> Option<Rejection<'a>> {
        self.headroom.passed_on(self.pod, node, what_if.removed)?;
        Some(Rejection::resolvable(
            "node(s) would take the pod's Queue past its limit",
        ))
    }

    fn detail(&self, node: NodeId, what_if: WhatIf<'_>) -> Option<String> {
        let quota = self.headroom.passed_on(self.pod, node, what_if.removed)?;
        Some(self.headroom.message(quota))
    }
}

impl Plugin for FairShare {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        let Some(headroom) = headroom(pod, cluster).filter(|headroom| !headroom.is_ample(pod))
        else {
            return Ok(None);
        };

        // Only by evicting a pod of its own team could it get below the limit.
        if !VictimPolicy::for_pod(pod, cluster).outranks_any(cluster)
            && let Some(quota) = headroom.passed_everywhere([pod].into_iter())
        {
            return Err(Unschedulable(headroom.message(quota)));
        }
        Ok(Some(Box::new(Limits { pod, headroom })))
    }

    fn may_help(&self, pod: &Pod, event: &Event<'_>, cluster: &Cluster) -> bool {
        let shares = &cluster.shares;
        match event {
            Event::PodLeft(other) => {
                let team = shares.team_of(pod);
                shares
                    .teams()
                    .get(team)
                    .is_some_and(|team| team.has_limit())
                    && shares.team_of(other) == team
            }
            // A percentage follows the cluster's size.
            Event::Node => shares.is_active(),
            _ => false,
        }
    }

    fn reads_queues(&self) -> bool {
        true
    }
}
