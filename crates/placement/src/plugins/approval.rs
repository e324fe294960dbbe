//! Says which pods need approval. The engine reserves their room, and its caller awaits the answer.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use windlass_api::{decode::FieldError, matching::Match};

use super::Args;
use crate::{
    approval::{ApprovalEndpoint, ApprovalStep},
    cluster::Cluster,
    model::pod::Pod,
    plugin::{Approver, Plugin},
};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Approval {
    #[serde(deserialize_with = "crate::strict::matching")]
    r#match: Match,
    #[serde(deserialize_with = "crate::strict::duration")]
    timeout: Duration,
    endpoint: Option<Arc<ApprovalEndpoint>>,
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

impl Approver for Approval {
    fn step(&self) -> ApprovalStep {
        ApprovalStep {
            timeout: self.timeout,
            endpoint: self.endpoint.clone(),
        }
    }

    /// A namespace that we have not seen yet may be one that is selected.
    fn selects(&self, pod: &Pod, cluster: &Cluster) -> bool {
        let labels = cluster.census.namespaces.labels(pod.namespace());
        labels.is_none_or(|labels| self.r#match.covers_namespace(pod.namespace(), labels))
            && self.r#match.object_selector.matches(&*pod.labels)
    }
}

impl Plugin for Approval {
    fn approver(&self) -> Option<&dyn Approver> {
        Some(self)
    }
}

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
