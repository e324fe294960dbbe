//! A server's life: start, run, drain.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use tokio::{runtime, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{Flags, connection::Connection, health::Health, metrics::Metrics, net};

/// This is less than a pod's default grace period of 30 s.
const DRAIN_LIMIT: Duration = Duration::from_secs(25);

/// What a running server works with.
#[derive(Clone)]
pub struct Server {
    pub flags: Flags,
    pub connection: Connection,
    pub namespace: String,
    /// Unique to this process; it begins with the pod's name.
    pub identity: String,
    pub health: Health,
    pub metrics: Metrics,
    /// Cancelled on SIGTERM or SIGINT.
    pub shutdown: CancellationToken,
}

/// Runs `work` until it has drained after a signal, or fails.
pub fn run(
    flags: Flags,
    builder: &mut runtime::Builder,
    work: impl AsyncFnOnce(Server) -> anyhow::Result<()>,
) -> ExitCode {
    flags.start_logging();
    let runtime = builder
        .enable_all()
        .build()
        .context("cannot start the runtime");

    match runtime.and_then(|runtime| runtime.block_on(supervise(flags, work))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

async fn supervise(
    flags: Flags,
    work: impl AsyncFnOnce(Server) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let shutdown = CancellationToken::new();
    let metrics = Metrics::default();
    let health = Health::new(shutdown.clone());
    let starting = health.gate("start");

    let connection = Connection::open(&flags, &metrics).await?;
    if flags.metrics_port != 0 {
        let listener = net::listen(flags.bind_address, flags.metrics_port).await?;
        health
            .clone()
            .serve(listener.into_std()?, metrics.clone())?;
    }

    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "windlass".to_owned());
    let server = Server {
        namespace: flags
            .namespace
            .clone()
            .unwrap_or_else(|| connection.default_namespace().to_owned()),
        identity: format!("{host}_{:08x}", fastrand::u32(..)),
        shutdown: shutdown.clone(),
        flags,
        connection,
        health,
        metrics,
    };
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        identity = server.identity,
        "starting"
    );

    let drain = async {
        // `work` is polled first, and has closed its own gates by now.
        starting.open();
        stop.await;
        tracing::info!("draining");
        shutdown.cancel();
        tokio::time::sleep(DRAIN_LIMIT).await;
    };
    tokio::select! {
        biased;
        outcome = work(server) => {
            outcome?;
            tracing::info!("stopped");
            Ok(())
        }
        () = drain => anyhow::bail!("still busy {DRAIN_LIMIT:?} after the signal to stop"),
    }
}

/// Tasks that a server cannot do without: one that ends must take the process with it, so that it
/// is restarted and does not live on half dead.
#[derive(Default)]
pub struct Tasks(JoinSet<&'static str>);

impl Tasks {
    pub fn spawn(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(async move {
            task.await;
            name
        });
    }

    /// Runs `main` to its end, unless a task ends first. The tasks stop with it.
    pub async fn beside<T>(mut self, main: impl Future<Output = T>) -> anyhow::Result<T> {
        tokio::select! {
            outcome = main => Ok(outcome),
            Some(ended) = self.0.join_next() => anyhow::bail!("the task {:?} ended", ended?),
        }
    }
}
