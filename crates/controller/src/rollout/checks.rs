//! Takes the samples of checks.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{
    json::Lenient,
    resources,
    v1alpha1::{JobCheck, PrometheusCheck, RolloutStatus, Update},
};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
    watch::{Key, split_key},
};

use super::{
    Rollouts,
    course::Course,
    observed::{Revision, Rollout, Situation},
    samples::{Outcome, Probe, Sample, probes},
};

const MAX_MESSAGE: usize = 512;
const KEEP_JOBS_SECONDS: u32 = 86_400;
/// How long a query waits for its turn.
const QUEUEING: Duration = Duration::from_millis(200);

/// An outcome, and what it rests on.
struct Finding(Outcome, String);

/// What a check is about.
#[derive(Clone, Copy)]
struct Subject<'a> {
    namespace: &'a str,
    rollout: &'a Rollout,
    new: &'a Revision,
    stable: &'a Revision,
}

fn judge(check: &PrometheusCheck, values: &[f64]) -> Finding {
    let [min, max] = [&check.min, &check.max].map(|bound| bound.as_ref()?.parse::<f64>().ok());
    for value in values {
        if let Some(min) = min.filter(|min| value < min) {
            return Finding(
                Outcome::Bad,
                format!("measured {value}, below the min of {min}"),
            );
        }
        if let Some(max) = max.filter(|max| value > max) {
            return Finding(
                Outcome::Bad,
                format!("measured {value}, above the max of {max}"),
            );
        }
    }
    Finding(Outcome::Good, format!("measured {}", values[0]))
}

fn job_for(subject: Subject<'_>, check: &JobCheck, name: &str) -> Value {
    let mut spec = check.spec.clone();
    spec.fill("backoffLimit", 0);
    spec.fill(
        "activeDeadlineSeconds",
        subject.rollout.spec.progress_deadline_seconds,
    );
    spec.fill("ttlSecondsAfterFinished", KEEP_JOBS_SECONDS);
    spec.slot("template")
        .slot("spec")
        .fill("restartPolicy", "Never");

    let revision = &subject.new.metadata;
    let owner = json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": revision.name,
        "uid": revision.uid,
    });
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": spec,
    })
}

impl Rollouts {
    /// Takes one sample for each check that is due.
    pub(super) async fn take_samples<'a>(
        &self,
        key: &Key,
        situation: Situation<'a>,
    ) -> Vec<Sample<'a>> {
        let Situation {
            rollout, revisions, ..
        } = situation;
        let Some(course) = Course::of(rollout, revisions) else {
            return Vec::new();
        };
        let subject = Subject {
            namespace: split_key(key).0,
            rollout,
            new: &revisions[course.leading()],
            stable: &revisions[course.stable],
        };

        let now = Timestamp::now();
        let due = probes(situation)
            .into_iter()
            .filter(|probe| probe.due <= now);
        join_all(due.map(|probe| self.sample(subject, probe))).await
    }

    /// Ends the Jobs that no check waits for any more. One that has finished stays as it is.
    pub(super) async fn stop_jobs(&self, key: &Key, before: &RolloutStatus, after: &RolloutStatus) {
        let awaited = Vec::from_iter(after.update.iter().flat_map(Update::jobs));
        let patch = json!({"spec": {"activeDeadlineSeconds": 1}});

        for job in before.update.iter().flat_map(Update::jobs) {
            if awaited.contains(&job) {
                continue;
            }

            let url = Url::within(resources::JOBS, split_key(key).0).join(job);
            let outcome = url
                .patch::<IgnoredAny>(&self.context.client, Patch::Merge, &patch)
                .await;
            if let Err(error) = outcome
                && !matches!(error, ApiError::NotFound(_))
            {
                tracing::warn!(
                    rollout = &**key,
                    job,
                    %error,
                    "cannot stop a check's Job"
                );
            }
        }
    }

    async fn sample<'a>(&self, subject: Subject<'_>, probe: Probe<'a>) -> Sample<'a> {
        let finding = if let Some(check) = &probe.check.prometheus {
            let outcome = self.query(subject, check).await;
            outcome.map_err(|error| format!("{error:#}"))
        } else if let Some(check) = &probe.check.job
            && let Some(name) = &probe.job
        {
            let outcome = self.run_job(subject, check, name).await;
            outcome.map_err(|error| error.to_string())
        } else {
            Err("give the check either prometheus or job".to_owned())
        };

        let Finding(outcome, mut message) =
            finding.unwrap_or_else(|why| Finding(Outcome::Unknown, format!("unknown: {why}")));
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        Sample {
            probe,
            outcome,
            message,
        }
    }

    async fn query(
        &self,
        subject: Subject<'_>,
        check: &PrometheusCheck,
    ) -> anyhow::Result<Finding> {
        let query = check
            .query
            .replace("$(rollout.name)", &subject.rollout.metadata.name)
            .replace("$(rollout.namespace)", subject.namespace)
            .replace("$(revision.new)", subject.new.hash())
            .replace("$(revision.stable)", subject.stable.hash());
        let source = check.source.as_deref().unwrap_or("default");

        let crowded = || anyhow::anyhow!("other checks are still waiting for their answers");
        let _namespace_turn = self
            .queries_by_namespace
            .enter(subject.namespace, QUEUEING)
            .await
            .ok_or_else(crowded)?;
        let _source_turn = self
            .queries_by_source
            .enter(source, QUEUEING)
            .await
            .ok_or_else(crowded)?;

        let values = self
            .sources
            .query(source, subject.namespace, &query)
            .await?;
        Ok(judge(check, &values))
    }

    async fn run_job(
        &self,
        subject: Subject<'_>,
        check: &JobCheck,
        name: &str,
    ) -> ApiResult<Finding> {
        let client = &self.context.client;
        let jobs = Url::within(resources::JOBS, subject.namespace);
        let job = match jobs.clone().join(name).get::<Value>(client).await? {
            Some(job) => job,
            None => match jobs
                .query("fieldValidation", "Strict")
                .post(client, &job_for(subject, check, name))
                .await
            {
                Err(error @ (ApiError::BadRequest(_) | ApiError::Invalid(_))) => {
                    return Ok(Finding(
                        Outcome::Bad,
                        format!("the Job {name} is not valid: {error}"),
                    ));
                }
                outcome => outcome?,
            },
        };

        let conditions = job["status"]["conditions"].items();
        let holds = |kind: &str| {
            conditions
                .iter()
                .find(|condition| condition["type"] == kind && condition["status"] == "True")
        };
        Ok(match (holds("Complete"), holds("Failed")) {
            (Some(_), _) => Finding(Outcome::Good, format!("the Job {name} has completed")),
            (_, Some(why)) => Finding(
                Outcome::Bad,
                format!("the Job {name} has failed: {}", why["message"].text()),
            ),
            // Its own deadline runs only once it has started.
            _ if job["status"]["startTime"].is_null() || job["spec"]["suspend"] == true => {
                Finding(Outcome::Unknown, format!("the Job {name} has not started"))
            }
            _ => Finding(Outcome::Running, format!("the Job {name} is running")),
        })
    }
}
