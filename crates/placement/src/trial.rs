//! What if: nodes come and go and pods are placed in the index, and all of it is undone.

use std::sync::Arc;

use windlass_api::decode::FieldError;

use crate::{
    ClaimPlan, Key, Pod, Scheduler,
    cluster::NodeId,
    filters::{Filters, KUBELET_CHECKS},
    gang::{Gang, Means, Placement, Progress},
    model::{
        Name,
        node::Node,
        requests::{CPU, MEMORY},
    },
    plugin::WhatIf,
    plugins::{coscheduling::topology_key, volume_binding::plan_claims},
};

/// The scheduler is as it was once this is dropped. A pod that names no profile gets the first.
pub struct Trial<'a> {
    scheduler: &'a mut Scheduler,
    steps: Vec<Step>,
}

/// A point to which a trial can go back.
#[derive(Clone, Copy)]
pub struct Mark(usize);

enum Step {
    Seated(Key, Vec<ClaimPlan>),
    Lifted(Arc<Pod>, Name),
    /// The node was set, and had this value before.
    NodeSet(Name, Option<Node>),
}

impl Scheduler {
    pub fn trial(&mut self) -> Trial<'_> {
        Trial {
            scheduler: self,
            steps: Vec::new(),
        }
    }

    /// The pod as it would be if it were created now, with no node. Nothing is stored.
    pub fn draft(&mut self, key: &Key, json: &str) -> Result<Arc<Pod>, FieldError> {
        let (pod, _) = self.read_as_new(key, json)?;
        Ok(Arc::new(pod))
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.rewind(Mark(0));
    }
}

