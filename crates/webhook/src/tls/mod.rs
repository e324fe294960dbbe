//! The certificate that we serve, and the clients that we accept.

mod authority;
mod bundle;
mod files;
mod keeper;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, ensure};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use windlass_service::{Server, health::Gate, metrics::Gauge};

pub use bundle::{OwnCa, Strangers};
pub use files::Files;
pub use keeper::Keeper;

/// PEM texts.
#[derive(Clone, Default, PartialEq)]
struct Material {
    certificate: String,
    key: String,
    client_ca: Option<String>,
}

#[derive(Clone)]
pub struct Terminator {
    current: Arc<Mutex<(Material, Option<TlsAcceptor>)>>,
    client_names: Arc<[String]>,
    has_certificate: Gate,
    expiry: Gauge,
}

impl Terminator {
    pub fn new(server: &Server, has_certificate: Gate, client_names: Vec<String>) -> Self {
        let expiry = server.metrics.add(
            "windlass_certificate_expiry_timestamp_seconds",
            "When the served certificate expires",
        );
        Self {
            current: Arc::default(),
            client_names: client_names.into(),
            has_certificate,
            expiry,
        }
    }

    fn current(&self) -> MutexGuard<'_, (Material, Option<TlsAcceptor>)> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves the edited material from the next connection on. If it is unusable, nothing changes.
    fn update(&self, edit: impl FnOnce(&mut Material)) -> anyhow::Result<()> {
        let mut current = self.current();
        let mut material = current.0.clone();
        edit(&mut material);
        if material == current.0 {
            return Ok(());
        }
        if !material.certificate.is_empty() {
            current.1 = Some(TlsAcceptor::from(Arc::new(configure(&material)?)));
            let expires =
                authority::validity(&material.certificate).map_or(0, |validity| validity.end);
            self.expiry.set(expires);
            self.has_certificate.open();
            tracing::info!(expires, "serving a new certificate");
        }
        current.0 = material;
        Ok(())
    }

    pub async fn accept(&self, stream: TcpStream) -> anyhow::Result<TlsStream<TcpStream>> {
        let acceptor = self
            .current()
            .1
            .clone()
            .context("there is no certificate yet")?;
        let stream = acceptor.accept(stream).await?;
        if !self.client_names.is_empty() {
            let presented = stream
                .get_ref()
                .1
                .peer_certificates()
                .and_then(<[_]>::first)
                .context("no client certificate")?;
            let (_, client) = x509_parser::parse_x509_certificate(presented)?;
            let name = client
                .subject()
                .iter_common_name()
                .next()
                .and_then(|name| name.as_str().ok())
                .unwrap_or_default();
            ensure!(
                self.client_names.iter().any(|own| own == name),
                "the client {name:?} is not in --client-names"
            );
        }
        Ok(stream)
    }
}

fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    ensure!(!chain.is_empty(), "it holds no PEM certificate");
    Ok(chain)
}

fn configure(material: &Material) -> anyhow::Result<ServerConfig> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds without CMake"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let builder = match &material.client_ca {
        None => builder.with_no_client_auth(),
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(pem).context("bad client CA")?);
            builder.with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider).build()?,
            )
        }
    };
    let key = PrivateKeyDer::from_pem_slice(material.key.as_bytes()).context("bad private key")?;
    let chain = certificates(&material.certificate).context("bad certificate")?;
    let mut config = builder
        .with_single_cert(chain, key)
        .context("the key does not fit the certificate")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}
