//! `release`: creates a paused Deployment, deletes the Rollout without its ReplicaSets, and resumes
//! the Deployment once it has taken them.

mod plan;

use anyhow::{Context, ensure};
use backon::Retryable;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources, v1alpha1::RECORD, workload::TEMPLATE_HASH};
use windlass_client::{
    handover::scalers,
    rest::{Patch, Url},
};

use self::plan::{Observed, Step};
use super::{Args, RELEASING};
use crate::{
    reference::name_in,
    session::{Session, UNTIL_DONE, within_timeout},
    terminal::say,
};

/// This annotation on the Deployment lists the Rollout's Services, for when the Rollout is gone.
const RELEASING_SERVICES: &str = "windlass.dev/releasing-services";

/// The Deployment has no ReplicaSet so far.
#[derive(Debug, thiserror::Error)]
#[error("the Deployment has not taken the ReplicaSets yet")]
struct NotYet;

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
    let observed = Observed {
        namespace: &session.namespace,
        name,
        rollout: session.get(release.rollout_url()).await?,
        deployment: session.get(release.deployment_url()).await?,
    };

    let steps = plan::steps(&observed)?;
    for step in &steps {
        release.take(step).await?;
    }

    if steps.is_empty() || !args.dry_run {
        say(&format!("deployment/{name} has the pods"))?;
    }
    Ok(true)
}

impl Release<'_> {
    fn rollout_url(&self) -> Url {
        self.session.rollouts().join(self.name)
    }

    fn deployment_url(&self) -> Url {
        self.session
            .collection(resources::DEPLOYMENTS)
            .join(self.name)
    }

    async fn take(&self, step: &Step) -> anyhow::Result<()> {
        match step {
            Step::CreateDeployment(deployment) => self.create_deployment(deployment).await,
            Step::RetargetScalers => self.retarget_scalers().await,
            Step::DeleteRollout { uid, services } => self.delete_rollout(uid, services).await,
            Step::Finish { stays_paused } => self.finish(*stays_paused).await,
        }
    }

    /// In a dry run too, the API server is asked whether it would take the Deployment.
    async fn create_deployment(&self, deployment: &Value) -> anyhow::Result<()> {
        say(&format!("create deployment/{}, paused", self.name))?;

        let mut url = self.session.collection(resources::DEPLOYMENTS);
        if self.is_dry_run {
            url = url.query("dryRun", "All");
        }
        url.post::<Value>(&self.session.client, deployment).await?;
        Ok(())
    }

    async fn retarget_scalers(&self) -> anyhow::Result<()> {
        let Session { client, namespace } = self.session;

        for scaler in scalers(client, namespace, resources::ROLLOUTS, self.name).await? {
            say(&format!("retarget {scaler}"))?;
            if !self.is_dry_run {
                scaler
                    .retarget(client, resources::DEPLOYMENTS, self.name)
                    .await?;
            }
        }
        Ok(())
    }

    async fn delete_rollout(&self, uid: &str, services: &str) -> anyhow::Result<()> {
        let name = self.name;
        say(&format!("delete rollout/{name}, and nothing that it made"))?;
        if self.is_dry_run {
            return Ok(());
        }

        // The Services are noted first, since the Rollout that names them is about to go.
        let patch = json!({"metadata": {"annotations": {RELEASING_SERVICES: services}}});
        self.merge(self.deployment_url(), &patch).await?;

        let options = json!({
            "propagationPolicy": "Orphan",
            "preconditions": {"uid": uid},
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
        self.merge(self.deployment_url(), &patch).await
    }

    /// Returns the Deployment.
    async fn wait_for_takeover(&self) -> anyhow::Result<Value> {
        let session = self.session;
        session
            .wait_for_rollout(self.name, "the Rollout to go", Value::is_null)
            .await?;

        let deployment = session.get(self.deployment_url()).await?;
        let deployment = deployment.context("the Deployment has been deleted")?;

        // This waits for any one of a list of objects, and `kube::runtime::wait` watches just one.
        let check = || async {
            ensure!(!session.replica_sets(&deployment).await?.is_empty(), NotYet);
            Ok(())
        };
        let taken = check.retry(UNTIL_DONE).when(anyhow::Error::is::<NotYet>);
        within_timeout("the Deployment to take the ReplicaSets", taken).await?;
        Ok(deployment)
    }

    /// A Rollout that adopts the ReplicaSets later must not take their old records for current.
    async fn clear_records(&self, deployment: &Value) -> anyhow::Result<()> {
        let removals = Value::from_iter(RECORD.map(|key| (key, Value::Null)));
        let patch = json!({"metadata": {"annotations": removals}});

        for replica_set in self.session.replica_sets(deployment).await? {
            let name = replica_set["metadata"]["name"].text();
            self.merge(
                self.session.collection(resources::REPLICA_SETS).join(name),
                &patch,
            )
            .await?;
        }
        Ok(())
    }

    async fn unpin_services(&self, deployment: &Value) -> anyhow::Result<()> {
        let services = deployment["metadata"]["annotations"][RELEASING_SERVICES].text();
        let patch = json!({"spec": {"selector": {TEMPLATE_HASH: null}}});

        for name in services.split(',').filter(|name| !name.is_empty()) {
            let url = self.session.collection(resources::SERVICES).join(name);
            self.merge(url, &patch).await?;
        }
        Ok(())
    }

    async fn merge(&self, url: Url, patch: &Value) -> anyhow::Result<()> {
        self.session.patch(url, Patch::Merge, patch).await
    }
}
