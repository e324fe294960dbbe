//! The endpoints of the distribution spec that we read: manifests, blobs and referrers.

use std::collections::BTreeMap;

use reqwest::{Method, Response, StatusCode, Url, header::LINK};
use serde::Deserialize;
use windlass_signature::Digest;

use crate::{
    error::Error,
    registry::Registry,
    transport::{Reach, Request, header, read_body},
};

/// The spec asks clients to take manifests of this size.
pub(crate) const MAX_MANIFEST_BYTES: usize = 4 << 20;
const MAX_PAGES: usize = 64;

/// Without the types of indexes, a registry would answer with the image of one architecture.
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// An image's manifest, or an index.
#[derive(Default, Deserialize)]
pub(crate) struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    layers: Option<Vec<Descriptor>>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    pub size: usize,
    pub artifact_type: Option<String>,
    pub annotations: Option<BTreeMap<String, String>>,
}

impl Manifest {
    fn parse(body: &[u8]) -> Result<Self, Error> {
        serde_json::from_slice(body).map_err(|_| Error::BadAnswer("a manifest that is not valid"))
    }

    pub fn into_manifests(self) -> Vec<Descriptor> {
        self.manifests.unwrap_or_default()
    }

    pub fn into_layers(self) -> Vec<Descriptor> {
        self.layers.unwrap_or_default()
    }
}

/// Its methods return `None` for what the registry does not have.
#[derive(Clone, Copy)]
pub(crate) struct Repository<'a> {
    pub registry: &'a Registry,
    pub name: &'a str,
}

impl Repository<'_> {
    fn url(&self, endpoint: &str, reference: &str) -> Result<Url, Error> {
        let path = format!("{}/{endpoint}/{reference}", self.name);
        self.registry.transport.url(&path)
    }

    async fn send(
        &self,
        method: Method,
        url: Url,
        reach: Reach,
    ) -> Result<Option<Response>, Error> {
        let request = Request {
            method,
            url,
            accept: match reach {
                Reach::KnownHosts => MANIFEST_TYPES,
                Reach::NamedHosts => "*/*",
            },
            reach,
        };

        let response = self.registry.send(self.name, &request).await?;
        match response.status() {
            StatusCode::OK => Ok(Some(response)),
            // The registry has sent us to another host because it has the thing.
            StatusCode::NOT_FOUND if response.url().origin() == request.url.origin() => Ok(None),
            status => Err(Error::Status(status)),
        }
    }

    async fn get(&self, url: Url, reach: Reach, limit: usize) -> Result<Option<Vec<u8>>, Error> {
        match self.send(Method::GET, url, reach).await? {
            Some(response) => Ok(Some(read_body(response, limit).await?)),
            None => Ok(None),
        }
    }

    /// A HEAD does not count against the pull limits of public registries, so it comes first.
    pub async fn digest_of(&self, tag: &str) -> Result<Option<Digest>, Error> {
        let url = self.url("manifests", tag)?;
        let Some(head) = self
            .send(Method::HEAD, url.clone(), Reach::KnownHosts)
            .await?
        else {
            return Ok(None);
        };
        if let Some(digest) = header(&head, "docker-content-digest").and_then(Digest::parse) {
            return Ok(Some(digest));
        }

        let body = self.get(url, Reach::KnownHosts, MAX_MANIFEST_BYTES).await?;
        Ok(body.map(|body| Digest::of(&body)))
    }

    /// `reference` is a tag or a digest, and safe to put into a URL.
    pub async fn manifest(&self, reference: &str, limit: usize) -> Result<Option<Manifest>, Error> {
        let url = self.url("manifests", reference)?;
        let Some(body) = self.get(url, Reach::KnownHosts, limit).await? else {
            return Ok(None);
        };

        if let Some(digest) = Digest::parse(reference) {
            check_digest(&body, digest)?;
        }
        Manifest::parse(&body).map(Some)
    }

    pub async fn blob(&self, digest: Digest, size: usize) -> Result<Option<Vec<u8>>, Error> {
        let url = self.url("blobs", &digest.to_string())?;
        let Some(body) = self.get(url, Reach::NamedHosts, size).await? else {
            return Ok(None);
        };

        check_digest(&body, digest)?;
        Ok(Some(body))
    }

    /// The list is empty if the registry lacks the referrers API. All its pages together may be as
    /// large as one manifest.
    pub async fn referrers(&self, digest: Digest) -> Result<Vec<Descriptor>, Error> {
        let mut url = self.url("referrers", &digest.to_string())?;
        let mut referrers = Vec::new();
        let mut room = MAX_MANIFEST_BYTES;

        for page in 0..MAX_PAGES {
            let response = match self.send(Method::GET, url.clone(), Reach::KnownHosts).await {
                Ok(Some(response)) => response,
                Ok(None) if page == 0 => return Ok(referrers),
                Ok(None) => return Err(Error::Status(StatusCode::NOT_FOUND)),
                Err(error) if page == 0 && means_unsupported(&error) => {
                    return Ok(referrers);
                }
                Err(error) => return Err(error),
            };
            let next = next_page(&response).map(str::to_owned);

            let body = read_body(response, room).await?;
            room -= body.len();
            referrers.extend(Manifest::parse(&body)?.into_manifests());

            let Some(next) = next else {
                return Ok(referrers);
            };
            // The next request is a new one with our credentials, so it must stay on this host.
            let next = self
                .registry
                .transport
                .follow(&url, &next, Reach::KnownHosts)?;
            if next.origin() != url.origin() {
                return Err(Error::BadAnswer("a link to a page on another host"));
            }
            url = next;
        }
        Err(Error::BadAnswer("too many pages of referrers"))
    }
}

fn check_digest(body: &[u8], digest: Digest) -> Result<(), Error> {
    if Digest::of(body) == digest {
        Ok(())
    } else {
        Err(Error::BadAnswer("content that does not match its digest"))
    }
}

/// The spec asks for a 404, but registries without the referrers API also redirect to their web
/// site, or refuse a good login. A login that is bad shows when the tags are read.
fn means_unsupported(error: &Error) -> bool {
    match error {
        Error::Status(status) => matches!(status.as_u16(), 400 | 404 | 405 | 406 | 501),
        Error::ForeignHost(_) | Error::NeedsCredentials | Error::RefusesCredentials => true,
        _ => false,
    }
}

/// Reads `Link: <address>; rel="next"`.
fn next_page(response: &Response) -> Option<&str> {
    let headers = response.headers().get_all(LINK);
    let is_next = |parameter: &str| {
        let parameter = parameter.trim_matches([' ', ',']).replace(['"', ' '], "");
        parameter.eq_ignore_ascii_case("rel=next")
    };

    headers
        .iter()
        .filter_map(|header| header.to_str().ok())
        .flat_map(|header| header.split('<').filter_map(|link| link.split_once('>')))
        .find(|(_, parameters)| parameters.split(';').any(is_next))
        .map(|(address, _)| address)
}
