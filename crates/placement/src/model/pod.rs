//! A pod, in three parts that pods of the same shape share: labels, footprint and needs.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{selector::Operator, version::KubeVersion};

use super::{
    Key, Name, Owner,
    affinity::{Spread, Term, narrow},
    group::{POD_GROUP_LABEL, Topology},
    labels::Labels,
    node_selector::{NodeSelector, Preference},
    pod_view::{PodView, Port},
    quota::Charge,
    requests::{CPU, MEMORY, Requests},
    split_key,
    storage::Disk,
    taint::{Taint, Tolerance, Toleration},
};
use crate::pool::Pools;

/// The API server sets no bounds on these, and each costs memory or time for every node.
const MAX_TERMS: usize = 256;
const MAX_RESOURCES: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: Arc<str>,
    pub(crate) labels: Arc<Labels>,
    pub(crate) footprint: Arc<Footprint>,
    /// Empty once the pod is bound.
    pub(crate) needs: Arc<Needs>,
    pub(crate) priority: i32,
    /// In seconds: when a bound pod started, or when a pending one was created.
    pub(crate) since: i64,
    pub(crate) terminating: bool,
    /// A scheduler is evicting it.
    pub(crate) preempted: bool,
    /// What an approval must name. It is known only for a pending pod, and if a profile has approvals.
    pub(crate) spec_hash: Option<Arc<str>>,
}

/// What a pod means to the other pods.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Footprint {
    pub requests: Requests,
    pub ports: Vec<Port>,
    pub claims: Vec<ClaimUse>,
    pub disks: Vec<Disk>,
    pub terms: Vec<Term>,
    /// A DaemonSet's pod or a static one, whose room is never free for long.
    pub is_fixture: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClaimUse {
    pub key: Key,
    pub ephemeral: bool,
}

/// What matters only until a pod has a node.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Needs {
    pub namespace: String,
    pub scheduler: String,
    pub tolerations: Vec<Toleration>,
    pub selector: Option<NodeSelector>,
    pub preferences: Vec<Preference>,
    pub spread: Vec<Spread>,
    pub images: Vec<String>,
    pub volume_images: Vec<String>,
    pub features: Vec<&'static str>,
    pub controller: Option<Owner>,
    pub never_preempts: bool,
    pub gated: bool,
    pub topology: Topology,
    pub charge: Charge,
    pub excerpt: Option<Arc<Value>>,
    /// Why we cannot place it, if it has a hard constraint that we do not handle.
    pub unsupported: Option<&'static str>,
}

/// Where a pod is in its life.
pub(crate) enum Stage {
    Pending {
        nominated: Option<Name>,
        /// The message of its `PodScheduled=False` condition.
        told: Option<String>,
    },
    Bound(String),
    Finished,
}

/// Identifies pods that get the same answer, for as long as one of them is held.
pub type Shape = (usize, usize, usize, i32);

impl Pod {
    pub fn namespace(&self) -> &str {
        split_key(&self.key).0
    }

    pub fn name(&self) -> &str {
        split_key(&self.key).1
    }

    /// The profile that it names, until it is bound.
    pub fn scheduler(&self) -> &str {
        &self.needs.scheduler
    }

    /// Of a taint, until it is bound.
    pub fn tolerance(&self, key: &str, value: &str, effect: &str) -> Tolerance {
        let taint = Taint {
            key: key.to_owned(),
            value: value.to_owned(),
            effect: effect.to_owned(),
        };
        taint.tolerance(&self.needs.tolerations)
    }

    /// The key of its PodGroup.
    pub fn group(&self) -> Option<Key> {
        let name = self
            .labels
            .get(POD_GROUP_LABEL)
            .filter(|name| !name.is_empty())?;
        Some(format!("{}/{name}", self.namespace()).into())
    }

