//! Autoscalers.
//!
//! ```text
//! scale, pods ─┬─ readings ── proposal ──▶ a count for each metric
//!    metrics ──┘                              │
//!            history, schedules ──── plan ◀───┘──▶ replicas, and the status
//! ```
//!
//! All of them run at once, each waiting only for the sources that it names.

mod behavior;
mod error;
mod overlaps;
mod plan;
mod pod_index;
mod pods;
mod proposal;
mod readings;
mod rivals;
mod target;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use serde::de::IgnoredAny;
use windlass_api::{
    duration,
    json::Lenient,
    resources::{self, Resource},
    v1alpha1::{AutoscalerMode, AutoscalerSpec, AutoscalerStatus},
};
use windlass_client::{
    ApiResult,
    discovery::Discovery,
    status::{self, Precondition},
    watch::{Key, split_key},
};
use windlass_server::{Server, connection::Lane, metrics::Durations, outside::DEADLINE};

use self::{
    error::Error,
    plan::{Observed, Problem},
    pod_index::Pods,
    rivals::Rivals,
    target::Target,
};
use crate::{
    context::{Context, Subject, lock},
    event::Event,
    metadata::Object,
    reconciler::{self, Reconciler, Requeue},
    sources::Sources,
    turnstiles::Turnstiles,
};

type Autoscaler = Object<AutoscalerSpec, AutoscalerStatus>;

#[derive(Clone, Copy, clap::Args)]
#[group(id = "autoscaler")]
pub struct Settings {
    /// How often each Autoscaler decides
    #[arg(
        long = "autoscaler-period",
        value_name = "DURATION",
        default_value = "15s",
        value_parser = duration::positive
    )]
    period: Duration,
    /// The window for scaling down, where an Autoscaler's behavior gives none
    #[arg(
        long = "autoscaler-downscale-stabilization",
        value_name = "DURATION",
        default_value = "5m",
        value_parser = duration::parse
    )]
    window: Duration,
    /// Requests a second for Autoscalers, apart from --kube-api-qps; each makes two or three in a
    /// period
    #[arg(long = "autoscaler-qps", default_value_t = 500.0, value_parser = windlass_server::rate)]
    qps: f64,
}

/// The last pass, which the watch may not show yet.
#[derive(Clone)]
struct Pass {
    uid: String,
    began: Instant,
    ended: Instant,
    at: Timestamp,
    status: AutoscalerStatus,
}

struct Autoscalers {
    context: Context,
    settings: Settings,
    client: Client,
    discovery: Discovery,
    sources: Arc<Sources>,
    calls_by_source: Turnstiles<32>,
    calls_by_namespace_and_source: Turnstiles<8>,
    pods: Arc<Pods>,
    rivals: Arc<Mutex<Rivals>>,
    passes: Mutex<HashMap<Key, Pass>>,
    delays: Durations<0>,
}

pub fn start(
    server: &Server,
    context: Context,
    sources: Arc<Sources>,
    settings: Settings,
) -> impl Future<Output = ()> + Send + use<> {
    let loaded = context.health.gate("horizontalpodautoscalers");
    let pods = Arc::<Pods>::default();
    let rivals = Arc::default();
    let others = stream::select(
        rivals::follow(&context.watches, Arc::clone(&rivals), loaded.clone()),
        stream::once(Arc::clone(&pods).follow(context.watches.clone())).filter_map(async |()| None),
    );

    let autoscalers = Autoscalers {
        client: server
            .connection
            .apart(settings.qps)
            .fenced_client(Lane::Normal, &context.leadership),
        delays: server.metrics.durations(
            "windlass_autoscaler_delay_seconds",
            "How long after its time a pass began",
        ),
        discovery: Discovery::default(),
        calls_by_source: Turnstiles::default(),
        calls_by_namespace_and_source: Turnstiles::default(),
        passes: Mutex::default(),
        context,
        settings,
        sources,
        pods,
        rivals,
    };
    reconciler::start(Arc::new(autoscalers), others, loaded)
}

impl Reconciler for Autoscalers {
    type View = Autoscaler;
    const NAME: &str = "autoscaler";
    const RESOURCE: Resource = resources::AUTOSCALERS;
    const CONCURRENCY: Option<u16> = None;

    fn context(&self) -> &Context {
        &self.context
    }

    fn forget(&self, key: &Key) {
        lock(&self.passes).remove(key);
    }

    async fn reconcile(&self, key: &Key, autoscaler: &Autoscaler) -> ApiResult<Requeue> {
        let Autoscaler { metadata, spec, .. } = autoscaler;
        let period = self.settings.period;
        let last = self.last_pass(key, &metadata.uid);
        // An edit of the spec is acted on at once. Otherwise a pass waits for its period.
        let period_start = last
            .as_ref()
            .filter(|pass| pass.status.observed_generation == metadata.generation)
            .map(|pass| pass.began);
        if let Some(start) = period_start
            && let Some(left) = period.checked_sub(start.elapsed())
        {
            return Ok(Some(left));
        }
        if metadata.deletion_timestamp.is_some() {
            return Ok(None);
        }

        let target = self.read_scale(split_key(key).0, spec).await;
        // Counting from here spreads out Autoscalers that all began at once.
        let began = Instant::now();
        if let Some(start) = period_start {
            let delay = (began - start).saturating_sub(period);
            self.delays.get_or_create(&[]).observe(delay.as_secs_f64());
        }

        let before = last
            .as_ref()
            .map_or(&autoscaler.status, |pass| &pass.status);
        let last_at = last.as_ref().map(|pass| pass.at);
        let status = match target {
            Ok(target) => self.decide(key, autoscaler, before, last_at, target).await,
            Err(problem) => self.without_target(key, autoscaler, before, last_at, problem),
        };
        let at = Timestamp::now();
        if let Some(note) = plan::new_problem(before, &status) {
            self.record(key, autoscaler, Event::warning("CannotScale", note));
        }

        let pass = Pass {
            uid: metadata.uid.clone(),
            began,
            ended: Instant::now(),
            at,
            status: status.clone(),
        };
        lock(&self.passes).insert(key.clone(), pass);

        if status != autoscaler.status {
            let uid = Precondition::Uid(&metadata.uid);
            status::write::<IgnoredAny>(&self.client, Self::RESOURCE, key, uid, &status).await?;
        }
        Ok(Some(period.saturating_sub(began.elapsed())))
    }
}

