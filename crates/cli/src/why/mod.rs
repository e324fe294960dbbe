//! `why`: why a pod that exists is Pending, and what admission did to it.

mod authorship;
mod node_pools;

use anyhow::Context;
use serde::Serialize;
use serde_json::Value;
use windlass_admission::{Violation, sidecar};
use windlass_api::{
    decode::FieldError, field, json::Lenient, key::key_of, pod::has_finished, v1alpha1::Inject,
};
use windlass_placement::{Explanation, Remedy};
use windlass_service::rest::Url;

use crate::{
    connection,
    explain::text,
    files::Found,
    session::name_in,
    state::{Identity, Source, State},
    terminal::{BAD, BOLD, DOUBTFUL, FAINT, GOOD, Output, Page},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  # Why it is Pending, and what would let it fit
  kubectl windlass why -n shop web-6c9f8-x2x7k

  # The same, from a snapshot
  kubectl windlass why -n shop web-6c9f8-x2x7k --state cluster.yaml")]
pub struct Args {
    /// NAME or pod/NAME
    pod: String,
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
    remedies: Vec<Remedy>,
    /// The NodePools that add no machine for it.
    #[serde(rename = "nodePools", skip_serializing_if = "Vec::is_empty")]
    node_pools: Vec<node_pools::Decline>,
    sidecars: Vec<Sidecar>,
    /// The defaults and rewrites of today's policies that the pod has, and its author did not write.
    changes: Vec<Violation>,
}

#[derive(Serialize)]
struct Sidecar {
    template: String,
    containers: Vec<String>,
    reason: String,
}

/// Returns whether the pod has a node.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let (name, (objects, namespace)) = (name_in(&args.pod, "pod")?, args.source.objects(connection)?);
    let pod = if args.source.state.is_empty() {
        // This time with its managedFields, and even if it has finished.
        connection
            .connected(async |session| session.get(Url::new("v1", "pods", &namespace).join(name)).await)?
            .map(Found::live)
    } else {
        let is_it = |Found { object, .. }: &&Found| {
            object["kind"] == "Pod"
                && object["metadata"]["name"] == name
                && object["metadata"]["namespace"].as_str().is_none_or(|own| own == namespace)
        };
        objects.iter().rfind(is_it).cloned()
    };
    let Found { place, mut object } =
        pod.with_context(|| format!("there is no pod {name:?} in the namespace {namespace:?}"))?;
    object["metadata"]["namespace"] = namespace.as_str().into();
    let mut pools = Vec::from_iter(
        objects.iter().map(|found| &found.object).filter(|object| object["kind"] == "NodePool").cloned(),
    );
    let mut answer = answer(&mut args.source.build(objects, namespace)?, &object, !place.is_file())
        .map_err(|error| place.fault(&error))?;
    if answer.placement.is_some() {
        if args.source.state.is_empty() {
            pools = connection.connected(async |session| node_pools::read(&session).await)?;
        }
        answer.node_pools = node_pools::declines(&pools, &object);
    }
    args.output.format.print(&answer, |page| show(page, &answer))?;
    Ok(answer.node.is_some())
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
            field::at(pod, &own.field).is_some_and(|now| field::at(&preview.mutated, &own.field) == Some(now))
        };
        changes
            .extend(preview.verdict.violations.iter().filter(|own| own.is_change && is_there(own)).cloned());
    }
    Ok(Answer {
        object,
        status: status(pod),
        node: Some(node).filter(|own| !own.is_empty()),
        placement,
        remedies,
        node_pools: Vec::new(),
        sidecars: sidecars(state, pod, is_live),
        changes,
    })
}

