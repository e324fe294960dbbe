//! `why` of a workload or a PodGroup: how many of its pods have a node, and what holds up the
//! others.

use std::{collections::HashSet, sync::Arc};

use serde::Serialize;
use serde_json::{Value, json};
use windlass_admission::Change;
use windlass_api::{
    decode::FieldError,
    json::{Lenient, controller_of},
    key::key_of,
    resources,
    workload::Workload,
};
use windlass_client::rest::Url;
use windlass_placement::{Blocker, Pod};
use windlass_preview::{Found, Identity, State};

use super::{
    answer::Answer,
    inquiry::{Inquiry, is_unscheduled},
    text,
};
use crate::{
    conditions,
    session::Session,
    terminal::{BAD, BOLD, FAINT, GOOD, Page},
};

/// Waiting pods that differ are explained one by one, up to this many.
const PODS_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Summary {
    object: Identity,
    /// How many pods it should have now.
    wanted: usize,
    /// How many pods have a node.
    scheduled: usize,
    waiting: usize,
    /// What its controller has said.
    status: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocker: Option<Blocker>,
    /// What mutations have changed in the workload itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// One waiting pod is shown for each likely reason.
    pods: Vec<Answer>,
    #[serde(skip)]
    is_stalled: bool,
}

/// Counts a Job's failed indexes, which are written as ranges, such as `1,3-5`.
fn failed_indexes(job: &Value) -> u64 {
    let size = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: u32 = first.parse().ok()?;
        let last: u32 = last.parse().ok()?;
        Some(u64::from(last.checked_sub(first)?) + 1)
    };
    job["status"]["failedIndexes"]
        .text()
        .split(',')
        .filter_map(size)
        .sum()
}

/// The latest refusal of one of its pods, which most controllers tell only in an Event.
pub async fn last_refusal(session: &Session, object: &Value) -> Option<String> {
    let selector = format!(
        "reason=FailedCreate,involvedObject.uid={}",
        object["metadata"]["uid"].as_str()?
    );
    let url =
        Url::within(resources::CORE_EVENTS, &session.namespace).query("fieldSelector", &selector);
    let events: Vec<Value> = url.list_as(&session.client).await.ok()?;

    let latest = events
        .iter()
        .max_by_key(|event| event["lastTimestamp"].text())?;
    Some(format!(
        "its controller last said: {}",
        latest["message"].text()
    ))
}

/// How many pods the object should have now, if it says.
fn wanted(object: &Value) -> usize {
    let spec = &object["spec"];
    let status = &object["status"];
    let succeeded = status["succeeded"].as_u64().unwrap_or(0);

    let count = match object["kind"].text() {
        "" | "CronJob" => 0,
        "PodGroup" if status["phase"] == "Finished" => 0,
        "PodGroup" => spec["minMember"]
            .as_u64()
            .unwrap_or(1)
            .saturating_sub(succeeded),
        "DaemonSet" => status["desiredNumberScheduled"].as_u64().unwrap_or(0),
        "Job" => wanted_by_job(object, succeeded),
        _ => spec["replicas"].as_u64().unwrap_or(1),
    };
    count as usize
}

fn wanted_by_job(job: &Value, succeeded: u64) -> u64 {
    if conditions::is_true(job, "Complete") || conditions::is_true(job, "Failed") {
        return 0;
    }

    let parallelism = job["spec"]["parallelism"].as_u64().unwrap_or(1);
    match job["spec"]["completions"].as_u64() {
        Some(completions) => {
            let remaining = completions.saturating_sub(succeeded + failed_indexes(job));
            parallelism.min(remaining)
        }
        None if succeeded > 0 => 0,
        None => parallelism,
    }
}

/// Whether a condition says that pods which are due cannot be made, or that an update is stuck.
fn is_stall(condition: &Value) -> bool {
    match condition["type"].text() {
        "ReplicaFailure" => condition["status"] == "True",
        "Progressing" => condition["status"] == "False",
        _ => false,
    }
}

fn status(object: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    if object["spec"]["suspend"] == true {
        lines.push("it is suspended, and makes no pod until spec.suspend is false".to_owned());
    }

    for condition in conditions::all(object) {
        let is_failure = condition["type"] == "Failed" && condition["status"] == "True";
        if is_stall(condition) || is_failure {
            lines.push(format!(
                "its controller says {}: {}",
                condition["reason"].text(),
                condition["message"].text()
            ));
        }
    }
    lines
}

