//! The command line.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use clap::Parser;
use windlass_api::duration;
use windlass_server::Flags;

/// Mutating and validating admission: sidecars, defaults and policy.
#[derive(Parser)]
#[command(name = "windlass-webhook", version)]
pub struct Args {
    #[command(flatten)]
    pub flags: Flags,
    /// The port of /mutate and /validate
    #[arg(long, default_value_t = 8443)]
    pub port: u16,
    /// Where the other replicas reach this one's metrics port, unless --bind-address says so
    #[arg(long, value_name = "IP", env = "POD_IP")]
    pub advertise_address: Option<IpAddr>,
    /// Serve this certificate, reloading it when it changes
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    pub tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub tls_private_key_file: Option<PathBuf>,
    /// The CA of --tls-cert-file, to keep in caBundle [default: leave caBundle to its owner]
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub tls_ca_file: Option<PathBuf>,
    /// Otherwise, the Secret in which the replicas keep their own CA and certificate
    #[arg(long, value_name = "NAME", default_value = "windlass-webhook-tls")]
    pub tls_secret: String,
    /// The Service that our own certificate is for; it also names the Lease
    #[arg(long, value_name = "NAME", default_value = "windlass-webhook")]
    pub service_name: String,
    /// How long our own certificate lasts; the CA lasts twenty times as long
    #[arg(long, value_name = "DURATION", default_value = "2160h", value_parser = duration::parse)]
    pub certificate_lifetime: Duration,
    /// How long a replaced CA stays trusted; replicas swap certificates after a fifth of this
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    pub ca_overlap: Duration,
    /// Require a client certificate signed by a CA in this file
    #[arg(long, value_name = "FILE")]
    pub client_ca_file: Option<PathBuf>,
    /// The common names that a client certificate may have [default: any]
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        requires = "client_ca_file"
    )]
    pub client_names: Vec<String>,
    /// The name of the two webhook configurations whose rules and caBundle we keep [default: none]
    #[arg(long, value_name = "NAME")]
    pub registration: Option<String>,
    /// Users, beside Kubernetes' own controllers, that `existingWorkloads: Warn` trusts
    #[arg(long, value_name = "USERS", value_delimiter = ',')]
    pub trusted_controllers: Vec<String>,
    /// The namespaces that the registration leaves out, beside our own; an entry may end with *
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub exempt_namespaces: Vec<String>,
    #[command(flatten)]
    pub registries: windlass_registry::Flags,
    /// How long a review waits for registries; keep it well under the registration's timeout
    #[arg(long, value_name = "DURATION", default_value = "4s", value_parser = duration::positive)]
    pub registry_timeout: Duration,
    /// The ConfigMap in which the replicas record verified images, for when a registry is down
    /// [default: each remembers its own]
    #[arg(long, value_name = "NAME")]
    pub verified_images: Option<String>,
    /// How long to go on answering after SIGTERM, while the Service forgets this replica
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration::parse)]
    pub shutdown_delay: Duration,
}
