//! Dynamic Resource Allocation: finds devices, within the node's reach, for a pod's claims.

mod allocation;
mod allocator;
mod choices;
mod edits;
mod misfit;
mod result;
mod search;

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use windlass_api::{decode::FieldError, duration, quantity::Quantity, version::Behavior};

use self::{
    allocation::Claims,
    allocator::{Allocator, Order},
    edits::Release,
    misfit::Misfit,
};
use super::Args;
use crate::{
    cluster::{
        Allocation, Cluster, Kind, NodeId, ObjectEdit,
        devices::wishes::{ClaimError, Wish},
    },
    model::{
        Key,
        pod::Pod,
        pod_claims::ClaimRef,
        resource_claim::{Binding, ClaimSpec, Constraint, MAX_RESULTS, Mode, Request},
    },
    plugin::{Event, Filter, Plugin, Prepared, Rejection, Scores, Seat, Unschedulable, WhatIf},
    precedence::nominees_before,
};

const DEFAULT_FILTER_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_BINDING_TIMEOUT: Duration = Duration::from_mins(10);
/// The engine has no clock, so `filterTimeout` sets a budget of devices to look at in vain.
const BUDGET_PER_SECOND: f64 = 200_000.0;
/// A `filterTimeout` of zero, which is no limit in kube-scheduler, counts as this.
const LONGEST_FILTER_TIMEOUT: Duration = Duration::from_mins(10);
/// A request has at most this many alternatives.
const MAX_ALTERNATIVES: i64 = 8;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct DynamicResources {
    filter_timeout: Option<String>,
    binding_timeout: Option<String>,
}

impl Args for DynamicResources {
    fn validate(&self) -> Result<(), FieldError> {
        if let Some(text) = &self.filter_timeout {
            duration::parse(text).map_err(|advice| FieldError::new("filterTimeout", advice))?;
        }
        if let Some(text) = &self.binding_timeout {
            duration::positive(text).map_err(|advice| FieldError::new("bindingTimeout", advice))?;
        }
        Ok(())
    }
}

fn duration_or(text: Option<&str>, default: Duration) -> Duration {
    text.and_then(|text| duration::parse(text).ok())
        .unwrap_or(default)
}

impl DynamicResources {
    fn allocator<'a>(
        &self,
        pod: &'a Pod,
        cluster: &'a Cluster,
    ) -> Result<Allocator<'a>, Unschedulable> {
        let wishes = cluster
            .wishes(pod)
            .map_err(|error| Unschedulable(error.to_string()))?;
        for spec in wishes.iter().filter_map(Wish::open_spec) {
            check_spec(spec, cluster).map_err(Unschedulable)?;
        }

        let timeout = match duration_or(self.filter_timeout.as_deref(), DEFAULT_FILTER_TIMEOUT) {
            Duration::ZERO => LONGEST_FILTER_TIMEOUT,
            timeout => timeout.min(LONGEST_FILTER_TIMEOUT),
        };
        Ok(Allocator::new(
            pod,
            cluster,
            wishes,
            (timeout.as_secs_f64() * BUDGET_PER_SECOND) as usize,
        ))
    }
}

/// Refuses a claim that no node could serve.
fn check_spec(spec: &ClaimSpec, cluster: &Cluster) -> Result<(), String> {
    let mut least = 0_usize;
    for Request {
        name, alternatives, ..
    } in &spec.requests
    {
        if alternatives.is_empty()
            || alternatives
                .iter()
                .any(|wanted| wanted.allocation_mode == Mode::Unknown)
        {
            return Err(format!("request {name}: unknown request type"));
        }
        if let Some(wanted) = alternatives.iter().find(|wanted| {
            !cluster
                .devices
                .classes
                .contains_key(&wanted.device_class_name)
        }) {
            return Err(format!(
                "request {}: device class {} does not exist",
                wanted.name, wanted.device_class_name
            ));
        }

        let mut amounts = alternatives
            .iter()
            .flat_map(|wanted| &wanted.capacity.requests);
        if let Some((capacity, _)) = amounts.find(|(_, amount)| **amount < Quantity::ZERO) {
            return Err(format!(
                "request {name}: the capacity {capacity} is negative; ask for zero or more"
            ));
        }

        let counts = alternatives.iter().map(|wanted| wanted.count.unwrap_or(1));
        least = least.saturating_add(counts.min().unwrap_or(0));
    }

    if least > MAX_RESULTS {
        return Err(format!(
            "number of requested devices {least} exceeds the claim limit of {MAX_RESULTS}"
        ));
    }
    if spec
        .constraints
        .iter()
        .map(Constraint::attribute)
        .any(|attribute| attribute.is_none())
    {
        return Err("a claim has a constraint of an unknown type".to_owned());
    }
    Ok(())
}

impl<'a> Filter<'a> for Allocator<'a> {
    fn check(&self, node: NodeId, what_if: WhatIf<'_>) -> Option<Rejection<'a>> {
        self.attempt(node, what_if, Order::AsListed, |outcome| {
            outcome.err().as_ref().map(Misfit::rejection)
        })
    }

    fn detail(&self, node: NodeId, what_if: WhatIf<'_>) -> Option<String> {
        self.attempt(node, what_if, Order::AsListed, |outcome| {
            outcome.err().as_ref().map(Misfit::to_string)
        })
    }
}