/// Pods with the same signature most likely wait for the same reason.
fn signature(pod: &Value) -> String {
    let spec = &pod["spec"];
    let owner = controller_of(pod).map(|owner| &owner["name"]);
    let resources: Vec<_> = spec["containers"]
        .items()
        .iter()
        .map(|container| &container["resources"])
        .collect();
    let reasons: Vec<_> = conditions::all(pod)
        .iter()
        .map(|condition| &condition["reason"])
        .collect();

    json!([
        owner,
        resources,
        reasons,
        spec["nodeSelector"],
        spec["schedulingGates"]
    ])
    .to_string()
}

/// Returns the pod as the scheduler would see it, without adding it to the cluster.
fn draft(state: &mut State, pod: Value) -> Result<Arc<Pod>, FieldError> {
    let key = key_of(&pod);
    let stored = state.as_stored(pod);
    state.scheduler.draft(&key, &stored)
}

/// Prefers a pod that exists to the template, since it shows what admission adds.
fn sample_pod(object: &Value, pods: &[Found], namespace: &str) -> Option<Value> {
    match pods.first() {
        Some(pod) => Some(pod.object.clone()),
        None => Some(Workload::of(object)?.pod(object, namespace)),
    }
}

/// Picks one pod of each signature, up to as many as are shown.
fn representatives<'a>(waiting: &[&'a Found]) -> Vec<&'a Found> {
    let mut signatures = HashSet::new();
    let mut chosen = Vec::new();

    for &pod in waiting {
        if chosen.len() == PODS_SHOWN {
            break;
        }
        let is_new = signatures.insert(signature(&pod.object));
        if is_new {
            chosen.push(pod);
        }
    }
    chosen
}

pub fn summarize(
    mut inquiry: Inquiry,
    identity: Identity,
    object: &Value,
    pods: &[Found],
    refusal: Option<String>,
) -> anyhow::Result<Summary> {
    let state = &mut inquiry.state;
    let wanted = wanted(object).max(pods.len());
    let uncreated = wanted - pods.len();
    let waiting: Vec<&Found> = pods
        .iter()
        .filter(|pod| is_unscheduled(&pod.object))
        .collect();
    let mut status = status(object);

    if object["kind"] == "Job"
        && uncreated == 0
        && !state.hidden.placement
        && let Some(member) = waiting.first()
    {
        let member = draft(state, member.object.clone())?;
        let missing = state.scheduler.missing_members(&member);
        if missing > 0 {
            status.push(format!(
                "it runs {wanted} pods at once, and their gang needs {missing} more; \
                 unless another workload makes those, raise its parallelism and completions, \
                 or lower the PodGroup's minMember"
            ));
        }
    }

    let mut quota = None;
    if uncreated > 0 && object["spec"]["suspend"] != true {
        status.push(format!("{uncreated} of its pods have not been created"));
        status.extend(refusal);

        if let Some(sample) = sample_pod(object, pods, &identity.namespace) {
            let sample = draft(state, sample)?;
            quota = state.scheduler.quota_blocker(&sample, uncreated);
        }
    }

    let answers = inquiry.answer(&representatives(&waiting))?;

    Ok(Summary {
        object: identity,
        wanted,
        scheduled: pods.len() - waiting.len(),
        waiting: waiting.len(),
        status,
        blocker: quota.or_else(|| answers.iter().find_map(|answer| answer.blocker.clone())),
        changes: Vec::new(),
        pods: answers,
        is_stalled: conditions::all(object).iter().any(is_stall),
    })
}

impl Summary {
    pub fn is_scheduled(&self) -> bool {
        self.scheduled >= self.wanted && !self.is_stalled
    }

    pub fn show(&self, page: &mut Page) {
        let style = if self.is_scheduled() { GOOD } else { BAD };
        let headline = match self.wanted {
            0 => "it wants no pod now".to_owned(),
            wanted => format!(
                "{} of {wanted} pods have a node, and {} wait",
                self.scheduled, self.waiting
            ),
        };
        page.add(&[
            (BOLD, &format!("{}: ", self.object)),
            (style.bold(), &headline),
        ]);

        for line in &self.status {
            page.note(FAINT, "status", line);
        }
        if let Some(blocker) = &self.blocker
            && self
                .pods
                .iter()
                .all(|answer| answer.blocker.as_ref() != Some(blocker))
        {
            page.note(BAD, "blocked", &blocker.message);
        }
        for change in &self.changes {
            page.note(GOOD, "changed", &change.to_string());
        }

        for answer in &self.pods {
            page.add(&[]);
            text::show(page, answer);
        }
    }
}
