//! `why` of a workload or a PodGroup: how many of its pods have a node, and what holds up the others.

use std::collections::HashSet;

use anyhow::{bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, controller_of},
    key::key_of,
    pod::has_finished,
    selector::LabelSelector,
    workload::{WORKLOADS, Workload},
};
use windlass_placement::{Blocker, POD_GROUP_LABEL};
use windlass_service::rest::Url;

use super::{Answer, Inquiry};
use crate::{
    files::Found,
    session::Session,
    state::Identity,
    terminal::{BAD, BOLD, FAINT, GOOD, Page},
};

/// Waiting pods that differ are explained one by one, up to this many.
const PODS_SHOWN: usize = 5;

/// The short names that kubectl has for these resources.
const SHORT_NAMES: [(&str, &str); 9] = [
    ("po", "pod"),
    ("pg", "podgroup"),
    ("deploy", "deployment"),
    ("rs", "replicaset"),
    ("sts", "statefulset"),
    ("ds", "daemonset"),
    ("rc", "replicationcontroller"),
    ("cj", "cronjob"),
    ("wro", "rollout"),
];

/// The object that is asked about.
pub struct Target {
    pub api_version: String,
    pub kind: &'static str,
    pub resource: &'static str,
    pub name: String,
}

#[derive(Serialize)]
pub struct Summary {
    object: Identity,
    /// How many pods it should have now.
    wanted: usize,
    /// How many have a node.
    scheduled: usize,
    waiting: usize,
    /// What its controller has said.
    status: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocker: Option<Blocker>,
    /// One waiting pod of each sort.
    pods: Vec<Answer>,
    #[serde(skip)]
    is_stalled: bool,
}

impl Target {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let (given, name) = text.split_once('/').unwrap_or(("pod", text));
        ensure!(
            !name.is_empty(),
            "{text:?} names nothing; give NAME or KIND/NAME"
        );

        let given = given.split('.').next().unwrap_or_default().to_lowercase();
        let singular = match SHORT_NAMES.iter().find(|(short, _)| *short == given) {
            Some((_, long)) => long,
            None => given.trim_end_matches('s'),
        };

        let target = |api_version: &str, kind, resource| Self {
            api_version: api_version.to_owned(),
            kind,
            resource,
            name: name.to_owned(),
        };
        match WORKLOADS
            .iter()
            .find(|workload| workload.kind.eq_ignore_ascii_case(singular))
        {
            Some(workload) => Ok(target(
                &workload.api_version(),
                workload.kind,
                workload.resource,
            )),
            None if singular == "pod" => Ok(target("v1", "Pod", "pods")),
            None if singular == "podgroup" => Ok(target(
                "scheduling.x-k8s.io/v1alpha1",
                "PodGroup",
                "podgroups",
            )),
            None => bail!("{text:?} is not pod/NAME, podgroup/NAME or a workload such as job/NAME"),
        }
    }

    /// The owner is told by its name, since a snapshot holds neither Jobs nor Deployments.
    fn has_pod(&self, object: &Value, pod: &Value) -> bool {
        let labels = &pod["metadata"]["labels"];
        if self.kind == "PodGroup" {
            return labels[POD_GROUP_LABEL] == self.name;
        }

        let Some(owner) = controller_of(pod) else {
            let selector: LabelSelector =
                serde_json::from_value(object["spec"]["selector"].clone()).unwrap_or_default();
            return !selector.is_empty() && selector.matches(labels);
        };
        let stem = owner["name"].text().rsplit_once('-').map(|(stem, _)| stem);
        match self.kind {
            "Deployment" | "Rollout" => owner["kind"] == "ReplicaSet" && stem == Some(&self.name),
            "CronJob" => {
                let is_scheduled = owner["name"]
                    .text()
                    .ends_with(|last: char| last.is_ascii_digit());
                owner["kind"] == "Job" && stem == Some(&self.name) && is_scheduled
            }
            kind => owner["kind"] == kind && owner["name"] == self.name,
        }
    }

    /// Its pods that have not ended and are not being deleted. `object` is null if it is not known.
    pub fn pods(&self, object: &Value, objects: &[Found], namespace: &str) -> Vec<Found> {
        let is_live_pod = |pod: &Value| {
            pod["kind"] == "Pod"
                && !has_finished(pod)
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let pods = objects.iter().filter(|Found { object: pod, .. }| {
            is_live_pod(pod) && super::is_in(pod, namespace) && self.has_pod(object, pod)
        });

        let mut pods: Vec<Found> = pods.cloned().collect();
        pods.iter_mut()
            .for_each(|pod| pod.object["metadata"]["namespace"] = namespace.into());
        pods
    }
}

fn has_condition(object: &Value, kinds: &[&str]) -> bool {
    let mut conditions = object["status"]["conditions"].items().iter();
    conditions
        .any(|condition| kinds.contains(&condition["type"].text()) && condition["status"] == "True")
}

