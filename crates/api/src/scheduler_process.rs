//! The part of a KubeSchedulerConfiguration that is about the scheduler's process: its connection
//! and its Lease. Only the scheduler acts on it, but whoever reads such a file checks it.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::Value;

use crate::{
    decode::{FieldError, typed},
    json::drop_nulls,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProcessSettings {
    pub client_connection: ClientConnection,
    pub leader_election: LeaderElection,
}

impl ProcessSettings {
    /// The fields of the file that these settings are read from.
    pub const FIELDS: [&str; 2] = ["clientConnection", "leaderElection"];

    /// Reads them from the whole file, and skips its other fields.
    pub fn read(file: &Value) -> Result<Self, FieldError> {
        let mut file = file.clone();
        drop_nulls(&mut file);

        let settings: Self = typed(&file)?;
        settings
            .leader_election
            .validate()
            .map_err(|error| error.under("leaderElection"))?;
        Ok(settings)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientConnection {
    /// It is empty if it is not set.
    pub kubeconfig: PathBuf,
    /// It is 0 if it is not set, and negative for no limit.
    pub qps: f64,
    /// It is 0 if it is not set.
    pub burst: u32,
    #[serde(rename = "contentType")]
    _content_type: IgnoredAny,
    #[serde(rename = "acceptContentTypes")]
    _accept_content_types: IgnoredAny,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LeaderElection {
    pub leader_elect: bool,
    #[serde(deserialize_with = "positive")]
    pub lease_duration: Duration,
    #[serde(deserialize_with = "positive")]
    pub renew_deadline: Duration,
    #[serde(deserialize_with = "positive")]
    pub retry_period: Duration,
    /// An empty name stands for the scheduler's default Lease.
    pub resource_name: String,
    /// An empty name stands for the scheduler's namespace.
    pub resource_namespace: String,
    resource_lock: String,
}

impl Default for LeaderElection {
    fn default() -> Self {
        Self {
            leader_elect: true,
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
            resource_name: String::new(),
            resource_namespace: String::new(),
            resource_lock: String::new(),
        }
    }
}

impl LeaderElection {
    fn validate(&self) -> Result<(), FieldError> {
        if !["", "leases"].contains(&self.resource_lock.as_str()) {
            return Err(FieldError::new("resourceLock", "use leases"));
        }
        if self.lease_duration <= self.renew_deadline {
            return Err(FieldError::new(
                "leaseDuration",
                "make it longer than renewDeadline",
            ));
        }
        if self.renew_deadline <= self.retry_period {
            return Err(FieldError::new(
                "renewDeadline",
                "make it longer than retryPeriod",
            ));
        }
        Ok(())
    }
}

fn positive<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    crate::duration::positive(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
