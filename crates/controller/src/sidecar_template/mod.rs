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
use windlass_admission::{PODS_DENIED, Template};
use windlass_api::{
    API_VERSION,
    condition::whole_seconds,
    json::{Lenient, controller_of},
    v1alpha1::{SidecarRestart, SidecarTemplateStatus, SidecarUpdate},
    workload::{WORKLOADS, Workload},
};
use windlass_service::{
    audit,
    client::{describe, refusal},
    rest::{Patch, Url},
    status::Update,
    watch::{Key, LIVE_PODS, Watch, resource, together},
};

use self::{
    pods::{Census, Injected, Owner},
    troubles::Troubles,
    workload::Health,
};
use crate::{
    context::{Context, Failed, lock},
    reconciler::{self, Reconciler, Requeue, Trigger},
};

const UPDATED: &str = "Updated";
/// How often a restart that is under way is looked at.
const PACE: Duration = Duration::from_secs(1);
/// Pods come and go all the time. After counting them we rest this many times as long, and at least a quarter of `PACE`.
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
    reason: &'static str,
    message: String,
}

impl Progress {
    fn waiting(restart: SidecarRestart) -> Self {
        Self {
            message: format!("waiting for {restart}"),
            restarting: Some(restart),
            reason: "Restarting",
        }
    }