fn status(pod: &Value) -> Vec<String> {
    let (spec, status) = (&pod["spec"], &pod["status"]);
    if spec["nodeName"].is_string() || has_finished(pod) {
        let all =
            ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| status[list].items());
        let waiting = all.filter_map(|own| Some((own["name"].text(), own["state"].get("waiting")?)));
        let says = |(name, state): (&str, &Value)| {
            format!("the container {name} waits: {} {}", state["reason"].text(), state["message"].text())
        };
        return status["message"].as_str().map(str::to_owned).into_iter().chain(waiting.map(says)).collect();
    }
    let scheduler = spec["schedulerName"].as_str().unwrap_or("default-scheduler");
    let gates = spec["schedulingGates"]
        .items()
        .iter()
        .map(|own| format!("the scheduling gate {} holds it; whoever set it must remove it", own["name"]));
    let said = match status["conditions"].items().iter().find(|own| own["type"] == "PodScheduled") {
        Some(own) => format!("{scheduler} says {}: {}", own["reason"].text(), own["message"].text()),
        None => format!("no scheduler has answered; check that one named {scheduler:?} runs"),
    };
    gates.chain([said]).collect()
}

/// A snapshot's templates are redacted, so only a live one can be compared with the pod's revision.
fn sidecars(state: &State, pod: &Value, is_live: bool) -> Vec<Sidecar> {
    let annotation = |key: &str| pod["metadata"]["annotations"][key].text();
    let explain = |(name, revision): (&str, &str)| {
        let template = state.catalog.templates.get(name).and_then(|own| own.compiled.as_ref().ok());
        let is_asked = annotation(sidecar::REQUESTED).split(',').any(|own| own.trim() == name);
        let mut reason = match template {
            _ if is_asked => format!("the pod asks for it in its annotation {}", sidecar::REQUESTED),
            Some(own) if own.spec.inject == Inject::Always => {
                "the template has inject: Always, and its match covers the pod".to_owned()
            }
            _ => "the template matched when the pod was created".to_owned(),
        };
        reason += template.map_or("; it no longer exists", |own| {
            if own.revision == revision || !is_live { "" } else { "; it has changed since" }
        });
        let containers =
            template.iter().flat_map(|own| own.spec.init_containers.iter().chain(&own.spec.containers));
        Sidecar {
            template: name.to_owned(),
            containers: containers.map(|own| own["name"].text().to_owned()).collect(),
            reason,
        }
    };
    sidecar::revisions(annotation(sidecar::INJECTED)).into_iter().map(explain).collect()
}

fn show(page: &mut Page, answer: &Answer) {
    let (style, verdict) = match &answer.placement {
        None if let Some(node) = &answer.node => (GOOD, format!("on {node}")),
        None => (BAD, "ended without a node".to_owned()),
        Some(Explanation { node: Some(node), .. }) => {
            (DOUBTFUL, format!("Pending, though it fits {node} now"))
        }
        Some(Explanation { nominated_node: Some(node), .. }) => {
            (DOUBTFUL, format!("Pending, and fits {node} by preemption"))
        }
        Some(_) => (BAD, "Pending, and fits on no node".to_owned()),
    };
    page.add(&[(BOLD, &format!("{}: ", answer.object)), (style.bold(), &verdict)]);
    answer.status.iter().for_each(|own| page.note(FAINT, "status", own));
    if let Some(placement) = &answer.placement {
        let unsaid =
            placement.message.iter().filter(|own| !answer.status.iter().any(|said| said.ends_with(*own)));
        unsaid.for_each(|message| page.note(BAD, "now", message));
        placement.warnings.iter().for_each(|own| page.note(DOUBTFUL, "warning", own));
        placement.victims.iter().for_each(|victim| page.note(DOUBTFUL, "evicts", victim));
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
        page.note(BAD, "pool", &format!("{name} will not grow for it: {message}"));
    }
    for Sidecar { template, containers, reason } in &answer.sidecars {
        page.note(GOOD, "sidecar", &format!("[{template}] {}: {reason}", containers.join(", ")));
    }
    answer.changes.iter().for_each(|own| page.note(GOOD, "changed", &own.to_string()));
}
