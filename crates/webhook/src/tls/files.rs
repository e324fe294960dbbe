//! Certificates that someone else keeps, in files.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use tokio::sync::watch;

use super::{OwnCa, Terminator};

/// A mounted Secret changes by a swap of symbolic links, which reading again notices most surely.
const INTERVAL: Duration = Duration::from_secs(1);
/// A certificate of a new CA is served only after this long, by when the API servers trust that CA.
const NOTICE: Duration = Duration::from_secs(10);

pub struct Files {
    /// The certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The CA of that certificate, and where to announce it.
    pub ca: Option<(PathBuf, watch::Sender<Option<OwnCa>>)>,
    pub client_ca: Option<PathBuf>,
    pub ca_replaced_at: Option<Instant>,
}

fn read(path: &Path) -> anyhow::Result<String> {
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
    pub fn load(&mut self, terminator: &Terminator) -> anyhow::Result<()> {
        let identity = self
            .identity
            .as_ref()
            .map(|(certificate, key)| anyhow::Ok((read(certificate)?, read(key)?)))
            .transpose()?;
        let client_ca = self.client_ca.as_deref().map(read).transpose()?;

        // After the certificate, so that the CA is never the older of the two.
        if let Some((path, announce)) = &self.ca {
            let ca = Some(OwnCa {
                pem: read(path)?,
                keep_others: false,
            });
            if *announce.borrow() != ca && announce.send_replace(ca).is_some() {
                self.ca_replaced_at = Some(Instant::now());
            }
        }
        let is_trusted = self
            .ca_replaced_at
            .is_none_or(|time| time.elapsed() >= NOTICE);

        terminator.update(|material| {
            material.client_ca = client_ca;
            if is_trusted && let Some(identity) = identity {
                (material.certificate, material.key) = identity;
            }
        })
    }

    pub async fn follow(mut self, terminator: Terminator) {
        let mut reported = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let problem = self
                .load(&terminator)
                .err()
                .map(|error| format!("{error:#}"));
            if problem.is_some() && problem != reported {
                tracing::warn!(
                    problem,
                    "the TLS files are unusable, so the last good ones stay"
                );
            }
            reported = problem;
        }
    }
}
