//! Where a manifest's pod goes, and how many like it there is room for.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{
    decode::FieldError,
    json::{Lenient, controller_of},
    key::key_of,
    workload::Workload,
};
use windlass_placement::{Blocker, Explanation, GANG_KEY, Key, Kind, POD_GROUP_LABEL, Pod, Trial};

use super::State;
use crate::Replicas;

/// More pods than any cluster holds.
const MAX_REPLICAS: usize = 200_000;

impl Replicas {
    fn of_gang(trial: &mut Trial<'_>, members: &[Arc<Pod>], wanted: usize) -> Self {
        let mut replicas = Self::counted(wanted, 0);
        match trial.seat_gang(members) {
            Ok(seats) => {
                replicas.fit = seats.len();
                replicas.seats = seats;
            }
            Err(error) => {
                replicas.message = Some(error.to_string());
                replicas.victims = trial.victims_of_gang(members);
            }
        }
        replicas
    }

    /// A DaemonSet wants a pod on each node that it selects and whose taints it tolerates.
    fn of_daemon_set(explanation: &Explanation) -> Self {
        let selected = explanation
            .nodes
            .iter()
            .filter(|node| !matches!(node.rejected_by, Some("NodeAffinity" | "TaintToleration")));
        let feasible = selected.clone().filter(|node| node.feasible);
        Self::counted(selected.count(), feasible.count())
    }
}

pub struct Fit {
    pub explanation: Explanation,
    pub replicas: Option<Replicas>,
    pub members: Vec<Arc<Pod>>,
    /// A ResourceQuota that has no room for a workload's first pod.
    pub quota: Option<Blocker>,
}

/// How many pods a workload runs at once.
fn wanted(manifest: &Value) -> usize {
    let spec = manifest["spec"]
        .get("jobTemplate")
        .map_or(&manifest["spec"], |job| &job["spec"]);
    let count = spec["replicas"]
        .as_u64()
        .or(spec["parallelism"].as_u64())
        .unwrap_or(1);
    count.min(spec["completions"].as_u64().unwrap_or(u64::MAX)) as usize
}

fn asks_for_gang(pod: &Value) -> bool {
    ["annotations", "labels"]
        .iter()
        .any(|field| pod["metadata"][field][GANG_KEY] == "true")
}

fn is_gang_member(pod: &Value) -> bool {
    pod["metadata"]["labels"].get(POD_GROUP_LABEL).is_some()
        || pod["spec"]["schedulingGroup"].is_object()
        || asks_for_gang(pod)
}

impl State {
    pub(super) fn fit(&mut self, manifest: &Value, mut pod: Value) -> Result<Fit, FieldError> {
        // Admission saw a DaemonSet's pod pinned to a stand-in node. Here it may go to any node
        // that the template selects.
        if manifest["kind"] == "DaemonSet" {
            *pod.slot("spec").slot("affinity") =
                manifest["spec"]["template"]["spec"]["affinity"].clone();
            windlass_api::json::drop_nulls(&mut pod);
        }

        if asks_for_gang(&pod) {
            self.add_job(manifest, &pod)?;
        }

        let mut temporary_claims = Vec::new();
        let fit = self.fit_with_claims(manifest, &pod, &mut temporary_claims);
        for key in &temporary_claims {
            self.scheduler.apply(Kind::Claim, key, None)?;
        }
        fit
    }

    /// The scheduler takes the size of the gang from the Job that makes the pod.
    fn add_job(&mut self, manifest: &Value, pod: &Value) -> Result<(), FieldError> {
        let Some(owner) = controller_of(pod).filter(|owner| owner["kind"] == "Job") else {
            return Ok(());
        };
        let job = manifest["spec"].get("jobTemplate").unwrap_or(manifest);

        let key = format!(
            "{}/{}",
            pod["metadata"]["namespace"].text(),
            owner["name"].text()
        );
        self.scheduler.apply_value(Kind::Job, &key.into(), job)
    }

    /// Returns the JSON of one replica. The claims that would be made for it are given to the
    /// scheduler, and noted in `temporary_claims`.
    fn replica(
        &mut self,
        manifest: &Value,
        pod: &Value,
        ordinal: usize,
        temporary_claims: &mut Vec<Key>,
    ) -> Result<Value, FieldError> {
        let has_claim = |volume: &Value| {
            volume.get("persistentVolumeClaim").is_some() || volume.get("ephemeral").is_some()
        };
        if !pod["spec"]["volumes"].items().iter().any(has_claim) {
            return Ok(pod.clone());
        }

        let mut pod = pod.clone();
        let namespace = manifest["metadata"]["namespace"].text();
        let exists = |name: &str| self.claims.contains(&*format!("{namespace}/{name}"));
        for claim in self.storage.claims_for(manifest, &mut pod, ordinal, exists) {
            temporary_claims.push(key_of(&claim));
            self.scheduler
                .apply_value(Kind::Claim, &key_of(&claim), &claim)?;
        }
        Ok(pod)
    }

