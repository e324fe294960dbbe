//! Which of the custom resources that a policy names lie in no namespace.

use std::time::Duration;

use futures::future::join_all;
use kube::Client;
use tokio::time::timeout;
use windlass_admission::Policy;
use windlass_api::scope::ClusterScoped;
use windlass_client::{ApiResult, discovery::Discovery};

/// An aggregated API that hangs must hold up neither a review nor the other groups.
const GROUP_TIMEOUT: Duration = Duration::from_secs(2);

/// A group that cannot be read is left out, so its rules stay as they were written.
pub async fn discover(client: &Client, policies: &[&Policy]) -> ClusterScoped {
    let mut groups = Vec::from_iter(policies.iter().flat_map(|policy| policy.groups()));
    // Only a group with a dot in its name can hold custom resources.
    groups.retain(|group| group.contains('.'));
    groups.sort_unstable();
    groups.dedup();

    let mut reads = Vec::new();
    for group in &groups {
        reads.push(timeout(GROUP_TIMEOUT, cluster_scoped(client, group)));
    }
    let answers = join_all(reads).await;

    let mut scoped = ClusterScoped::default();
    for (group, answer) in groups.iter().zip(answers) {
        let Ok(Ok(resources)) = answer else {
            tracing::debug!(group, "cannot discover a group");
            continue;
        };
        for resource in &resources {
            scoped.add(group, resource);
        }
    }
    scoped
}

async fn cluster_scoped(client: &Client, group: &str) -> ApiResult<Vec<String>> {
    let discovery = Discovery::default();

    let mut names = Vec::new();
    for api_version in discovery.versions(client, group).await? {
        for resource in discovery.resources(client, &api_version).await? {
            if !resource.is_namespaced {
                names.push(resource.plural);
            }
        }
    }
    Ok(names)
}