/// They are written as ranges, such as `1,3-5`.
fn failed_indexes(job: &Value) -> u64 {
    let size = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(u64::from(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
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
    let url = Url::new("v1", "events", &session.namespace).query("fieldSelector", &selector);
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
    let succeeded = object["status"]["succeeded"].as_u64().unwrap_or(0);
    let count = match object["kind"].text() {
        "" | "CronJob" => 0,
        "PodGroup" if object["status"]["phase"] == "Finished" => 0,
        "PodGroup" => spec["minMember"]
            .as_u64()
            .unwrap_or(1)
            .saturating_sub(succeeded),
        "DaemonSet" => object["status"]["desiredNumberScheduled"]
            .as_u64()
            .unwrap_or(0),
        "Job" if has_condition(object, &["Complete", "Failed"]) => 0,
        "Job" => match spec["completions"].as_u64() {
            Some(completions) => spec["parallelism"]
                .as_u64()
                .unwrap_or(1)
                .min(completions.saturating_sub(succeeded + failed_indexes(object))),
            None if succeeded > 0 => 0,
            None => spec["parallelism"].as_u64().unwrap_or(1),
        },
        _ => spec["replicas"].as_u64().unwrap_or(1),
    };
    count as usize
}

/// Whether a condition says that pods which are due cannot be made, or that an update is stuck.
fn is_stall(condition: &Value) -> bool {
    [("ReplicaFailure", "True"), ("Progressing", "False")]
        .contains(&(condition["type"].text(), condition["status"].text()))
}

fn status(object: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    if object["spec"]["suspend"] == true {
        lines.push("it is suspended, and makes no pod until spec.suspend is false".to_owned());
    }
    for condition in object["status"]["conditions"].items() {
        if is_stall(condition) || condition["status"] == "True" && condition["type"] == "Failed" {
            lines.push(format!(
                "its controller says {}: {}",
                condition["reason"].text(),
                condition["message"].text()
            ));
        }
    }
    lines
}

/// Pods that are equal in this most likely wait for the same reason.
fn sort_of(pod: &Value) -> String {
    let spec = &pod["spec"];
    let resources = Vec::from_iter(
        spec["containers"]
            .items()
            .iter()
            .map(|container| &container["resources"]),
    );
    let reasons = Vec::from_iter(
        pod["status"]["conditions"]
            .items()
            .iter()
            .map(|condition| &condition["reason"]),
    );
    let owner = controller_of(pod).map(|owner| &owner["name"]);
    json!([
        owner,
        resources,
        reasons,
        spec["nodeSelector"],
        spec["schedulingGates"]
    ])
    .to_string()
}

pub fn summarize(
    mut inquiry: Inquiry,
    identity: Identity,
    object: &Value,
    pods: &[Found],
    refusal: Option<String>,
) -> anyhow::Result<Summary> {
    let wanted = wanted(object).max(pods.len());
    let waiting = Vec::from_iter(
        pods.iter()
            .filter(|pod| pod.object["spec"]["nodeName"].text().is_empty()),
    );
    let mut status = status(object);

    if object["kind"] == "Job"
        && let Some(member) = waiting.first()
        && wanted == pods.len()
    {
        let state = &mut inquiry.state;
        let json = state.as_stored(member.object.clone()).to_string();
        let draft = state.scheduler.draft(&key_of(&member.object), &json)?;
        if let missing @ 1.. = state.scheduler.missing_members(&draft) {
            status.push(format!(
                "it runs {wanted} pods at once, and their gang needs {missing} more; unless another workload \
                 makes those, raise its parallelism and completions, or lower the PodGroup's minMember"
            ));
        }
    }

    let mut quota = None;
    let missing = wanted - pods.len();
    if missing > 0 && object["spec"]["suspend"] != true {
        status.push(format!("{missing} of its pods have not been created"));
        status.extend(refusal);

        // A pod that exists shows what admission adds to the template.
        let from_template = || Some(Workload::of(object)?.pod(object, &identity.namespace));
        if let Some(sample) = pods
            .first()
            .map(|pod| pod.object.clone())
            .or_else(from_template)
        {
            let state = &mut inquiry.state;
            let json = state.as_stored(sample.clone()).to_string();
            let draft = state.scheduler.draft(&key_of(&sample), &json)?;
            quota = state.scheduler.quota_blocker(&draft, missing);
        }
    }

    let mut sorts = HashSet::new();
    let shown = waiting
        .iter()
        .copied()
        .filter(|pod| sorts.insert(sort_of(&pod.object)))
        .take(PODS_SHOWN);
    let answers = inquiry.answer(&Vec::from_iter(shown))?;
    Ok(Summary {
        object: identity,
        wanted,
        scheduled: pods.len() - waiting.len(),
        waiting: waiting.len(),
        status,
        blocker: quota.or_else(|| answers.iter().find_map(|answer| answer.blocker.clone())),
        pods: answers,
        is_stalled: object["status"]["conditions"].items().iter().any(is_stall),
    })
}

impl Summary {
    pub fn is_scheduled(&self) -> bool {
        self.scheduled >= self.wanted && !self.is_stalled
    }

    pub fn show(&self, page: &mut Page) {
        let style = if self.is_scheduled() { GOOD } else { BAD };
        let verdict = match self.wanted {
            0 => "it wants no pod now".to_owned(),
            wanted => format!(
                "{} of {wanted} pods have a node, and {} wait",
                self.scheduled, self.waiting
            ),
        };
        page.add(&[
            (BOLD, &format!("{}: ", self.object)),
            (style.bold(), &verdict),
        ]);

        self.status
            .iter()
            .for_each(|line| page.note(FAINT, "status", line));
        if let Some(blocker) = &self.blocker
            && self
                .pods
                .iter()
                .all(|answer| answer.blocker.as_ref() != Some(blocker))
        {
            page.note(BAD, "blocked", &blocker.message);
        }

        for answer in &self.pods {
            page.add(&[]);
            super::show(page, answer);
        }
    }
}
