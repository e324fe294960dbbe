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
mod overlaps;
mod plan;
mod pods;
mod proposal;
mod readings;
mod rivals;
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
use serde_json::{Value, json};
use windlass_api::{
    API_VERSION, duration,
    json::Lenient,
    resources,
    selector::LabelSelector,
    v1alpha1::{AutoscalerMode, AutoscalerSpec, AutoscalerStatus, ObjectName},
    workload::TEMPLATE_HASH,
};
use windlass_client::{
    ApiError, ApiResult,
    discovery::Discovery,
    rest::{Patch, Url},
    watch::{Key, split_key},
};
use windlass_server::{Server, connection::Lane, metrics::Durations, outside::DEADLINE};

use self::{
    plan::{Observed, Problem},
    pods::Pods,
    rivals::Rivals,
};
use crate::{
    context::{Context, lock},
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

/// A workload that can be scaled.
struct Target {
    /// The URL of the scale subresource.
    url: Url,
    scale: Value,
    /// The query for the pods that do the work, if the scale's own is not.
    serving: Option<String>,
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
        rivals::follow(&context.client, Arc::clone(&rivals), loaded.clone()),
        stream::once(Arc::clone(&pods).follow(context.client.clone())).filter_map(async |()| None),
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
    const KIND: &str = "Autoscaler";
    const PLURAL: &str = "autoscalers";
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
            let subject = (Self::KIND, key, &*metadata.uid);
            self.context.record(subject, true, "CannotScale", note);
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
            let (namespace, name) = split_key(key);
            let url = Url::within(resources::AUTOSCALERS, namespace)
                .join(name)
                .join("status");
            let patch = json!({"metadata": {"uid": metadata.uid}, "status": status});
            url.patch::<IgnoredAny>(&self.client, Patch::Merge, &patch)
                .await?;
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

    /// Makes a call to a source, in its turn and within a deadline.
    async fn call<T>(
        &self,
        source: &str,
        namespace: &str,
        call: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let crowded = || format!("{source} is too slow for the Autoscalers that use it");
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
            .unwrap_or_else(|_| Err(format!("no answer within {DEADLINE:?}")))
    }

    async fn read_scale(&self, namespace: &str, spec: &AutoscalerSpec) -> Result<Target, Problem> {
        let target = &spec.scale_target_ref;
        let read = async {
            let served = self.find(target).await?;
            let url = Url::discovered(&served.api_version, &served.plural, namespace)
                .join(&target.name)
                .join("scale");
            let scale = url
                .clone()
                .get(&self.client)
                .await
                .map_err(|error| error.to_string())?;
            let absent = || {
                format!(
                    "there is no {} {:?} that can be scaled",
                    target.kind, target.name
                )
            };
            let scale: Value = scale.ok_or_else(absent)?;

            let serving = self
                .serving_selector(namespace, target, &scale)
                .await
                .map_err(|error| error.to_string())?;
            Ok(Target {
                url,
                scale,
                serving,
            })
        };
        let outcome = self.call(&target.api_version, namespace, read).await;
        outcome.map_err(|why| Problem {
            reason: "FailedGetScale",
            message: format!("spec.scaleTargetRef: {why}"),
        })
    }

    /// A Rollout's `/scale` may select one revision, for an HPA's sake, while two have traffic.
    async fn serving_selector(
        &self,
        namespace: &str,
        target: &ObjectName,
        scale: &Value,
    ) -> ApiResult<Option<String>> {
        let selector = scale["status"]["selector"].text();
        let is_narrowed = LabelSelector::from_query(selector)
            .is_some_and(|selector| selector.match_labels.contains_key(TEMPLATE_HASH));
        if target.api_version != API_VERSION || !is_narrowed {
            return Ok(None);
        }

        let rollout: Value = Url::within(resources::ROLLOUTS, namespace)
            .join(&target.name)
            .require(&self.client)
            .await?;
        let serving = rollout["status"]["servingSelector"].text();
        Ok((!serving.is_empty() && serving != selector).then(|| serving.to_owned()))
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
        if let Err(message) = self.call(source, split_key(key).0, write).await {
            status.conditions = before.conditions.clone();
            let problem = Problem {
                reason: "FailedUpdateScale",
                message,
            };
            return plan::halted(&status, metadata.generation, problem, observed.now);
        }

        let note = format!(
            "from {replicas} to {}: {}",
            status.desired_replicas, status.explanation
        );
        let subject = (Self::KIND, key, &*metadata.uid);
        self.context.record(subject, false, "Scaled", note);
        plan::note_change(spec, &mut status, observed.now);
        status
    }

    /// A busy workload's version moves with its status, which is no reason to wait a period.
    async fn write_scale(&self, url: Url, mut scale: Value, replicas: i32) -> Result<(), String> {
        for _ in 0..4 {
            match url.clone().put(&self.client, &scale).await {
                Err(ApiError::Conflict(_)) => {}
                outcome => return outcome.map(drop).map_err(|error| error.to_string()),
            }

            let mut fresh: Value = url
                .clone()
                .require(&self.client)
                .await
                .map_err(|error| error.to_string())?;
            if fresh["spec"]["replicas"].as_i64().unwrap_or(0) != i64::from(replicas) {
                break;
            }
            scale["metadata"]["resourceVersion"] = fresh["metadata"]["resourceVersion"].take();
        }
        Err("someone else changed the target at the same time".to_owned())
    }
}
