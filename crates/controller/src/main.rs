//! The controllers.
//!
//! ```text
//! watches ──▶ observed ── plan (pure) ──▶ actions ── reconciler ──▶ API server
//! ```
//!
//! Each folder serves one kind. Every replica keeps its caches warm, but for the Autoscalers' pods;
//! only the leader writes.
#![forbid(unsafe_code)]

mod audit;
mod autoscaler;
mod context;
mod event;
mod metadata;
mod namespace_template;
mod node_pool;
mod reconciler;
mod rollout;
mod sidecar_template;
mod sources;
mod turns;
mod turnstiles;

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context as _;
use clap::Parser;
use windlass_api::SYSTEM_NAMESPACES;
use windlass_client::watch::SharedWatches;
use windlass_registry::{Checker, Config};
use windlass_server::{
    Flags, Server, Tasks,
    connection::Lane,
    lease::{Election, Settings},
    namespaces::Namespaces,
};

use crate::{context::Context, sources::Sources};

/// glibc's allocator keeps much of what an audit or a relist has freed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Reconciles Rollouts, Autoscalers, NodePools and NamespaceTemplates, audits policies, and keeps
/// sidecars up to date.
#[derive(Parser)]
#[command(name = "windlass-controller", version)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// The controllers to run
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        ignore_case = true,
        default_value = "rollout,autoscaler,audit,sidecartemplate"
    )]
    controllers: Vec<Name>,
    /// Write only while holding the Lease
    #[arg(
        long,
        value_name = "BOOL",
        default_value_t = true,
        action = clap::ArgAction::Set,
        num_args = 0..=1,
        default_missing_value = "true"
    )]
    leader_elect: bool,
    /// The Lease, in our own namespace
    #[arg(long, value_name = "NAME", default_value = "windlass-controller")]
    lease_name: String,
    /// How long after a leader's last renewal another replica takes over
    #[arg(
        long,
        value_name = "DURATION",
        default_value = "15s",
        value_parser = windlass_api::duration::positive
    )]
    lease_duration: Duration,
    /// Namespaces, beside our own, that audits, restarts and NamespaceTemplates leave alone
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_values = SYSTEM_NAMESPACES)]
    exempt_namespaces: Vec<String>,
    /// The longest time between audits; a change to a policy or a workload starts one sooner
    #[arg(
        long,
        value_name = "DURATION",
        default_value = "10m",
        value_parser = windlass_api::duration::parse
    )]
    audit_interval: Duration,
    /// JSON: by name, each Prometheus that checks and Autoscalers may query, with url, caFile,
    /// tokenFile, headers and namespaces
    #[arg(long, value_name = "FILE")]
    metric_sources: Option<PathBuf>,
    /// Only uncordon the nodes that NodePools were draining, and exit. The chart runs this after an
    /// uninstall
    #[arg(long)]
    release_nodes: bool,
    #[command(flatten)]
    registries: windlass_registry::Flags,
    #[command(flatten)]
    autoscaler: autoscaler::Settings,
    #[command(flatten)]
    node_pool: node_pool::Settings,
    #[command(flatten)]
    namespace_template: namespace_template::Settings,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum Name {
    Rollout,
    Autoscaler,
    NodePool,
    Audit,
    SidecarTemplate,
    NamespaceTemplate,
}

fn main() -> ExitCode {
    let args = Args::parse();
    // Two, so that a long audit never holds up the Lease or the probes.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    windlass_server::run(
        args.flags.clone(),
        runtime.worker_threads(2),
        async |server| {
            if args.release_nodes {
                return node_pool::release_all(&server.connection.client(Lane::Normal)).await;
            }
            serve(args, server).await
        },
    )
}

async fn serve(args: Args, server: Server) -> anyhow::Result<()> {
    let sources = args
        .metric_sources
        .as_ref()
        .map(|path| Sources::load(path).with_context(|| path.display().to_string()))
        .transpose()?;
    let sources = Arc::new(sources.unwrap_or_default());
    let election = Election::start(
        &server,
        args.leader_elect
            .then(|| Settings::new(&server.namespace, &args.lease_name, args.lease_duration)),
    );
    let leadership = election.leadership();
    let client = server.connection.fenced_client(Lane::Normal, &leadership);
    let (watches, watching) = SharedWatches::new(client);
    let context = Context::new(&server, leadership, watches, args.exempt_namespaces);

    let mut tasks = Tasks::default();
    tasks.spawn("events", context.recorder.clone().run(|| async {}));
    let is_on = |name| args.controllers.contains(&name);
    if is_on(Name::Rollout) {
        tasks.spawn(
            "rollout",
            rollout::start(context.clone(), Arc::clone(&sources)),
        );
    }
    if is_on(Name::Autoscaler) {
        tasks.spawn(
            "autoscaler",
            autoscaler::start(&server, context.clone(), sources, args.autoscaler),
        );
    }

    let namespaces = Namespaces::default();
    if is_on(Name::NodePool) || is_on(Name::Audit) {
        let loaded = context.health.gate("namespaces");
        let following = namespaces
            .clone()
            .follow(context.client.clone(), loaded.clone());
        tasks.spawn("namespaces", following);

        if is_on(Name::Audit) {
            let config = Config::load(&args.registries)?;
            let auditing = audit::start(
                context.clone(),
                namespaces.clone(),
                loaded,
                Checker::new(config, audit::IMAGE_LIFETIMES, |_, _| {})?,
                args.audit_interval,
            );
            tasks.spawn("audit", auditing);
        }
    }

    let mut pools = None;
    if is_on(Name::NodePool) {
        let (running, handle) =
            node_pool::start(&server, context.clone(), namespaces, &args.node_pool)?;
        tasks.spawn("nodepool", running);
        pools = Some(handle);
    }

    if is_on(Name::SidecarTemplate) {
        tasks.spawn("sidecartemplate", sidecar_template::start(context.clone()));
    }
    if is_on(Name::NamespaceTemplate) {
        tasks.spawn(
            "namespacetemplate",
            namespace_template::start(context.clone(), &server.namespace, args.namespace_template),
        );
    }
    // This comes last, so that the controllers have subscribed and share the first lists.
    tasks.spawn("watches", watching);

    let drain = async {
        server.shutdown.cancelled().await;
        context.drain().await;
        if let Some(pools) = pools {
            pools.stop().await;
        }
        election.resign().await;
        context.recorder.flush().await;
    };
    tasks.beside(drain).await
}
