//! `adopt`: creates a Rollout that names a Deployment, and waits while the controller takes over.

use anyhow::{bail, ensure};
use serde_json::{Value, json};
use windlass_api::{API_VERSION, json::Lenient};
use windlass_client::handover::scalers;

use super::{Args, counterpart};
use crate::{
    conditions,
    session::{Session, name_in},
    terminal::{say, warn},
};

pub async fn adopt(args: &Args, session: &Session) -> anyhow::Result<bool> {
    let name = name_in(&args.target, "deployment")?;
    let deployment = session.get(session.apps("deployments").join(name)).await?;
    let rollout = session.get(session.rollouts().join(name)).await?;

    match (&rollout, &deployment) {
        (Some(rollout), _) => ensure!(
            rollout["spec"]["adopt"]["deployment"] == name,
            "the Rollout {name:?} exists already; set its spec.adopt.deployment instead"
        ),
        (None, Some(deployment)) => create_rollout(session, name, deployment, args.dry_run).await?,
        (None, None) => bail!(
            "there is no Deployment {name:?} in the namespace {:?}",
            session.namespace
        ),
    }
    if let Some(deployment) = &deployment {
        say_controller_steps(session, name, deployment).await?;
    }

    if !args.dry_run {
        let is_done = async || has_taken_over(&session.rollout(name).await?);
        session
            .wait_for("the controller to take over", is_done)
            .await?;
        say(&format!("rollout/{name} has the pods"))?;
    }
    Ok(true)
}

async fn create_rollout(
    session: &Session,
    name: &str,
    deployment: &Value,
    is_dry_run: bool,
) -> anyhow::Result<()> {
    let mut rollout = counterpart(deployment, API_VERSION, "Rollout");
    rollout["spec"]["adopt"] = json!({"deployment": name});

    let labels = &rollout["metadata"]["labels"];
    if labels.get("app.kubernetes.io/instance").is_some() {
        warn(
            "the Rollout keeps the label app.kubernetes.io/instance; \
             if Argo CD tracks by it, stop pruning until the Rollout is in Git",
        );
    }

    say(&format!("create rollout/{name}"))?;
    let mut url = session.rollouts();
    if is_dry_run {
        url = url.query("dryRun", "All");
    }
    url.post::<Value>(&session.client, &rollout).await?;
    Ok(())
}

async fn say_controller_steps(
    session: &Session,
    name: &str,
    deployment: &Value,
) -> anyhow::Result<()> {
    say(&format!("pause deployment/{name}"))?;
    for replica_set in session.replica_sets(deployment).await? {
        say(&format!(
            "hand over replicaset/{}, with {} pods",
            replica_set["metadata"]["name"].text(),
            replica_set["spec"]["replicas"]
        ))?;
    }

    let scalers = scalers(&session.client, &session.namespace, "Deployment", name).await?;
    for scaler in scalers {
        say(&format!("retarget {scaler}"))?;
    }

    say(&format!(
        "delete deployment/{name}, and nothing that it made"
    ))?;
    Ok(())
}

/// Fails if the controller says that it cannot take over.
fn has_taken_over(rollout: &Value) -> anyhow::Result<bool> {
    for condition in conditions::all(rollout) {
        if condition["reason"] == "CannotAdopt" || condition["type"] == "DeploymentConflict" {
            bail!("{}", condition["message"].text());
        }
    }
    Ok(conditions::find(rollout, "Available").is_some())
}
