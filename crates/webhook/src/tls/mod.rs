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
use windlass_server::{Server, health::Gate, metrics::Gauge};

pub use bundle::{ForeignCas, ServingCa};
pub use files::Files;
pub use keeper::Keeper;

/// A certificate and its key, as PEM texts.
#[derive(Clone, Default, PartialEq)]
struct Identity {
    certificate: String,
    key: String,
}

/// What an acceptor is made from.
#[derive(Clone, Default, PartialEq)]
struct Material {
    identity: Identity,
    /// Clients must present a certificate that a CA in this PEM text has signed.
    client_ca: Option<String>,
}

#[derive(Default)]
struct Current {
    material: Material,
    /// There is no acceptor until there is a certificate.
    acceptor: Option<TlsAcceptor>,
}

/// Terminates TLS, with a certificate that can be replaced while it serves.
#[derive(Clone)]
pub struct Terminator {
    current: Arc<Mutex<Current>>,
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

    fn current(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves the edited material from the next connection on. If it is unusable, nothing changes.
    fn update(&self, edit: impl FnOnce(&mut Material)) -> anyhow::Result<()> {
        let mut current = self.current();
        let mut material = current.material.clone();
        edit(&mut material);
        if material == current.material {
            return Ok(());
        }

        let certificate = &material.identity.certificate;
        if !certificate.is_empty() {
            let config = server_config(&material)?;
            current.acceptor = Some(TlsAcceptor::from(Arc::new(config)));

            let expires = authority::validity(certificate).map_or(0, |validity| validity.end);
            self.expiry.set(expires);
            self.has_certificate.open();
            tracing::info!(expires, "serving a new certificate");
        }

        current.material = material;
        Ok(())
    }

    pub async fn accept(&self, stream: TcpStream) -> anyhow::Result<TlsStream<TcpStream>> {
        let acceptor = self.current().acceptor.clone();
        let acceptor = acceptor.context("there is no certificate yet")?;
        let stream = acceptor.accept(stream).await?;

        if !self.client_names.is_empty() {
            self.check_client_name(&stream)?;
        }
        Ok(stream)
    }

    fn check_client_name(&self, stream: &TlsStream<TcpStream>) -> anyhow::Result<()> {
        let (_, session) = stream.get_ref();
        let chain = session.peer_certificates().unwrap_or_default();
        let leaf = chain.first().context("no client certificate")?;

        let (_, certificate) = x509_parser::parse_x509_certificate(leaf)?;
        let common_name = certificate.subject().iter_common_name().next();
        let name = common_name
            .and_then(|name| name.as_str().ok())
            .unwrap_or_default();

        ensure!(
            self.client_names.iter().any(|allowed| allowed == name),
            "the client {name:?} is not in --client-names"
        );
        Ok(())
    }
}

fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    ensure!(!chain.is_empty(), "it holds no PEM certificate");
    Ok(chain)
}

fn server_config(material: &Material) -> anyhow::Result<ServerConfig> {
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

            let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider);
            builder.with_client_cert_verifier(verifier.build()?)
        }
    };

    let Identity { certificate, key } = &material.identity;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).context("bad private key")?;
    let chain = certificates(certificate).context("bad certificate")?;

    let mut config = builder
        .with_single_cert(chain, key)
        .context("the key does not fit the certificate")?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}
