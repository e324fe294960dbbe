//! Counts the pods that have each SidecarTemplate, and with `update: Restart` rolls the stale ones.

mod act;
mod plan;
mod pods;
mod troubles;
mod workload;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use windlass_admission::Template;
use windlass_api::{
    resources::{self, Resource},
    v1alpha1::SidecarTemplateStatus,
};
use windlass_client::{
    ApiResult,
    status::Update,
    watch::{Key, LIVE_PODS, together},
};

use self::{
    plan::{Next, Observed, Plan, Reason},
    pods::Injected,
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

pub fn start(context: Context) -> impl Future<Output = ()> + Send {
    let loaded = context.health.gate("injected pods");
    let batches = together([((), context.watches.watch(resources::PODS).fields(LIVE_PODS))]);
    let sidecars = Arc::new(Sidecars {
        context,
        pods: Mutex::default(),
    });

    let cache = Arc::clone(&sidecars);
    let gate = loaded.clone();
    let triggers = batches.flat_map(move |batch| {
        let mut pods = lock(&cache.pods);
        let mut concerned = BTreeSet::new();
        for change in batch.changes {
            concerned.extend(pods.store(change.key, change.object));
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

impl Reconciler for Sidecars {
    type View = Value;
    const NAME: &str = "sidecartemplate";
    const RESOURCE: Resource = resources::SIDECAR_TEMPLATES;

    fn context(&self) -> &Context {
        &self.context
    }

    async fn reconcile(&self, name: &Key, object: &Value) -> ApiResult<Requeue> {
        // The webhook reports a broken template, which has no revision to compare with.
        let Ok(template) = Template::compile(object) else {
            return Ok(None);
        };

        let began = Instant::now();
        let census = lock(&self.pods).census(name, &template.revision);
        let rest = (began.elapsed() * REST).max(PACE / 4);

        let status: SidecarTemplateStatus =
            serde_json::from_value(object["status"].clone()).unwrap_or_default();
        let lagging = self.health_of(plan::followed(&template, &status)).await?;
        let attempt = match plan::due(&template, &status) {
            Some(restart) => Some(self.restart(restart, &template).await?),
            None => None,
        };

        let observed = Observed {
            template: &template,
            status: &status,
            census: &census,
            lagging,
            attempt,
            now: Timestamp::now(),
        };
        let Plan { lagging, next } = plan::plan(&observed);
        let progress = match next {
            Next::Report(progress) => progress,
            Next::Search(search) => {
                search.conclude(self.find_next(&template, &search.owners).await?)
            }
        };
        let requeue = match progress.reason {
            Reason::Restarting => Some(PACE),
            Reason::Skipped | Reason::Halted => Some(RECHECK),
            Reason::AllCurrent | Reason::Manual | Reason::NotInEffect => None,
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
        let update = update.conditions(|conditions, at| {
            let is_updated = progress.reason == Reason::AllCurrent;
            conditions.set(
                at,
                UPDATED,
                is_updated,
                progress.reason.as_str(),
                progress.message,
            );
        });
        update.write(&self.context.client, Self::RESOURCE).await?;

        tokio::time::sleep(rest).await;
        Ok(requeue)
    }
}
