//! `why`: why a pod that exists is Pending, and what admission did to it.
//!
//! The scheduler's own engine decides for every pod that waits, so the answer takes in those that go first.

mod authorship;
mod node_pools;
mod workload;

use std::collections::HashMap;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use windlass_admission::{Violation, sidecar};
use windlass_api::{
    decode::FieldError,
    field,
    json::Lenient,
    key::key_of,
    pod::has_finished,
    v1alpha1::{Inject, spec_hash},
};
use windlass_placement::{
    Blocker, BlockerReason, Config, Explanation, Kind, Outlook, Remedy, Scheduler,
};
use windlass_service::rest::Url;

use self::workload::Target;
use crate::{
    connection,
    explain::text,
    files::Found,
    state::{Identity, Source, State},
    terminal::{BAD, BOLD, DOUBTFUL, FAINT, GOOD, Output, Page},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Why it is Pending, and what would let it fit
  kubectl windlass why -n shop web-6c9f8-x2x7k

  # What holds up a Job, or a gang
  kubectl windlass why -n lab job/train
  kubectl windlass why -n lab podgroup/train

  # From a snapshot
  kubectl windlass why -n shop web-6c9f8-x2x7k --state cluster.yaml")]
pub struct Args {
    /// A pod as NAME or pod/NAME, podgroup/NAME, or a workload such as job/NAME or deployment/NAME
    target: String,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Answer {
    object: Identity,
    node: Option<String>,
    /// What its scheduler has said, or what else holds it up.
    status: Vec<String>,
    /// For a pod that waits.
    placement: Option<Explanation>,
    /// What is in its way, if that is not the nodes as they are.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocker: Option<Blocker>,
    remedies: Vec<Remedy>,
    /// The NodePools that add no machine for it.
    #[serde(rename = "nodePools", skip_serializing_if = "Vec::is_empty")]
    node_pools: Vec<node_pools::Decline>,
    sidecars: Vec<Sidecar>,
    /// The defaults of today's policies that the pod has, and its author did not write.
    changes: Vec<Violation>,
}

#[derive(Serialize)]
struct Sidecar {
    template: String,
    containers: Vec<String>,
    reason: String,
}

/// A cluster about whose pods one question can be asked.
struct Inquiry {
    state: State,
    pools: Vec<Value>,
}

/// An object in a file that names no namespace is in any that is asked about.
fn is_in(object: &Value, namespace: &str) -> bool {
    object["metadata"]["namespace"]
        .as_str()
        .is_none_or(|home| home == namespace)
}

/// Returns whether the pod has a node, or all that the workload wants do.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let target = Target::parse(&args.target)?;
    let (objects, namespace) = args.source.objects(connection)?;
    let absent = || {
        format!(
            "there is no {} {:?} in the namespace {namespace:?}",
            target.kind.to_lowercase(),
            target.name
        )
    };

    let mut found = if args.source.state.is_empty() {
        // This time a pod comes with its managedFields, and even if it has finished.
        let url = Url::new(&target.api_version, target.resource, &namespace).join(&target.name);
        connection
            .connected(async |session| session.get(url).await)?
            .map(Found::live)
    } else {
        let is_target = |Found { object, .. }: &&Found| {
            object["kind"] == target.kind
                && object["metadata"]["name"] == target.name
                && is_in(object, &namespace)
        };
        objects.iter().rfind(is_target).cloned()
    };
    if let Some(Found { object, .. }) = &mut found {
        object["metadata"]["namespace"] = namespace.as_str().into();
    }

    if target.kind == "Pod" {
        let pod = found.with_context(absent)?;
        let inquiry = Inquiry::open(
            args,
            connection,
            objects,
            &namespace,
            std::slice::from_ref(&pod),
        )?;
        let answer = inquiry.answer(&[&pod])?.remove(0);
        args.output
            .format
            .print(&answer, |page| show(page, &answer))?;
        return Ok(answer.node.is_some());
    }

    let object = found.map(|found| found.object).unwrap_or_default();
    let pods = target.pods(&object, &objects, &namespace);
    ensure!(!object.is_null() || !pods.is_empty(), absent());

    let inquiry = Inquiry::open(args, connection, objects, &namespace, &pods)?;
    let identity = Identity {
        api_version: target.api_version,
        kind: target.kind.to_owned(),
        namespace,
        name: target.name,
    };
    let mut refusal = None;
    if args.source.state.is_empty() {
        refusal = connection
            .connected(async |session| Ok(workload::last_refusal(&session, &object).await))?;
    }
    let summary = workload::summarize(inquiry, identity, &object, &pods, refusal)?;
    args.output
        .format
        .print(&summary, |page| summary.show(page))?;
    Ok(summary.is_scheduled())
}

impl Inquiry {
    fn open(
        args: &Args,
        connection: &connection::Flags,
        objects: Vec<Found>,
        namespace: &str,
        pods: &[Found],
    ) -> anyhow::Result<Self> {
        let is_live = args.source.state.is_empty();
        let any_waits = pods
            .iter()
            .any(|pod| pod.object["spec"]["nodeName"].text().is_empty());
        let pools = if is_live && any_waits {
            connection.connected(async |session| node_pools::read(&session).await)?
        } else {
            of_kind(&objects, "NodePool", namespace).collect()
        };

        let approved = if is_live {
            Vec::new()
        } else {
            approved_pods(&objects, namespace)
        };
        let mut state =
            args.source
                .build(objects, namespace.to_owned(), connection.kube_version)?;
        state.mention(namespace)?;
        for Approved { mut approval, pod } in approved {
            approval["spec"]["pod"]["specHash"] = spec_hash(&state.as_stored(pod)).into();
            state.scheduler.apply(
                Kind::Approval,
                &key_of(&approval),
                Some(&approval.to_string()),
            )?;
        }
        Ok(Self { state, pools })
    }

    fn answer(mut self, pods: &[&Found]) -> anyhow::Result<Vec<Answer>> {
        let mut answers = Vec::new();
        for Found { place, object: pod } in pods {
            answers.push(
                answer(&mut self.state, pod, !place.is_file())
                    .map_err(|error| place.fault(&error))?,
            );
        }
        if answers.iter().all(|answer| answer.placement.is_none()) {
            return Ok(answers);
        }

        let scheduler = std::mem::replace(
            &mut self.state.scheduler,
            Scheduler::new(Config::standard()?, 0),
        );
        let mut forecast = scheduler.forecast(Timestamp::now().as_second());
        for (answer, Found { object: pod, .. }) in answers.iter_mut().zip(pods) {
            if answer.placement.is_some() {
                answer.node_pools = node_pools::declines(&self.pools, pod);
            }
            if let Some(outlook) = forecast.outlook(&key_of(pod)) {
                answer.follow(outlook);
            }
        }
        Ok(answers)
    }
}

impl Answer {
    /// The explanation judges the pod alone, and the outlook after all that go before it.
    fn follow(&mut self, outlook: Outlook) {
        let Some(placement) = &mut self.placement else {
            return;
        };
        // It assumes members that do not exist.
        placement
            .warnings
            .retain(|warning| !warning.starts_with("Coscheduling:"));

        if let Some(report) = outlook.report {
            placement.node = None;
            placement.message = Some(report.message.to_string());
            placement.nominated_node = report.nominated.as_deref().map(str::to_owned);
            placement.victims = outlook.victims;
        } else if outlook.node.is_some() {
            placement.node = outlook.node;
            placement.message = None;
            placement.nominated_node = None;
            placement.victims.clear();
        }
        self.blocker = outlook.blocker;
    }
}

/// The objects of a kind, each with a namespace.
fn of_kind<'a>(
    objects: &'a [Found],
    kind: &'a str,
    namespace: &'a str,
) -> impl Iterator<Item = Value> + 'a {
    objects
        .iter()
        .filter(move |found| found.object["kind"] == kind)
        .map(move |found| {
            let mut object = found.object.clone();
            object.slot("metadata").fill("namespace", namespace);
            object
        })
}

