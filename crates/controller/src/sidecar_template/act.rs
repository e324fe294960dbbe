//! Reads and restarts workloads for a plan.

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_admission::{Template, wire::PODS_DENIED_WARNING};
use windlass_api::{
    condition::whole_seconds,
    json::{Lenient, controller_of},
    v1alpha1::SidecarRestart,
    workload::{WORKLOADS, Workload},
};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
};
use windlass_server::audit;

use super::{
    Sidecars,
    plan::{Attempt, Found},
    pods::Owner,
    workload::{self, Health},
};

fn url_of(kind: &Workload, namespace: &str, name: &str) -> Url {
    Url::discovered(&kind.api_version(), kind.resource, namespace).join(name)
}

impl Sidecars {
    /// A workload that is gone holds up nothing, and so counts as healthy.
    pub(super) async fn health_of(&self, restarts: &[SidecarRestart]) -> ApiResult<Vec<Health>> {
        let mut healths = Vec::new();
        for restart in restarts {
            healths.push(match self.read(restart).await? {
                Some((_, live)) => workload::health(&live),
                None => Health::Healthy,
            });
        }
        Ok(healths)
    }

    async fn read(&self, restart: &SidecarRestart) -> ApiResult<Option<(Url, Value)>> {
        let Some(kind) = WORKLOADS.iter().find(|kind| kind.kind == restart.kind) else {
            return Ok(None);
        };
        let url = url_of(kind, &restart.namespace, &restart.name);
        Ok(url
            .clone()
            .get(&self.context.client)
            .await?
            .map(|live| (url, live)))
    }

    /// Restarts a workload, unless that has been done.
    pub(super) async fn restart(
        &self,
        restart: &SidecarRestart,
        template: &Template,
    ) -> ApiResult<Attempt> {
        let Some((url, live)) = self.read(restart).await? else {
            return Ok(Attempt::Made(Health::Healthy));
        };
        let Some(patch) = workload::restart_patch(&live, template, restart.since) else {
            return Ok(Attempt::Made(workload::health(&live)));
        };

        match url
            .patch::<IgnoredAny>(&self.context.client, Patch::Merge, &patch)
            .await
        {
            Err(
                error @ (ApiError::BadRequest(_) | ApiError::Forbidden(_) | ApiError::Invalid(_)),
            ) => {
                return Ok(Attempt::Refused(format!(
                    "{restart} may not be changed: {error}"
                )));
            }
            outcome => outcome?,
        };

        audit::log(audit::Entry {
            decision: "Restarted",
            kind: &restart.kind,
            object: &format!("{}/{}", restart.namespace, restart.name),
            user: None,
            detail: &format!("for the SidecarTemplate {}", template.name),
        });
        Ok(Attempt::Made(Health::Rolling))
    }

    /// Picks the first of the owners' workloads that can be restarted.
    pub(super) async fn find_next(
        &self,
        template: &Template,
        owners: &[&Owner],
    ) -> ApiResult<Found> {
        let mut first_skipped = None;
        for owner in owners {
            if self.context.is_exempt(&owner.namespace) {
                continue;
            }
            let Some((kind, live)) = self.workload_of(owner).await? else {
                continue;
            };

            let restart = SidecarRestart {
                kind: kind.kind.to_owned(),
                namespace: owner.namespace.clone(),
                name: live["metadata"]["name"].text().to_owned(),
                revision: template.revision.clone(),
                since: whole_seconds(Timestamp::now()),
                retry: false,
            };
            let Some(why) = self.obstacle(kind, &live, template, &restart).await? else {
                return Ok(Found::Restartable(restart));
            };
            first_skipped.get_or_insert(format!("{restart} {why}"));
        }

        Ok(first_skipped.map_or(Found::NoWorkload, Found::Skipped))
    }

    /// Why a workload must be skipped, by its own state or else by a dry run of the restart.
    async fn obstacle(
        &self,
        kind: &Workload,
        live: &Value,
        template: &Template,
        restart: &SidecarRestart,
    ) -> ApiResult<Option<&'static str>> {
        if let Some(why) = workload::obstacle(live, template) {
            return Ok(Some(why));
        }

        let patch = workload::restart_patch(live, template, restart.since).unwrap_or_default();
        let url = url_of(kind, &restart.namespace, &restart.name);
        let Some(warnings) = url.rehearse(&self.context.client, &patch).await? else {
            return Ok(Some("may not be changed, by the API server's answer"));
        };
        if warnings
            .iter()
            .any(|warning| warning.contains(PODS_DENIED_WARNING))
        {
            return Ok(Some("breaks a policy, and would not get its pods back"));
        }
        Ok(None)
    }

    /// Follows a ReplicaSet up to its controller.
    async fn workload_of(&self, owner: &Owner) -> ApiResult<Option<(&'static Workload, Value)>> {
        let mut reference = json!({
            "apiVersion": owner.reference.api_version,
            "kind": owner.reference.kind,
            "name": owner.reference.name,
            "uid": owner.reference.uid,
        });

        for _ in 0..2 {
            let Some(kind) = Workload::of(&reference) else {
                break;
            };
            if kind.group != "apps" && kind.kind != "Rollout" {
                break;
            }

            let url = url_of(kind, &owner.namespace, reference["name"].text());
            let live = match url.get::<Value>(&self.context.client).await {
                Ok(Some(live)) if live["metadata"]["uid"] == reference["uid"] => live,
                Ok(_) => break,
                // An ownerReference may hold a name that no object can have.
                Err(ApiError::BadRequest(_)) => break,
                Err(error) => return Err(error),
            };
            if kind.kind != "ReplicaSet" {
                return Ok(Some((kind, live)));
            }
            reference = controller_of(&live).cloned().unwrap_or_default();
        }
        Ok(None)
    }
}
