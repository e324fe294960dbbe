//! Image references, read the way container runtimes read them.

use crate::decode::FieldError;

/// An image reference with its implied registry made explicit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image<'a> {
    /// Registry and path, such as `docker.io/library/busybox`.
    pub name: String,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Image<'a> {
    pub fn parse(reference: &'a str) -> Self {
        let (named, digest) = match reference.split_once('@') {
            Some((named, digest)) => (named, Some(digest)),
            None => (reference, None),
        };
        let (name, tag) = match named.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (named, None),
        };
        let (host, path) = match name.split_once('/') {
            Some((host, path)) if is_host(host) => (host, path),
            _ => ("docker.io", name),
        };

        let mut name = canonical_host(host);
        let is_official = name == "docker.io" && !path.contains('/');
        name.push_str(if is_official { "/library/" } else { "/" });
        name.push_str(path);
        Self { name, tag, digest }
    }

    /// Whether the runtime would pull the `latest` tag.
    pub fn is_latest(&self) -> bool {
        self.digest.is_none() && self.tag.is_none_or(|tag| tag == "latest")
    }

    /// The `:tag@digest` part, as written.
    pub fn version(&self) -> String {
        match (self.tag, self.digest) {
            (Some(tag), Some(digest)) => format!(":{tag}@{digest}"),
            (Some(tag), None) => format!(":{tag}"),
            (None, Some(digest)) => format!("@{digest}"),
            (None, None) => String::new(),
        }
    }
}

/// Returns the reference without its digest, if it has one.
pub fn without_digest(reference: &str) -> Option<&str> {
    reference.split_once('@').map(|(named, _)| named)
}

/// Whether a runtime takes the first segment of a name for a registry.
pub fn is_host(segment: &str) -> bool {
    segment == "localhost"
        || segment.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase())
}

fn canonical_host(host: &str) -> String {
    if host == "index.docker.io" {
        "docker.io".to_owned()
    } else {
        host.to_ascii_lowercase()
    }
}

/// A registry, with or without a path, compared by whole host and whole segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix(String);

impl Prefix {
    /// Parses what a user wrote at `field`.
    pub fn checked(text: &str, field: String) -> Result<Self, FieldError> {
        let has_tag = text
            .split_once('/')
            .is_some_and(|(_, path)| path.contains(':'));
        let is_plain = text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b".-_/:[]".contains(&byte));

        if text.is_empty() || has_tag || !is_plain || text.contains("//") {
            let fix = "give a host and an optional path, such as ghcr.io/acme, \
            with no scheme, tag or wildcard";
            return Err(FieldError::new(
                field,
                format!("{text:?} is no registry; {fix}"),
            ));
        }
        Ok(Self::parse(text))
    }

    pub fn parse(prefix: &str) -> Self {
        let prefix = prefix.trim_end_matches('/');
        let (first, rest) = prefix.split_at(prefix.find('/').unwrap_or(prefix.len()));

        if is_host(first) {
            Self(canonical_host(first) + rest)
        } else {
            Self(format!("docker.io/{prefix}"))
        }
    }

    /// What follows the prefix in the image's name, if the image is under it.
    pub fn strip<'a>(&self, image: &'a Image<'_>) -> Option<&'a str> {
        image
            .name
            .strip_prefix(&self.0)
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_a_tag() {
        let image = Image::parse("reg.example:5000/app");
        assert_eq!(image.name, "reg.example:5000/app");
        assert_eq!(image.tag, None);
        assert!(image.is_latest());

        assert!(!Image::parse("app:latest@sha256:ab").is_latest());
    }

    #[test]
    fn prefixes_compare_whole_hosts_and_segments() {
        for (prefix, image, expected) in [
            ("reg.example", "reg.example/a:1", true),
            ("reg.example", "reg.example.other.test/a:1", false),
            ("reg.example", "reg.example:5000/a:1", false),
            ("reg.example", "reg.example:1", false),
            ("ghcr.io/acme/", "ghcr.io/acme/app", true),
            ("ghcr.io/acme", "ghcr.io/acme-other/app", false),
            ("docker.io/library", "busybox", true),
            ("docker.io", "index.docker.io/team/app", true),
            ("team", "team/app", true),
        ] {
            assert_eq!(
                Prefix::parse(prefix).strip(&Image::parse(image)).is_some(),
                expected,
                "{prefix} {image}"
            );
        }
    }
}
