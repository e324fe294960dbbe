//! Says which pods need approval. The engine reserves their room, and its caller awaits the answer.

use std::{path::PathBuf, sync::Arc, time::Duration};

use serde::Deserialize;
use windlass_api::{decode::FieldError, matching::Match};

use super::Args;
use crate::{cluster::Cluster, model::pod::Pod, plugin::Plugin};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Approval {
    #[serde(deserialize_with = "crate::strict::matching")]
    r#match: Match,
    #[serde(deserialize_with = "crate::strict::duration")]
    pub timeout: Duration,
    pub endpoint: Option<Arc<ApprovalEndpoint>>,
}

impl Default for Approval {
    fn default() -> Self {
        Self {
            r#match: Match::default(),
            timeout: Duration::from_mins(10),
            endpoint: None,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ApprovalEndpoint {
    pub url: String,
    pub ca_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    #[serde(default)]
    failure_policy: FailurePolicy,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}

impl ApprovalEndpoint {
    pub fn fails_open(&self) -> bool {
        self.failure_policy == FailurePolicy::Ignore
    }
}

impl Approval {
    /// A namespace that we have not seen yet may be one that is selected.
    pub fn selects(&self, pod: &Pod, cluster: &Cluster) -> bool {
        let labels = cluster.census.namespaces.labels(pod.namespace());
        labels.is_none_or(|labels| self.r#match.covers_namespace(pod.namespace(), labels))
            && self.r#match.object_selector.matches(&*pod.labels)
    }
}

impl Plugin for Approval {}

impl Args for Approval {
    fn validate(&self) -> Result<(), FieldError> {
        match &self.endpoint {
            Some(endpoint) if !endpoint.url.starts_with("https://") => {
                Err(FieldError::new("endpoint.url", "give an https:// URL"))
            }
            _ => Ok(()),
        }
    }
}
