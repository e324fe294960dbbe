//! `adopt` and `release`. Each step can be repeated, so running a command again finishes it.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use windlass_api::{
    API_VERSION,
    decode::typed,
    json::Lenient,
    v1alpha1::{RECORD, RolloutSpec},
};
use windlass_service::{
    handover::scalers,
    rest::{Patch, Url},
};

use crate::{
    session::{Session, name_in, words},
    terminal::say,
};

/// On a Deployment that is being given its pods: whether it is to stay paused afterwards.
const RELEASING: &str = "windlass.dev/releasing";
const SHARED_FIELDS: [&str; 7] = [
    "replicas",
    "selector",
    "template",
    "minReadySeconds",
    "revisionHistoryLimit",
    "progressDeadlineSeconds",
    "paused",
];

#[derive(clap::Args)]
pub struct Args {
    /// deployment/NAME to adopt, or rollout/NAME to release
    target: String,
    /// Only show the steps
    #[arg(long)]
    dry_run: bool,
}

/// Annotations that speak of one object, and would be false on another.
const OWN_ANNOTATIONS: [&str; 4] = [
    "deployment.kubernetes.io/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "argocd.argoproj.io/tracking-id",
    RELEASING,
];

/// The same workload, as another kind.
fn counterpart(object: &Value, api_version: &str, kind: &str) -> Value {
    let (spec, metadata) = (&object["spec"], &object["metadata"]);
    let mut copy: Value = SHARED_FIELDS
        .into_iter()
        .map(|field| (field, spec[field].clone()))
        .collect();
    copy["strategy"] = match spec["strategy"]["type"].text() {
        "Recreate" => json!({"type": "Recreate"}),
        _ => json!({"type": "RollingUpdate", "rollingUpdate": spec["strategy"]["rollingUpdate"]}),
    };
    let kept = metadata["annotations"]
        .entries()
        .filter(|(key, _)| !OWN_ANNOTATIONS.iter().any(|own| key.starts_with(own)));
    let annotations: Value = kept.map(|(key, value)| (key, value.clone())).collect();
    let metadata =
        json!({"name": metadata["name"], "labels": metadata["labels"], "annotations": annotations});
    let mut copy =
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": copy});
    windlass_api::json::drop_nulls(&mut copy);
    copy
}

pub async fn adopt(args: &Args, session: &Session) -> anyhow::Result<bool> {
    let (name, client) = (name_in(&args.target, "deployment")?, &session.client);
    let (deployment, rollout) = (
        session.get(session.apps("deployments").join(name)).await?,
        session.get(session.rollouts().join(name)).await?,
    );
    if let Some(rollout) = &rollout {
        ensure!(
            rollout["spec"]["adopt"]["deployment"] == name,
            "the Rollout {name:?} exists already; set its spec.adopt.deployment instead"
        );
    } else {
        let deployment = deployment.as_ref().with_context(|| {
            format!(
                "there is no Deployment {name:?} in the namespace {:?}",
                session.namespace
            )
        })?;
        let mut rollout = counterpart(deployment, API_VERSION, "Rollout");
        rollout["spec"]["adopt"] = json!({"deployment": name});
        if rollout["metadata"]["labels"]
            .get("app.kubernetes.io/instance")
            .is_some()
        {
            crate::terminal::warn(
                "the Rollout keeps the label app.kubernetes.io/instance; if Argo CD tracks by it, stop pruning until the Rollout is in Git",
            );
        }
        say(&format!("create rollout/{name}"))?;
        let url = if args.dry_run {
            session.rollouts().query("dryRun", "All")
        } else {
            session.rollouts()
        };
        url.post::<Value>(client, &rollout).await.map_err(words)?;
    }
    if let Some(deployment) = &deployment {
        say(&format!("pause deployment/{name}"))?;
        for own in session.replica_sets(deployment).await? {
            say(&format!(
                "hand over replicaset/{}, with {} pods",
                own["metadata"]["name"].text(),
                own["spec"]["replicas"]
            ))?;
        }
        for own in scalers(client, &session.namespace, "Deployment", name)
            .await
            .map_err(words)?
        {
            say(&format!("retarget {own}"))?;
        }
        say(&format!(
            "delete deployment/{name}, and nothing that it made"
        ))?;
    }
    let is_done = async || {
        let rollout = session.rollout(name).await?;
        let conditions = rollout["status"]["conditions"].items();
        if let Some(problem) = conditions
            .iter()
            .find(|own| own["reason"] == "CannotAdopt" || own["type"] == "DeploymentConflict")
        {
            bail!("{}", problem["message"].text());
        }
        Ok(conditions.iter().any(|own| own["type"] == "Available"))
    };
    if !args.dry_run {
        session
            .until("the controller to take over", is_done)
            .await?;
        say(&format!("rollout/{name} has the pods"))?;
    }
    Ok(true)
}

