//! How a pod that needs approval is to get it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use serde::Deserialize;

#[derive(Clone)]
pub struct ApprovalStep {
    pub timeout: Duration,
    pub endpoint: Option<Arc<ApprovalEndpoint>>,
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
