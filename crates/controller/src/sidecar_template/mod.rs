//! Counts the pods that have each SidecarTemplate, and with `update: Restart` rolls the stale ones.

mod pods;
mod troubles;
mod workload;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_admission::{Template, wire::PODS_DENIED_WARNING};
use windlass_api::{
    condition::whole_seconds,
    json::{Lenient, controller_of},
    resources,
    v1alpha1::{SidecarRestart, SidecarTemplateStatus, SidecarUpdate},
    workload::{WORKLOADS, Workload},
};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
    status::Update,
    watch::{Key, LIVE_PODS, Watch, together},
};
use windlass_server::audit;

use self::{
    pods::{Census, Injected, Owner},
    troubles::Troubles,
    workload::Health,
};
use crate::{
    context::{Context, lock},
    reconciler::{self, Reconciler, Requeue, Trigger},
};

const UPDATED: &str = "Updated";
/// How often a restart that is under way is looked at.
const PACE: Duration = Duration::from_secs(1);
/// Pods come and go all the time. After counting them we rest this many times as long, and at least
/// a quarter of `PACE`.
const REST: u32 = 50;
/// How often workloads that could not be restarted are looked at again.
const RECHECK: Duration = Duration::from_secs(30);

struct Sidecars {
    context: Context,
    pods: Mutex<Injected>,
}

/// What the template's status should say of its restarts.
struct Progress {
    restarting: Option<SidecarRestart>,
    reason: Reason,
    message: String,
}

/// The reason of the `Updated` condition.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    AllCurrent,
    Manual,
    NotInEffect,
    Restarting,
    Skipped,
    Halted,
}

impl Reason {
    fn as_str(self) -> &'static str {
        match self {
            Self::AllCurrent => "AllCurrent",
            Self::Manual => "Manual",
            Self::NotInEffect => "NotInEffect",
            Self::Restarting => "Restarting",
            Self::Skipped => "Skipped",
            Self::Halted => "Halted",
        }
    }

    fn requeue(self) -> Requeue {
        match self {
            Self::Restarting => Some(PACE),
            Self::Skipped | Self::Halted => Some(RECHECK),
            Self::AllCurrent | Self::Manual | Self::NotInEffect => None,
        }
    }
}

/// How a workload stands after an attempt to restart it.
enum Attempt {
    Made(Health),
    /// The API server does not let us change the workload, for this reason.
    Refused(String),
}

impl Progress {
    fn waiting(restart: SidecarRestart) -> Self {
        Self {
            message: format!("waiting for {restart}"),
            restarting: Some(restart),
            reason: Reason::Restarting,
        }
    }

    fn idle(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            restarting: None,
            reason,
            message: message.into(),
        }
    }
}

pub fn start(context: Context) -> impl Future<Output = ()> + Send {
    let loaded = context.health.gate("injected pods");
    let batches = together([(
        (),
        Watch::new(&context.client, resources::PODS).fields(LIVE_PODS),
    )]);
    let sidecars = Arc::new(Sidecars {
        context,
        pods: Mutex::default(),
    });

    let cache = Arc::clone(&sidecars);
    let gate = loaded.clone();
    let triggers = batches.flat_map(move |batch| {
        let mut pods = lock(&cache.pods);
        let mut concerned = BTreeSet::new();
        for ((), key, pod) in batch.changes {
            concerned.extend(pods.store(key, pod));
        }

        let is_first = batch.is_loaded && !gate.is_open();
        if is_first {
            gate.open();
        }
        stream::iter(
            concerned
                .into_iter()
                .map(Trigger::One)
                .chain(is_first.then_some(Trigger::All)),
        )
    });
    reconciler::start(sidecars, triggers, loaded)
}

fn url_of(kind: &Workload, namespace: &str, name: &str) -> Url {
    Url::discovered(&kind.api_version(), kind.resource, namespace).join(name)
}

/// The same workload's restart, begun anew for a later revision.
fn retry(restart: &SidecarRestart, revision: &str) -> SidecarRestart {
    SidecarRestart {
        revision: revision.to_owned(),
        since: whole_seconds(Timestamp::now()),
        retry: true,
        ..restart.clone()
    }
}

impl Reconciler for Sidecars {
    type View = Value;
    const NAME: &str = "sidecartemplate";
    const KIND: &str = "SidecarTemplate";
    const PLURAL: &str = "sidecartemplates";

    fn context(&self) -> &Context {
        &self.context
    }

    async fn reconcile(&self, name: &Key, object: &Value) -> ApiResult<Requeue> {
        // The webhook reports a broken template, which has no revision to compare with.
        let Ok(template) = Template::compile(object) else {
            return Ok(None);
        };

        let began = std::time::Instant::now();
        let census = lock(&self.pods).census(name, &template.revision);
        let rest = (began.elapsed() * REST).max(PACE / 4);

        let status = serde_json::from_value(object["status"].clone()).unwrap_or_default();
        let mut lagging = Vec::new();
        let progress = self
            .advance(&status, &template, &census, &mut lagging)
            .await?;
        let requeue = progress.reason.requeue();

        let witnesses = troubles::witnesses(
            status.witnesses.as_ref(),
            &template.revision,
            progress.restarting.as_ref(),
        );
        let update = Update::of(object)
            .field("witnesses", witnesses)
            .field("pods", &census.counts)
            .field("restarting", &progress.restarting)
            .field("lagging", (!lagging.is_empty()).then_some(&lagging));
        let update = update.conditions(|conditions, at| {
            let Progress {
                reason, message, ..
            } = progress;
            let is_updated = reason == Reason::AllCurrent;
            conditions.set(at, UPDATED, is_updated, reason.as_str(), message);
        });
        update.write(&self.context.client, Self::resource()).await?;

        tokio::time::sleep(rest).await;
        Ok(requeue)
    }
}

