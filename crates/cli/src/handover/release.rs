//! `release`: creates a paused Deployment, deletes the Rollout without its ReplicaSets, and resumes
//! the Deployment once it has taken them.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use windlass_api::{
    decode::typed,
    json::Lenient,
    resources,
    v1alpha1::{RECORD, RolloutSpec},
    workload::TEMPLATE_HASH,
};
use windlass_client::{
    handover::scalers,
    rest::{Patch, Url},
};

use super::{Args, RELEASING, counterpart};
use crate::{
    conditions,
    session::{Session, name_in},
    terminal::say,
};

/// This annotation on the Deployment lists the Rollout's Services, for when the Rollout is gone.
const RELEASING_SERVICES: &str = "windlass.dev/releasing-services";

struct Release<'a> {
    session: &'a Session,
    name: &'a str,
    is_dry_run: bool,
}

pub async fn release(args: &Args, session: &Session) -> anyhow::Result<bool> {
    let name = name_in(&args.target, "rollout")?;
    let release = Release {
        session,
        name,
        is_dry_run: args.dry_run,
    };
    let rollout = session.get(release.rollout_url()).await?;
    let deployment = session.get(release.deployment_url()).await?;

    let stays_paused = match (&rollout, &deployment) {
        (Some(rollout), None) => {
            let is_paused = rollout["spec"]["paused"] == true;
            release.create_deployment(rollout, is_paused).await?;
            is_paused
        }
        // An earlier run was interrupted.
        (_, Some(deployment)) if let Some(mark) = releasing_mark(deployment) => mark == "paused",
        (None, Some(_)) => {
            say(&format!("deployment/{name} has the pods"))?;
            return Ok(true);
        }
        (Some(_), Some(_)) => bail!("the Deployment {name:?} exists already; delete it first"),
        (None, None) => bail!(
            "there is no Rollout {name:?} in the namespace {:?}",
            session.namespace
        ),
    };

    release.retarget_scalers().await?;
    if let Some(rollout) = &rollout
        && rollout["metadata"]["deletionTimestamp"].is_null()
    {
        release.delete_rollout(rollout).await?;
    }
    release.finish(stays_paused).await?;
    Ok(true)
}

fn releasing_mark(deployment: &Value) -> Option<&str> {
    deployment["metadata"]["annotations"][RELEASING].as_str()
}

impl Release<'_> {
    fn rollout_url(&self) -> Url {
        self.session.rollouts().join(self.name)
    }

    fn deployment_url(&self) -> Url {
        self.session.apps("deployments").join(self.name)
    }

    async fn create_deployment(&self, rollout: &Value, stays_paused: bool) -> anyhow::Result<()> {
        let is_current =
            rollout["status"]["observedGeneration"] == rollout["metadata"]["generation"];
        ensure!(
            is_current && conditions::is_true(rollout, "Ready"),
            "the Rollout is not Ready, and a Deployment would move its pods on; \
             finish or undo the update first"
        );

        say(&format!("create deployment/{}, paused", self.name))?;
        if self.is_dry_run {
            return Ok(());
        }

        let mut deployment = counterpart(rollout, "apps/v1", "Deployment");
        let mark = if stays_paused { "paused" } else { "running" };
        *deployment["metadata"].slot("annotations").slot(RELEASING) = mark.into();
        deployment["spec"]["paused"] = true.into();

        let deployments = self.session.apps("deployments");
        deployments
            .post::<Value>(&self.session.client, &deployment)
            .await?;
        Ok(())
    }

    async fn retarget_scalers(&self) -> anyhow::Result<()> {
        let Session { client, namespace } = self.session;
        let scalers = scalers(client, namespace, "Rollout", self.name).await?;

        for scaler in scalers {
            say(&format!("retarget {scaler}"))?;
            if !self.is_dry_run {
                let target = ["apps/v1", "Deployment", self.name];
                scaler.retarget(client, target).await?;
            }
        }
        Ok(())
    }

    async fn delete_rollout(&self, rollout: &Value) -> anyhow::Result<()> {
        let spec: RolloutSpec = typed(&rollout["spec"])?;
        say(&format!(
            "delete rollout/{}, and nothing that it made",
            self.name
        ))?;
        if self.is_dry_run {
            return Ok(());
        }

        // The Services are noted first, since the Rollout that names them is about to go.
        let services = spec.claims().services.join(",");
        let patch = json!({"metadata": {"annotations": {RELEASING_SERVICES: services}}});
        self.merge(self.deployment_url(), &patch).await?;

        let options = json!({
            "propagationPolicy": "Orphan",
            "preconditions": {"uid": rollout["metadata"]["uid"]},
        });
        self.rollout_url()
            .delete_with(&self.session.client, &options)
            .await?;
        Ok(())
    }

    async fn finish(&self, stays_paused: bool) -> anyhow::Result<()> {
        let name = self.name;
        say(&format!(
            "let the Rollout's Services select every revision, and resume deployment/{name}"
        ))?;
        if self.is_dry_run {
            return Ok(());
        }

        let deployment = self.wait_for_takeover().await?;
        self.clear_records(&deployment).await?;
        self.unpin_services(&deployment).await?;

        let patch = json!({
            "metadata": {"annotations": {RELEASING: null, RELEASING_SERVICES: null}},
            "spec": {"paused": stays_paused},
        });
        self.merge(self.deployment_url(), &patch).await?;
        say(&format!("deployment/{name} has the pods"))?;
        Ok(())
    }

    /// Returns the Deployment.
    async fn wait_for_takeover(&self) -> anyhow::Result<Value> {
        let session = self.session;
        let is_gone = async || Ok(session.get(self.rollout_url()).await?.is_none());
        session.wait_for("the Rollout to go", is_gone).await?;

        let deployment = session.get(self.deployment_url()).await?;
        let deployment = deployment.context("the Deployment has been deleted")?;
        let has_taken = async || Ok(!session.replica_sets(&deployment).await?.is_empty());
        session
            .wait_for("the Deployment to take the ReplicaSets", has_taken)
            .await?;
        Ok(deployment)
    }

    /// A Rollout that adopts the ReplicaSets later must not take their old records for current.
    async fn clear_records(&self, deployment: &Value) -> anyhow::Result<()> {
        let removals = Value::from_iter(RECORD.map(|key| (key, Value::Null)));
        let patch = json!({"metadata": {"annotations": removals}});

        for replica_set in self.session.replica_sets(deployment).await? {
            let name = replica_set["metadata"]["name"].text();
            self.merge(self.session.apps("replicasets").join(name), &patch)
                .await?;
        }
        Ok(())
    }

    async fn unpin_services(&self, deployment: &Value) -> anyhow::Result<()> {
        let services = deployment["metadata"]["annotations"][RELEASING_SERVICES].text();
        let patch = json!({"spec": {"selector": {TEMPLATE_HASH: null}}});

        for name in services.split(',').filter(|name| !name.is_empty()) {
            let url = Url::within(resources::SERVICES, &self.session.namespace).join(name);
            self.merge(url, &patch).await?;
        }
        Ok(())
    }

    async fn merge(&self, url: Url, patch: &Value) -> anyhow::Result<()> {
        self.session.patch(url, Patch::Merge, patch).await
    }
}
