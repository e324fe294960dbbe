//! A Queue, which the engine calls a team, to tell it from its own queue of pods.

use serde::Deserialize;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    duration,
    matching::Match,
    v1alpha1::{QueueQuota, QueueSpec, Reclaim},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TeamRules {
    pub namespaces: Match,
    pub weight: i32,
    /// In seconds.
    pub min_runtime: i64,
    pub reclaim: Reclaim,
    pub quotas: Vec<QueueQuota>,
}

/// A Queue that is not valid matches no namespace.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(from = "QueueView")]
pub(crate) struct StoredQueue {
    pub generation: i64,
    pub rules: Result<TeamRules, FieldError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QueueView {
    metadata: Metadata,
    spec: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    generation: i64,
}

impl From<QueueView> for StoredQueue {
    fn from(view: QueueView) -> Self {
        Self {
            generation: view.metadata.generation,
            rules: TeamRules::read(&view.spec).map_err(|error| error.under("spec")),
        }
    }
}

impl TeamRules {
    /// The rules for the namespaces that are in no Queue.
    pub fn of_the_rest() -> Self {
        Self {
            namespaces: Match::default(),
            weight: 1,
            min_runtime: 0,
            reclaim: Reclaim::Never,
            quotas: Vec::new(),
        }
    }

    fn read(spec: &Value) -> Result<Self, FieldError> {
        let spec: QueueSpec = typed(spec)?;
        spec.validate()?;

        let min_runtime = duration::parse(&spec.min_runtime).unwrap_or_default();
        Ok(Self {
            namespaces: spec.r#match.into(),
            weight: spec.weight,
            min_runtime: min_runtime.as_secs_f64().ceil() as i64,
            reclaim: spec.reclaim,
            quotas: spec.quotas,
        })
    }
}
