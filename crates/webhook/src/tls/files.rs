//! Certificates that someone else keeps, in files.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use tokio::sync::watch;

use super::{Identity, ServingCa, Terminator};
use crate::args::Args;

/// A mounted Secret changes by a swap of symbolic links, which reading again notices most surely.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// A certificate of a new CA is served only after this long, by when the API servers trust that CA.
const NEW_CA_DELAY: Duration = Duration::from_secs(10);

struct IdentityPaths {
    certificate: PathBuf,
    key: PathBuf,
}

pub struct Files {
    identity: Option<IdentityPaths>,
    /// This file holds the CA of our certificate.
    ca: Option<PathBuf>,
    client_ca: Option<PathBuf>,
    ca_sender: watch::Sender<Option<ServingCa>>,
    ca_replaced_at: Option<Instant>,
}

fn read_pem(path: &Path) -> anyhow::Result<String> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        text.contains("-----BEGIN"),
        "{} is not in PEM format",
        path.display()
    );
    Ok(text)
}

impl Files {
    pub fn new(args: &Args, ca_sender: watch::Sender<Option<ServingCa>>) -> Self {
        let identity = match (&args.tls_cert_file, &args.tls_private_key_file) {
            (Some(certificate), Some(key)) => Some(IdentityPaths {
                certificate: certificate.clone(),
                key: key.clone(),
            }),
            _ => None,
        };

        Self {
            identity,
            ca: args.tls_ca_file.clone(),
            client_ca: args.client_ca_file.clone(),
            ca_sender,
            ca_replaced_at: None,
        }
    }

    pub fn has_identity(&self) -> bool {
        self.identity.is_some()
    }

    pub fn load(&mut self, terminator: &Terminator) -> anyhow::Result<()> {
        let identity = match &self.identity {
            Some(paths) => Some(Identity {
                certificate: read_pem(&paths.certificate)?,
                key: read_pem(&paths.key)?,
            }),
            None => None,
        };
        let client_ca = self.client_ca.as_deref().map(read_pem).transpose()?;

        // The CA is read after the certificate, so that it is never the older of the two.
        if let Some(path) = &self.ca {
            let pem = read_pem(path)?;
            self.announce_ca(pem);
        }
        let is_ca_trusted = self
            .ca_replaced_at
            .is_none_or(|time| time.elapsed() >= NEW_CA_DELAY);

        terminator.update(|material| {
            material.client_ca = client_ca;
            if is_ca_trusted && let Some(identity) = identity {
                material.identity = identity;
            }
        })
    }

    fn announce_ca(&mut self, pem: String) {
        let ca = Some(ServingCa {
            pem,
            keep_others: false,
        });
        if *self.ca_sender.borrow() == ca {
            return;
        }

        let previous = self.ca_sender.send_replace(ca);
        if previous.is_some() {
            self.ca_replaced_at = Some(Instant::now());
        }
    }

    pub async fn follow(mut self, terminator: Terminator) {
        let mut last_problem = None;

        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;

            let outcome = self.load(&terminator);
            let problem = outcome.err().map(|error| format!("{error:#}"));
            if problem.is_some() && problem != last_problem {
                tracing::warn!(
                    problem,
                    "the TLS files are unusable, so the last good ones stay"
                );
            }
            last_problem = problem;
        }
    }
}