pub async fn release(args: &Args, session: &Session) -> anyhow::Result<bool> {
    let (name, client, namespace) = (
        name_in(&args.target, "rollout")?,
        &session.client,
        &session.namespace,
    );
    let (own_url, url) = (
        session.rollouts().join(name),
        session.apps("deployments").join(name),
    );
    let (rollout, deployment) = (
        session.get(own_url.clone()).await?,
        session.get(url.clone()).await?,
    );
    let mut stays_paused = deployment
        .as_ref()
        .and_then(|own| own["metadata"]["annotations"][RELEASING].as_str())
        .map(|own| own == "paused");
    // Says a step, and whether to take it.
    let step = |text: String| say(&text).map(|()| !args.dry_run);
    match (&rollout, &deployment, stays_paused) {
        (None, None, _) => bail!("there is no Rollout {name:?} in the namespace {namespace:?}"),
        (None, Some(_), None) => {
            return Ok(say(&format!("deployment/{name} has the pods")).map(|()| true)?);
        }
        (Some(_), Some(_), None) => {
            bail!("the Deployment {name:?} exists already; delete it first")
        }
        (Some(rollout), None, _) => {
            let is_ready = rollout["status"]["conditions"]
                .items()
                .iter()
                .any(|own| own["type"] == "Ready" && own["status"] == "True");
            let is_current =
                rollout["status"]["observedGeneration"] == rollout["metadata"]["generation"];
            ensure!(
                is_ready && is_current,
                "the Rollout is not Ready, and a Deployment would move its pods on; finish or undo the update first"
            );
            let (mut new, paused) = (
                counterpart(rollout, "apps/v1", "Deployment"),
                *stays_paused.insert(rollout["spec"]["paused"] == true),
            );
            *new["metadata"].slot("annotations").slot(RELEASING) =
                if paused { "paused" } else { "running" }.into();
            new["spec"]["paused"] = true.into();
            if step(format!("create deployment/{name}, paused"))? {
                session
                    .apps("deployments")
                    .post::<Value>(client, &new)
                    .await
                    .map_err(words)?;
            }
        }
        (_, Some(_), Some(_)) => {}
    }
    for own in scalers(client, namespace, "Rollout", name)
        .await
        .map_err(words)?
    {
        if step(format!("retarget {own}"))? {
            own.retarget(client, ["apps/v1", "Deployment", name])
                .await
                .map_err(words)?;
        }
    }
    if let Some(rollout) = rollout.filter(|own| own["metadata"]["deletionTimestamp"].is_null()) {
        // The Services are noted first, since the Rollout that names them is about to go.
        let services = typed::<RolloutSpec>(&rollout["spec"])?
            .claims()
            .services
            .join(",");
        if step(format!("delete rollout/{name}, and nothing that it made"))? {
            session
                .patch(
                    url.clone(),
                    Patch::Merge,
                    &json!({"metadata": {"annotations": {format!("{RELEASING}-services"): services}}}),
                )
                .await?;
            let options = json!({"propagationPolicy": "Orphan", "preconditions": {"uid": rollout["metadata"]["uid"]}});
            own_url
                .clone()
                .delete_with(client, &options)
                .await
                .map_err(words)?;
        }
    }
    if !step(format!(
        "let the Rollout's Services select every revision, and resume deployment/{name}"
    ))? {
        return Ok(true);
    }
    session
        .until("the Rollout to go", async || {
            Ok(session.get(own_url.clone()).await?.is_none())
        })
        .await?;
    let deployment = session
        .get(url.clone())
        .await?
        .context("the Deployment has been deleted")?;
    session
        .until("the Deployment to take the ReplicaSets", async || {
            Ok(!session.replica_sets(&deployment).await?.is_empty())
        })
        .await?;
    // A Rollout that adopts them later must not take these for the present.
    let forgotten = json!({"metadata": {"annotations": Value::from_iter(RECORD.map(|key| (key, Value::Null)))}});
    for replica_set in session.replica_sets(&deployment).await? {
        session
            .patch(
                session
                    .apps("replicasets")
                    .join(replica_set["metadata"]["name"].text()),
                Patch::Merge,
                &forgotten,
            )
            .await?;
    }
    let noted = format!("{RELEASING}-services");
    for service in deployment["metadata"]["annotations"][&noted]
        .text()
        .split(',')
        .filter(|own| !own.is_empty())
    {
        let patch = json!({"spec": {"selector": {windlass_api::workload::TEMPLATE_HASH: null}}});
        session
            .patch(
                Url::new("v1", "services", namespace).join(service),
                Patch::Merge,
                &patch,
            )
            .await?;
    }
    let patch = json!({"metadata": {"annotations": {RELEASING: null, noted: null}}, "spec": {"paused": stays_paused}});
    session.patch(url, Patch::Merge, &patch).await?;
    say(&format!("deployment/{name} has the pods"))?;
    Ok(true)
}
