//! The admission webhook.
//!
//! ```text
//! watches ──▶ catalog ──▶ Snapshot ─┬─▶ routes ◀── listener ◀── tls ◀── Secret or files
//!                                   └─▶ registration ──▶ status
//! ```
//!
//! Every replica answers reviews. The leader also repairs the registration and writes status.
#![forbid(unsafe_code)]

mod catalog;
mod clashes;
mod freshness;
mod intake;
mod judge;
mod listener;
mod peers;
mod registration;
mod routes;
mod scopes;
mod status;
mod tls;
mod typos;

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use clap::Parser;

use tokio::sync::watch;
use windlass_service::{
    Flags, Server, Tasks,
    client::Lane,
    lease::{Election, Settings},
    namespaces::Namespaces,
    net,
    rest::Url,
};

// A review is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Mutating and validating admission: sidecars, defaults and policy.
#[derive(Parser)]
#[command(name = "windlass-webhook", version)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// The port of /mutate and /validate
    #[arg(long, default_value_t = 8443)]
    port: u16,
    /// Where the other replicas reach this one's metrics port, unless --bind-address says so
    #[arg(long, value_name = "IP", env = "POD_IP")]
    advertise_address: Option<IpAddr>,
    /// Serve this certificate, reloading it when it changes
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// The CA of --tls-cert-file, to keep in caBundle [default: leave caBundle to its owner]
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_ca_file: Option<PathBuf>,
    /// Otherwise, the Secret in which the replicas keep their own CA and certificate
    #[arg(long, value_name = "NAME", default_value = "windlass-webhook-tls")]
    tls_secret: String,
    /// The Service that our own certificate is for; it also names the Lease
    #[arg(long, value_name = "NAME", default_value = "windlass-webhook")]
    service_name: String,
    /// How long our own certificate lasts; the CA lasts twenty times as long
    #[arg(long, value_name = "DURATION", default_value = "2160h", value_parser = windlass_api::duration::parse)]
    certificate_lifetime: Duration,
    /// How long a replaced CA stays trusted; replicas swap certificates after a fifth of this
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = windlass_api::duration::parse)]
    ca_overlap: Duration,
    /// Require a client certificate signed by a CA in this file
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,
    /// The common names that a client certificate may have [default: any]
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        requires = "client_ca_file"
    )]
    client_names: Vec<String>,
    /// The name of the two webhook configurations whose rules and caBundle we keep [default: none]
    #[arg(long, value_name = "NAME")]
    registration: Option<String>,
    /// Users, beside Kubernetes' own controllers, that `existingWorkloads: Warn` trusts
    #[arg(long, value_name = "USERS", value_delimiter = ',')]
    trusted_controllers: Vec<String>,
    /// The namespaces that the registration leaves out, beside our own; an entry may end with *
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    exempt_namespaces: Vec<String>,
    /// How long to go on answering after SIGTERM, while the Service forgets this replica
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = windlass_api::duration::parse)]
    shutdown_delay: Duration,
}

fn main() -> ExitCode {
    let args = Args::parse();
    // One more than reviews can fill, so that the watches go on and a refusal is quick.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    windlass_service::run(
        args.flags.clone(),
        runtime.worker_threads(intake::workers() + 1),
        async |server| serve(args, server).await,
    )
}

fn peers(args: &Args, server: &Server) -> peers::Peers {
    let bound = server
        .flags
        .bind_address
        .filter(|address| !address.is_unspecified());
    let address = match server.flags.metrics_port {
        0 => None,
        port => bound
            .or(args.advertise_address)
            .map(|address| SocketAddr::new(address, port)),
    };

    let lease =
        Url::new("coordination.k8s.io/v1", "leases", &server.namespace).join(&args.service_name);
    peers::Peers::new(
        server.connection.client(Lane::Urgent),
        lease,
        server.identity.clone(),
        address,
    )
}

