//! Calls to a system outside the cluster: an approver, a Prometheus or a provider of machines.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
pub use http::Method;
use http::{HeaderName, HeaderValue, Request, Uri, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::{Client, Config};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::Deserialize;
use serde_json::Value;

pub const DEADLINE: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the answer is larger than {} MiB", MAX_ANSWER >> 20)]
pub struct TooLarge;

#[derive(Deserialize)]
#[serde(from = "PathBuf")]
enum Credential {
    /// The file is read for each call, so that a rotation needs no restart.
    File(PathBuf),
    Given(Vec<u8>),
}

impl From<PathBuf> for Credential {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

impl Credential {
    /// Returns the bytes, after the name by which an error calls them: the `field` that names a
    /// file, or the `key` of a Secret.
    fn read(
        &self,
        field: &'static str,
        key: &'static str,
    ) -> anyhow::Result<(&'static str, Vec<u8>)> {
        match self {
            Self::Given(bytes) => Ok((key, bytes.clone())),
            Self::File(path) => {
                let failure = || format!("{field}: cannot read {}", path.display());
                Ok((field, std::fs::read(path).with_context(failure)?))
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    url: String,
    /// Without it, the system's CAs are trusted.
    #[serde(rename = "caFile")]
    ca: Option<Credential>,
    #[serde(rename = "tokenFile")]
    token: Option<Credential>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(skip)]
    client: Mutex<Option<CachedClient>>,
}

/// A client is reused until the CA that it trusts changes.
struct CachedClient {
    ca: Vec<u8>,
    client: Client,
}

impl Endpoint {
    pub fn new(url: &str, ca_file: Option<PathBuf>, token_file: Option<PathBuf>) -> Self {
        Self {
            url: url.to_owned(),
            ca: ca_file.map(Credential::File),
            token: token_file.map(Credential::File),
            headers: BTreeMap::new(),
            client: Mutex::default(),
        }
    }

    /// Takes the `ca.crt` and the `token` of a Secret.
    pub fn with_secret(url: &str, ca: Option<Vec<u8>>, token: Option<Vec<u8>>) -> Self {
        Self {
            ca: ca.map(Credential::Given),
            token: token.map(Credential::Given),
            ..Self::new(url, None, None)
        }
    }

    /// Finds a bad URL, header or file before the first call does.
    pub fn check(&self) -> anyhow::Result<()> {
        self.client()?;
        self.request(Method::POST, "", "", Vec::new())?;
        Ok(())
    }

    fn uri(&self, suffix: &str) -> anyhow::Result<Uri> {
        let base = if suffix.is_empty() {
            &self.url
        } else {
            self.url.trim_end_matches('/')
        };
        let uri = format!("{base}{suffix}")
            .parse()
            .ok()
            .filter(|uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")));
        uri.with_context(|| format!("url: {:?} is not an http or https URL", self.url))
    }

    fn client(&self) -> anyhow::Result<Client> {
        let (name, ca) = match &self.ca {
            Some(credential) => credential.read("caFile", "ca.crt")?,
            None => Default::default(),
        };

        let mut cache = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached) = cache.as_ref()
            && cached.ca == ca
        {
            return Ok(cached.client.clone());
        }

        let mut origin = self.uri("")?.into_parts();
        origin.path_and_query = Some("/".parse()?);
        let roots: Vec<Vec<u8>> = CertificateDer::pem_slice_iter(&ca)
            .flatten()
            .map(|certificate| certificate.to_vec())
            .collect();
        ensure!(
            self.ca.is_none() || !roots.is_empty(),
            "{name}: it holds no PEM certificate"
        );

        let mut config = Config::new(Uri::from_parts(origin)?);
        config.default_retry = false;
        if self.ca.is_some() {
            config.root_cert = Some(roots);
        }
        let client = Client::try_from(config)?;
        *cache = Some(CachedClient {
            ca,
            client: client.clone(),
        });
        Ok(client)
    }

    fn request(
        &self,
        method: Method,
        suffix: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Request<kube::client::Body>> {
        let path = self
            .uri(suffix)?
            .path_and_query()
            .map_or_else(|| "/".to_owned(), ToString::to_string);
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, content_type);

        for (name, value) in &self.headers {
            let header_name = HeaderName::try_from(name)
                .with_context(|| format!("headers: {name:?} is no header name"))?;
            request = request.header(header_name, value);
        }

        if let Some(token) = &self.token {
            let (name, token) = token.read("tokenFile", "token")?;
            let mut value = HeaderValue::from_bytes(&[b"Bearer ", token.trim_ascii()].concat())
                .with_context(|| format!("{name}: it holds more than a token"))?;
            value.set_sensitive(true);
            request = request.header(header::AUTHORIZATION, value);
        }

        Ok(request.body(body.into())?)
    }

    /// Calls the URL and `suffix`. Returns the status, and the answer if it is JSON. Redirects are
    /// not followed.
    pub async fn call(
        &self,
        method: Method,
        suffix: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<(u16, Value)> {
        let client = self.client()?;
        let request = self.request(method, suffix, content_type, body)?;

        tokio::time::timeout(DEADLINE, exchange(&client, request))
            .await
            .map_err(|_| anyhow!("no answer within {DEADLINE:?}"))?
    }
}

async fn exchange(
    client: &Client,
    request: Request<kube::client::Body>,
) -> anyhow::Result<(u16, Value)> {
    let response = client
        .send(request)
        .await
        .map_err(|error| anyhow!("{}", anyhow!(error).root_cause()))?;
    let status = response.status().as_u16();

    let body = Limited::new(response.into_body(), MAX_ANSWER);
    let bytes = match body.collect().await {
        Ok(collected) => collected.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(anyhow!(TooLarge)),
        Err(error) => return Err(anyhow!("bad answer: {error}")),
    };
    Ok((status, serde_json::from_slice(&bytes).unwrap_or_default()))
}
