//! A cluster for machines with no container engine. It is never shipped.
//!
//! ```text
//! etcd ◀── kube-apiserver ◀── kube-controller-manager, kube-scheduler
//!            │      ▲
//!          egress   └── simulated kubelets ──▶ Windlass's own pods, as local processes
//!            └────────────────────────────────────▲
//! ```
//!
//! Everything listens on loopback, and ends with this process.
#![forbid(unsafe_code)]

mod cloud;
mod control_plane;
mod credentials;
mod egress;
mod kubelet;
mod metrics;
mod process;

use std::{ffi::OsString, io::Read, path::PathBuf};

use anyhow::Context;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
#[command(
    name = "windlass-sandbox",
    about = "Runs a local Kubernetes with simulated nodes"
)]
enum Command {
    /// Start the cluster, print the path of its kubeconfig, and run until interrupted
    Up(Options),
    /// Become a program that dies with its parent
    #[command(hide = true)]
    Tether {
        parent: i32,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, required = true)]
        command: Vec<OsString>,
    },
}

#[derive(clap::Args)]
struct Options {
    /// How many nodes to start with; nodes that you create are simulated too
    #[arg(long, default_value_t = 3)]
    nodes: usize,
    /// Parts to leave out
    #[arg(long, value_delimiter = ',')]
    without: Vec<Part>,
    /// Parts to add
    #[arg(long, value_delimiter = ',')]
    with: Vec<Extra>,
    /// Feature gates for the stock programs, such as DRAExtendedResource=true
    #[arg(long, value_name = "GATES", default_value = "")]
    feature_gates: String,
    /// Where logs go [default: a folder that is removed at the end]
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// Also stop when standard input closes
    #[arg(long)]
    until_stdin_closes: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    KubeScheduler,
    KubeControllerManager,
    Kubelets,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Extra {
    /// The three metrics APIs, from annotations
    Metrics,
    /// A machine API and a Cluster API, whose machines are simulated nodes
    Cloud,
}

// One thread starts every child: the signal that ends them is tied to the thread that did.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = match Command::parse() {
        Command::Up(options) => options,
        Command::Tether { parent, command } => return process::tether(parent, &command),
    };
    let [mut interrupt, mut terminate, mut hangup] = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    ];
    let (closed, stdin_closed) = tokio::sync::oneshot::channel::<()>();
    if options.until_stdin_closes {
        std::thread::spawn(move || {
            let _ = std::io::stdin().read_to_end(&mut Vec::new());
            drop(closed);
        });
    }
    let home = tempfile::Builder::new()
        .prefix("windlass-sandbox-")
        .tempdir()?;
    let logs = options
        .logs
        .clone()
        .unwrap_or_else(|| home.path().join("logs"));
    std::fs::create_dir_all(&logs).with_context(|| logs.display().to_string())?;
    let places = process::Places {
        home: home.path().to_owned(),
        logs,
    };
    let outcome = tokio::select! {
        outcome = up(&options, &places) => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv() => Ok(()),
        _ = stdin_closed, if options.until_stdin_closes => Ok(()),
    };
    process::reap();
    outcome
}

async fn up(options: &Options, places: &process::Places) -> anyhow::Result<()> {
    let egress = egress::Egress::bind(places)?;
    let mut plane =
        control_plane::ControlPlane::start(places, &options.without, &options.feature_gates)
            .await?;
    let (client, simulates) = (
        plane.client.clone(),
        !options.without.contains(&Part::Kubelets),
    );
    let site = kubelet::Site {
        client: client.clone(),
        places: places.clone(),
        credentials: plane.credentials.clone(),
        routes: egress.routes(),
    };
    let announce = async {
        if options.with.contains(&Extra::Metrics) {
            metrics::start(&client, places, &site.routes).await?;
        }
        if options.with.contains(&Extra::Cloud) {
            cloud::start(&client).await?;
        }
        if simulates {
            kubelet::nodes::register(&client, options.nodes).await?;
        }
        if !options.without.contains(&Part::KubeControllerManager) {
            control_plane::await_controllers(&client).await?;
        }
        println!("{}", places.home.join("kubeconfig").display());
        std::future::pending().await
    };
    tokio::select! {
        outcome = announce => outcome,
        outcome = plane.supervise() => outcome,
        outcome = egress.serve(&client) => outcome,
        () = kubelet::run(&site), if simulates => Ok(()),
    }
}