async fn serve(args: Args, server: Server) -> anyhow::Result<()> {
    let gates = ["policies", "namespaces", "certificate", "registration"]
        .map(|name| server.health.gate(name));
    let [
        policies_loaded,
        namespaces_loaded,
        has_certificate,
        registered,
    ] = gates;
    let client = server.connection.client(Lane::Normal);
    let election = Election::start_after(
        &server,
        Some(Settings::new(
            &server.namespace,
            &args.service_name,
            Duration::from_secs(15),
        )),
        freshness::loaded([policies_loaded.clone(), namespaces_loaded.clone()]),
    );
    let mut tasks = Tasks::default();

    let (publish, snapshots) = watch::channel(None);
    let namespaces = Namespaces::default();
    let outages = namespaces.outages.clone();
    tasks.spawn(
        "catalog",
        catalog::follow(client.clone(), publish, policies_loaded, outages.clone()),
    );
    let is_needed = server
        .health
        .gate("a working watch of policies and namespaces");
    server
        .health
        .introduce(&server.identity, election.leadership());
    let peers = peers(&args, &server);
    tasks.spawn(
        "freshness",
        freshness::run(
            outages,
            Arc::clone(&election.candidacy),
            peers,
            is_needed.clone(),
        ),
    );
    tasks.spawn(
        "namespaces",
        namespaces
            .clone()
            .follow(client.clone(), namespaces_loaded.clone()),
    );

    let terminator = tls::Terminator::new(&server, has_certificate, args.client_names.clone());
    let (announce_ca, own_ca) = watch::channel(None);
    let (announce_trust, trusted) = watch::channel(None);
    let mut files = tls::Files {
        identity: args
            .tls_cert_file
            .clone()
            .zip(args.tls_private_key_file.clone()),
        ca: args
            .tls_ca_file
            .clone()
            .map(|path| (path, announce_ca.clone())),
        client_ca: args.client_ca_file.clone(),
        ca_replaced_at: None,
    };
    let keeps_ca = files.identity.is_none();
    files.load(&terminator)?;
    tasks.spawn("files", files.follow(terminator.clone()));
    if keeps_ca {
        let keeper = tls::Keeper::new(&server, &args, terminator.clone());
        tasks.spawn(
            "certificate",
            keeper.run(announce_ca, args.registration.is_some().then_some(trusted)),
        );
    }

    let (announce_effect, in_effect) = watch::channel(None);
    let registrar = registration::Registrar {
        client: server.connection.client(Lane::Urgent),
        leadership: election.leadership(),
        candidacy: Arc::clone(&election.candidacy),
        snapshots: snapshots.clone(),
        own_ca: (keeps_ca || args.tls_ca_file.is_some()).then_some(own_ca),
        strangers: tls::Strangers::new(args.ca_overlap),
        trusted: announce_trust,
        in_effect: announce_effect,
        registered,
    };
    tasks.spawn("registration", registrar.run(args.registration));
    let exempt = args
        .exempt_namespaces
        .into_iter()
        .chain([server.namespace.clone()])
        .collect();
    let clashes = clashes::Clashes {
        namespaces: namespaces.clone(),
        exempt,
    };
    let writer = server
        .connection
        .fenced_client(Lane::Normal, &election.leadership());
    tasks.spawn(
        "status",
        status::run(writer, election.leadership(), in_effect, clashes.clone()),
    );

    let judge = judge::Judge {
        client: server.connection.client(Lane::Urgent),
        own_namespace: server.namespace.clone(),
        trusted_controllers: args.trusted_controllers,
        snapshots,
        namespaces,
        namespaces_loaded,
        clashes,
    };
    let routes = routes::router(Arc::new(judge), &server, is_needed);
    let socket = net::listen(server.flags.bind_address, args.port).await?;
    let stop = async {
        server.shutdown.cancelled().await;
        tokio::join!(election.resign(), tokio::time::sleep(args.shutdown_delay));
    };
    tasks
        .beside(listener::serve(socket, terminator, routes, stop))
        .await
}