struct Approved {
    approval: Value,
    pod: Value,
}

/// The approvals in files that are in effect. Their hashes cannot be compared as they are, since a
/// snapshot redacts a pod's spec and a pod that was written by hand gains defaults.
fn approved_pods(objects: &[Found], namespace: &str) -> Vec<Approved> {
    let approvals = Vec::from_iter(of_kind(objects, "PodApproval", namespace));
    if approvals.is_empty() {
        return Vec::new();
    }

    let pods: HashMap<_, _> = of_kind(objects, "Pod", namespace)
        .map(|pod| (key_of(&pod), pod))
        .collect();
    let in_effect = |approval: Value| {
        let subject = &approval["spec"]["pod"];
        let pod = pods.get(&*format!(
            "{}/{}",
            approval["metadata"]["namespace"].text(),
            subject["name"].text()
        ))?;
        let mut conditions = approval["status"]["conditions"].items().iter();
        let is_ready = conditions
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        (is_ready || subject["specHash"] == spec_hash(pod)).then(|| Approved {
            approval,
            pod: pod.clone(),
        })
    };
    approvals.into_iter().filter_map(in_effect).collect()
}

fn answer(state: &mut State, pod: &Value, is_live: bool) -> Result<Answer, FieldError> {
    let (object, node) = (Identity::of(pod), pod["spec"]["nodeName"].text().to_owned());
    state.mention(&object.namespace)?;
    let (mut placement, mut remedies) = (None, Vec::new());
    if node.is_empty() && !has_finished(pod) {
        let (key, json) = (key_of(pod), state.as_stored(pod.clone()).to_string());
        placement = Some(state.scheduler.explain(&key, &json)?);
        let draft = state.scheduler.draft(&key, &json)?;
        remedies = state.scheduler.remedies(&draft);
    }
    let mut changes = Vec::new();
    if !state.is_exempt(pod, "pods") {
        let preview = state.policies.preview(
            &authorship::as_written(pod),
            "pods",
            &state.namespaces.surroundings(&object.namespace),
        );
        let is_there = |own: &Violation| {
            field::at(pod, &own.field)
                .is_some_and(|now| field::at(&preview.mutated, &own.field) == Some(now))
        };
        changes.extend(
            preview
                .verdict
                .violations
                .iter()
                .filter(|own| own.is_change && is_there(own))
                .cloned(),
        );
    }
    Ok(Answer {
        object,
        status: status(pod),
        node: Some(node).filter(|own| !own.is_empty()),
        placement,
        blocker: None,
        remedies,
        node_pools: Vec::new(),
        sidecars: sidecars(state, pod, is_live),
        changes,
    })
}

