//! A webhook process with certificate files of our making, and a plain HTTPS client for it.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    ClientConfig, ClientConnection, ConfigBuilder, RootCertStore, StreamOwned,
    client::WantsClientCert,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use windlass_admission::create_request;
use windlass_api::{json::Lenient, manifest};

use crate::{
    cluster::Cluster,
    eventually,
    programs::{Running, free_port, tethered},
};

#[expect(deprecated, reason = "our programs use ring too")]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Default for Authority {
    fn default() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }
}

impl Authority {
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    fn issue_into(&self, files: &[PathBuf; 2]) {
        let texts: [String; 2] = self.issue("127.0.0.1").into();
        for (file, text) in files.iter().zip(texts) {
            fs::write(file, text).unwrap();
        }
    }

    /// A Secret for the chart's `webhook.tls.existingSecret`.
    pub fn secret(&self, name: &str) -> Value {
        let (certificate, key) = self.issue("windlass-webhook.windlass-system.svc");
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": "windlass-system"},
            "stringData": {"tls.crt": certificate, "tls.key": key, "ca.crt": self.pem()},
        })
    }

    /// For a server on loopback.
    pub(crate) fn server_config(&self) -> Arc<rustls::ServerConfig> {
        let (certificate, key) = self.issue("127.0.0.1");
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        let builder = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap();
        Arc::new(
            builder
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        )
    }

    /// A certificate and its key, as PEM.
    pub fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        (
            params.signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }
}

/// The certificate that a new connection to `address` gets, if the CAs in `bundle` vouch for it.
pub fn handshake(
    address: SocketAddr,
    name: &str,
    bundle: &[u8],
) -> io::Result<CertificateDer<'static>> {
    assert!(
        address.ip().is_loopback(),
        "{address} is outside the sandbox"
    );
    let config = Arc::new(trusting(bundle).with_no_client_auth());
    let mut session = ClientConnection::new(config, name.to_owned().try_into().unwrap()).unwrap();
    session.complete_io(&mut TcpStream::connect(address)?)?;
    Ok(session.peer_certificates().unwrap()[0].clone())
}

fn trusting(bundle: &[u8]) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap();
    builder.with_root_certificates(roots)
}

/// The AdmissionReview for creating a pod.
pub fn review_of(pod: &Value) -> Value {
    let mut request = create_request(pod, "pods");
    request["uid"] = "1".into();
    request["object"] = pod.clone();
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

pub struct Standalone {
    pub process: Running,
    pub port: u16,
    pub metrics_port: u16,
    pub authority: Authority,
    files: [PathBuf; 2],
}

impl Standalone {
    /// It may not be ready yet.
    pub fn start(cluster: &Cluster, authority: Authority, args: &[&str]) -> Self {
        let [port, metrics_port] = [free_port(), free_port()];
        let mut command = tethered("windlass-webhook");
        let files =
            ["crt", "key"].map(|suffix| cluster.scratch.path().join(format!("{port}.{suffix}")));
        authority.issue_into(&files);
        command
            .arg("--tls-cert-file")
            .arg(&files[0])
            .arg("--tls-private-key-file")
            .arg(&files[1]);
        command.args([
            "--bind-address=127.0.0.1",
            &format!("--metrics-port={metrics_port}"),
            &format!("--port={port}"),
        ]);

        let process = Running::logged(
            command.env("KUBECONFIG", &cluster.kubeconfig).args(args),
            &format!("windlass-webhook-{port}"),
        );
        Self {
            process,
            port,
            metrics_port,
            authority,
            files,
        }
    }

    /// Rewrites its files with a certificate from a new CA.
    pub fn reissue(&mut self) {
        self.authority = Authority::default();
        self.authority.issue_into(&self.files);
    }

    /// Creates the chart's own registration, pointed at this process.
    pub fn register(&self, cluster: &Cluster, exempt: &str) {
        let words = format!(
            "template windlass charts/windlass -n windlass-system --kube-version 1.34.0 \
             --set exemptNamespaces={{{exempt}}} --show-only templates/webhook/registration.yaml"
        );
        let (text, _) = cluster
            .run("helm", &Vec::from_iter(words.split_whitespace()), "")
            .unwrap();

        for mut document in manifest::read(text.as_bytes()).unwrap() {
            for entry in document.object.items_mut("webhooks") {
                let url = format!(
                    "https://127.0.0.1:{}{}",
                    self.port,
                    entry["clientConfig"]["service"]["path"].text()
                );
                entry["clientConfig"] =
                    json!({"url": url, "caBundle": STANDARD.encode(self.authority.pem())});
            }
            cluster.create(&document.object);
        }
    }

    /// `identity` is a client certificate and its key.
    pub fn connect(&self, identity: Option<(String, String)>) -> Connection {
        let builder = trusting(self.authority.pem().as_bytes());
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
                builder
                    .with_client_auth_cert(
                        chain,
                        PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
                    )
                    .unwrap()
            }
        };

        let socket = eventually(|| TcpStream::connect(("127.0.0.1", self.port)));
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(crate::TIMEOUT)).unwrap();
        let session =
            ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
        Connection(BufReader::new(StreamOwned::new(session, socket)))
    }
}

pub struct Connection(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Connection {
    /// Returns the status and the body.
    pub fn post(&mut self, path: &str, body: &str) -> io::Result<(u16, String)> {
        self.send(path, "application/json", body.len(), body)
    }

    /// `length` is what the header claims.
    pub fn send(
        &mut self,
        path: &str,
        kind: &str,
        length: usize,
        body: &str,
    ) -> io::Result<(u16, String)> {
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: webhook\r\nContent-Type: {kind}\r\nContent-Length: \
             {length}\r\n\r\n{body}"
        );
        self.0.get_mut().write_all(request.as_bytes())?;

        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }

        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut answer = vec![0; length.unwrap_or(0)];
        self.0.read_exact(&mut answer)?;
        Ok((
            head[9..12].parse().unwrap(),
            String::from_utf8(answer).unwrap(),
        ))
    }
}