    fn idle(reason: &'static str, message: impl Into<String>) -> Self {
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
        Watch::new(&context.client, resource("v1", "Pod", "pods")).fields(LIVE_PODS),
    )]);
    let sidecars = Arc::new(Sidecars {
        context,
        pods: Mutex::default(),
    });
    let (cache, gate) = (Arc::clone(&sidecars), loaded.clone());
    let triggers = batches.flat_map(move |batch| {
        let mut pods = lock(&cache.pods);
        let concerned: BTreeSet<Key> = batch
            .changes
            .into_iter()
            .flat_map(|((), key, pod)| pods.store(key, pod))
            .collect();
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
    Url::new(&kind.api_version(), kind.resource, namespace).join(name)
}

impl Reconciler for Sidecars {
    type View = Value;
    const NAMES: (&str, &str, &str) = ("sidecartemplate", "SidecarTemplate", "sidecartemplates");

    fn context(&self) -> &Context {
        &self.context
    }

    async fn reconcile(&self, name: &Key, object: &Value) -> Result<Requeue, Failed> {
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
        let requeue = match progress.reason {
            "Restarting" => Some(PACE),
            "Halted" | "Skipped" => Some(RECHECK),
            _ => None,
        };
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
        let update = update.conditions(|all, at| {
            all.set(
                at,
                UPDATED,
                progress.reason == "AllCurrent",
                progress.reason,
                progress.message,
            )
        });
        update
            .write(
                &self.context.client,
                &resource(API_VERSION, Self::NAMES.1, Self::NAMES.2),
            )
            .await?;
        tokio::time::sleep(rest).await;
        Ok(requeue)
    }
}

impl Sidecars {
    /// A workload is named in the status before it is touched, so a crash cannot lead to two at once.
    async fn advance(
        &self,
        status: &SidecarTemplateStatus,
        template: &Template,
        census: &Census,
        lagging: &mut Vec<SidecarRestart>,
    ) -> Result<Progress, Failed> {
        let revision = &template.revision;
        let restarts = template.spec.update == SidecarUpdate::Restart;
        let is_in_effect = status.revision == *revision;
        let anew = |restart: &SidecarRestart| SidecarRestart {
            revision: revision.clone(),
            since: whole_seconds(Timestamp::now()),
            retry: true,
            ..restart.clone()
        };

        for restart in status.lagging.iter().filter(|_| restarts) {
            let live = self.read(restart).await?;
            lagging.extend(
                live.filter(|(_, live)| workload::health(live) != Health::Healthy)
                    .map(|_| restart.clone()),
            );
        }
        if let Some(restart) = status.restarting.as_ref().filter(|_| restarts) {
            // The template has changed meanwhile, perhaps to mend this very workload; so it goes first.
            if restart.revision != *revision {
                return Ok(Progress::waiting(if is_in_effect {
                    anew(restart)
                } else {
                    restart.clone()
                }));
            }
            match self.restart(restart, template).await? {
                Ok(Health::Healthy) => {}
                Ok(Health::Rolling)
                    if Timestamp::now().duration_since(restart.since) < workload::DEADLINE =>
                {
                    return Ok(Progress::waiting(restart.clone()));
                }
                Ok(_) => lagging.push(restart.clone()),
                Err(why) => return Ok(Progress::idle("Skipped", why)),
            }
        }
        if let Some(outdated) = lagging
            .extract_if(.., |restart| is_in_effect && restart.revision != *revision)
            .next()
        {
            return Ok(Progress::waiting(anew(&outdated)));
        }

        if census.counts.stale == 0 && lagging.is_empty() {
            return Ok(Progress::idle("AllCurrent", ""));
        }
        if !restarts {
            return Ok(Progress::idle(
                "Manual",
                "stale pods keep their sidecar until they are replaced; see spec.update",
            ));
        }
        if !is_in_effect {
            return Ok(Progress::idle(
                "NotInEffect",
                "the webhook does not inject this revision yet",
            ));
        }

        // Namespaces take turns, so that one which always has another workload keeps nobody waiting.
        let witnesses =
            troubles::witnesses(status.witnesses.as_ref(), revision, None).unwrap_or_default();
        let troubles = Troubles::of(census, lagging, &witnesses.namespaces);
        let last = status
            .restarting
            .as_ref()
            .map(|restart| troubles::rank(&restart.namespace, revision));
        let mut owners = Vec::from_iter(
            census
                .stale_owners
                .iter()
                .filter(|owner| !troubles.holds(&owner.namespace)),
        );
        owners.sort_by_cached_key(|owner| {
            let rank = troubles::rank(&owner.namespace, revision);
            (Some(rank) <= last, rank)
        });

        let progress = self.choose(template, &owners).await?;
        let halt = troubles.message().filter(|_| progress.restarting.is_none());
        Ok(halt.map_or(progress, |message| Progress::idle("Halted", message)))
    }

    async fn read(&self, restart: &SidecarRestart) -> Result<Option<(Url, Value)>, Failed> {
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

    /// Restarts a workload unless that has been done. Returns how it stands, or why it may not be changed.
    async fn restart(
        &self,
        restart: &SidecarRestart,
        template: &Template,
    ) -> Result<Result<Health, String>, Failed> {
        let Some((url, live)) = self.read(restart).await? else {
            return Ok(Ok(Health::Healthy));
        };
        let Some(patch) = workload::restart_patch(&live, template, restart.since) else {
            return Ok(Ok(workload::health(&live)));
        };

        match url
            .patch::<IgnoredAny>(&self.context.client, Patch::Merge, &patch)
            .await
        {
            Err(error) if matches!(refusal(&error), Some(400 | 403 | 422)) => {
                return Ok(Err(format!(
                    "{restart} may not be changed: {}",
                    describe(&error)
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
        Ok(Ok(Health::Rolling))
    }

    async fn choose(&self, template: &Template, owners: &[&Owner]) -> Result<Progress, Failed> {
        let mut skipped = None;
        for owner in owners
            .iter()
            .filter(|own| !self.context.is_exempt(&own.namespace))
        {
            let Some((kind, live)) = self.workload_of(owner).await? else {
                continue;
            };
            let (namespace, name, since) = (
                owner.namespace.clone(),
                live["metadata"]["name"].text().to_owned(),
                whole_seconds(Timestamp::now()),
            );
            let restart = SidecarRestart {
                kind: kind.kind.to_owned(),
                namespace,
                name,
                revision: template.revision.clone(),
                since,
                retry: false,
            };
            let why = match workload::obstacle(&live, template) {
                Some(why) => why,
                None => {
                    let patch = workload::restart_patch(&live, template, since).unwrap_or_default();
                    match url_of(kind, &restart.namespace, &restart.name)
                        .rehearse(&self.context.client, &patch)
                        .await?
                    {
                        None => "may not be changed, by the API server's answer",
                        Some(warnings) if warnings.iter().any(|own| own.contains(PODS_DENIED)) => {
                            "breaks a policy, and would not get its pods back"
                        }
                        Some(_) => return Ok(Progress::waiting(restart)),
                    }
                }
            };
            skipped.get_or_insert(format!("{restart} {why}"));
        }
        Ok(Progress::idle(
            "Skipped",
            skipped.unwrap_or_else(|| {
                "the stale pods belong to no workload that can be restarted".to_owned()
            }),
        ))
    }

    /// Follows a ReplicaSet up to its own controller.
    async fn workload_of(
        &self,
        owner: &Owner,
    ) -> Result<Option<(&'static Workload, Value)>, Failed> {
        let mut reference = json!({"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid});
        for _ in 0..2 {
            let Some(kind) =
                Workload::of(&reference).filter(|own| own.group == "apps" || own.kind == "Rollout")
            else {
                break;
            };
            let live = url_of(kind, &owner.namespace, reference["name"].text())
                .get::<Value>(&self.context.client)
                .await;
            // An ownerReference may hold a name that no object can have.
            let live = live.or_else(|error| {
                if refusal(&error) == Some(400) {
                    Ok(None)
                } else {
                    Err(error)
                }
            })?;
            let Some(live) = live.filter(|own| own["metadata"]["uid"] == reference["uid"]) else {
                break;
            };
            if kind.kind != "ReplicaSet" {
                return Ok(Some((kind, live)));
            }
            reference = controller_of(&live).cloned().unwrap_or_default();
        }
        Ok(None)
    }
}
