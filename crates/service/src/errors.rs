//! What an error from the API server means.

/// The HTTP status with which the API server refused a request, if it answered.
pub fn refusal(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Whether a list failed because this kind is forbidden or its API is down, and not for a reason
/// that soon passes.
pub fn is_out_of_reach(error: &kube::Error) -> bool {
    matches!(refusal(error), Some(403..=405 | 503))
}

/// An error in words fit for a log line or a condition.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => {
            let causes = std::iter::successors(Some(other as &dyn std::error::Error), |cause| {
                cause.source()
            });
            format!(
                "cannot reach the API server: {}",
                causes.last().map(ToString::to_string).unwrap_or_default()
            )
        }
    }
}
