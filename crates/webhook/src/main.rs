//! The admission webhook.
//!
//! ```text
//! watches ──▶ catalog ──▶ Snapshot ─┬─▶ routes ◀── listener ◀── tls ◀── Secret or files
//!                                   └─▶ registration ──▶ status
//! ```
//!
//! Every replica answers reviews. The leader also repairs the registration and writes status.
#![forbid(unsafe_code)]

mod args;
mod catalog;
mod clashes;
mod freshness;
mod images;
mod intake;
mod judge;
mod listener;
mod lookups;
mod object_checks;
mod peers;
mod registration;
mod resolver;
mod routes;
mod schemas;
mod scopes;
mod stage;
mod status;
mod tls;
mod typos;

use std::{net::SocketAddr, process::ExitCode, sync::Arc, time::Duration};

use clap::Parser;
use tokio::sync::watch;
use windlass_api::resources;
use windlass_client::{outages::Outages, rest::Url};
use windlass_server::{
    Server, Tasks,
    connection::Lane,
    health::Gate,
    lease::{Election, Settings},
    namespaces::Namespaces,
    net,
};

use crate::{
    args::Args,
    clashes::Clashes,
    images::Images,
    judge::Judge,
    peers::Peers,
    registration::Registrar,
    resolver::Resolver,
    schemas::SchemaCache,
    tls::{Files, ForeignCas, Keeper, ServingCa, Terminator},
};

// A review is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LEASE_DURATION: Duration = Duration::from_secs(15);

fn main() -> ExitCode {
    let args = Args::parse();

    // There is one more thread than reviews can fill, so that the watches go on and a refusal is
    // quick.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(intake::workers() + 1);

    windlass_server::run(args.flags.clone(), &mut runtime, async |server| {
        serve(args, server).await
    })
}

async fn serve(args: Args, server: Server) -> anyhow::Result<()> {
    let policies_loaded = server.health.gate("policies");
    let namespaces_loaded = server.health.gate("namespaces");
    let lookups_settled = server.health.gate("lookups");
    let has_certificate = server.health.gate("certificate");
    let registered = server.health.gate("registration");

    let client = server.connection.client(Lane::Normal);
    let lease = Settings::new(&server.namespace, &args.service_name, LEASE_DURATION);
    let loaded = freshness::loaded([policies_loaded.clone(), namespaces_loaded.clone()]);
    let election = Election::start_after(&server, Some(lease), loaded);
    let mut tasks = Tasks::default();

    let (snapshot_sender, snapshots) = watch::channel(None);
    let namespaces = Namespaces::default();
    let outages = namespaces.outages.clone();
    tasks.spawn(
        "catalog",
        catalog::follow(
            client.clone(),
            snapshot_sender,
            policies_loaded,
            outages.clone(),
        ),
    );
    let in_service = start_freshness(&args, &server, &mut tasks, &election, outages);
    tasks.spawn(
        "namespaces",
        namespaces
            .clone()
            .follow(client.clone(), namespaces_loaded.clone()),
    );

    let (lookup_publisher, lookups) = watch::channel(Arc::default());
    tasks.spawn(
        "lookups",
        lookups::follow(
            server.connection.client(Lane::Urgent),
            snapshots.clone(),
            lookup_publisher,
            lookups_settled,
        ),
    );
    let schemas = Arc::new(SchemaCache::new(server.connection.client(Lane::Urgent)));
    tasks.spawn("schemas", Arc::clone(&schemas).keep_fresh());

    let images = start_images(&args, &server, &mut tasks)?;

    let terminator = Terminator::new(&server, has_certificate, args.client_names.clone());
    let (bundle_sender, registered_bundle) = watch::channel(None);
    let serving_ca = start_tls(&args, &server, &mut tasks, &terminator, registered_bundle)?;

    let (effect_sender, effects) = watch::channel(None);
    let (once_sender, has_once_entry) = watch::channel(false);
    let registrar = Registrar {
        client: server.connection.client(Lane::Urgent),
        leadership: election.leadership(),
        candidacy: Arc::clone(&election.candidacy),
        snapshots: snapshots.clone(),
        serving_ca,
        foreign_cas: ForeignCas::new(args.ca_overlap),
        bundle_sender,
        effect_sender,
        registered,
        once_sender,
    };
    tasks.spawn("registration", registrar.run(args.registration));

    let mut exempt = args.exempt_namespaces;
    exempt.push(server.namespace.clone());
    let clashes = Clashes {
        namespaces: namespaces.clone(),
        exempt: exempt.into(),
    };
    let status_client = server
        .connection
        .fenced_client(Lane::Normal, &election.leadership());
    tasks.spawn(
        "status",
        status::run(
            status_client,
            election.leadership(),
            effects,
            clashes.clone(),
            lookups.clone(),
        ),
    );

    let judge = Judge {
        client: server.connection.client(Lane::Urgent),
        server_namespace: server.namespace.clone(),
        resolver: Resolver {
            client: server.connection.client(Lane::Urgent),
            trusted_controllers: args.trusted_controllers,
            lookups,
            schemas,
            images,
        },
        snapshots,
        namespaces,
        namespaces_loaded,
        has_once_entry,
        clashes,
    };
    let routes = routes::router(judge, &server, in_service);

    let socket = net::listen(server.flags.bind_address, args.port).await?;
    let stop = async {
        server.shutdown.cancelled().await;
        tokio::join!(election.resign(), tokio::time::sleep(args.shutdown_delay));
    };
    tasks
        .beside(listener::serve(socket, terminator, routes, stop))
        .await
}

