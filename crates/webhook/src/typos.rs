//! Rules that can match nothing, since the cluster serves none of a resource that they name.

use std::collections::BTreeSet;

use kube::Client;
use serde_json::Value;
use windlass_admission::Review;
use windlass_api::{GROUP, decode::suggest, json::Lenient};
use windlass_client::discovery::Discovery;

/// A typo gives a warning and no refusal, since a definition may be applied after its policy.
pub async fn warnings(client: &Client, review: &Review<'_>) -> Vec<String> {
    let is_policy = review.group == GROUP && review.resource == "admissionpolicies";
    if !is_policy || review.object["spec"] == review.old_object["spec"] {
        return Vec::new();
    }

    let discovery = Discovery::default();
    let mut warnings = Vec::new();
    let spec = &review.object["spec"];
    for rule in spec["mutations"]
        .items()
        .iter()
        .chain(spec["rules"].items())
    {
        for resource_rule in rule["spec"]["matchConstraints"]["resourceRules"].items() {
            let Some(served) = served_resources(client, &discovery, resource_rule).await else {
                continue;
            };

            for pattern in texts(&resource_rule["resources"]) {
                let (resource, _subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
                if resource != "*" && !served.contains(resource) {
                    warnings.push(warning(&rule["name"], resource, &served));
                }
            }
        }
    }
    warnings
}

fn warning(rule_name: &Value, resource: &str, served: &BTreeSet<String>) -> String {
    let advice = if served.is_empty() {
        "check apiGroups and apiVersions".to_owned()
    } else {
        suggest(&resource.to_lowercase(), served.iter().map(String::as_str))
    };

    format!(
        "the rule {rule_name} does not apply to {resource:?}, \
         which its apiGroups do not serve; {advice}"
    )
}

/// Returns `None` if there is no telling, because the rule names every group or discovery fails.
async fn served_resources(
    client: &Client,
    discovery: &Discovery,
    resource_rule: &Value,
) -> Option<BTreeSet<String>> {
    let mut names = BTreeSet::new();

    for group in texts(&resource_rule["apiGroups"]) {
        for version in texts(&resource_rule["apiVersions"]) {
            let api_version = match (group, version) {
                ("*", _) => return None,
                (_, "*") => match discovery.preferred(client, group).await.ok()? {
                    Some(preferred) => preferred,
                    None => continue,
                },
                ("", _) => version.to_owned(),
                _ => format!("{group}/{version}"),
            };

            for resource in discovery.resources(client, &api_version).await.ok()? {
                names.insert(resource.plural);
            }
        }
    }

    Some(names)
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.items().iter().map(Lenient::text)
}
