//! A registry's entry in a Docker config file.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use windlass_api::{json::Lenient, manifest};
use windlass_signature::canonical_host;

use crate::error::Error;

/// It has no `Debug`, so that it cannot reach a log.
pub(crate) enum Credentials {
    /// The user and the password, in base64.
    Basic(String),
    /// An OAuth2 refresh token, for the token service.
    Refresh(String),
    /// A token for the registry itself.
    Bearer(String),
}

impl Credentials {
    /// As for the kubelet, an entry with a path is only for the repositories below it, and the
    /// longest path wins.
    pub fn read(file: &Path, host: &str, repository: &str) -> Result<Option<Self>, Error> {
        let fault = |problem: &str| Error::BadFile {
            field: "dockerConfigFile",
            problem: problem.to_owned(),
        };
        // A parser's own message could quote the file.
        let config = manifest::read_settings(file)
            .map_err(|_| fault("it is missing, or is not valid JSON"))?;

        let auths = config.get("auths").unwrap_or(&config);
        let best = auths
            .entries()
            .filter_map(|(key, entry)| Some((matched_length(key, host, repository)?, entry)))
            .max_by_key(|(length, _)| *length);
        let Some((_, entry)) = best else {
            return Ok(None);
        };

        let field = |name: &str| entry[name].as_str().filter(|text| !text.is_empty());
        let credentials = if let Some(token) = field("registrytoken") {
            Self::Bearer(token.to_owned())
        } else if let Some(token) = field("identitytoken") {
            Self::Refresh(token.to_owned())
        } else if let Some(encoded) = field("auth") {
            Self::Basic(encoded.split_whitespace().collect())
        } else if let Some(user) = field("username") {
            Self::Basic(STANDARD.encode(format!("{user}:{}", entry["password"].text())))
        } else {
            return Err(fault(
                "its entry has no password, and credential helpers are not run; fill in auth",
            ));
        };
        Ok(Some(credentials))
    }
}

/// The length of the key's path, if the key is for this repository.
fn matched_length(key: &str, host: &str, repository: &str) -> Option<usize> {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (key_host, path) = key.split_once('/').unwrap_or((key, ""));
    if canonical_host(key_host) != host {
        return None;
    }

    let path = path.trim_end_matches('/');
    if ["", "v1", "v2"].contains(&path) {
        return Some(0);
    }
    let rest = repository.strip_prefix(path)?;
    (rest.is_empty() || rest.starts_with('/')).then_some(path.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_for_a_whole_host_and_whole_segments() {
        for (key, host, expected) in [
            ("https://index.docker.io/v1/", "docker.io", Some(0)),
            ("reg.example", "reg.example", Some(0)),
            ("http://reg.example:5000", "reg.example:5000", Some(0)),
            ("reg.example/team", "reg.example", Some(4)),
            ("reg.example/tea", "reg.example", None),
            ("reg.example", "reg.example:5000", None),
            ("reg.example.other.test", "reg.example", None),
        ] {
            assert_eq!(matched_length(key, host, "team/app"), expected, "{key}");
        }
    }
}
