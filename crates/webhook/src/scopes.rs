//! Which of the custom resources that a policy names lie in no namespace.

use kube::Client;
use windlass_admission::Policy;
use windlass_api::{json::Lenient, scope::ClusterScoped};
use windlass_service::{client::describe, discovery::Discovery};

/// A group that cannot be read is left out, so its rules stay as they were written.
pub async fn discover(client: &Client, policies: &[&Policy]) -> ClusterScoped {
    let mut groups = Vec::from_iter(policies.iter().flat_map(|policy| policy.groups()));
    groups.sort_unstable();
    groups.dedup();

    let mut scoped = ClusterScoped::default();
    for group in groups.into_iter().filter(|group| group.contains('.')) {
        if let Err(error) = add_group(client, group, &mut scoped).await {
            tracing::debug!(group, error = describe(&error), "cannot discover a group");
        }
    }
    scoped
}

async fn add_group(client: &Client, group: &str, scoped: &mut ClusterScoped) -> kube::Result<()> {
    let discovery = Discovery::default();
    for api_version in discovery.versions(client, group).await? {
        for resource in discovery.resources(client, &api_version).await? {
            if resource["namespaced"] == false {
                scoped.add(group, resource["name"].text());
            }
        }
    }
    Ok(())
}
