//! Keeps our own credentials in a Secret that every replica shares.
//!
//! Any replica may renew them: the write is conditional, and all follow the one that won. A new CA
//! is first added to the registration, then served, and only then is the old one dropped.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::StreamExt;
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::watch;
use windlass_api::json::Lenient;
use windlass_service::{
    Server,
    client::{Lane, refusal},
    rest::{Patch, Url},
    watch::{Change, Watch, resource},
};

use super::{
    OwnCa, Terminator,
    authority::{Credentials, validity},
};
use crate::Args;

const KEYS: [&str; 4] = ["ca.crt", "ca.key", "tls.crt", "tls.key"];

/// A deleted Secret is made again only after this long, by when an uninstall has taken our rights too.
const UNINSTALL: Duration = Duration::from_secs(3);

pub struct Keeper {
    client: Client,
    namespace: String,
    secret: String,
    names: Vec<String>,
    lifetime: i64,
    overlap: Duration,
    terminator: Terminator,
}

impl Keeper {
    pub fn new(server: &Server, args: &Args, terminator: Terminator) -> Self {
        let service = format!("{}.{}.svc", args.service_name, server.namespace);
        Self {
            client: server.connection.client(Lane::Urgent),
            namespace: server.namespace.clone(),
            secret: args.tls_secret.clone(),
            names: vec![
                format!("{service}.cluster.local"),
                service,
                "localhost".to_owned(),
            ],
            lifetime: args.certificate_lifetime.as_secs().max(3).cast_signed(),
            overlap: args.ca_overlap,
            terminator,
        }
    }

    /// `trusted` holds the registration's caBundle, if there is a registration.
    pub async fn run(
        self,
        announce: watch::Sender<Option<OwnCa>>,
        trusted: Option<watch::Receiver<Option<String>>>,
    ) {
        let secrets =
            Watch::new(&self.client, resource("v1", "Secret", "secrets")).within(&self.namespace);
        let mut changes = pin!(secrets.named(&self.secret).changes::<Value>());
        let (mut secret, mut loaded, mut deleted_at) = (Value::Null, false, None::<Instant>);
        let (mut served_ca, mut trusted_since, mut replaced_at) =
            (String::new(), None::<Instant>, None::<Instant>);
        loop {
            match tokio::time::timeout(Duration::from_secs(1), changes.next()).await {
                Ok(Some(Change::Apply(_, stored))) => secret = stored,
                Ok(Some(Change::Delete(_))) => {
                    // Helm knows its own objects by these.
                    let kept =
                        ["labels", "annotations"].map(|key| (key, secret["metadata"][key].take()));
                    (secret, deleted_at) = (
                        json!({"metadata": Value::from_iter(kept)}),
                        Some(Instant::now()),
                    );
                }
                Ok(Some(Change::Loaded)) => loaded = true,
                Ok(None) => return,
                Err(_) => {}
            }
            let (stored, now) = (credentials(&secret), Timestamp::now().as_second());
            match stored.renewed(&self.names, self.lifetime, now) {
                Ok(Some(next))
                    if loaded && deleted_at.is_none_or(|at| at.elapsed() > UNINSTALL) =>
                {
                    self.store(&secret, &next).await
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::error!(error = error.to_string(), "cannot make a certificate")
                }
            }
            let Some(life) = validity(&stored.ca).filter(|_| !stored.certificate.is_empty()) else {
                continue;
            };
            if announce
                .borrow()
                .as_ref()
                .is_some_and(|known| known.pem != stored.ca)
            {
                (trusted_since, replaced_at) = (None, Some(Instant::now()));
            }
            let is_young = now - life.start < self.overlap.as_secs().cast_signed();
            let keep_others = is_young
                || served_ca != stored.ca
                || replaced_at.is_some_and(|at| at.elapsed() < self.overlap);
            let own = Some(OwnCa {
                pem: stored.ca.clone(),
                keep_others,
            });
            announce.send_if_modified(|known| std::mem::replace(known, own.clone()) != own);

            let trusts = |ca: &str| {
                trusted.as_ref().is_some_and(|bundle| {
                    bundle.borrow().as_ref().is_some_and(|pem| pem.contains(ca))
                })
            };
            trusted_since = trusts(&stored.ca).then(|| trusted_since.unwrap_or_else(Instant::now));
            let settled = trusted_since.is_some_and(|since| since.elapsed() >= self.overlap / 5);
            if served_ca.is_empty() || served_ca == stored.ca || settled || !trusts(&served_ca) {
                match self.terminator.update(|material| {
                    (material.certificate, material.key) = (stored.certificate, stored.key)
                }) {
                    Ok(()) => served_ca = stored.ca,
                    Err(error) => {
                        tracing::warn!(
                            error = format!("{error:#}"),
                            "the stored certificate is unusable"
                        )
                    }
                }
            }
        }
    }

    async fn store(&self, secret: &Value, next: &Credentials) {
        let texts = [&next.ca, &next.ca_key, &next.certificate, &next.key];
        let data: Value = KEYS
            .into_iter()
            .zip(texts)
            .map(|(key, text)| (key, STANDARD.encode(text)))
            .collect();
        let secrets = Url::new("v1", "secrets", &self.namespace);
        let outcome: kube::Result<Value> = match secret["metadata"].get("resourceVersion") {
            None => {
                let mut metadata = secret["metadata"].clone();
                *metadata.slot("name") = self.secret.as_str().into();
                secrets
                    .post(&self.client, &json!({"metadata": metadata, "data": data}))
                    .await
            }
            Some(version) => {
                let patch = json!({"metadata": {"resourceVersion": version}, "data": data});
                secrets
                    .join(&self.secret)
                    .patch(&self.client, Patch::Merge, &patch)
                    .await
            }
        };
        match outcome {
            Ok(_) => tracing::info!(secret = self.secret, "stored a new certificate"),
            Err(error) if refusal(&error) == Some(409) => {}
            Err(error) => {
                tracing::warn!(secret = self.secret, %error, "cannot store a certificate")
            }
        }
    }
}

fn credentials(secret: &Value) -> Credentials {
    let text = |key| String::from_utf8(STANDARD.decode(secret["data"][key].text()).ok()?).ok();
    let [ca, ca_key, certificate, key] = KEYS.map(|key| text(key).unwrap_or_default());
    Credentials {
        ca,
        ca_key,
        certificate,
        key,
    }
}
