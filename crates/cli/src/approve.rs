//! `approve`: writes a PodApproval for pods as they are now.

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use windlass_api::{API_VERSION, json::Lenient, pod::containers, v1alpha1::spec_hash};
use windlass_placement::POD_GROUP_LABEL;
use windlass_service::{
    rest::{Patch, Url},
    watch::LIVE_PODS,
};

use crate::{
    session::{Session, words},
    terminal,
};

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

pub async fn run(args: &Args, Session { client, namespace }: &Session) -> anyhow::Result<bool> {
    let (all, mut pods) = (Url::new("v1", "pods", namespace), Vec::new());

    for target in &args.targets {
        let found = pods.len();
        match target.split_once('/').unwrap_or(("pod", target)) {
            ("pod" | "pods" | "po", name) if !name.is_empty() => pods.extend(
                all.clone()
                    .join(name)
                    .get::<Value>(client)
                    .await
                    .map_err(words)?,
            ),
            ("podgroup" | "podgroups" | "pg", name) => {
                let url = all
                    .clone()
                    .query("labelSelector", POD_GROUP_LABEL)
                    .query("fieldSelector", &format!("{LIVE_PODS},spec.nodeName="));
                url.list(client, |pod| {
                    pods.extend(
                        Some(pod).filter(|own| own["metadata"]["labels"][POD_GROUP_LABEL] == name),
                    )
                })
                .await
                .map_err(words)?;
            }
            _ => anyhow::bail!("{target:?} is neither pod/NAME nor podgroup/NAME"),
        }
        ensure!(
            pods.len() > found,
            "{target:?} names no waiting pod in the namespace {namespace:?}"
        );
    }
    if let Some(bound) = pods
        .iter()
        .find(|own| !own["spec"]["nodeName"].text().is_empty())
    {
        anyhow::bail!(
            "the pod {} already has a node; to stop it, delete it",
            bound["metadata"]["name"]
        );
    }
    for pod in &pods {
        let (name, uid) = (pod["metadata"]["name"].text(), &pod["metadata"]["uid"]);
        let approval = json!({
            "apiVersion": API_VERSION,
            "kind": "PodApproval",
            "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}]},
            "spec": {"pod": {"name": name, "uid": uid, "specHash": spec_hash(pod)}, "decision": if args.deny { "Deny" } else { "Allow" }, "reason": args.reason},
        });
        let written = Url::new(API_VERSION, "podapprovals", namespace)
            .join(name)
            .patch::<Value>(client, Patch::Apply, &approval)
            .await;
        written
            .map_err(words)
            .with_context(|| format!("pod/{name}"))?;
        let images = Vec::from_iter(containers(&pod["spec"]).map(|own| own.image())).join(", ");
        terminal::say(&format!(
            "pod/{name} {} ({images})",
            if args.deny { "denied" } else { "approved" }
        ))?;
    }
    Ok(true)
}
