//! The name of an image, checked so that it is safe to put into a URL.

use std::{fmt, sync::LazyLock};

use regex::Regex;
use sigstore_verify::{crypto::sha256, types::Sha256Hash};
use windlass_api::image::Image;

const MAX_REPOSITORY_BYTES: usize = 255;

/// These two are the grammars of the distribution spec.
static REPOSITORY: LazyLock<Regex> = LazyLock::new(|| {
    let segment = r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*";
    Regex::new(&format!("^{segment}(/{segment})*$")).expect("the pattern is constant")
});
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^[a-zA-Z0-9_][a-zA-Z0-9._-]{0,127}$").expect("the pattern is constant")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub(crate) Sha256Hash);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(sha256(bytes))
    }

    /// Reads `sha256:` and 64 lower-case digits.
    pub fn parse(text: &str) -> Option<Self> {
        let hex = text.strip_prefix("sha256:")?;
        if hex.contains(|c: char| c.is_ascii_uppercase()) {
            return None;
        }
        Sha256Hash::from_hex(hex).ok().map(Self)
    }

    pub fn hex(self) -> String {
        self.0.to_hex()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

/// What a runtime would pull. If an image has both, it goes by the digest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    Tag(String),
    Digest(Digest),
}

/// Only a requirement that covers an image makes one, so its host is one that a policy names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Reference {
    pub host: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("its path is not valid; use lower-case letters, digits and single separators")]
    Repository,
    #[error("its tag is not valid; use up to 128 letters, digits, dots, dashes and underscores")]
    Tag,
    #[error("its digest is not valid; give sha256: and 64 lower-case hexadecimal digits")]
    Digest,
    #[error("the policy does not name its registry; write the host in full in the policy")]
    UnnamedHost,
}

/// One spelling for the hosts that lead to the same registry, so that none of them evades a policy.
pub fn canonical_host(host: &str) -> String {
    let (name, port) = match host.rsplit_once(':') {
        Some((name, port)) if let Ok(port) = port.parse::<u16>() => (name, port),
        _ => (host, 443),
    };

    let name = name.trim_end_matches('.').to_ascii_lowercase();
    match (name.as_str(), port) {
        ("index.docker.io" | "registry-1.docker.io", 443) => "docker.io".to_owned(),
        (_, 443) => name,
        _ => format!("{name}:{port}"),
    }
}

/// An image's registry and path, which have not been checked.
pub(crate) struct Name {
    pub host: String,
    pub repository: String,
}

impl Name {
    pub fn of(image: &Image<'_>) -> Self {
        let (host, path) = image.name.split_once('/').unwrap_or_default();
        let host = canonical_host(host);

        let repository = if host == "docker.io" && !path.contains('/') {
            format!("library/{path}")
        } else {
            path.to_owned()
        };
        Self { host, repository }
    }
}

impl Reference {
    pub(crate) fn checked(name: Name, image: &Image<'_>) -> Result<Self, Malformed> {
        let Name { host, repository } = name;
        if repository.len() > MAX_REPOSITORY_BYTES || !REPOSITORY.is_match(&repository) {
            return Err(Malformed::Repository);
        }

        let tag = image.tag.unwrap_or("latest");
        if !TAG.is_match(tag) {
            return Err(Malformed::Tag);
        }
        let version = match image.digest {
            Some(digest) => Version::Digest(Digest::parse(digest).ok_or(Malformed::Digest)?),
            None => Version::Tag(tag.to_owned()),
        };

        Ok(Self {
            host,
            repository,
            version,
        })
    }

    /// The same repository, at this digest.
    pub fn at(&self, digest: Digest) -> Self {
        Self {
            host: self.host.clone(),
            repository: self.repository.clone(),
            version: Version::Digest(digest),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.repository)?;
        match &self.version {
            Version::Tag(tag) => write!(f, ":{tag}"),
            Version::Digest(digest) => write!(f, "@{digest}"),
        }
    }
}