fn status(pod: &Value) -> Vec<String> {
    let (spec, status) = (&pod["spec"], &pod["status"]);
    if spec["nodeName"].is_string() || has_finished(pod) {
        let all = ["initContainerStatuses", "containerStatuses"]
            .into_iter()
            .flat_map(|list| status[list].items());
        let waiting =
            all.filter_map(|own| Some((own["name"].text(), own["state"].get("waiting")?)));
        let says = |(name, state): (&str, &Value)| {
            format!(
                "the container {name} waits: {} {}",
                state["reason"].text(),
                state["message"].text()
            )
        };
        return status["message"]
            .as_str()
            .map(str::to_owned)
            .into_iter()
            .chain(waiting.map(says))
            .collect();
    }
    let scheduler = spec["schedulerName"]
        .as_str()
        .unwrap_or("default-scheduler");
    let gates = spec["schedulingGates"].items().iter().map(|own| {
        format!(
            "the scheduling gate {} holds it; whoever set it must remove it",
            own["name"]
        )
    });
    let said = match status["conditions"]
        .items()
        .iter()
        .find(|own| own["type"] == "PodScheduled")
    {
        Some(own) => format!(
            "{scheduler} says {}: {}",
            own["reason"].text(),
            own["message"].text()
        ),
        None => format!("no scheduler has answered; check that one named {scheduler:?} runs"),
    };
    gates.chain([said]).collect()
}

