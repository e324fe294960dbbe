//! `why`: why a pod that exists is Pending, and what admission did to it.
//!
//! The scheduler's engine decides for every pod that waits, so the answer takes into account the
//! pods that go first.

mod answer;
mod approvals;
mod authorship;
mod inquiry;
mod node_pools;
mod sidecars;
mod target;
mod text;
mod workload;

use anyhow::{Context, ensure};
use windlass_api::packed::Packing;
use windlass_client::rest::Url;
use windlass_preview::{Cluster, Found, Identity};

use self::{inquiry::Inquiry, target::Target};
use crate::{
    connection,
    source::{Source, live::Part},
    terminal::Output,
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
    /// A pod as NAME or pod/NAME, podgroup/NAME, or a workload such as job/NAME or
    /// deployment/NAME
    target: String,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    output: Output,
}

/// Returns whether the pod has a node or, for a workload, whether all the pods that it wants do.
pub fn run(args: &Args, connection: &connection::Flags) -> anyhow::Result<bool> {
    let target = Target::parse(&args.target)?;
    let source = &args.source;
    let cluster = source.read(connection, Part::All, Packing::Off, &[])?;
    let namespace = cluster.namespace.clone();
    let format = args.output.format;

    let found = find_target(&target, source, connection, &cluster)?;
    let not_found = format!(
        "there is no {} {:?} in the namespace {namespace:?}",
        target.kind.to_lowercase(),
        target.name
    );

    if target.kind == "Pod" {
        let pod = found.context(not_found)?;
        let inquiry = Inquiry::open(source, connection, cluster, std::slice::from_ref(&pod))?;
        let answer = inquiry.answer(&[&pod])?.remove(0);
        format.print(&answer, |page| text::show(page, &answer))?;
        return Ok(answer.node.is_some());
    }

    let object = found.map(|found| found.object).unwrap_or_default();
    let pods = target.pods(&object, &cluster.objects, &namespace);
    ensure!(!object.is_null() || !pods.is_empty(), not_found);

    let inquiry = Inquiry::open(source, connection, cluster, &pods)?;
    let refusal = if source.is_live() {
        connection.connected(async |session| Ok(workload::last_refusal(&session, &object).await))?
    } else {
        None
    };
    let identity = Identity {
        api_version: target.api_version,
        kind: target.kind.to_owned(),
        namespace,
        name: target.name,
    };

    let changes = authorship::changes(&inquiry.state, &object, target.resource);
    let mut summary = workload::summarize(inquiry, identity, &object, &pods, refusal)?;
    summary.changes = changes;
    format.print(&summary, |page| summary.show(page))?;
    Ok(summary.is_scheduled())
}

/// Returns the target with its namespace filled in, or `None` if it does not exist.
fn find_target(
    target: &Target,
    source: &Source,
    connection: &connection::Flags,
    cluster: &Cluster,
) -> anyhow::Result<Option<Found>> {
    let namespace = cluster.namespace.as_str();
    let mut found = if source.is_live() {
        // Unlike the list, this read gives a pod's managedFields, and finds one that has finished.
        let url =
            Url::discovered(&target.api_version, target.resource, namespace).join(&target.name);
        let object = connection.connected(async |session| session.get(url).await)?;
        object.map(Found::live)
    } else {
        target.find(&cluster.objects, namespace).cloned()
    };

    if let Some(found) = &mut found {
        found.object["metadata"]["namespace"] = namespace.into();
    }
    Ok(found)
}
