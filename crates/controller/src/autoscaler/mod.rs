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
    selector::LabelSelector,
    v1alpha1::{AutoscalerMode, AutoscalerSpec, AutoscalerStatus, ObjectName},
    workload::TEMPLATE_HASH,
};
use windlass_service::{
    Server,
    client::{Lane, describe, refusal},
    discovery::Discovery,
    metrics::Durations,
    outside::DEADLINE,
    rest::{Patch, Url},
    watch::{Key, split_key},
};

use self::{
    plan::{Observed, Problem},
    pods::Pods,
    rivals::Rivals,
};
use crate::{
    context::{Context, Failed, lock},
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
    #[arg(long = "autoscaler-period", value_name = "DURATION", default_value = "15s", value_parser = duration::positive)]
    period: Duration,
    /// The window for scaling down, where an Autoscaler's behavior gives none
    #[arg(long = "autoscaler-downscale-stabilization", value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    window: Duration,
    /// Requests a second for Autoscalers, apart from --kube-api-qps; each makes two or three in a period
    #[arg(long = "autoscaler-qps", default_value_t = 500.0, value_parser = windlass_service::rate)]
    qps: f64,
}

/// A workload that can be scaled.
struct Target {
    /// Of its scale subresource.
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
    /// By source, and by source and namespace.
    turnstiles: (Turnstiles<32>, Turnstiles<8>),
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
    let (loaded, pods, rivals) = (
        context.health.gate("horizontalpodautoscalers"),
        Arc::<Pods>::default(),
        Arc::default(),
    );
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
        turnstiles: Default::default(),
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
    const NAMES: (&str, &str, &str) = ("autoscaler", "Autoscaler", "autoscalers");
    const CONCURRENCY: u16 = 0;

    fn context(&self) -> &Context {
        &self.context
    }

    fn forget(&self, key: &Key) {
        lock(&self.passes).remove(key);
    }

