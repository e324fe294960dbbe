//! Image references, read the way container runtimes read them.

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
        let (named, digest) = reference
            .split_once('@')
            .map_or((reference, None), |(n, d)| (n, Some(d)));
        let (name, tag) = match named.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (named, None),
        };
        let (host, path) = name
            .split_once('/')
            .filter(|(host, _)| is_host(host))
            .unwrap_or(("docker.io", name));
        let mut name = canonical_host(host);
        let official = name == "docker.io" && !path.contains('/');
        name.push_str(if official { "/library/" } else { "/" });
        name.push_str(path);
        Self { name, tag, digest }
    }

    /// Whether the runtime would pull the `latest` tag.
    pub fn is_latest(&self) -> bool {
        self.digest.is_none() && self.tag.is_none_or(|tag| tag == "latest")
    }

    /// The `:tag@digest` part, as written.
    pub fn version(&self) -> String {
        let part =
            |mark, text: Option<&str>| text.map(|text| format!("{mark}{text}")).unwrap_or_default();
        part(':', self.tag) + &part('@', self.digest)
    }
}

fn is_host(segment: &str) -> bool {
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
    pub fn parse(prefix: &str) -> Self {
        let prefix = prefix.trim_end_matches('/');
        let (first, rest) = prefix.split_at(prefix.find('/').unwrap_or(prefix.len()));
        Self(if is_host(first) {
            canonical_host(first) + rest
        } else {
            format!("docker.io/{prefix}")
        })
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
        assert_eq!(
            (image.name.as_str(), image.tag, image.is_latest()),
            ("reg.example:5000/app", None, true)
        );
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
