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
use windlass_api::{json::Lenient, resources};
use windlass_client::{
    ApiError, ApiResult,
    rest::{Patch, Url},
    watch::{Change, Watch},
};
use windlass_server::{Server, connection::Lane};

use super::{
    Identity, ServingCa, Terminator,
    authority::{Credentials, validity},
};
use crate::args::Args;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A deleted Secret is made again only after this long, by when an uninstall has taken our rights
/// too.
const RECREATE_DELAY: Duration = Duration::from_secs(3);

/// The Secret, as the watch has shown it.
#[derive(Default)]
struct WatchedSecret {
    object: Value,
    is_loaded: bool,
    deleted_at: Option<Instant>,
}

impl WatchedSecret {
    fn apply(&mut self, change: Change<Value>) {
        match change {
            Change::Apply(_, object) => self.object = object,
            Change::Delete(_) => {
                // Helm knows its objects by these, so the next Secret gets them too.
                let labels = self.object["metadata"]["labels"].take();
                let annotations = self.object["metadata"]["annotations"].take();
                self.object = json!({"metadata": {"labels": labels, "annotations": annotations}});
                self.deleted_at = Some(Instant::now());
            }
            Change::Loaded => self.is_loaded = true,
        }
    }

    fn may_be_written(&self) -> bool {
        self.is_loaded
            && self
                .deleted_at
                .is_none_or(|time| time.elapsed() > RECREATE_DELAY)
    }

    /// A part that is missing or garbled is empty.
    fn credentials(&self) -> Credentials {
        let decode = |key: &str| {
            let bytes = STANDARD
                .decode(self.object["data"][key].text())
                .unwrap_or_default();
            String::from_utf8(bytes).unwrap_or_default()
        };

        Credentials {
            ca: decode("ca.crt"),
            ca_key: decode("ca.key"),
            certificate: decode("tls.crt"),
            key: decode("tls.key"),
        }
    }
}

fn secret_data(credentials: &Credentials) -> Value {
    json!({
        "ca.crt": STANDARD.encode(&credentials.ca),
        "ca.key": STANDARD.encode(&credentials.ca_key),
        "tls.crt": STANDARD.encode(&credentials.certificate),
        "tls.key": STANDARD.encode(&credentials.key),
    })
}

pub struct Keeper {
    client: Client,
    namespace: String,
    secret_name: String,
    dns_names: Vec<String>,
    lifetime_seconds: i64,
    overlap: Duration,
    terminator: Terminator,
    ca_sender: watch::Sender<Option<ServingCa>>,
    /// This holds the registration's caBundle, and stays `None` if there is no registration.
    registered_bundle: watch::Receiver<Option<String>>,
    /// The certificate that this replica serves is from this CA.
    served_ca: Option<String>,
    /// The registration has trusted the Secret's CA since this time.
    trusted_since: Option<Instant>,
    ca_replaced_at: Option<Instant>,
}

impl Keeper {
    pub fn new(
        server: &Server,
        args: &Args,
        terminator: Terminator,
        ca_sender: watch::Sender<Option<ServingCa>>,
        registered_bundle: watch::Receiver<Option<String>>,
    ) -> Self {
        let service = format!("{}.{}.svc", args.service_name, server.namespace);

        Self {
            client: server.connection.client(Lane::Urgent),
            namespace: server.namespace.clone(),
            secret_name: args.tls_secret.clone(),
            dns_names: vec![
                format!("{service}.cluster.local"),
                service,
                "localhost".to_owned(),
            ],
            lifetime_seconds: args.certificate_lifetime.as_secs().max(3).cast_signed(),
            overlap: args.ca_overlap,
            terminator,
            ca_sender,
            registered_bundle,
            served_ca: None,
            trusted_since: None,
            ca_replaced_at: None,
        }
    }

