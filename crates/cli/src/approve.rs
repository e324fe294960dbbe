//! `approve`: writes a PodApproval for pods as they are now.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use windlass_api::{API_VERSION, json::Lenient, pod::containers, resources, v1alpha1::spec_hash};
use windlass_client::{
    rest::{Patch, Url},
    watch::LIVE_PODS,
};
use windlass_placement::POD_GROUP_LABEL;

use crate::{reference::Reference, session::Session, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Pods, as NAME or pod/NAME; podgroup/NAME stands for a gang's waiting pods
    #[arg(required = true, value_name = "POD")]
    targets: Vec<String>,
    /// Deny them instead
    #[arg(long)]
    deny: bool,
    /// Why, for the pods' owner
    #[arg(long, default_value = "")]
    reason: String,
}

pub async fn run(args: &Args, session: &Session) -> anyhow::Result<bool> {
    let namespace = &session.namespace;
    let mut pods = Vec::new();
    for target in &args.targets {
        let named = find_pods(session, target).await?;
        ensure!(
            !named.is_empty(),
            "{target:?} names no waiting pod in the namespace {namespace:?}"
        );
        pods.extend(named);
    }

    for pod in &pods {
        ensure!(
            pod["spec"]["nodeName"].text().is_empty(),
            "the pod {} already has a node; to stop it, delete it",
            pod["metadata"]["name"]
        );
    }

    let done = if args.deny { "denied" } else { "approved" };
    for pod in &pods {
        let name = pod["metadata"]["name"].text();
        let url = Url::within(resources::POD_APPROVALS, namespace).join(name);
        session
            .patch(url, Patch::Apply, &approval(args, pod))
            .await
            .with_context(|| format!("pod/{name}"))?;

        let images: Vec<_> = containers(&pod["spec"])
            .map(|container| container.image())
            .collect();
        terminal::say(&format!("pod/{name} {done} ({})", images.join(", ")))?;
    }
    Ok(true)
}

async fn find_pods(session: &Session, target: &str) -> anyhow::Result<Vec<Value>> {
    let collection = Url::within(resources::PODS, &session.namespace);
    let mut pods = Vec::new();

    let Reference { kind, name } = Reference::parse(target, "pod");
    match kind.as_str() {
        "pod" if !name.is_empty() => {
            pods.extend(session.get(collection.join(name)).await?);
        }
        "podgroup" => {
            let waiting_members = collection
                .query("labelSelector", POD_GROUP_LABEL)
                .query("fieldSelector", &format!("{LIVE_PODS},spec.nodeName="));
            let keep_if_member = |pod: Value| {
                if pod["metadata"]["labels"][POD_GROUP_LABEL] == name {
                    pods.push(pod);
                }
            };
            waiting_members
                .list(&session.client, keep_if_member)
                .await?;
        }
        _ => bail!("{target:?} is neither pod/NAME nor podgroup/NAME"),
    }
    Ok(pods)
}

fn approval(args: &Args, pod: &Value) -> Value {
    let name = pod["metadata"]["name"].text();
    let uid = &pod["metadata"]["uid"];
    json!({
        "apiVersion": API_VERSION,
        "kind": "PodApproval",
        "metadata": {
            "name": name,
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}],
        },
        "spec": {
            "pod": {"name": name, "uid": uid, "specHash": spec_hash(pod)},
            "decision": if args.deny { "Deny" } else { "Allow" },
            "reason": args.reason,
        },
    })
}
