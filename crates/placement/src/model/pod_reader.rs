//! Makes a [`Pod`] of the view of its JSON.

use std::{collections::BTreeMap, mem::take};

use windlass_api::{selector::Operator, version::KubeVersion};

use super::{
    Key, Name,
    affinity::narrow,
    charge::Charge,
    gang_sources::{JOB_PREFIX, NATIVE_PREFIX},
    group::{DISRUPTION_KEY, GANG_KEY, POD_GROUP_LABEL},
    labels::Labels,
    node_selector::NodeSelector,
    pod::{ClaimUse, Footprint, Needs, Pod, Stage},
    pod_claims::{ClaimRef, ExtendedRequest, MAX_CLAIMS},
    pod_view::{Metadata, PodView, Port, Spec, Status},
    pool::Pools,
    split_key,
    storage::{Disk, Source},
    tally::requests_of,
};

/// The API server sets no bounds on these, and each costs memory or time for every node.
const MAX_TERMS: usize = 256;
const MAX_RESOURCES: usize = 64;

impl Pod {
    pub(crate) fn read(
        key: Key,
        mut view: PodView,
        version: KubeVersion,
        pools: &mut Pools,
    ) -> (Self, Stage) {
        join_implied_gang(&mut view);
        let footprint = pools
            .footprints
            .share(take_footprint(&key, &mut view, version));

        let stage = stage(take(&mut view.spec.node_name), &view.status);
        let since = match stage {
            Stage::Pending { .. } => view.metadata.creation_timestamp,
            Stage::Bound(_) => view.status.start_time,
            Stage::Finished => None,
        };
        let needs = match stage {
            Stage::Pending { .. } => take_needs(split_key(&key).0, &footprint, &mut view),
            _ => Needs::default(),
        };

        let claims = ClaimRef::all_of(split_key(&key).0, &view);
        let terminating = view.metadata.deletion_timestamp.is_some();
        let disruption = view.status.condition("DisruptionTarget");
        let is_victim =
            disruption.is_some_and(|condition| condition.reason == "PreemptionByScheduler");

        let pod = Self {
            key,
            uid: view.metadata.uid.into(),
            labels: pools.labels(view.metadata.labels),
            footprint,
            needs: pools.needs.share(needs),
            claims,
            names_extended_claim: view.status.extended_resource_claim_status.is_some(),
            priority: view.spec.priority,
            since: since.map_or(i64::MAX, |time| time.as_second()),
            terminating,
            preempted: is_victim && terminating,
            spec_hash: view.spec_hash,
        };
        (pod, stage)
    }
}

fn asks_for_gang(metadata: &Metadata) -> bool {
    metadata.annotations.is_gang || metadata.labels.get(GANG_KEY) == Some("true")
}

/// A gang is known by its members' label, so a pod that is in one by other means gets that label.
fn join_implied_gang(PodView { metadata, spec, .. }: &mut PodView) {
    let mut owners = metadata.owner_references.iter();
    let name = if let Some(group) = &spec.scheduling_group {
        format!("{NATIVE_PREFIX}{}", group.pod_group_name)
    } else if asks_for_gang(metadata)
        && metadata.labels.get(POD_GROUP_LABEL).is_none()
        && let Some(job) = owners.find(|owner| owner.controller && owner.kind == "Job")
    {
        format!("{JOB_PREFIX}{}", job.name)
    } else {
        return;
    };

    let pairs = metadata.labels.pairs();
    let mut labels = BTreeMap::from_iter(pairs.map(|(key, value)| (key.clone(), value.clone())));
    labels.insert(POD_GROUP_LABEL.into(), name.into());
    metadata.labels = labels.into();
}

fn stage(node_name: String, status: &Status) -> Stage {
    if status.phase == "Succeeded" || status.phase == "Failed" {
        return Stage::Finished;
    }
    if !node_name.is_empty() {
        return Stage::Bound(node_name);
    }

    let nominated = match status.nominated_node_name.as_str() {
        "" => None,
        name => Some(Name::from(name)),
    };
    let reported = status
        .condition("PodScheduled")
        .filter(|condition| condition.status == "False")
        .map(|condition| condition.message.clone());
    Stage::Pending {
        nominated,
        reported,
    }
}

