//! `adopt`: creates a Rollout that names a Deployment, and waits while the controller takes over.

use anyhow::{bail, ensure};
use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources};
use windlass_client::handover::scalers;

use super::{Args, counterpart};
use crate::{
    conditions,
    reference::name_in,
    session::Session,
    terminal::{say, warn},
};

pub async fn adopt(args: &Args, session: &Session) -> anyhow::Result<bool> {
    let name = name_in(&args.target, "deployment")?;
    let deployment = session
        .get(session.collection(resources::DEPLOYMENTS).join(name))
        .await?;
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
        let has_ended = |rollout: &Value| {
            rollout.is_null()
                || obstacle(rollout).is_some()
                || conditions::find(rollout, "Available").is_some()
        };
        session
            .wait_for_rollout(name, "the controller to take over", has_ended)
            .await?;

        if let Some(message) = obstacle(&session.rollout(name).await?) {
            bail!("{message}");
        }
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
    let mut rollout = counterpart(deployment, resources::ROLLOUTS);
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

    let scalers = scalers(
        &session.client,
        &session.namespace,
        resources::DEPLOYMENTS,
        name,
    )
    .await?;
    for scaler in scalers {
        say(&format!("retarget {scaler}"))?;
    }

    say(&format!(
        "delete deployment/{name}, and nothing that it made"
    ))?;
    Ok(())
}

/// Why the controller cannot take over, if it says so.
fn obstacle(rollout: &Value) -> Option<&str> {
    let condition = conditions::all(rollout).iter().find(|condition| {
        condition["reason"] == "CannotAdopt" || condition["type"] == "DeploymentConflict"
    })?;
    Some(condition["message"].text())
}