    /// Identifies pods that are of one shape but for their labels and priority.
    pub(crate) fn build(&self) -> (usize, usize) {
        (
            Arc::as_ptr(&self.needs).addr(),
            Arc::as_ptr(&self.footprint).addr(),
        )
    }

    /// Its priority, and what it requests of devices, CPU and memory: the order in which to pack.
    pub fn bulk(&self) -> (i32, i64, i64, i64) {
        let requests = &self.footprint.requests;
        let devices = requests
            .real()
            .filter(|(name, _)| name.contains('/'))
            .map(|(_, amount)| amount);
        (
            self.priority,
            devices.fold(0, i64::saturating_add),
            requests.get(CPU),
            requests.get(MEMORY),
        )
    }

    /// Another pod like it.
    pub fn copy(&self, suffix: impl std::fmt::Display) -> Arc<Self> {
        Arc::new(Self {
            key: format!("{}#{suffix}", self.key).into(),
            ..self.clone()
        })
    }

    pub fn shape(&self) -> Shape {
        let (labels, footprint) = (
            Arc::as_ptr(&self.labels).addr(),
            Arc::as_ptr(&self.footprint).addr(),
        );
        (
            labels,
            footprint,
            Arc::as_ptr(&self.needs).addr(),
            self.priority,
        )
    }

    /// The pod as it will be seen once it is bound.
    pub(crate) fn as_bound(&self, pools: &mut Pools) -> Self {
        Self {
            needs: pools.needs.share(Needs::default()),
            since: i64::MAX,
            spec_hash: None,
            ..self.clone()
        }
    }

    /// Whether other pods cannot tell the two apart.
    pub(crate) fn weighs_as(&self, other: &Self) -> bool {
        (&self.labels, &self.footprint, self.terminating)
            == (&other.labels, &other.footprint, other.terminating)
    }

