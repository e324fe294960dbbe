//! Certificates that someone else keeps, in files.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};

use super::Terminator;

/// A mounted Secret changes by a swap of symbolic links, which reading again notices most surely.
const INTERVAL: Duration = Duration::from_secs(1);

pub struct Files {
    /// The certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub client_ca: Option<PathBuf>,
}

fn read(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(text.contains("-----BEGIN"), "{} is not in PEM format", path.display());
    Ok(text)
}

impl Files {
    pub fn load(&self, terminator: &Terminator) -> anyhow::Result<()> {
        let identity = self
            .identity
            .as_ref()
            .map(|(certificate, key)| anyhow::Ok((read(certificate)?, read(key)?)))
            .transpose()?;
        let client_ca = self.client_ca.as_deref().map(read).transpose()?;
        terminator.update(|material| {
            material.client_ca = client_ca;
            if let Some(identity) = identity {
                (material.certificate, material.key) = identity;
            }
        })
    }

    pub async fn follow(self, terminator: Terminator) {
        let mut reported = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let problem = self.load(&terminator).err().map(|error| format!("{error:#}"));
            if problem.is_some() && problem != reported {
                tracing::warn!(problem, "the TLS files are unusable, so the last good ones stay");
            }
            reported = problem;
        }
    }
}