    async fn reconcile(&self, key: &Key, autoscaler: &Autoscaler) -> Result<Requeue, Failed> {
        let (Autoscaler { metadata, spec, .. }, period) = (autoscaler, self.settings.period);
        // After a long gap, another replica may have led, and the stored status is the later one.
        let is_fresh =
            |own: &&Pass| own.uid == metadata.uid && own.ended.elapsed() < period + DEADLINE;
        let last = lock(&self.passes).get(key).filter(is_fresh).cloned();
        let same = last
            .as_ref()
            .filter(|own| own.status.observed_generation == metadata.generation);
        if let Some(left) = same.and_then(|own| period.checked_sub(own.began.elapsed())) {
            return Ok(Some(left));
        }
        if metadata.deletion_timestamp.is_some() {
            return Ok(None);
        }
        let target = self.read_scale(split_key(key).0, spec).await;
        // Counting from here spreads out Autoscalers that all began at once.
        let began = Instant::now();
        same.inspect(|own| {
            self.delays
                .get_or_create(&[])
                .observe((began - own.began).saturating_sub(period).as_secs_f64());
        });
        let before = last.as_ref().map_or(&autoscaler.status, |own| &own.status);
        let (status, at) = (
            self.decide(
                key,
                autoscaler,
                before,
                last.as_ref().map(|own| own.at),
                target,
            )
            .await,
            Timestamp::now(),
        );
        if let Some(note) = plan::new_problem(before, &status) {
            self.context.record(
                ("Autoscaler", key, &metadata.uid),
                true,
                "CannotScale",
                note,
            );
        }
        lock(&self.passes).insert(
            key.clone(),
            Pass {
                uid: metadata.uid.clone(),
                began,
                ended: Instant::now(),
                at,
                status: status.clone(),
            },
        );
        if status != autoscaler.status {
            let (namespace, name) = split_key(key);
            let url = Url::new(API_VERSION, "autoscalers", namespace)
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
    /// Makes a call to a source, in its turn and within a deadline.
    async fn call<T>(
        &self,
        source: &str,
        namespace: &str,
        call: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let crowded = || format!("{source} is too slow for the Autoscalers that use it");
        let _ours = self
            .turnstiles
            .1
            .enter(&format!("{namespace}/{source}"), DEADLINE * 2)
            .await
            .ok_or_else(crowded)?;
        let _shared = self
            .turnstiles
            .0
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
            let url = Url::new(&served.api_version, &served.plural, namespace)
                .join(&target.name)
                .join("scale");
            let scale = url
                .clone()
                .get(&self.client)
                .await
                .map_err(|error| describe(&error))?;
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
                .map_err(|error| describe(&error))?;
            Ok(Target {
                url,
                scale,
                serving,
            })
        };
        let outcome = self.call(&target.api_version, namespace, read).await;
        outcome.map_err(|why| Problem("FailedGetScale", format!("spec.scaleTargetRef: {why}")))
    }

    /// A Rollout's `/scale` may select one revision, for an HPA's sake, while two have traffic.
    async fn serving_selector(
        &self,
        namespace: &str,
        target: &ObjectName,
        scale: &Value,
    ) -> kube::Result<Option<String>> {
        let selector = scale["status"]["selector"].text();
        let is_narrowed = LabelSelector::from_query(selector)
            .is_some_and(|selector| selector.match_labels.contains_key(TEMPLATE_HASH));
        if target.api_version != API_VERSION || !is_narrowed {
            return Ok(None);
        }

        let rollout: Value = Url::new(API_VERSION, "rollouts", namespace)
            .join(&target.name)
            .require(&self.client)
            .await?;
        let serving = rollout["status"]["servingSelector"].text();
        Ok((!serving.is_empty() && serving != selector).then(|| serving.to_owned()))
    }

    /// Scales the target if that is due, and returns the new status.
    async fn decide(
        &self,
        key: &Key,
        Autoscaler { metadata, spec, .. }: &Autoscaler,
        before: &AutoscalerStatus,
        last_pass: Option<Timestamp>,
        target: Result<Target, Problem>,
    ) -> AutoscalerStatus {
        let namespace = split_key(key).0;
        let Target {
            url,
            mut scale,
            serving,
        } = match target {
            Ok(target) => target,
            Err(problem) => {
                let _ = lock(&self.rivals).select(key, &[]);
                let mut status =
                    plan::halted(before, metadata.generation, problem, Timestamp::now());
                behavior::lapse(
                    &mut status.history,
                    last_pass.unwrap_or_else(Timestamp::now),
                );
                return status;
            }
        };
        let count = |part: &str| {
            scale[part]["replicas"]
                .as_i64()
                .and_then(|own| own.try_into().ok())
                .unwrap_or(0)
        };
        let (replicas, running) = (count("spec"), count("status"));
        let query = serving
            .as_deref()
            .unwrap_or(scale["status"]["selector"].text());
        let mut readings = self.read_metrics(namespace, spec, &scale, query).await;
        let pods = readings
            .pods
            .iter()
            .flatten()
            .filter(|pod| pod.is_at_work() && spec.mode == AutoscalerMode::Scale);
        if let Err(why) =
            lock(&self.rivals).select(key, &Vec::from_iter(pods.map(|own| own.name.as_str())))
        {
            readings.values.fill(Err(why));
        }
        let observed = Observed {
            generation: metadata.generation,
            replicas,
            running,
            readings,
            is_divided: serving.is_some(),
            rival: lock(&self.rivals).of(key, &spec.scale_target_ref),
            last_pass,
            default_window: self.settings.window,
            now: Timestamp::now(),
        };
        let mut status = plan::plan(spec, before, &observed);
        if spec.mode == AutoscalerMode::Recommend || status.desired_replicas == replicas {
            return status;
        }
        // The scale carries its resourceVersion, so a change by someone else is never overwritten.
        scale["spec"]["replicas"] = status.desired_replicas.into();
        match self
            .call(
                &spec.scale_target_ref.api_version,
                namespace,
                self.write_scale(url, scale, replicas),
            )
            .await
        {
            Ok(()) => {
                let note = format!(
                    "from {replicas} to {}: {}",
                    status.desired_replicas, status.explanation
                );
                self.context
                    .record(("Autoscaler", key, &metadata.uid), false, "Scaled", note);
                plan::note_change(spec, &mut status, observed.now);
                status
            }
            Err(why) => {
                status.conditions = before.conditions.clone();
                plan::halted(
                    &status,
                    metadata.generation,
                    Problem("FailedUpdateScale", why),
                    observed.now,
                )
            }
        }
    }

    /// A busy workload's version moves with its status, which is no reason to wait a period.
    async fn write_scale(&self, url: Url, mut scale: Value, replicas: i32) -> Result<(), String> {
        for _ in 0..4 {
            match url.clone().put(&self.client, &scale).await {
                Err(error) if refusal(&error) == Some(409) => {}
                outcome => return outcome.map(drop).map_err(|error| describe(&error)),
            }
            let mut fresh: Value = url
                .clone()
                .require(&self.client)
                .await
                .map_err(|error| describe(&error))?;
            if fresh["spec"]["replicas"].as_i64().unwrap_or(0) != i64::from(replicas) {
                break;
            }
            scale["metadata"]["resourceVersion"] = fresh["metadata"]["resourceVersion"].take();
        }
        Err("someone else changed the target at the same time".to_owned())
    }
}