fn start_images(args: &Args, server: &Server, tasks: &mut Tasks) -> anyhow::Result<Images> {
    let config = windlass_registry::Config::load(&args.registries)?;
    let images = Images::new(server, config, args.registry_timeout)?;

    if let Some(name) = args.verified_images.clone() {
        let client = server.connection.client(Lane::Normal);
        let sharing = Arc::clone(&images.ledger).share(client, server.namespace.clone(), name);
        tasks.spawn("verified images", sharing);
    }
    Ok(images)
}

/// Returns a gate that is closed while this replica is out of date, and another is not.
fn start_freshness(
    args: &Args,
    server: &Server,
    tasks: &mut Tasks,
    election: &Election,
    outages: Outages,
) -> Gate {
    let in_service = server
        .health
        .gate("a working watch of policies and namespaces");
    server
        .health
        .introduce(&server.identity, election.leadership());

    let leases = Url::within(resources::LEASES, &server.namespace);
    let peers = Peers::new(
        server.connection.client(Lane::Urgent),
        leases.join(&args.service_name),
        server.identity.clone(),
        advertised_address(args, server),
    );

    let candidacy = Arc::clone(&election.candidacy);
    tasks.spawn(
        "freshness",
        freshness::run(outages, candidacy, peers, in_service.clone()),
    );
    in_service
}

/// Returns where the other replicas reach this one's metrics port, if they can.
fn advertised_address(args: &Args, server: &Server) -> Option<SocketAddr> {
    let port = server.flags.metrics_port;
    if port == 0 {
        return None;
    }

    let address = match server.flags.bind_address {
        Some(bound) if !bound.is_unspecified() => bound,
        _ => args.advertise_address?,
    };
    Some(SocketAddr::new(address, port))
}

/// Keeps `terminator` supplied with a certificate. Returns a receiver of that certificate's CA,
/// unless someone else keeps the caBundle.
fn start_tls(
    args: &Args,
    server: &Server,
    tasks: &mut Tasks,
    terminator: &Terminator,
    registered_bundle: watch::Receiver<Option<String>>,
) -> anyhow::Result<Option<watch::Receiver<Option<ServingCa>>>> {
    let (ca_sender, serving_ca) = watch::channel(None);

    let mut files = Files::new(args, ca_sender.clone());
    let is_self_signed = !files.has_identity();
    files.load(terminator)?;
    tasks.spawn("files", files.follow(terminator.clone()));

    if is_self_signed {
        let keeper = Keeper::new(
            server,
            args,
            terminator.clone(),
            ca_sender,
            registered_bundle,
        );
        tasks.spawn("certificate", keeper.run());
    }

    let knows_ca = is_self_signed || args.tls_ca_file.is_some();
    Ok(knows_ca.then_some(serving_ca))
}
