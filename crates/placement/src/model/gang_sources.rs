//! The other objects that make a gang: a Job whose template asks for it, and Kubernetes' own
//! PodGroup. Each is read as a [`PodGroup`] whose name has a prefix that no object's can have.

use serde::{Deserialize, de::IgnoredAny};

use super::group::{Marks, Metadata, PodGroup, Spec, Status, Topology};

pub(crate) const JOB_PREFIX: &str = "job/";
pub(crate) const NATIVE_PREFIX: &str = "podgroup.scheduling.k8s.io/";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Job {
    spec: JobSpec,
    status: JobStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobSpec {
    parallelism: Option<i32>,
    completions: Option<i32>,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JobStatus {
    succeeded: i32,
    /// The indexes that the Job has given up, as in `1,3-5`.
    failed_indexes: String,
}

impl JobStatus {
    fn given_up(&self) -> i32 {
        let count = |interval: &str| {
            let (first, last) = interval.split_once('-').unwrap_or((interval, interval));
            last.parse::<i32>()
                .ok()?
                .checked_sub(first.parse().ok()?)?
                .checked_add(1)
        };
        self.failed_indexes
            .split(',')
            .filter_map(count)
            .fold(0, i32::saturating_add)
    }
}

impl Job {
    pub fn into_group(self) -> Option<PodGroup> {
        let Self { spec, status } = self;
        let metadata = spec.template.metadata;
        if !metadata.annotations.is_gang && !metadata.labels.is_gang {
            return None;
        }

        let parallelism = spec.parallelism.unwrap_or(1);
        let wanted = spec
            .completions
            .map(|count| count.saturating_sub(status.given_up()));
        Some(PodGroup {
            metadata,
            spec: Spec {
                min_member: parallelism.min(wanted.unwrap_or(parallelism)),
                ..Spec::default()
            },
            status: Status::with_successes(status.succeeded),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NativeSpec {
    scheduling_policy: Policy,
    scheduling_constraints: Constraints,
    disruption_mode: DisruptionMode,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    gang: GangPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GangPolicy {
    min_count: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Constraints {
    topology: Vec<TopologyKey>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopologyKey {
    key: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DisruptionMode {
    all: Option<IgnoredAny>,
}

impl From<NativeSpec> for PodGroup {
    fn from(native: NativeSpec) -> Self {
        let mut keys = native.scheduling_constraints.topology.into_iter();
        let annotations = Marks {
            topology: Topology {
                required: keys.next().map(|constraint| constraint.key),
                preferred: None,
            },
            is_gang: true,
            is_evicted_whole: native.disruption_mode.all.is_some(),
        };

        Self {
            metadata: Metadata {
                annotations,
                ..Metadata::default()
            },
            spec: Spec {
                min_member: native.scheduling_policy.gang.min_count,
                ..Spec::default()
            },
            status: Status::default(),
        }
    }
}
