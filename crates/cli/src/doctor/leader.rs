//! Checks that a live pod holds a Deployment's Lease.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use windlass_api::{json::Lenient, manifest, resources};
use windlass_client::{ApiResult, rest::Url};

use super::{Doctor, Finding};

/// The user's clock may differ from the cluster's by this much.
const CLOCK_SKEW_SECONDS: i64 = 30;

impl Doctor<'_> {
    pub(super) async fn leader(
        &self,
        namespace: &str,
        name: &str,
        read_logs: &str,
    ) -> ApiResult<Finding> {
        // The scheduler's configuration may name another Lease, or turn the election off.
        let election = self.election_settings(namespace, name).await?;
        let namespace = election["resourceNamespace"].as_str().unwrap_or(namespace);
        let name = election["resourceName"].as_str().unwrap_or(name);

        let leases = Url::within(resources::LEASES, namespace);
        let lease = self.get(leases.join(name)).await?;
        let spec = &lease["spec"];
        let renewed: Timestamp = spec["renewTime"].text().parse().unwrap_or_default();
        let duration = spec["leaseDurationSeconds"].as_i64().unwrap_or(0);
        let max_age = SignedDuration::from_secs(duration + CLOCK_SKEW_SECONDS);

        let holder = spec["holderIdentity"].text();
        let pod = holder.split('_').next().unwrap_or_default();
        let pod_url = Url::within(resources::PODS, namespace).join(pod);
        let is_gone = pod.starts_with(name) && self.get(pod_url).await?.is_null();

        Ok(if election["leaderElect"] == false {
            Finding::ok("leader election is off")
        } else if pod.is_empty() {
            Finding::failed(
                format!("nobody holds the Lease {namespace}/{name}"),
                read_logs,
            )
        } else if Timestamp::now().duration_since(renewed) > max_age {
            Finding::failed(
                format!("{pod} last renewed the Lease at {renewed:.0}"),
                read_logs,
            )
        } else if is_gone {
            Finding::warning(
                format!("{pod} holds the Lease, and no longer exists"),
                "wait for the Lease to run out, and run this again",
            )
        } else {
            Finding::ok(pod)
        })
    }

    /// Returns the `leaderElection` in the Deployment's ConfigMap, or null if there is none.
    async fn election_settings(&self, namespace: &str, name: &str) -> ApiResult<Value> {
        let url = Url::within(resources::CONFIG_MAPS, namespace).join(name);
        let config_map = self.get(url).await?;
        let text = config_map["data"]["config.yaml"].text();
        let documents = manifest::read(text.as_bytes()).unwrap_or_default();

        Ok(match documents.last() {
            Some(config) => config.object["leaderElection"].clone(),
            None => Value::Null,
        })
    }
}
