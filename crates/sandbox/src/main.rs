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
mod options;
mod process;
mod routes;
mod script;
mod wait;

use std::{ffi::OsString, io::Read};

use anyhow::Context;
use clap::Parser;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use crate::{
    control_plane::ControlPlane,
    egress::Egress,
    options::{Extra, Options, Part},
    process::Places,
};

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

// One thread starts every child, because the signal that ends a child is tied to the thread that
// started it.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = match Command::parse() {
        Command::Up(options) => options,
        Command::Tether { parent, command } => return process::tether(parent, &command),
    };

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let (stdin_open, stdin_closed) = oneshot::channel::<()>();
    if options.until_stdin_closes {
        std::thread::spawn(move || {
            let _ = std::io::stdin().read_to_end(&mut Vec::new());
            drop(stdin_open);
        });
    }

    let home = tempfile::Builder::new()
        .prefix("windlass-sandbox-")
        .tempdir()?;
    let logs = match &options.logs {
        Some(logs) => logs.clone(),
        None => home.path().join("logs"),
    };
    std::fs::create_dir_all(&logs).with_context(|| logs.display().to_string())?;
    let places = Places {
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

/// Runs the cluster until one of its parts fails.
async fn up(options: &Options, places: &Places) -> anyhow::Result<()> {
    let egress = Egress::bind(places)?;
    let mut control_plane = ControlPlane::start(places, options).await?;
    let client = control_plane.client.clone();
    let site = kubelet::Site {
        client: client.clone(),
        places: places.clone(),
        credentials: control_plane.credentials.clone(),
        routes: egress.routes(),
    };

    // These steps wait on the proxy and the kubelets, so they run beside them.
    let finish_setup = async {
        if options.with.contains(&Extra::Metrics) {
            metrics::start(&client, places, &site.routes).await?;
        }
        if options.with.contains(&Extra::Cloud) {
            cloud::start(&client).await?;
        }
        if options.runs(Part::Kubelets) {
            kubelet::nodes::register(&client, options.nodes, options.gpus).await?;
        }
        if options.runs(Part::KubeControllerManager) {
            control_plane::await_controllers(&client).await?;
        }

        println!("{}", places.home.join("kubeconfig").display());
        std::future::pending().await
    };

    tokio::select! {
        outcome = finish_setup => outcome,
        outcome = control_plane.supervise() => outcome,
        outcome = egress.serve(&client) => outcome,
        () = kubelet::run(&site), if options.runs(Part::Kubelets) => Ok(()),
    }
}
