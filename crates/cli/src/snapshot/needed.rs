//! What policies need beside the engines' own kinds: the objects that they look up, and the
//! definitions of the kinds that they look up or mutate.

use std::collections::HashSet;

use anyhow::{Context, bail};
use kube::Client;
use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, split_api_version},
    resources,
};
use windlass_client::rest::Url;
use windlass_preview::{Found, Identity, inventory, unlisted};

use super::redact;
use crate::terminal;

/// Either name may be `*`.
struct GroupResource {
    group: String,
    resource: String,
}

/// Definitions come first, since they tell how to read the other objects.
pub async fn read(client: &Client, cluster: &[Found]) -> anyhow::Result<Vec<Value>> {
    let policies: Vec<&Value> = cluster
        .iter()
        .map(|found| &found.object)
        .filter(|object| object["kind"] == "AdmissionPolicy")
        .collect();
    let words = words_in(&policies);
    let mut kinds = mutated_by(&policies);

    let mut objects = Vec::new();
    let mut seen = HashSet::new();
    for source in inventory::wanted_by(cluster.iter()).0.keys() {
        let keep = |object: Value| {
            if seen.insert(Identity::of(&object)) {
                objects.push(redact::redacted_for_lookups(&object, &words));
            }
        };
        let listed = windlass_audit::lookups::url_of(source)
            .list(client, keep)
            .await;
        let failure = match listed {
            Ok(true) => None,
            Ok(false) => Some("the cluster does not serve them".to_owned()),
            Err(error) if error.is_out_of_reach() => Some(error.to_string()),
            Err(error) => bail!("{source}: {error}"),
        };
        if let Some(why) = failure {
            terminal::warn(&format!("the snapshot lacks the {source}: {why}"));
            objects.push(unlisted::record(&source.to_string(), &why));
        }

        kinds.push(GroupResource {
            group: split_api_version(&source.api_version).0.to_owned(),
            resource: source.resource.clone(),
        });
    }

    let mut needed = definitions(client, &kinds).await?;
    needed.extend(objects);
    Ok(needed)
}

/// The names and keys in the policies' expressions, whole and also parted at their dots.
fn words_in(policies: &[&Value]) -> HashSet<String> {
    let is_in_key = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    let mut words = HashSet::new();

    for policy in policies {
        let text = json!([policy["spec"]["rules"], policy["spec"]["mutations"]]).to_string();
        for word in text.split(|c| !is_in_key(c)) {
            words.insert(word.to_owned());
            words.extend(word.split('.').map(str::to_owned));
        }
    }
    words
}

fn mutated_by(policies: &[&Value]) -> Vec<GroupResource> {
    let rules = policies
        .iter()
        .flat_map(|policy| policy["spec"]["mutations"].items())
        .flat_map(|mutation| mutation["spec"]["matchConstraints"]["resourceRules"].items());

    let mut kinds = Vec::new();
    for rule in rules {
        for group in rule["apiGroups"].items() {
            for resource in rule["resources"].items() {
                kinds.push(GroupResource {
                    group: group.text().to_owned(),
                    resource: resource
                        .text()
                        .split('/')
                        .next()
                        .unwrap_or_default()
                        .to_owned(),
                });
            }
        }
    }
    kinds
}

async fn definitions(client: &Client, kinds: &[GroupResource]) -> anyhow::Result<Vec<Value>> {
    // The group of a custom kind has a dot.
    if !kinds.iter().any(|kind| kind.group.contains(['.', '*'])) {
        return Ok(Vec::new());
    }

    let mut definitions = Vec::new();
    let keep = |definition: Value| {
        let spec = &definition["spec"];
        let is_defined = |GroupResource { group, resource }: &GroupResource| {
            (group == "*" || spec["group"] == *group)
                && (resource == "*" || spec["names"]["plural"] == *resource)
        };
        if kinds.iter().any(is_defined) {
            definitions.push(json!({
                "apiVersion": definition["apiVersion"],
                "kind": definition["kind"],
                "metadata": {"name": definition["metadata"]["name"]},
                "spec": {
                    "group": spec["group"],
                    "names": spec["names"],
                    "scope": spec["scope"],
                    "versions": spec["versions"],
                },
            }));
        }
    };

    let listed = Url::all(resources::DEFINITIONS).list(client, keep).await;
    listed.context("the policies need the definitions of custom kinds")?;
    Ok(definitions)
}