    pub async fn run(mut self) {
        let watch = Watch::new(&self.client, resources::SECRETS)
            .within(&self.namespace)
            .named(&self.secret_name);
        let mut changes = pin!(watch.changes::<Value>());
        let mut secret = WatchedSecret::default();

        loop {
            match tokio::time::timeout(CHECK_INTERVAL, changes.next()).await {
                Ok(Some(change)) => secret.apply(change),
                Ok(None) => return,
                Err(_elapsed) => {}
            }

            // What we write is served only once the watch shows it, since another write may win.
            let stored = secret.credentials();
            let now = Timestamp::now().as_second();
            self.renew_if_due(&secret, &stored, now).await;

            let Some(ca_life) = validity(&stored.ca) else {
                continue;
            };
            if stored.certificate.is_empty() {
                continue;
            }

            self.announce_ca(&stored.ca, now - ca_life.start);
            self.track_trust(&stored.ca);
            if self.may_serve_from(&stored.ca) {
                self.serve(stored);
            }
        }
    }

    async fn renew_if_due(&self, secret: &WatchedSecret, stored: &Credentials, now: i64) {
        match stored.renewed(&self.dns_names, self.lifetime_seconds, now) {
            Ok(Some(next)) if secret.may_be_written() => self.store(&secret.object, &next).await,
            Ok(_) => {}
            Err(error) => tracing::error!(error = error.to_string(), "cannot make a certificate"),
        }
    }

    async fn store(&self, secret: &Value, next: &Credentials) {
        let name = self.secret_name.as_str();
        let data = secret_data(next);
        let secrets = Url::within(resources::SECRETS, &self.namespace);

        let outcome: ApiResult<Value> = match secret["metadata"].get("resourceVersion") {
            None => {
                let mut metadata = secret["metadata"].clone();
                *metadata.slot("name") = name.into();
                let body = json!({"metadata": metadata, "data": data});
                secrets.post(&self.client, &body).await
            }
            Some(version) => {
                let patch = json!({"metadata": {"resourceVersion": version}, "data": data});
                secrets
                    .join(name)
                    .patch(&self.client, Patch::Merge, &patch)
                    .await
            }
        };

        match outcome {
            Ok(_) => tracing::info!(secret = name, "stored a new certificate"),
            // Another replica was first.
            Err(ApiError::Conflict(_)) => {}
            Err(error) => tracing::warn!(secret = name, %error, "cannot store a certificate"),
        }
    }

    /// Tells the registrar which CA to register, and whether the earlier ones must stay.
    fn announce_ca(&mut self, ca: &str, age_seconds: i64) {
        let is_replacement = self
            .ca_sender
            .borrow()
            .as_ref()
            .is_some_and(|last| last.pem != ca);
        if is_replacement {
            self.trusted_since = None;
            self.ca_replaced_at = Some(Instant::now());
        }

        let is_young = age_seconds < self.overlap.as_secs().cast_signed();
        let is_served = self.served_ca.as_deref() == Some(ca);
        let arrived_lately = self
            .ca_replaced_at
            .is_some_and(|time| time.elapsed() < self.overlap);
        let announcement = Some(ServingCa {
            pem: ca.to_owned(),
            keep_others: is_young || !is_served || arrived_lately,
        });

        self.ca_sender.send_if_modified(|last| {
            let is_modified = *last != announcement;
            *last = announcement;
            is_modified
        });
    }

    fn track_trust(&mut self, ca: &str) {
        if !self.is_trusted(ca) {
            self.trusted_since = None;
        } else if self.trusted_since.is_none() {
            self.trusted_since = Some(Instant::now());
        }
    }

    fn is_trusted(&self, ca: &str) -> bool {
        let bundle = self.registered_bundle.borrow();
        bundle.as_ref().is_some_and(|pem| pem.contains(ca))
    }

    /// A certificate of a new CA waits until every API server has had time to trust that CA, unless
    /// the one that we serve is not trusted either.
    fn may_serve_from(&self, ca: &str) -> bool {
        let Some(served_ca) = &self.served_ca else {
            return true;
        };

        let has_spread = self
            .trusted_since
            .is_some_and(|since| since.elapsed() >= self.overlap / 5);
        served_ca == ca || has_spread || !self.is_trusted(served_ca)
    }

    fn serve(&mut self, credentials: Credentials) {
        let identity = Identity {
            certificate: credentials.certificate,
            key: credentials.key,
        };

        match self
            .terminator
            .update(|material| material.identity = identity)
        {
            Ok(()) => self.served_ca = Some(credentials.ca),
            Err(error) => tracing::warn!(
                error = format!("{error:#}"),
                "the stored certificate is unusable"
            ),
        }
    }
}