    fn fit_with_claims(
        &mut self,
        manifest: &Value,
        pod: &Value,
        temporary_claims: &mut Vec<Key>,
    ) -> Result<Fit, FieldError> {
        let key = key_of(manifest);
        let first_json = self.replica(manifest, pod, 0, temporary_claims)?;
        let mut fit = Fit {
            explanation: self.scheduler.explain(&key, &first_json)?,
            replicas: None,
            members: Vec::new(),
            quota: None,
        };

        let workload = Workload::of(manifest);
        if workload.is_some_and(|workload| workload.kind == "DaemonSet") {
            fit.replicas = Some(Replicas::of_daemon_set(&fit.explanation));
            return Ok(fit);
        }

        let is_workload = workload.is_some();
        let is_member = is_gang_member(pod);
        let is_lone_pod = !is_workload && !is_member;
        if is_lone_pod || fit.explanation.nodes.is_empty() {
            return Ok(fit);
        }

        let wanted = if is_workload { wanted(manifest) } else { 1 };
        let first = self.scheduler.draft(&key, &first_json)?;
        if is_workload && wanted > 0 {
            fit.quota = self.scheduler.quota_blocker(&first, wanted);
        }

        let pods = self.replicas(manifest, pod, &first, wanted, temporary_claims)?;
        if is_workload {
            fit.replicas = Some(self.count_replicas(pod, &pods, wanted, &fit.explanation));
        }
        if is_member {
            fit.members = pods;
        }
        Ok(fit)
    }

    /// Replicas are copies of the first, unless each has its own claims.
    fn replicas(
        &mut self,
        manifest: &Value,
        pod: &Value,
        first: &Arc<Pod>,
        wanted: usize,
        temporary_claims: &mut Vec<Key>,
    ) -> Result<Vec<Arc<Pod>>, FieldError> {
        let key = key_of(manifest);
        let replicas_differ =
            manifest["spec"]["volumeClaimTemplates"].is_array() || !temporary_claims.is_empty();

        let mut pods = Vec::new();
        for ordinal in 0..wanted.min(MAX_REPLICAS) {
            if replicas_differ && ordinal > 0 {
                let json = self.replica(manifest, pod, ordinal, temporary_claims)?;
                pods.push(self.scheduler.draft(&key, &json)?.copy(ordinal));
            } else {
                pods.push(first.copy(ordinal));
            }
        }
        Ok(pods)
    }

    /// `first` explains the first of the `replicas`, which are made from `pod`.
    fn count_replicas(
        &mut self,
        pod: &Value,
        replicas: &[Arc<Pod>],
        wanted: usize,
        first: &Explanation,
    ) -> Replicas {
        let pinned_node = pod["spec"]["nodeName"]
            .as_str()
            .filter(|name| !name.is_empty());

        // A member that has no node by itself may still get one with the rest of its gang.
        if first.node.is_some() || (is_gang_member(pod) && pinned_node.is_none()) {
            self.count_fitting(replicas, wanted, pinned_node)
        } else {
            Replicas::counted(wanted, 0)
        }
    }

    /// A gang that has enough members here is placed whole or not at all.
    fn count_fitting(&mut self, pods: &[Arc<Pod>], wanted: usize, node: Option<&str>) -> Replicas {
        let mut trial = self.scheduler.trial();
        if let Some(node) = node {
            return Replicas::counted(
                wanted,
                pods.iter().map_while(|pod| trial.pin(pod, node)).count(),
            );
        }

        let needed = pods.first().and_then(|first| trial.gang_needs(first));
        if needed.is_some_and(|needed| needed <= pods.len()) {
            return Replicas::of_gang(&mut trial, pods, wanted);
        }
        Replicas::counted(wanted, pods.iter().map_while(|pod| trial.seat(pod)).count())
    }

    /// Whether a gang starts with these members. `None` if it has started already.
    pub(super) fn fit_gang(&mut self, members: &[Arc<Pod>]) -> Option<Replicas> {
        let mut trial = self.scheduler.trial();
        let wanted = trial.gang_needs(members.first()?)?;
        Some(Replicas::of_gang(&mut trial, members, wanted))
    }
}