/// A snapshot's templates are redacted, so only a live one can be compared with the pod's revision.
fn sidecars(state: &State, pod: &Value, is_live: bool) -> Vec<Sidecar> {
    let annotation = |key: &str| pod["metadata"]["annotations"][key].text();
    let explain = |(name, revision): (&str, &str)| {
        let template = state
            .catalog
            .templates
            .get(name)
            .and_then(|own| own.compiled.as_ref().ok());
        let is_asked = annotation(sidecar::REQUESTED)
            .split(',')
            .any(|own| own.trim() == name);
        let mut reason = match template {
            _ if is_asked => format!(
                "the pod asks for it in its annotation {}",
                sidecar::REQUESTED
            ),
            Some(own) if own.spec.inject == Inject::Always => {
                "the template has inject: Always, and its match covers the pod".to_owned()
            }
            _ => "the template matched when the pod was created".to_owned(),
        };
        reason += template.map_or("; it no longer exists", |own| {
            if own.revision == revision || !is_live {
                ""
            } else {
                "; it has changed since"
            }
        });
        let containers = template
            .iter()
            .flat_map(|own| own.spec.init_containers.iter().chain(&own.spec.containers));
        Sidecar {
            template: name.to_owned(),
            containers: containers
                .map(|own| own["name"].text().to_owned())
                .collect(),
            reason,
        }
    };
    sidecar::revisions(annotation(sidecar::INJECTED))
        .into_iter()
        .map(explain)
        .collect()
}

fn show(page: &mut Page, answer: &Answer) {
    let (style, verdict) = match &answer.placement {
        None if let Some(node) = &answer.node => (GOOD, format!("on {node}")),
        None => (BAD, "ended without a node".to_owned()),
        Some(_) if let Some(blocker) = &answer.blocker => {
            let cause = match blocker.reason {
                BlockerReason::HeldGang => {
                    format!("its room is held for the PodGroup {}", blocker.name)
                }
                BlockerReason::EarlierPod => format!("its room goes to {}", blocker.name),
                BlockerReason::Quota => {
                    format!("the ResourceQuota {} blocks its gang", blocker.name)
                }
                BlockerReason::Approval => "an approval is missing".to_owned(),
            };
            (BAD, format!("Pending, because {cause}"))
        }
        Some(Explanation {
            node: Some(node), ..
        }) => (DOUBTFUL, format!("Pending, though it fits {node} now")),
        Some(Explanation {
            nominated_node: Some(node),
            ..
        }) => (DOUBTFUL, format!("Pending, and fits {node} by preemption")),
        Some(_) => (BAD, "Pending, and fits on no node".to_owned()),
    };
    page.add(&[
        (BOLD, &format!("{}: ", answer.object)),
        (style.bold(), &verdict),
    ]);
    answer
        .status
        .iter()
        .for_each(|own| page.note(FAINT, "status", own));
    if let Some(blocker) = &answer.blocker {
        page.note(BAD, "blocked", &blocker.message);
    }
    if let Some(placement) = &answer.placement {
        let unsaid = placement
            .message
            .iter()
            .filter(|own| !answer.status.iter().any(|said| said.ends_with(*own)));
        unsaid.for_each(|message| page.note(BAD, "now", message));
        placement
            .warnings
            .iter()
            .for_each(|own| page.note(DOUBTFUL, "warning", own));
        placement
            .victims
            .iter()
            .for_each(|victim| page.note(DOUBTFUL, "evicts", victim));
        text::nodes(page, &placement.nodes);
    }
    for (index, Remedy { node, changes }) in answer.remedies.iter().enumerate() {
        page.note(
            GOOD,
            if index == 0 { "to fit" } else { "or" },
            &format!("{}, for {node}", changes.join(" and ")),
        );
    }
    for node_pools::Decline { name, message } in &answer.node_pools {
        page.note(
            BAD,
            "pool",
            &format!("{name} will not grow for it: {message}"),
        );
    }
    for Sidecar {
        template,
        containers,
        reason,
    } in &answer.sidecars
    {
        page.note(
            GOOD,
            "sidecar",
            &format!("[{template}] {}: {reason}", containers.join(", ")),
        );
    }
    answer
        .changes
        .iter()
        .for_each(|own| page.note(GOOD, "changed", &own.to_string()));
}