impl Sidecars {
    /// A workload is named in the status before it is touched, so a crash cannot lead to two at
    /// once.
    async fn advance(
        &self,
        status: &SidecarTemplateStatus,
        template: &Template,
        census: &Census,
        lagging: &mut Vec<SidecarRestart>,
    ) -> ApiResult<Progress> {
        let may_restart = template.spec.update == SidecarUpdate::Restart;
        if may_restart
            && let Some(progress) = self.follow_restarts(status, template, lagging).await?
        {
            return Ok(progress);
        }

        if census.counts.stale == 0 && lagging.is_empty() {
            return Ok(Progress::idle(Reason::AllCurrent, ""));
        }
        if !may_restart {
            return Ok(Progress::idle(
                Reason::Manual,
                "stale pods keep their sidecar until they are replaced; see spec.update",
            ));
        }
        if status.revision != template.revision {
            return Ok(Progress::idle(
                Reason::NotInEffect,
                "the webhook does not inject this revision yet",
            ));
        }

        self.begin_next(status, template, census, lagging).await
    }

    /// Follows the restarts that the status names, and adds those that lag to `lagging`. Returns
    /// `None` if another workload may have its turn.
    async fn follow_restarts(
        &self,
        status: &SidecarTemplateStatus,
        template: &Template,
        lagging: &mut Vec<SidecarRestart>,
    ) -> ApiResult<Option<Progress>> {
        let revision = &template.revision;
        let is_in_effect = status.revision == *revision;

        for restart in &status.lagging {
            if let Some((_, live)) = self.read(restart).await?
                && workload::health(&live) != Health::Healthy
            {
                lagging.push(restart.clone());
            }
        }

        if let Some(restart) = &status.restarting {
            // The template has changed meanwhile, perhaps to mend this very workload, which
            // therefore goes first.
            if restart.revision != *revision {
                let next = if is_in_effect {
                    retry(restart, revision)
                } else {
                    restart.clone()
                };
                return Ok(Some(Progress::waiting(next)));
            }

            let attempt = self.restart(restart, template).await?;
            let has_time = Timestamp::now().duration_since(restart.since) < workload::DEADLINE;
            match attempt {
                Attempt::Made(Health::Healthy) => {}
                Attempt::Made(Health::Rolling) if has_time => {
                    return Ok(Some(Progress::waiting(restart.clone())));
                }
                Attempt::Made(_) => lagging.push(restart.clone()),
                Attempt::Refused(why) => return Ok(Some(Progress::idle(Reason::Skipped, why))),
            }
        }

        let outdated = lagging
            .iter()
            .position(|restart| restart.revision != *revision);
        if is_in_effect && let Some(index) = outdated {
            let next = retry(&lagging.remove(index), revision);
            return Ok(Some(Progress::waiting(next)));
        }
        Ok(None)
    }

    async fn begin_next(
        &self,
        status: &SidecarTemplateStatus,
        template: &Template,
        census: &Census,
        lagging: &[SidecarRestart],
    ) -> ApiResult<Progress> {
        let revision = &template.revision;
        let witnesses =
            troubles::witnesses(status.witnesses.as_ref(), revision, None).unwrap_or_default();
        let troubles = Troubles::of(census, lagging, &witnesses.namespaces);
        let mut owners: Vec<&Owner> = census
            .stale_owners
            .iter()
            .filter(|owner| !troubles.holds(&owner.namespace))
            .collect();

        // Namespaces take turns, so that one which always has another workload keeps nobody
        // waiting.
        let last_rank = status
            .restarting
            .as_ref()
            .map(|restart| troubles::rank(&restart.namespace, revision));
        owners.sort_by_cached_key(|owner| {
            let rank = troubles::rank(&owner.namespace, revision);
            let has_had_turn = Some(rank) <= last_rank;
            (has_had_turn, rank)
        });

        let progress = self.choose(template, &owners).await?;
        if progress.restarting.is_none()
            && let Some(message) = troubles.message()
        {
            return Ok(Progress::idle(Reason::Halted, message));
        }
        Ok(progress)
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
    async fn restart(&self, restart: &SidecarRestart, template: &Template) -> ApiResult<Attempt> {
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
    async fn choose(&self, template: &Template, owners: &[&Owner]) -> ApiResult<Progress> {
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
                return Ok(Progress::waiting(restart));
            };
            first_skipped.get_or_insert(format!("{restart} {why}"));
        }

        let message = first_skipped.unwrap_or_else(|| {
            "the stale pods belong to no workload that can be restarted".to_owned()
        });
        Ok(Progress::idle(Reason::Skipped, message))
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
            "apiVersion": owner.api_version,
            "kind": owner.kind,
            "name": owner.name,
            "uid": owner.uid,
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
