//! The result of one check.

use serde::Serialize;
use windlass_client::ApiError;

/// The grades are ordered from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Grade {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
pub struct Finding {
    #[serde(rename = "result")]
    pub grade: Grade,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Finding {
    pub fn new(grade: Grade, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            grade,
            message: message.into(),
            fix: Some(fix.into()),
        }
    }

    pub fn ok(message: impl Into<String>) -> Self {
        Self {
            grade: Grade::Ok,
            message: message.into(),
            fix: None,
        }
    }

    pub fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Grade::Warning, message, fix)
    }

    pub fn failed(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Grade::Failed, message, fix)
    }

    /// A check that the user may not make is only a warning, since it says nothing of Windlass.
    pub fn of_error(error: &ApiError) -> Self {
        let message = error.to_string();
        if matches!(error, ApiError::Forbidden(_)) {
            Self::warning(
                format!("not checked: {message}"),
                "run this as an administrator",
            )
        } else {
            Self::failed(message, "check the API server, and run this again")
        }
    }

    /// Returns the first of the findings that have the worst grade.
    pub fn worst(findings: Vec<Self>) -> Option<Self> {
        findings
            .into_iter()
            .rev()
            .max_by_key(|finding| finding.grade)
    }
}