impl Plugin for DynamicResources {
    fn filter<'a>(&'a self, pod: &'a Pod, cluster: &'a Cluster) -> Prepared<'a> {
        if !cluster.wants_devices(pod) {
            return Ok(None);
        }
        Ok(Some(Box::new(self.allocator(pod, cluster)?)))
    }

    fn filters_locally(&self) -> bool {
        true
    }

    fn allocates_devices(&self) -> bool {
        true
    }

    fn holds_back(&self, pod: &Pod, cluster: &Cluster) -> bool {
        pod.claims.is_some()
            && matches!(
                cluster.wishes(pod),
                Err(ClaimError::NotGenerated(_) | ClaimError::GeneratedNotFound(_))
            )
    }

    fn score(&self, pod: &Pod, cluster: &Cluster, nodes: &[NodeId]) -> Scores {
        if pod.claims.is_none() || !cluster.has(Behavior::ScoreAlternatives) {
            return Scores::Skipped;
        }
        let Ok(allocator) = self.allocator(pod, cluster) else {
            return Scores::Skipped;
        };
        let specs = allocator.wishes.iter().filter_map(Wish::open_spec);
        if !specs
            .flat_map(|spec| &spec.requests)
            .any(|request| request.is_prioritized)
        {
            return Scores::Skipped;
        }

        let score = |node: &NodeId| {
            allocator.attempt(*node, WhatIf::default(), Order::AsListed, |outcome| {
                let picks = outcome.map_or(&[][..], |solution| solution.picks);
                let of_requests = picks
                    .chunk_by(|one, other| std::ptr::eq(one.step, other.step))
                    .map(|picks| picks[0]);
                let prioritized = of_requests.filter(|pick| pick.step.request.is_prioritized);
                prioritized
                    .map(|pick| (MAX_ALTERNATIVES - pick.choice.rank as i64).max(0))
                    .sum()
            })
        };
        Scores::normalized(nodes.iter().map(score).collect(), false)
    }

    fn may_help(&self, _: &Pod, event: &Event<'_>, _: &Cluster) -> bool {
        matches!(event, Event::DeviceRules)
    }

    fn reserve(&self, seat: &Seat<'_>) -> Option<Arc<dyn Allocation>> {
        let Seat {
            pod, node, cluster, ..
        } = *seat;
        if !cluster.wants_devices(pod) {
            return None;
        }

        let name = cluster.nodes.name(node);
        let Ok(allocator) = self.allocator(pod, cluster) else {
            return Some(Arc::new(Claims::failed(pod, name)));
        };
        let timeout = duration_or(self.binding_timeout.as_deref(), DEFAULT_BINDING_TIMEOUT);
        let attempt = |what_if, order| {
            allocator.attempt(node, what_if, order, |outcome| {
                Some(Claims::new(&allocator, name, &outcome.ok()?, timeout))
            })
        };

        // The second try repeats the filter's search, in case another order needs a longer one.
        let nominees = nominees_before(pod, node, cluster);
        let beside_nominees = WhatIf {
            added: &nominees,
            ..WhatIf::default()
        };
        let packed = Order::Packed(seat.preferred_devices);
        if let Some(claims) =
            attempt(beside_nominees, packed).or_else(|| attempt(beside_nominees, Order::AsListed))
        {
            return (!claims.is_empty()).then(|| Arc::new(claims) as _);
        }

        // A gang that waits for room plans with the devices of the pods that will end.
        let others = cluster.nodes.pods(node).iter().map(Arc::as_ref);
        let ending = Vec::from_iter(
            others.filter(|other| !other.footprint.is_node_bound && other.group() != pod.group()),
        );
        let mut claims =
            attempt(WhatIf::without(&ending), packed).unwrap_or_else(|| Claims::failed(pod, name));
        claims.is_overdrawn = true;
        Some(Arc::new(claims))
    }

    fn awaited_kinds(&self) -> &'static [Kind] {
        &[Kind::ResourceClaim, Kind::ResourceSlice]
    }

    /// An attempt that was cut short, as by a crash, may have left devices with a pod that no longer
    /// fits their node.
    fn clean_up(&self, pod: &Pod, cluster: &Cluster) -> Vec<ObjectEdit> {
        if !cluster.wants_devices(pod) {
            return Vec::new();
        }
        if let Err(ClaimError::LeftOver(claim)) = cluster.wishes(pod) {
            return vec![Release::edit(&claim, &pod.uid, true)];
        }

        let is_left_over = |key: &&Key| {
            let Some(entry) = cluster.devices.claims.get(key) else {
                return false;
            };
            let Some((stored, grant)) = entry.stored.as_ref().zip(entry.grant()) else {
                return false;
            };

            let is_confining = grant.nodes.as_ref().is_some_and(|nodes| {
                cluster.nodes.selected_by(nodes).count_ones(..) < cluster.nodes.count()
            });
            let is_in_the_way = is_confining || matches!(stored.binding, Binding::Failed(_));
            let is_unused = stored.consumers.is_empty() && stored.has_finalizer && is_in_the_way;
            entry.holders.is_empty() && (is_unused || stored.is_reserved_for(&pod.uid))
        };
        let claims = pod.claims().iter().filter_map(ClaimRef::claim);
        claims
            .filter(is_left_over)
            .map(|claim| Release::edit(claim, &pod.uid, false))
            .collect()
    }
}
