//! HTTP for one registry: which hosts it may lead us to, and how much of an answer is read.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use reqwest::{
    Certificate, Client, Method, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, HeaderValue, LOCATION},
    redirect,
};
use windlass_signature::canonical_host;

use crate::{
    config::{HostConfig, Hosts},
    error::Error,
};

const MAX_REDIRECTS: usize = 5;
const USER_AGENT: &str = concat!("windlass/", env!("CARGO_PKG_VERSION"));
/// Load balancers drop idle connections without a word, some after as little as a minute.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a request may be sent on to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// The same host, and those in the configuration.
    KnownHosts,
    /// Also any host that the registry names, as it does for tokens and blobs.
    NamedHosts,
}

#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    pub url: Url,
    pub accept: &'static str,
    pub reach: Reach,
}

pub(crate) struct Transport {
    pub host: String,
    pub config: HostConfig,
    hosts: Arc<Hosts>,
    client: Mutex<Option<CachedClient>>,
}

/// A client is reused until the CA that it trusts changes.
struct CachedClient {
    ca: Vec<u8>,
    client: Client,
}

impl Transport {
    pub fn new(host: &str, hosts: Arc<Hosts>) -> Self {
        Self {
            host: host.to_owned(),
            config: hosts.get(host).cloned().unwrap_or_default(),
            hosts,
            client: Mutex::default(),
        }
    }

    /// The URL of a path below `/v2/`.
    pub fn url(&self, path: &str) -> Result<Url, Error> {
        let scheme = if self.config.plain_http {
            "http"
        } else {
            "https"
        };
        let host = match self.host.as_str() {
            "docker.io" => "registry-1.docker.io",
            host => host,
        };

        Url::parse(&format!("{scheme}://{host}/v2/{path}"))
            .map_err(|error| Error::Unreachable(error.to_string()))
    }

    pub fn client(&self) -> Result<Client, Error> {
        let ca = match &self.config.ca_file {
            Some(file) => std::fs::read(file)
                .map_err(|error| bad_ca(format!("{}: {error}", file.display())))?,
            None => Vec::new(),
        };

        let mut cache = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached) = cache.as_ref()
            && cached.ca == ca
        {
            return Ok(cached.client.clone());
        }

        let roots = Certificate::from_pem_bundle(&ca).map_err(bad_ca)?;
        if roots.is_empty() && self.config.ca_file.is_some() {
            return Err(bad_ca("it holds no PEM certificate"));
        }
        // This fails only if a provider is installed already.
        #[expect(deprecated, reason = "the Kubernetes client uses ring too")]
        let _ = rustls::crypto::ring::default_provider().install_default();

        let client = Client::builder()
            .user_agent(USER_AGENT)
            .redirect(redirect::Policy::none())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .tls_certs_merge(roots)
            .build()?;
        *cache = Some(CachedClient {
            ca,
            client: client.clone(),
        });
        Ok(client)
    }

    /// Fails unless a registry answers, with or without asking for a login.
    pub async fn ping(&self) -> Result<(), Error> {
        let status = self.client()?.get(self.url("")?).send().await?.status();
        if status == StatusCode::NOT_FOUND || status.is_server_error() {
            return Err(Error::Status(status));
        }
        Ok(())
    }

    /// Reads an address that the answer from `from` has named, if we may go there.
    pub fn follow(&self, from: &Url, named: &str, reach: Reach) -> Result<Url, Error> {
        let to = from
            .join(named)
            .map_err(|_| Error::BadAnswer("an address that is not valid"))?;
        let has_login = !to.username().is_empty() || to.password().is_some();
        if has_login || !["http", "https"].contains(&to.scheme()) {
            return Err(Error::BadAnswer(
                "an address that is not plain HTTP or HTTPS",
            ));
        }
        if to.origin() == from.origin() {
            return Ok(to);
        }

        let host = canonical_host(to.authority());
        let configured = self.hosts.get(&host);
        let is_in_reach = reach == Reach::NamedHosts || configured.is_some();
        let may_be_plain =
            self.config.plain_http || configured.is_some_and(|config| config.plain_http);

        if is_in_reach && (to.scheme() == "https" || may_be_plain) {
            return Ok(to);
        }
        Err(Error::ForeignHost(format!("{}://{host:.200}", to.scheme())))
    }

    /// Follows redirects. `authorization` goes only to the scheme, host and port of the request.
    pub async fn send(
        &self,
        request: &Request,
        mut authorization: Option<&HeaderValue>,
    ) -> Result<Response, Error> {
        let client = self.client()?;
        let mut url = request.url.clone();

        for _ in 0..=MAX_REDIRECTS {
            let mut sent = client
                .request(request.method.clone(), url.clone())
                .header(ACCEPT, request.accept);
            if let Some(value) = authorization {
                sent = sent.header(AUTHORIZATION, value);
            }
            let response = sent.send().await?;

            let location = header(&response, LOCATION.as_str());
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok(response);
            };
            url = self.follow(&url, location, request.reach)?;
            if url.origin() != request.url.origin() {
                authorization = None;
            }
        }
        Err(Error::BadAnswer("too many redirects"))
    }
}

fn bad_ca(problem: impl ToString) -> Error {
    Error::BadFile {
        field: "caFile",
        problem: problem.to_string(),
    }
}

pub(crate) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Stops reading as soon as the body is longer than `limit`.
pub(crate) async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Err(Error::TooLarge(limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registry_leads_only_to_token_and_blob_hosts_and_never_out_of_tls() {
        let plain = HostConfig {
            plain_http: true,
            ..HostConfig::default()
        };
        let hosts = Hosts::from([("listed.example:9000".to_owned(), plain)]);
        let transport = Transport::new("reg.example", Arc::new(hosts));
        let from = transport.url("app/manifests/1").unwrap();

        for (named, reach, is_followed) in [
            ("/elsewhere", Reach::KnownHosts, true),
            ("https://other.example/a", Reach::KnownHosts, false),
            ("//other.example/a", Reach::KnownHosts, false),
            ("https://reg.example:8443/a", Reach::KnownHosts, false),
            ("http://listed.example:9000/a", Reach::KnownHosts, true),
            ("https://other.example/a", Reach::NamedHosts, true),
            ("http://other.example/a", Reach::NamedHosts, false),
            ("http://reg.example/a", Reach::NamedHosts, false),
            ("https://user:word@other.example/", Reach::NamedHosts, false),
            ("file:///token", Reach::NamedHosts, false),
        ] {
            let followed = transport.follow(&from, named, reach);
            assert_eq!(followed.is_ok(), is_followed, "{named}");
        }
    }
}
