//! Where a manifest's pod goes, and how many like it there is room for.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use windlass_api::{decode::FieldError, json::Lenient, key::key_of, workload::Workload};
use windlass_placement::{Blocker, Explanation, Key, Kind, Pod, Trial};

use super::State;

/// More pods than any cluster holds.
const MAX_REPLICAS: usize = 200_000;

#[derive(Serialize)]
pub struct Replicas {
    pub wanted: usize,
    /// Without preemption.
    pub fit: usize,
    /// What a gang lacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The pods that would be evicted so that the gang can start.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub victims: Vec<Key>,
    /// A gang's members, each with its node.
    #[serde(skip)]
    pub seats: Vec<(Key, Key)>,
}

impl Replicas {
    pub(super) fn counted(wanted: usize, fit: usize) -> Self {
        Self {
            wanted,
            fit,
            message: None,
            victims: Vec::new(),
            seats: Vec::new(),
        }
    }

    fn of_gang(trial: &mut Trial<'_>, members: &[Arc<Pod>], wanted: usize) -> Self {
        match trial.seat_gang(members) {
            Ok(seats) => Self {
                fit: seats.len(),
                seats,
                ..Self::counted(wanted, 0)
            },
            Err(message) => Self {
                message: Some(message),
                victims: trial.victims_of_gang(members),
                ..Self::counted(wanted, 0)
            },
        }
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
        .map_or(&manifest["spec"], |own| &own["spec"]);
    let count = spec["replicas"]
        .as_u64()
        .or(spec["parallelism"].as_u64())
        .unwrap_or(1);
    count.min(spec["completions"].as_u64().unwrap_or(u64::MAX)) as usize
}

impl State {
    pub(super) fn fit(&mut self, manifest: &Value, mut pod: Value) -> Result<Fit, FieldError> {
        let mut claims = Vec::new();
        // Its pod is pinned to a node that stands in for each of those that the template selects.
        if manifest["kind"] == "DaemonSet" {
            *pod.slot("spec").slot("affinity") =
                manifest["spec"]["template"]["spec"]["affinity"].clone();
            windlass_api::json::drop_nulls(&mut pod);
        }
        let fit = self.fit_with(manifest, &pod, &mut claims);
        claims
            .iter()
            .try_for_each(|key| self.scheduler.apply(Kind::Claim, key, None))?;
        fit
    }

    /// The JSON of one replica. The claims that would be made for it are stored, and noted in `made`.
    fn replica(
        &mut self,
        manifest: &Value,
        pod: &Value,
        ordinal: usize,
        made: &mut Vec<Key>,
    ) -> Result<String, FieldError> {
        let has_claim = |volume: &Value| {
            volume
                .get("persistentVolumeClaim")
                .or(volume.get("ephemeral"))
                .is_some()
        };
        if !pod["spec"]["volumes"].items().iter().any(has_claim) {
            return Ok(pod.to_string());
        }
        let (mut pod, namespace) = (pod.clone(), manifest["metadata"]["namespace"].text());
        let exists = |name: &str| self.claims.contains(&*format!("{namespace}/{name}"));
        for claim in self.storage.claims_for(manifest, &mut pod, ordinal, exists) {
            made.push(key_of(&claim));
            self.scheduler
                .apply(Kind::Claim, &key_of(&claim), Some(&claim.to_string()))?;
        }
        Ok(pod.to_string())
    }

    fn fit_with(
        &mut self,
        manifest: &Value,
        pod: &Value,
        made: &mut Vec<Key>,
    ) -> Result<Fit, FieldError> {
        let (key, first) = (key_of(manifest), self.replica(manifest, pod, 0, made)?);
        let explanation = self.scheduler.explain(&key, &first)?;
        let (kind, is_member) = (
            Workload::of(manifest).map(|own| own.kind),
            pod["metadata"]["labels"]
                .get(windlass_placement::POD_GROUP_LABEL)
                .is_some(),
        );
        let mut fit = Fit {
            explanation,
            replicas: None,
            members: Vec::new(),
            quota: None,
        };
        if kind == Some("DaemonSet") {
            let nodes = fit.explanation.nodes.iter();
            let meant = Vec::from_iter(nodes.filter(|own| {
                !matches!(own.rejected_by, Some("NodeAffinity" | "TaintToleration"))
            }));
            let feasible = meant.iter().filter(|node| node.feasible).count();
            fit.replicas = Some(Replicas::counted(meant.len(), feasible));
        }
        if kind == Some("DaemonSet")
            || fit.explanation.nodes.is_empty()
            || kind.is_none() && !is_member
        {
            return Ok(fit);
        }
        let (wanted, draft) = (
            if kind.is_some() { wanted(manifest) } else { 1 },
            self.scheduler.draft(&key, &first)?,
        );
        if kind.is_some() && wanted > 0 {
            fit.quota = self.scheduler.quota_blocker(&draft, wanted);
        }
        let has_own_claims =
            manifest["spec"]["volumeClaimTemplates"].is_array() || !made.is_empty();
        let mut pods = Vec::new();
        for ordinal in 0..wanted.min(MAX_REPLICAS) {
            let own = (has_own_claims && ordinal > 0)
                .then(|| self.replica(manifest, pod, ordinal, made))
                .transpose()?;
            pods.push(
                own.map_or(Ok(Arc::clone(&draft)), |json| {
                    self.scheduler.draft(&key, &json)
                })?
                .copy(ordinal),
            );
        }
        let node = pod["spec"]["nodeName"]
            .as_str()
            .filter(|name| !name.is_empty());
        let is_held = fit.explanation.node.is_none() && (!is_member || node.is_some());
        fit.replicas = kind.map(|_| {
            if is_held {
                Replicas::counted(wanted, 0)
            } else {
                self.seat_all(&pods, wanted, node)
            }
        });
        fit.members = if is_member { pods } else { Vec::new() };
        Ok(fit)
    }

    /// A gang that has enough members here is placed whole or not at all.
    fn seat_all(&mut self, pods: &[Arc<Pod>], wanted: usize, node: Option<&str>) -> Replicas {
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
