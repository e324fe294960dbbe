//! The command-line flags of every server.

use std::{io::IsTerminal, net::IpAddr, path::PathBuf};

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, fmt, prelude::*};

#[derive(Clone, Debug, clap::Args)]
pub struct Flags {
    /// A kubeconfig file [default: $KUBECONFIG, then in-cluster]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// This server's own namespace [default: that of its credentials]
    #[arg(long)]
    pub namespace: Option<String>,
    /// Requests a second to the API server; 0 means no limit [default: 50]
    #[arg(long, value_parser = rate)]
    pub kube_api_qps: Option<f64>,
    /// Requests that may be sent at once after a quiet time [default: 100]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub kube_api_burst: Option<u32>,
    /// The address to listen on [default: every address]
    #[arg(long)]
    pub bind_address: Option<IpAddr>,
    /// The port of /healthz, /readyz and /metrics; 0 turns them off
    #[arg(long, default_value_t = 8080)]
    pub metrics_port: u16,
    /// The form of log lines, which go to standard error
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
    /// The least severe level that is logged: error, warn, info or debug
    #[arg(long, default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Parses the value of a flag that is a number of requests a second.
pub fn rate(text: &str) -> Result<f64, &'static str> {
    let valid = |qps: &f64| *qps == 0.0 || (0.001..=1e9).contains(qps);
    text.parse()
        .ok()
        .filter(valid)
        .ok_or("give a positive number, or 0 for no limit")
}

impl Flags {
    pub(crate) fn start_logging(&self) {
        // kube logs each failed request; we log them ourselves, with what we were doing.
        let targets = Targets::new().with_default(Level::WARN.min(self.log_level));
        let targets = targets
            .with_target("windlass", self.log_level)
            .with_target(crate::audit::TARGET, Level::INFO)
            .with_target("kube", tracing::level_filters::LevelFilter::OFF);

        let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
        let layer = match self.log_format {
            LogFormat::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
            LogFormat::Json => layer
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
        };

        tracing_subscriber::registry()
            .with(layer)
            .with(targets)
            .init();
    }
}