impl Autoscalers {
    /// After a long gap there is none: another replica may have led, and the stored status is then
    /// the later one.
    fn last_pass(&self, key: &Key, uid: &str) -> Option<Pass> {
        let longest_gap = self.settings.period + DEADLINE;
        lock(&self.passes)
            .get(key)
            .filter(|pass| pass.uid == uid && pass.ended.elapsed() < longest_gap)
            .cloned()
    }

    fn record(&self, key: &Key, autoscaler: &Autoscaler, event: Event) {
        let subject = Subject {
            resource: Self::RESOURCE,
            key,
            uid: &autoscaler.metadata.uid,
        };
        self.context.record(subject, event);
    }

    /// Makes a call to a source, in its turn and within a deadline.
    async fn call<T>(
        &self,
        source: &str,
        namespace: &str,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let crowded = || Error::Crowded(source.to_owned());
        let _namespace_permit = self
            .calls_by_namespace_and_source
            .enter(&format!("{namespace}/{source}"), DEADLINE * 2)
            .await
            .ok_or_else(crowded)?;
        let _source_permit = self
            .calls_by_source
            .enter(source, DEADLINE * 2)
            .await
            .ok_or_else(crowded)?;

        tokio::time::timeout(DEADLINE, call)
            .await
            .unwrap_or(Err(Error::Timeout))
    }

    /// The status of a pass that could not read the target.
    fn without_target(
        &self,
        key: &Key,
        autoscaler: &Autoscaler,
        before: &AutoscalerStatus,
        last_pass: Option<Timestamp>,
        problem: Problem,
    ) -> AutoscalerStatus {
        // Selecting no pods cannot overlap with anyone.
        let _ = lock(&self.rivals).select(key, &[]);

        let generation = autoscaler.metadata.generation;
        let mut status = plan::halted(before, generation, problem, Timestamp::now());
        behavior::lapse(
            &mut status.history,
            last_pass.unwrap_or_else(Timestamp::now),
        );
        status
    }

    async fn observe(
        &self,
        key: &Key,
        autoscaler: &Autoscaler,
        last_pass: Option<Timestamp>,
        target: &Target,
    ) -> Observed {
        let Autoscaler { metadata, spec, .. } = autoscaler;
        let Target { scale, serving, .. } = target;
        let query = serving
            .as_deref()
            .unwrap_or(scale["status"]["selector"].text());
        let mut readings = self
            .read_metrics(split_key(key).0, spec, scale, query)
            .await;

        let mut claimed = Vec::new();
        if spec.mode == AutoscalerMode::Scale
            && let Ok(pods) = &readings.pods
        {
            let at_work = pods.iter().filter(|pod| pod.is_at_work());
            claimed.extend(at_work.map(|pod| pod.name.as_str()));
        }
        if let Err(why) = lock(&self.rivals).select(key, &claimed) {
            readings.values.fill(Err(why));
        }

        let count = |part: &str| {
            let replicas = scale[part]["replicas"].as_i64().unwrap_or(0);
            i32::try_from(replicas).unwrap_or(0)
        };
        Observed {
            generation: metadata.generation,
            replicas: count("spec"),
            running: count("status"),
            readings,
            is_divided: serving.is_some(),
            rival: lock(&self.rivals).of(key, &spec.scale_target_ref),
            last_pass,
            default_window: self.settings.window,
            now: Timestamp::now(),
        }
    }

    /// Scales the target if that is due, and returns the new status.
    async fn decide(
        &self,
        key: &Key,
        autoscaler: &Autoscaler,
        before: &AutoscalerStatus,
        last_pass: Option<Timestamp>,
        target: Target,
    ) -> AutoscalerStatus {
        let Autoscaler { metadata, spec, .. } = autoscaler;
        let observed = self.observe(key, autoscaler, last_pass, &target).await;
        let replicas = observed.replicas;
        let mut status = plan::plan(spec, before, &observed);
        if spec.mode == AutoscalerMode::Recommend || status.desired_replicas == replicas {
            return status;
        }

        // The scale carries its resourceVersion, so a change by someone else is never overwritten.
        let Target { url, mut scale, .. } = target;
        scale["spec"]["replicas"] = status.desired_replicas.into();
        let write = self.write_scale(url, scale, replicas);
        let source = &spec.scale_target_ref.api_version;
        if let Err(error) = self.call(source, split_key(key).0, write).await {
            status.conditions = before.conditions.clone();
            let problem = Problem {
                reason: "FailedUpdateScale",
                message: error.to_string(),
            };
            return plan::halted(&status, metadata.generation, problem, observed.now);
        }

        let note = format!(
            "from {replicas} to {}: {}",
            status.desired_replicas, status.explanation
        );
        self.record(key, autoscaler, Event::normal("Scaled", note));
        plan::note_change(spec, &mut status, observed.now);
        status
    }
}
