//! Rules that can match nothing, since the cluster serves none of a resource that they name.

use std::collections::BTreeSet;

use kube::Client;
use serde_json::Value;
use windlass_admission::Review;
use windlass_api::{GROUP, decode::suggest, json::Lenient};
use windlass_service::discovery::Discovery;

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.items().iter().map(Lenient::text)
}

/// `None` if there is no telling.
async fn served(
    client: &Client,
    discovery: &Discovery,
    target: &Value,
) -> Option<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for group in texts(&target["apiGroups"]) {
        for version in texts(&target["apiVersions"]) {
            let api_version = match (group, version) {
                ("*", _) => return None,
                (_, "*") => discovery.preferred(client, group).await.ok()?,
                ("", _) => Some(version.to_owned()),
                _ => Some(format!("{group}/{version}")),
            };
            let Some(api_version) = api_version else {
                continue;
            };
            let resources = discovery.resources(client, &api_version).await.ok()?;
            names.extend(
                resources
                    .iter()
                    .map(|resource| resource["name"].text().to_owned()),
            );
        }
    }
    Some(names)
}

/// A warning, and no refusal, since a definition may follow its policy.
pub async fn warnings(client: &Client, review: &Review<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    if review.group != GROUP
        || review.resource != "admissionpolicies"
        || review.object["spec"] == review.old_object["spec"]
    {
        return warnings;
    }

    let discovery = Discovery::default();
    for rule in review.object["spec"]["rules"].items() {
        for target in rule["spec"]["matchConstraints"]["resourceRules"].items() {
            let Some(served) = served(client, &discovery, target).await else {
                continue;
            };
            let named = texts(&target["resources"]).filter_map(|pattern| pattern.split('/').next());

            for resource in named.filter(|resource| *resource != "*" && !served.contains(*resource))
            {
                let advice = match served.len() {
                    0 => "check apiGroups and apiVersions".to_owned(),
                    _ => suggest(&resource.to_lowercase(), served.iter().map(String::as_str)),
                };
                warnings.push(format!(
                    "the rule {} does not apply to {resource:?}, which its apiGroups do not serve; {advice}",
                    rule["name"]
                ));
            }
        }
    }
    warnings
}
