//! Takes the samples of checks.

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{
    fingerprint,
    json::Lenient,
    v1alpha1::{JobCheck, PrometheusCheck, Update},
};
use windlass_service::{
    client::{describe, refusal},
    rest::Url,
    watch::{Key, split_key},
};

use super::{
    Rollouts,
    course::Course,
    observed::{Revision, Rollout},
    progress::{Sample, present_check},
    template::TEMPLATE_HASH,
};

const MAX_MESSAGE: usize = 512;
const KEEP_JOBS_SECONDS: u32 = 86_400;

fn judge(check: &PrometheusCheck, values: &[f64]) -> Sample {
    let [min, max] =
        [&check.min, &check.max].map(|bound| bound.as_ref().and_then(|own| own.parse::<f64>().ok()));
    let breach = |value: &f64| {
        let below =
            min.filter(|min| value < min).map(|min| format!("measured {value}, below the min of {min}"));
        below.or(max.filter(|max| value > max).map(|max| format!("measured {value}, above the max of {max}")))
    };
    let breach = values.iter().find_map(breach);
    Sample {
        is_good: Some(breach.is_none()),
        message: breach.unwrap_or_else(|| format!("measured {}", values[0])),
    }
}

impl Rollouts {
    /// `None` unless the present step is a check, and a sample of it is due.
    pub(super) async fn take_sample(
        &self,
        key: &Key,
        rollout: &Rollout,
        revisions: &[Revision],
    ) -> Option<Sample> {
        let (check, _) =
            present_check(&rollout.spec, &rollout.status).filter(|(_, due)| *due <= Timestamp::now())?;
        let (course, (namespace, name)) = (Course::of(rollout, revisions)?, split_key(key));
        let target = &revisions[course.target?];
        let outcome = match (&check.prometheus, &check.job) {
            (Some(own), _) => {
                let [new, stable] = [target, &revisions[course.stable]]
                    .map(|own| own.labels.get(TEMPLATE_HASH).map_or("", String::as_str));
                let words = [
                    ("rollout.name", name),
                    ("rollout.namespace", namespace),
                    ("revision.new", new),
                    ("revision.stable", stable),
                ];
                let query = words.iter().fold(own.query.clone(), |query, (word, value)| {
                    query.replace(&format!("$({word})"), value)
                });
                let (source, patience) =
                    (own.source.as_deref().unwrap_or("default"), std::time::Duration::from_millis(200));
                let turns = async {
                    Some((
                        self.queries.0.enter(namespace, patience).await?,
                        self.queries.1.enter(source, patience).await?,
                    ))
                };
                let values = match turns.await {
                    Some(_turns) => self.sources.query(source, namespace, &query).await,
                    None => Err(anyhow::anyhow!("other checks are still waiting for their answers")),
                };
                values.map(|values| judge(own, &values)).map_err(|error| format!("{error:#}"))
            }
            (_, Some(own)) => self
                .run_job(namespace, rollout, rollout.status.update.as_ref()?, target, own)
                .await
                .map_err(|error| describe(&error)),
            _ => return None,
        };
        let mut sample =
            outcome.unwrap_or_else(|why| Sample { is_good: None, message: format!("unknown: {why}") });
        sample.message.truncate(sample.message.floor_char_boundary(MAX_MESSAGE));
        Some(sample)
    }

    /// The Job's name follows from the status, so a restarted controller finds it and makes no second one.
    async fn run_job(
        &self,
        namespace: &str,
        rollout: &Rollout,
        update: &Update,
        target: &Revision,
        check: &JobCheck,
    ) -> kube::Result<Sample> {
        let samples = update
            .checks
            .iter()
            .find(|own| own.step == update.step)
            .map_or(0, |own| own.successes + own.failures);
        let unique = fingerprint::label(fingerprint::of(&json!([
            target.metadata.uid,
            update.step,
            update.step_since,
            samples
        ])));
        let stem = &rollout.metadata.name[..rollout.metadata.name.floor_char_boundary(46)];
        let (name, jobs) = (
            format!("{}-check-{unique}", stem.trim_end_matches('.')),
            Url::new("batch/v1", "jobs", namespace),
        );
        let job = match jobs.clone().join(&name).get::<Value>(&self.context.client).await? {
            Some(job) => job,
            None => {
                let mut spec = check.spec.clone();
                spec.fill("backoffLimit", 0);
                spec.fill("activeDeadlineSeconds", rollout.spec.progress_deadline_seconds);
                spec.fill("ttlSecondsAfterFinished", KEEP_JOBS_SECONDS);
                spec.slot("template").slot("spec").fill("restartPolicy", "Never");
                let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": target.metadata.name, "uid": target.metadata.uid});
                let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec});
                match jobs.query("fieldValidation", "Strict").post(&self.context.client, &job).await {
                    Err(error) if matches!(refusal(&error), Some(400 | 422)) => {
                        return Ok(Sample {
                            is_good: Some(false),
                            message: format!("the Job {name} is not valid: {}", describe(&error)),
                        });
                    }
                    outcome => outcome?,
                }
            }
        };
        let holds = |kind: &str| {
            job["status"]["conditions"]
                .items()
                .iter()
                .find(|own| own["type"] == kind && own["status"] == "True")
        };
        Ok(match (holds("Complete"), holds("Failed")) {
            (Some(_), _) => Sample { is_good: Some(true), message: format!("the Job {name} has completed") },
            (_, Some(why)) => Sample {
                is_good: Some(false),
                message: format!("the Job {name} has failed: {}", why["message"].text()),
            },
            _ => Sample { is_good: None, message: format!("the Job {name} is running") },
        })
    }
}