impl Trial<'_> {
    pub fn mark(&self) -> Mark {
        Mark(self.steps.len())
    }

    pub fn rewind(&mut self, Mark(length): Mark) {
        let cluster = &mut self.scheduler.cluster;
        for step in self.steps.drain(length..).rev() {
            match step {
                Step::Seated(key, claims) => {
                    cluster.remove(&key);
                    cluster.release(&claims);
                }
                Step::Lifted(pod, node) => {
                    cluster.place(pod, &node);
                }
                Step::NodeSet(name, node) => {
                    cluster.set_node(&name, node);
                }
            }
        }
    }

    /// Adds a node that is yet to come, or without `json` takes one away. Its pods stay until they
    /// are lifted.
    pub fn set_node(&mut self, name: &str, json: Option<&str>) -> Result<(), FieldError> {
        let node = self.scheduler.read_node(json)?.map(|node| Node {
            is_planned: true,
            ..node
        });
        let cluster = &mut self.scheduler.cluster;
        let before = cluster.nodes.named(name).cloned();
        self.steps.push(Step::NodeSet(name.into(), before));
        cluster.set_node(name, node);
        Ok(())
    }

    /// Takes a pod off its node.
    pub fn lift(&mut self, key: &str) {
        let cluster = &mut self.scheduler.cluster;
        let Some((_, id)) = cluster.placed(key) else {
            return;
        };

        let node = cluster.nodes.name(*id).clone();
        if let Some((pod, _)) = cluster.remove(key) {
            self.steps.push(Step::Lifted(pod, node));
        }
    }

    fn profile(&self, pod: &Pod) -> usize {
        self.scheduler.config.profile(pod.scheduler()).unwrap_or(0)
    }

    fn put(&mut self, pod: &Arc<Pod>, node: NodeId) -> Key {
        let name = self.scheduler.cluster.nodes.name(node).clone();
        self.lift(&pod.key);

        let cluster = &mut self.scheduler.cluster;
        let claims = plan_claims(pod, node, cluster);
        cluster.promise(&claims, &name);
        cluster.place(Arc::clone(pod), &name);
        self.steps.push(Step::Seated(pod.key.clone(), claims));
        name
    }

    /// Places a pod where the scheduler would, without preemption.
    pub fn seat(&mut self, pod: &Arc<Pod>) -> Option<Key> {
        let profile = self.profile(pod);
        let Scheduler {
            config,
            cluster,
            cycle,
            ..
        } = &mut *self.scheduler;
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
        let Scheduler {
            config, cluster, ..
        } = &*self.scheduler;
        let node = cluster.nodes.present_id(node)?;
        let profile = &config.profiles[self.profile(pod)];

        if Filters::prepare(profile, pod, cluster)
            .ok()?
            .check(node, &[])
            .is_some()
        {
            return None;
        }
        Some(self.put(pod, node))
    }

    /// Places a pod on the feasible node of the lowest rank. A node without a rank is left out.
    pub fn seat_by<R: Ord>(
        &mut self,
        pod: &Arc<Pod>,
        rank: impl Fn(&Key) -> Option<R>,
    ) -> Option<Key> {
        let profile = self.profile(pod);
        let Scheduler {
            config,
            cluster,
            cycle,
            ..
        } = &mut *self.scheduler;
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
    pub fn pin(&mut self, pod: &Arc<Pod>, node: &str) -> Option<Key> {
        let Scheduler {
            config, cluster, ..
        } = &*self.scheduler;
        let node = cluster.nodes.present_id(node)?;

        for check in &config.profiles[self.profile(pod)].filters {
            if KUBELET_CHECKS.contains(&check.name)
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
        self.scheduler.gang_of(pod)?;
        let gang = Progress::of(pod, &self.scheduler.cluster)?.into_gang(1)?;
        Some(gang.needed)
    }

    fn gang(&self, members: &[Arc<Pod>]) -> Option<Gang> {
        let mut gang =
            Progress::of(members.first()?, &self.scheduler.cluster)?.into_gang(members.len())?;
        gang.members = members.to_vec();
        Some(gang)
    }

    /// The pods that would be evicted so that a gang, which does not fit as things are, can start.
    pub fn victims_of_gang(&mut self, members: &[Arc<Pod>]) -> Vec<Key> {
        let Some(gang) = self.gang(members) else {
            return Vec::new();
        };
        let plan = self
            .scheduler
            .plan_evictions(&gang, self.profile(&members[0]))
            .unwrap_or_default();
        plan.victim_keys()
    }

    /// Places as many of a gang's waiting members as fit, if that is enough for it to start. The
    /// error says what is missing.
    pub fn seat_gang(&mut self, members: &[Arc<Pod>]) -> Result<Vec<(Key, Key)>, String> {
        let Some(gang) = self.gang(members) else {
            let seat = |pod: &Arc<Pod>| Some((pod.key.clone(), self.seat(pod)?));
            return Ok(members.iter().filter_map(seat).collect());
        };

        let profile = self.profile(&members[0]);
        let plan = self
            .scheduler
            .planner(profile)
            .plan(&gang, Means::FreeRoom)?;
        let put = |Placement { pod, node }: &Placement| {
            let node = self.scheduler.cluster.nodes.id(node)?;
            Some((pod.key.clone(), self.put(pod, node)))
        };
        Ok(plan.placements.iter().filter_map(put).collect())
    }

    /// The requested share of a node's CPU, of its memory, and of each kind of device.
    pub fn shares(&self, node: &str) -> Vec<f64> {
        let cluster = &self.scheduler.cluster;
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
        node.allocatable.iter().filter(counts).map(share).collect()
    }

    /// Why a pod does not fit a node, in the scheduler's words.
    pub fn misfit(&self, pod: &Pod, node: &str) -> Option<String> {
        let Scheduler {
            config, cluster, ..
        } = &*self.scheduler;
        let node = cluster.nodes.id(node)?;
        match Filters::prepare(&config.profiles[self.profile(pod)], pod, cluster) {
            Ok(filters) => {
                let (_, rejection) = filters.check(node, &[])?;
                Some(Vec::from_iter(rejection.reasons.iter().map(ToString::to_string)).join(", "))
            }
            Err(refusal) => Some(refusal.message),
        }
    }

    /// The node label of which all members of the pod's gang must have one value.
    pub fn required_topology(&self, pod: &Pod) -> Option<String> {
        let group = self.scheduler.cluster.groups.get(&pod.group()?)?;
        topology_key(group, pod, |topology| &topology.required).map(str::to_owned)
    }
}