fn take_footprint(key: &str, view: &mut PodView, version: KubeVersion) -> Footprint {
    let requests = requests_of(view, version);
    let namespace = split_key(key).0;
    let PodView { spec, metadata, .. } = view;

    // The API server applies `matchLabelKeys` once, when it stores the pod.
    let is_stored = metadata.creation_timestamp.is_some();
    let labels = if is_stored {
        &Labels::default()
    } else {
        &metadata.labels
    };
    let attracting = take(&mut spec.affinity.pod_affinity).resolve(true, namespace, labels);
    let repelling = take(&mut spec.affinity.pod_anti_affinity).resolve(false, namespace, labels);

    let mut owners = metadata.owner_references.iter();
    Footprint {
        requests,
        ports: host_ports(spec),
        claims: spec
            .volumes
            .iter()
            .filter_map(|volume| claim_use(key, volume))
            .collect(),
        disks: spec.volumes.iter().filter_map(Disk::of).collect(),
        // One more than the limit shows that it is passed.
        terms: attracting.chain(repelling).take(MAX_TERMS + 1).collect(),
        is_node_bound: owners.any(|owner| owner.kind == "DaemonSet" || owner.kind == "Node"),
        is_evicted_whole: metadata.annotations.is_evicted_whole
            || metadata.labels.get(DISRUPTION_KEY) == Some("All"),
    }
}

fn host_ports(spec: &Spec) -> Vec<Port> {
    let sidecars = spec
        .init_containers
        .iter()
        .filter(|container| container.is_sidecar());
    sidecars
        .chain(&spec.containers)
        .flat_map(|container| &container.ports)
        .filter(|port| port.number > 0)
        .cloned()
        .collect()
}

fn claim_use(pod_key: &str, volume: &Source) -> Option<ClaimUse> {
    if let Some(claim) = &volume.persistent_volume_claim {
        let namespace = split_key(pod_key).0;
        let key = format!("{namespace}/{}", claim.claim_name).into();
        Some(ClaimUse {
            key,
            ephemeral: false,
        })
    } else if volume.ephemeral.is_some() {
        let key = format!("{pod_key}-{}", volume.name).into();
        Some(ClaimUse {
            key,
            ephemeral: true,
        })
    } else {
        None
    }
}

fn take_needs(namespace: &str, footprint: &Footprint, view: &mut PodView) -> Needs {
    let charge = Charge::of(view);
    let extended = ExtendedRequest::all_of(view);
    let PodView { spec, metadata, .. } = view;
    let unsupported = why_unsupported(spec, metadata, footprint);
    let affinity = take(&mut spec.affinity.node_affinity);

    let mut spread = take(&mut spec.topology_spread_constraints);
    for constraint in &mut spread {
        let keys = &constraint.match_label_keys;
        narrow(
            &mut constraint.label_selector,
            keys,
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

    Needs {
        namespace: namespace.to_owned(),
        images: images.collect(),
        volume_images: volume_images.collect(),
        features: spec.needed_features(),
        extended,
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
        topology: take(&mut metadata.annotations.topology),
        charge,
        excerpt: view.excerpt.take(),
        unsupported,
    }
}

fn why_unsupported(
    spec: &Spec,
    metadata: &Metadata,
    footprint: &Footprint,
) -> Option<&'static str> {
    if spec.resource_claims.len() > MAX_CLAIMS {
        Some("pod has more than 64 resource claims; put several requests into one")
    } else if footprint.terms.len() + spec.topology_spread_constraints.len() > MAX_TERMS {
        Some("pod has more than 256 pod affinity terms and spread constraints; merge some")
    } else if footprint.requests.real().count() > MAX_RESOURCES {
        Some("pod requests more than 64 kinds of resource; ask for fewer")
    } else if asks_for_gang(metadata) && metadata.labels.get(POD_GROUP_LABEL).is_none() {
        Some("pod has windlass.dev/gang, and no Job controls it; remove that, or use a PodGroup")
    } else if spec.workload_ref.is_some() {
        Some(
            "pod has spec.workloadRef, which Windlass does not handle; \
             use default-scheduler for it",
        )
    } else {
        None
    }
}

fn tagged(image: &str) -> String {
    if image.rfind(':') > image.rfind('/') {
        image.to_owned()
    } else {
        format!("{image}:latest")
    }
}
