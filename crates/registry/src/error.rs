//! Why a registry gave no answer.

use std::{error::Error as StdError, time::Duration};

use reqwest::StatusCode;
use windlass_signature::Failure;

/// It reads on from "the registry HOST". Tenants see it, so it never holds a URL, a header or a
/// body, any of which could carry a credential.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot be reached ({0})")]
    Unreachable(String),
    #[error("did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("has stopped answering")]
    Silent,
    #[error("limits the rate of our requests")]
    Throttled,
    #[error("has too many of our lookups under way")]
    Busy,
    #[error("answered {0}")]
    Status(StatusCode),
    #[error(
        "wants credentials, or has no such repository; give it a dockerConfigFile with an entry for that host"
    )]
    NeedsCredentials,
    #[error("refuses the credentials of its dockerConfigFile, or has no such repository")]
    RefusesCredentials,
    #[error("has a bad {field}: {problem}")]
    BadFile {
        field: &'static str,
        problem: String,
    },
    #[error("leads to {0}, which is not called; list that host under the chart's registries")]
    ForeignHost(String),
    #[error("sent an answer of more than {} KiB", .0 >> 10)]
    TooLarge(usize),
    #[error("sent {0}")]
    BadAnswer(&'static str),
}

impl Error {
    pub fn into_failure(self, host: &str) -> Failure {
        Failure::Unavailable(format!("the registry {host} {self}"))
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let mut cause: &dyn StdError = &error;
        while let Some(inner) = wrapped_in(cause) {
            cause = inner;
        }

        let hint = match cause.downcast_ref() {
            Some(rustls::Error::InvalidMessage(_)) => "; if it has no TLS, set plainHttp",
            Some(rustls::Error::InvalidCertificate(_)) => "; for a private CA, set caFile",
            _ => "",
        };
        Self::Unreachable(format!("{:.200}{hint}", cause.to_string()))
    }
}

/// The `source` of an I/O error passes over the error that it wraps.
fn wrapped_in<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<std::io::Error>() {
        Some(wrapper) => Some(wrapper.get_ref()?),
        None => error.source(),
    }
}
