//! Counts the pods that have each SidecarTemplate, and with `update: Restart` rolls the stale ones.

mod pods;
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
    v1alpha1::{SidecarRestart, SidecarUpdate},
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
        Self { message: format!("waiting for {restart}"), restarting: Some(restart), reason: "Restarting" }
    }

    fn idle(reason: &'static str, message: impl Into<String>) -> Self {
        Self { restarting: None, reason, message: message.into() }
    }
}

pub fn start(context: Context) -> impl Future<Output = ()> + Send {
    let loaded = context.health.gate("injected pods");
    let batches =
        together([((), Watch::new(&context.client, resource("v1", "Pod", "pods")).fields(LIVE_PODS))]);
    let sidecars = Arc::new(Sidecars { context, pods: Mutex::default() });
    let (cache, gate) = (Arc::clone(&sidecars), loaded.clone());
    let triggers = batches.flat_map(move |batch| {
        let mut pods = lock(&cache.pods);
        let concerned: BTreeSet<Key> =
            batch.changes.into_iter().flat_map(|((), key, pod)| pods.store(key, pod)).collect();
        let is_first = batch.is_loaded && !gate.is_open();
        if is_first {
            gate.open();
        }
        stream::iter(concerned.into_iter().map(Trigger::One).chain(is_first.then_some(Trigger::All)))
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
        let Ok(template) = Template::compile(object) else { return Ok(None) };
        let began = std::time::Instant::now();
        let census = lock(&self.pods).census(name, &template.revision);
        let rest = (began.elapsed() * REST).max(PACE / 4);
        let progress = self.advance(object, &template, &census).await?;
        let requeue = match progress.reason {
            "Restarting" => Some(PACE),
            "Halted" | "Skipped" => Some(RECHECK),
            _ => None,
        };
        let update =
            Update::of(object).field("pods", &census.counts).field("restarting", &progress.restarting);
        let update = update.conditions(|all, at| {
            all.set(at, UPDATED, progress.reason == "AllCurrent", progress.reason, progress.message)
        });
        update.write(&self.context.client, &resource(API_VERSION, Self::NAMES.1, Self::NAMES.2)).await?;
        tokio::time::sleep(rest).await;
        Ok(requeue)
    }
}

impl Sidecars {
    /// A workload is named in the status before it is touched, so a crash cannot lead to two at once.
    async fn advance(
        &self,
        object: &Value,
        template: &Template,
        census: &Census,
    ) -> Result<Progress, Failed> {
        let (client, revision) = (&self.context.client, &template.revision);
        let restarts = template.spec.update == SidecarUpdate::Restart;
        let stored: Option<SidecarRestart> =
            serde_json::from_value(object["status"]["restarting"].clone()).ok();
        let is_in_effect = object["status"]["revision"] == *revision;
        if let Some(restart) = stored.filter(|_| restarts)
            && let Some(kind) = WORKLOADS.iter().find(|own| own.kind == restart.kind)
            && let url = url_of(kind, &restart.namespace, &restart.name)
            && let Some(live) = url.clone().get::<Value>(client).await?
        {
            // The template has changed meanwhile, perhaps to mend this very workload; so it goes first.
            if restart.revision != *revision {
                let again = SidecarRestart {
                    revision: revision.clone(),
                    since: whole_seconds(Timestamp::now()),
                    ..restart.clone()
                };
                return Ok(Progress::waiting(if is_in_effect { again } else { restart }));
            }
            let health = match workload::restart_patch(&live, template, restart.since) {
                Some(patch) => match url.patch::<IgnoredAny>(client, Patch::Merge, &patch).await {
                    Err(error) if matches!(refusal(&error), Some(400 | 403 | 422)) => {
                        return Ok(Progress::idle(
                            "Skipped",
                            format!("{restart} may not be changed: {}", describe(&error)),
                        ));
                    }
                    outcome => {
                        outcome?;
                        let (object, detail) = (
                            format!("{}/{}", restart.namespace, restart.name),
                            format!("for the SidecarTemplate {}", template.name),
                        );
                        audit::log(audit::Entry {
                            decision: "Restarted",
                            kind: &restart.kind,
                            object: &object,
                            user: None,
                            detail: &detail,
                        });
                        Health::Rolling
                    }
                },
                None => workload::health(&live, restart.since, Timestamp::now()),
            };
            match health {
                Health::Rolling => return Ok(Progress::waiting(restart)),
                Health::Stuck => {
                    let message = format!(
                        "{restart} is not healthy since its restart; fix it or this template, and the rest follow"
                    );
                    return Ok(Progress { restarting: Some(restart), reason: "Halted", message });
                }
                Health::Healthy => {}
            }
        }
        if census.counts.stale == 0 {
            return Ok(Progress::idle("AllCurrent", ""));
        }
        if !restarts {
            return Ok(Progress::idle(
                "Manual",
                "stale pods keep their sidecar until they are replaced; see spec.update",
            ));
        }
        if !is_in_effect {
            return Ok(Progress::idle("NotInEffect", "the webhook does not inject this revision yet"));
        }
        if let Some(pod) = &census.unready_after_restart {
            return Ok(Progress::idle(
                "Halted",
                format!(
                    "the pod {pod} is not ready since its restart; fix it or this template, and the rest follow"
                ),
            ));
        }
        self.choose(template, &census.stale_owners).await
    }

    async fn choose(&self, template: &Template, owners: &BTreeSet<Owner>) -> Result<Progress, Failed> {
        let mut skipped = None;
        for owner in owners.iter().filter(|own| !self.context.is_exempt(&own.namespace)) {
            let Some((kind, live)) = self.workload_of(owner).await? else { continue };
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
            skipped
                .unwrap_or_else(|| "the stale pods belong to no workload that can be restarted".to_owned()),
        ))
    }

    /// Follows a ReplicaSet up to its own controller.
    async fn workload_of(&self, owner: &Owner) -> Result<Option<(&'static Workload, Value)>, Failed> {
        let mut reference = json!({"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid});
        for _ in 0..2 {
            let Some(kind) =
                Workload::of(&reference).filter(|own| own.group == "apps" || own.kind == "Rollout")
            else {
                break;
            };
            let live = url_of(kind, &owner.namespace, reference["name"].text())
                .get::<Value>(&self.context.client)
                .await?;
            let Some(live) = live.filter(|own| own["metadata"]["uid"] == reference["uid"]) else { break };
            if kind.kind != "ReplicaSet" {
                return Ok(Some((kind, live)));
            }
            reference = controller_of(&live).cloned().unwrap_or_default();
        }
        Ok(None)
    }
}
