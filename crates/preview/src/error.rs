//! Why there is no preview. A manifest that is denied or does not fit is no error.

use windlass_api::decode::FieldError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `place` names the object, and the line of the field if the object is in a file.
    #[error("{place}: {error}")]
    Malformed { place: String, error: FieldError },
    /// The placement engine cannot take the namespace that a manifest names.
    #[error(transparent)]
    Namespace(FieldError),
    #[error("{place} is one of several scheduler configurations; pass --scheduler-config")]
    SeveralConfigs { place: String },
    #[error("{place}: {reason}")]
    BadConfig { place: String, reason: String },
}