    pub(crate) fn read(
        key: Key,
        mut view: PodView,
        version: KubeVersion,
        pools: &mut Pools,
    ) -> (Self, Stage) {
        let footprint = pools
            .footprints
            .share(Footprint::take(&key, &mut view, version));
        let status = &mut view.status;
        let condition = |kind: &str| status.conditions.iter().find(|own| own.r#type == kind);
        let preempted =
            condition("DisruptionTarget").is_some_and(|own| own.reason == "PreemptionByScheduler");
        let told = condition("PodScheduled")
            .filter(|own| own.status == "False")
            .map(|own| own.message.clone());
        let (stage, since, needs) = if status.phase == "Succeeded" || status.phase == "Failed" {
            (Stage::Finished, None, Needs::default())
        } else if view.spec.node_name.is_empty() {
            let nominated =
                Some(status.nominated_node_name.as_str()).filter(|name| !name.is_empty());
            let stage = Stage::Pending {
                nominated: nominated.map(Name::from),
                told,
            };
            (
                stage,
                view.metadata.creation_timestamp,
                Needs::take(split_key(&key).0, &footprint, &mut view),
            )
        } else {
            (
                Stage::Bound(view.spec.node_name),
                status.start_time,
                Needs::default(),
            )
        };
        let terminating = view.metadata.deletion_timestamp.is_some();
        let pod = Self {
            key,
            uid: view.metadata.uid.into(),
            labels: pools.labels(view.metadata.labels),
            footprint,
            needs: pools.needs.share(needs),
            priority: view.spec.priority,
            since: since.map_or(i64::MAX, |time| time.as_second()),
            terminating,
            preempted: preempted && terminating,
            spec_hash: None,
        };
        (pod, stage)
    }
}

impl Footprint {
    fn take(key: &str, view: &mut PodView, version: KubeVersion) -> Self {
        let (requests, namespace) = (Requests::of(view, version), split_key(key).0);
        // The API server applies `matchLabelKeys` once, when it stores the pod.
        let (spec, none) = (&mut view.spec, Labels::default());
        let labels = if view.metadata.creation_timestamp.is_some() {
            &none
        } else {
            &view.metadata.labels
        };
        let running = spec
            .init_containers
            .iter()
            .filter(|own| own.is_sidecar())
            .chain(&spec.containers);
        let ports = running
            .flat_map(|own| &own.ports)
            .filter(|port| port.number > 0)
            .cloned()
            .collect();
        let claims =
            spec.volumes
                .iter()
                .filter_map(|volume| match &volume.persistent_volume_claim {
                    Some(claim) => Some(ClaimUse {
                        key: format!("{namespace}/{}", claim.claim_name).into(),
                        ephemeral: false,
                    }),
                    None => volume.ephemeral.map(|_| ClaimUse {
                        key: format!("{key}-{}", volume.name).into(),
                        ephemeral: true,
                    }),
                });
        let attracting =
            std::mem::take(&mut spec.affinity.pod_affinity).resolve(true, namespace, labels);
        let repelling =
            std::mem::take(&mut spec.affinity.pod_anti_affinity).resolve(false, namespace, labels);
        Self {
            requests,
            ports,
            claims: claims.collect(),
            disks: spec.volumes.iter().filter_map(Disk::of).collect(),
            // One more than the limit shows that it is passed.
            terms: attracting.chain(repelling).take(MAX_TERMS + 1).collect(),
            is_fixture: view
                .metadata
                .owner_references
                .iter()
                .any(|own| own.kind == "DaemonSet" || own.kind == "Node"),
        }
    }
}

impl Needs {
    fn take(namespace: &str, footprint: &Footprint, view: &mut PodView) -> Self {
        use std::mem::take;
        let charge = Charge::of(view);
        let (spec, metadata) = (&mut view.spec, &mut view.metadata);
        let affinity = take(&mut spec.affinity.node_affinity);
        let mut spread = take(&mut spec.topology_spread_constraints);
        for own in &mut spread {
            narrow(
                &mut own.label_selector,
                &own.match_label_keys,
                Operator::In,
                &metadata.labels,
            );
        }
        let images = spec
            .init_containers
            .iter()
            .chain(&spec.containers)
            .map(|container| tagged(&container.image));
        let volume_images = spec
            .volumes
            .iter()
            .filter_map(|volume| Some(tagged(&volume.image.as_ref()?.reference)));
        let unsupported = if !spec.resource_claims.is_empty() {
            Some(
                "pod has spec.resourceClaims, which Windlass does not allocate; use default-scheduler for it",
            )
        } else if footprint.terms.len() + spread.len() > MAX_TERMS {
            Some("pod has more than 256 pod affinity terms and spread constraints; merge some")
        } else if footprint.requests.real().count() > MAX_RESOURCES {
            Some("pod requests more than 64 kinds of resource; ask for fewer")
        } else if spec.scheduling_group.is_some() {
            Some(
                "pod has spec.schedulingGroup, which Windlass does not handle; use default-scheduler for it",
            )
        } else {
            spec.workload_ref.map(
                |_| "pod has spec.workloadRef, which Windlass does not handle; use default-scheduler for it",
            )
        };
        Self {
            namespace: namespace.to_owned(),
            images: images.collect(),
            volume_images: volume_images.collect(),
            features: spec.needed_features(),
            scheduler: take(&mut spec.scheduler_name),
            tolerations: take(&mut spec.tolerations),
            selector: NodeSelector::combine(take(&mut spec.node_selector), affinity.required),
            preferences: affinity.preferred,
            spread,
            controller: take(&mut metadata.owner_references)
                .into_iter()
                .find(|owner| owner.controller),
            never_preempts: spec.preemption_policy == "Never",
            gated: !spec.scheduling_gates.is_empty(),
            topology: take(&mut metadata.annotations),
            charge,
            excerpt: view.excerpt.take(),
            unsupported,
        }
    }
}

fn tagged(image: &str) -> String {
    if image.rfind(':') > image.rfind('/') {
        image.to_owned()
    } else {
        format!("{image}:latest")
    }
}
