//! Calls to a system outside the cluster, such as an approver or a Prometheus.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use http::{HeaderName, HeaderValue, Request, Uri, header};
use http_body_util::{BodyExt, Limited};
use kube::{Client, Config};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::Deserialize;
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 1 << 20;

/// The files are read for each call, so a rotated CA or token needs no restart.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Endpoint {
    url: String,
    /// Without it, the system's CAs are trusted.
    ca_file: Option<PathBuf>,
    token_file: Option<PathBuf>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// With the CA that it trusts.
    #[serde(skip)]
    client: Mutex<Option<(Vec<u8>, Client)>>,
}

impl Endpoint {
    pub fn new(url: &str, ca_file: Option<PathBuf>, token_file: Option<PathBuf>) -> Self {
        Self { url: url.to_owned(), ca_file, token_file, headers: BTreeMap::new(), client: Mutex::default() }
    }

    /// Finds a bad URL, header or file before the first call does.
    pub fn check(&self) -> anyhow::Result<()> {
        self.client().and_then(|_| self.request("", "", Vec::new())).map(drop)
    }

    fn uri(&self, suffix: &str) -> anyhow::Result<Uri> {
        let base = if suffix.is_empty() { &self.url } else { self.url.trim_end_matches('/') };
        let uri = format!("{base}{suffix}")
            .parse()
            .ok()
            .filter(|own: &Uri| matches!(own.scheme_str(), Some("http" | "https")));
        uri.with_context(|| format!("url: {:?} is not an http or https URL", self.url))
    }

    fn client(&self) -> anyhow::Result<Client> {
        let read = |path: &PathBuf| {
            std::fs::read(path).with_context(|| format!("caFile: cannot read {}", path.display()))
        };
        let ca = self.ca_file.as_ref().map(read).transpose()?.unwrap_or_default();
        let mut known = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, client)) = known.as_ref().filter(|(trusted, _)| *trusted == ca) {
            return Ok(client.clone());
        }
        let mut origin = self.uri("")?.into_parts();
        origin.path_and_query = Some("/".parse()?);
        let roots: Vec<Vec<u8>> =
            CertificateDer::pem_slice_iter(&ca).flatten().map(|own| own.to_vec()).collect();
        ensure!(self.ca_file.is_none() || !roots.is_empty(), "caFile: it holds no PEM certificate");
        let mut config = Config::new(Uri::from_parts(origin)?);
        (config.default_retry, config.root_cert) = (false, self.ca_file.as_ref().map(|_| roots));
        Ok(known.insert((ca, Client::try_from(config)?)).1.clone())
    }

    fn request(
        &self,
        suffix: &str,
        kind: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Request<kube::client::Body>> {
        let path = self.uri(suffix)?.path_and_query().map_or_else(|| "/".to_owned(), ToString::to_string);
        let mut request = Request::post(path).header(header::CONTENT_TYPE, kind);
        for (name, value) in &self.headers {
            request = request.header(
                HeaderName::try_from(name).with_context(|| format!("headers: {name:?} is no header name"))?,
                value,
            );
        }
        if let Some(path) = &self.token_file {
            let token = std::fs::read_to_string(path)
                .with_context(|| format!("tokenFile: cannot read {}", path.display()))?;
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
                .context("tokenFile: it holds more than a token")?;
            value.set_sensitive(true);
            request = request.header(header::AUTHORIZATION, value);
        }
        Ok(request.body(body.into())?)
    }

    /// Posts to the URL and `suffix`. Returns the status, and the answer if it is JSON. Redirects are not followed.
    pub async fn post(&self, suffix: &str, kind: &str, body: Vec<u8>) -> anyhow::Result<(u16, Value)> {
        let (client, request) = (self.client()?, self.request(suffix, kind, body)?);
        let exchange = async {
            let response =
                client.send(request).await.map_err(|error| anyhow!("{}", anyhow!(error).root_cause()))?;
            let status = response.status().as_u16();
            let bytes = Limited::new(response.into_body(), MAX_ANSWER)
                .collect()
                .await
                .map_err(|error| anyhow!("bad answer: {error}"))?;
            Ok((status, serde_json::from_slice(&bytes.to_bytes()).unwrap_or_default()))
        };
        tokio::time::timeout(DEADLINE, exchange)
            .await
            .map_err(|_| anyhow!("no answer within {DEADLINE:?}"))?
    }
}
