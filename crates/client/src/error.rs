//! Why a request to the API server failed.

pub type ApiResult<T> = Result<T, ApiError>;

/// Each refusal holds the API server's own message, which is fit for a log line or a condition.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    BadRequest(String),
    /// The caller lacks the right, or admission denied the request.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// The resource does not have this verb.
    #[error("{0}")]
    MethodNotAllowed(String),
    /// The object has changed since it was read, or exists already.
    #[error("{0}")]
    Conflict(String),
    /// The object did not pass validation.
    #[error("{0}")]
    Invalid(String),
    /// The server is busy, or a disruption budget allows no eviction.
    #[error("{0}")]
    TooManyRequests(String),
    /// Any other refusal.
    #[error("{message}")]
    Refused { code: u16, message: String },
    /// The server, or the one behind an aggregated API, is down.
    #[error("{0}")]
    Unavailable(String),
    /// Any other fault of the server. A write may have been stored all the same.
    #[error("{message}")]
    Internal { code: u16, message: String },
    /// No answer came, or none that could be read. A write may have been stored all the same.
    #[error("cannot reach the API server: {0}")]
    NoAnswer(String),
}

impl ApiError {
    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::BadRequest(_) => Some(400),
            Self::Forbidden(_) => Some(403),
            Self::NotFound(_) => Some(404),
            Self::MethodNotAllowed(_) => Some(405),
            Self::Conflict(_) => Some(409),
            Self::Invalid(_) => Some(422),
            Self::TooManyRequests(_) => Some(429),
            Self::Unavailable(_) => Some(503),
            Self::Refused { code, .. } | Self::Internal { code, .. } => Some(*code),
            Self::NoAnswer(_) => None,
        }
    }

    /// Whether the object is gone or has changed, so that a watch event for it is on its way.
    pub fn is_outdated(&self) -> bool {
        matches!(self, Self::NotFound(_) | Self::Conflict(_))
    }

    /// Whether the server failed, so that nobody knows if a write was stored.
    pub fn is_inconclusive(&self) -> bool {
        matches!(
            self,
            Self::Unavailable(_) | Self::Internal { .. } | Self::NoAnswer(_)
        )
    }

    /// Whether the same request may well succeed a little later.
    pub fn is_transient(&self) -> bool {
        self.is_inconclusive() || matches!(self, Self::Conflict(_) | Self::TooManyRequests(_))
    }

    /// Whether a list failed because its kind is forbidden or its API is down, and not for a
    /// reason that soon passes.
    pub fn is_out_of_reach(&self) -> bool {
        matches!(
            self,
            Self::Forbidden(_)
                | Self::NotFound(_)
                | Self::MethodNotAllowed(_)
                | Self::Unavailable(_)
        )
    }
}

impl From<&kube::Error> for ApiError {
    fn from(error: &kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::NoAnswer(root_cause(error));
        };

        let message = status.message.clone();
        match status.code {
            400 => Self::BadRequest(message),
            403 => Self::Forbidden(message),
            404 => Self::NotFound(message),
            405 => Self::MethodNotAllowed(message),
            409 => Self::Conflict(message),
            422 => Self::Invalid(message),
            429 => Self::TooManyRequests(message),
            503 => Self::Unavailable(message),
            code @ 500.. => Self::Internal { code, message },
            code => Self::Refused { code, message },
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        Self::from(&error)
    }
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
