//! What if: nodes come and go and pods are placed in the index, and all of it is undone.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::decode::FieldError;

use super::Simulator;
use crate::{
    cluster::{Mark, NodeId, devices::stock::Stock, groups::topology_key},
    filters::Filters,
    gang::{Gang, GangError, Means, Placement, Progress},
    model::{
        Key, Name,
        device::Access,
        json::Json,
        pod::Pod,
        requests::{CPU, MEMORY},
    },
    plugin::WhatIf,
};

/// The simulator is as it was once this is dropped. A pod that names no profile gets the first.
pub struct Trial<'a> {
    simulator: &'a mut Simulator,
    start: Mark,
}

/// A pod that a trial has placed, and its node.
pub struct Seat {
    pub pod: Key,
    pub node: Key,
}

impl Simulator {
    pub fn trial(&mut self) -> Trial<'_> {
        self.cluster.settle_shares();
        Trial {
            start: self.cluster.mark(),
            simulator: self,
        }
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.rewind(self.start);
    }
}

impl Trial<'_> {
    pub fn mark(&self) -> Mark {
        self.simulator.cluster.mark()
    }

    pub fn rewind(&mut self, mark: Mark) {
        self.simulator.cluster.rewind(mark);
    }

    /// Adds a node that is yet to come.
    pub fn add_node(&mut self, name: &str, node: &Value) -> Result<(), FieldError> {
        let mut node = self.simulator.read_node(node.into())?;
        node.is_planned = true;
        self.simulator.cluster.assume_node(name, Some(node));
        Ok(())
    }

    /// Adds a ResourceSlice that is yet to be published.
    pub fn add_slice(&mut self, name: &str, slice: &Value) -> Result<(), FieldError> {
        self.simulator
            .cluster
            .assume_slice(name.into(), Json::from(slice).view()?);
        Ok(())
    }

    /// Takes a node away. Its pods stay until they are lifted.
    pub fn remove_node(&mut self, name: &str) {
        self.simulator.cluster.assume_node(name, None);
    }

    /// Takes a pod off its node.
    pub fn lift(&mut self, key: &str) {
        self.simulator.cluster.assume_gone(key);
    }

    /// Returns the node's name.
    fn put(&mut self, pod: &Arc<Pod>, node: NodeId) -> Key {
        let name = self.simulator.cluster.nodes.name(node).clone();
        self.lift(&pod.key);

        let profile = &self.simulator.config.profiles[self.simulator.profile_of(pod)];
        profile.assume(pod, node, &mut self.simulator.cluster);
        name
    }

    /// Places a pod where the scheduler would, without preemption.
    pub fn seat(&mut self, pod: &Arc<Pod>) -> Option<Key> {
        let profile = self.simulator.profile_of(pod);
        let Simulator {
            config,
            cluster,
            cycle,
        } = &mut *self.simulator;
        let profile = &config.profiles[profile];
        let node = cycle.best(
            profile,
            &Filters::prepare(profile, pod, cluster).ok()?,
            None,
        )?;
        Some(self.put(pod, node))
    }

    /// Places a pod on this node, if it fits there.
    pub fn seat_on(&mut self, pod: &Arc<Pod>, node: &str) -> Option<Key> {
        let Simulator {
            config, cluster, ..
        } = &*self.simulator;
        let node = cluster.nodes.present_id(node)?;
        let profile = &config.profiles[self.simulator.profile_of(pod)];

        if Filters::prepare(profile, pod, cluster)
            .ok()?
            .check(node, &[])
            .is_some()
        {
            return None;
        }
        Some(self.put(pod, node))
    }

    /// Whether the node refuses the pod for a reason that holds for every pod of its
    /// [unlabelled shape](Pod::unlabelled_shape).
    pub fn refuses_whatever_its_labels(&self, pod: &Pod, node: &str) -> bool {
        let Simulator {
            config, cluster, ..
        } = &*self.simulator;
        let profile = &config.profiles[self.simulator.profile_of(pod)];
        let (Ok(filters), Some(node)) = (
            Filters::prepare(profile, pod, cluster),
            cluster.nodes.present_id(node),
        ) else {
            return false;
        };

        let mut nodes = vec![node];
        filters.retain_local(&mut nodes);
        nodes.is_empty()
    }

    /// Places a pod on the feasible node of the lowest rank. A node without a rank is left out.
    pub fn seat_by<R: Ord>(
        &mut self,
        pod: &Arc<Pod>,
        rank: impl Fn(&Key) -> Option<R>,
    ) -> Option<Key> {
        let profile = self.simulator.profile_of(pod);
        let Simulator {
            config,
            cluster,
            cycle,
        } = &mut *self.simulator;
        let profile = &config.profiles[profile];
        let filters = Filters::prepare(profile, pod, cluster).ok()?;
        let feasible = cycle.feasible(profile, &filters, None);
        drop(filters);

        let (_, node) = feasible
            .into_iter()
            .filter_map(|id| Some((rank(cluster.nodes.name(id))?, id)))
            .min()?;
        Some(self.put(pod, node))
    }

    /// Places a pod that names its node, if the kubelet would take it. No scheduler sees the pod.
    pub fn pin(&mut self, pod: &Arc<Pod>, name: &str) -> Option<Key> {
        let Simulator {
            config, cluster, ..
        } = &*self.simulator;
        let profile = &config.profiles[self.simulator.profile_of(pod)];
        let node = cluster.nodes.present_id(name)?;

        for rule in &profile.kubelet_rules {
            if (rule.value)(pod, name, cluster.nodes.get(node)?).is_some() {
                return None;
            }
        }

        for check in &profile.filters {
            if check.plugin.is_kubelet_check()
                && let Some(filter) = check.plugin.filter(pod, cluster).ok()?
                && filter.check(node, WhatIf::default()).is_some()
            {
                return None;
            }
        }
        Some(self.put(pod, node))
    }

    /// How many more members the pod's gang needs before it may start, or `None` if it goes alone.
    pub fn gang_needs(&self, pod: &Pod) -> Option<usize> {
        self.simulator.gang_of(pod)?;
        let gang = Progress::of(pod, &self.simulator.cluster)?.into_gang(1)?;
        Some(gang.needed)
    }

    fn gang(&self, members: &[Arc<Pod>]) -> Option<Gang> {
        let mut gang =
            Progress::of(members.first()?, &self.simulator.cluster)?.into_gang(members.len())?;
        gang.members = members.to_vec();
        Some(gang)
    }

    /// The pods that would be evicted so that a gang, which does not fit as things are, can start.
    pub fn victims_of_gang(&mut self, members: &[Arc<Pod>]) -> Vec<Key> {
        let Some(gang) = self.gang(members) else {
            return Vec::new();
        };
        let profile = self.simulator.profile_of(&members[0]);
        let plan = self.simulator.plan_evictions(&gang, profile);
        plan.unwrap_or_default().victim_keys()
    }

    /// Places as many of a gang's waiting members as fit, if that is enough for it to start. The
    /// error says what is missing.
    pub fn seat_gang(&mut self, members: &[Arc<Pod>]) -> Result<Vec<Seat>, GangError> {
        let Some(gang) = self.gang(members) else {
            let seat = |pod: &Arc<Pod>| {
                Some(Seat {
                    pod: pod.key.clone(),
                    node: self.seat(pod)?,
                })
            };
            return Ok(members.iter().filter_map(seat).collect());
        };

        let profile = self.simulator.profile_of(&members[0]);
        let plan = self
            .simulator
            .planner(profile)
            .plan(&gang, Means::FreeRoom)?;
        let put = |Placement { pod, node }: &Placement| {
            let node = self.simulator.cluster.nodes.id(node)?;
            Some(Seat {
                pod: pod.key.clone(),
                node: self.put(pod, node),
            })
        };
        Ok(plan.placements.iter().filter_map(put).collect())
    }

    /// The requested share of a node's CPU, of its memory, and of each kind of device.
    pub fn shares(&self, node: &str) -> Vec<f64> {
        let cluster = &self.simulator.cluster;
        let Some((id, node)) = cluster
            .nodes
            .id(node)
            .and_then(|id| Some((id, cluster.nodes.get(id)?)))
        else {
            return Vec::new();
        };
        let counts = |(name, amount): &&(Name, i64)| {
            *amount > 0 && (name.contains('/') || [CPU, MEMORY].contains(&&**name))
        };
        let share = |(name, amount): &(Name, i64)| {
            cluster.ledger.column(name)[id].requested as f64 / *amount as f64
        };
        let mut shares = Vec::from_iter(node.allocatable.iter().filter(counts).map(share));

        let stock = Stock::of(node, cluster, &[]);
        let is_local = |position: &usize| matches!(stock.slots[*position].access(), Some(Access::Node(name)) if *name == node.name);
        let local = Vec::from_iter((0..stock.slots.len()).filter(is_local));
        for of_pool in
            local.chunk_by(|one, other| stock.slots[*one].pool() == stock.slots[*other].pool())
        {
            let free: f64 = of_pool
                .iter()
                .map(|position| stock.free_share(*position))
                .sum();
            shares.push(1.0 - free / of_pool.len() as f64);
        }
        shares
    }

    /// Why a pod does not fit a node, in the scheduler's words.
    pub fn misfit(&self, pod: &Pod, node: &str) -> Option<String> {
        let Simulator {
            config, cluster, ..
        } = &*self.simulator;
        let node = cluster.nodes.id(node)?;
        match Filters::prepare(
            &config.profiles[self.simulator.profile_of(pod)],
            pod,
            cluster,
        ) {
            Ok(filters) => {
                let (id, rejection) = filters.check(node, &[])?;
                let reasons = rejection.reasons.iter().map(ToString::to_string);
                Some(Vec::from_iter(reasons.chain(filters.detail(id, node))).join(", "))
            }
            Err(refusal) => Some(refusal.message),
        }
    }

    /// The node label of which all members of the pod's gang must have one value.
    pub fn required_topology(&self, pod: &Pod) -> Option<String> {
        let group = self.simulator.cluster.groups.get(&pod.group()?)?;
        topology_key(group, pod, |topology| &topology.required).map(str::to_owned)
    }
}
