//! What a policy has to say of an object: a change that it makes, or a violation that it finds.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use windlass_api::{field_path::FieldPath, v1alpha1::Mode};
use windlass_signature::Question;

/// The policy that a change or a violation comes from.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    pub policy: &'a Arc<str>,
    pub mode: Mode,
}

impl<'a> Origin<'a> {
    /// The origin of what has no mode of its own, such as a sidecar.
    pub fn enforcing(policy: &'a Arc<str>) -> Self {
        Self {
            policy,
            mode: Mode::Enforce,
        }
    }

    /// `what` completes "the field is ...".
    pub fn change(self, rule: impl Into<Arc<str>>, field: FieldPath, what: String) -> Change {
        let message = match self.mode {
            Mode::Enforce => what,
            Mode::Warn | Mode::Audit => format!("would be {what}"),
        };

        Change {
            policy: self.policy.clone(),
            rule: rule.into(),
            mode: self.mode,
            field,
            message,
        }
    }

    pub fn violation(
        self,
        cause: Cause,
        rule: impl Into<Arc<str>>,
        field: FieldPath,
        message: String,
    ) -> Violation {
        Violation {
            policy: self.policy.clone(),
            rule: rule.into(),
            mode: self.mode,
            field,
            message,
            cause,
            excuse: None,
            open_question: None,
        }
    }
}

/// One change that a policy makes to an object, or that it would make in Enforce.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub policy: Arc<str>,
    /// The address of the policy's part, such as `defaults/labels`.
    pub rule: Arc<str>,
    pub mode: Mode,
    pub field: FieldPath,
    pub message: String,
}

impl Change {
    pub fn is_made(&self) -> bool {
        self.mode == Mode::Enforce
    }
}

/// One way in which an object breaks a policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    pub policy: Arc<str>,
    /// The address of the policy's part, such as `require/nonRoot`.
    pub rule: Arc<str>,
    /// Only Enforce denies.
    pub mode: Mode,
    pub field: FieldPath,
    /// What is wrong, and the fix. It is for people; programs read `cause` and `excuse`.
    pub message: String,
    #[serde(skip)]
    pub cause: Cause,
    /// Why a violation of an Enforce policy only warns.
    #[serde(skip)]
    pub excuse: Option<Excuse>,
    /// The violation only stands in for the answer to this, and never leaves the engine.
    #[serde(skip)]
    pub(crate) open_question: Option<Box<Question>>,
}

/// The sort of a violation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A part under `require` is not met.
    Requirement,
    /// A CEL validation is false. It chooses the reason of the denial.
    Validation(Reason),
    /// An image's registry gave no answer.
    RegistryUnavailable,
    /// An expression gave an error.
    Evaluation,
    /// A mutation cannot be applied, or would make the object invalid.
    InvalidResult,
    /// The pod asks for a SidecarTemplate that does not exist.
    UnknownSidecar,
    /// The pod may not have the sidecar that it asks for, or has a bad parameter for it.
    SidecarRequest,
    /// The sidecar would make the pod invalid.
    SidecarFit,
    /// One of Windlass's own objects is wrong.
    InvalidObject,
    /// The object is past a limit, and cannot be judged.
    Unreadable,
    /// This stands for all the violations beyond the limit.
    TooMany,
}

impl Cause {
    pub fn reason(self) -> Reason {
        match self {
            Self::Validation(reason) => reason,
            Self::Evaluation | Self::InvalidResult | Self::InvalidObject => Reason::Invalid,
            _ => Reason::Forbidden,
        }
    }

    /// Whether the violation's `policy` is no policy or template that is stored.
    pub fn has_no_policy(self) -> bool {
        self == Self::InvalidObject
    }
}

/// Why a violation that would deny only warns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    /// The workload is admitted, and its pods will not be.
    PodsDenied,
    /// The stored workload has the violation, and its next pods will be denied.
    NotNewButPodsDenied,
    /// The stored workload has the violation, and may go on making pods.
    NotNew,
    /// The pod's stored controller has the violation.
    Inherited,
}

impl Excuse {
    pub fn denies_pods(self) -> bool {
        matches!(self, Self::PodsDenied | Self::NotNewButPodsDenied)
    }
}

impl fmt::Display for Excuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PodsDenied => "its pods will be denied",
            Self::NotNewButPodsDenied => "not new, but its next pods will be denied",
            Self::NotNew => "not new",
            Self::Inherited => "allowed, since its controller already has this",
        })
    }
}

/// The reasons that Kubernetes lets a denial have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Unauthorized,
    Forbidden,
    Invalid,
    RequestEntityTooLarge,
}

impl Reason {
    pub fn code(self) -> u16 {
        match self {
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::RequestEntityTooLarge => 413,
            Self::Invalid => 422,
        }
    }
}

impl Violation {
    pub fn denies(&self) -> bool {
        self.mode == Mode::Enforce
    }

    pub(crate) fn is_of_same_part(&self, other: &Self) -> bool {
        self.policy == other.policy && self.rule == other.rule
    }
}

/// A change or a violation, where the two are shown in one list.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Remark {
    Change(Change),
    Violation(Violation),
}

/// What a change and a violation have in common.
pub struct RemarkView<'a> {
    pub policy: &'a str,
    pub rule: &'a str,
    pub mode: Mode,
    pub field: &'a FieldPath,
    pub message: &'a str,
}

impl Remark {
    pub fn view(&self) -> RemarkView<'_> {
        match self {
            Self::Change(change) => change.into(),
            Self::Violation(violation) => violation.into(),
        }
    }
}

impl<'a> From<&'a Change> for RemarkView<'a> {
    fn from(change: &'a Change) -> Self {
        Self {
            policy: &change.policy,
            rule: &change.rule,
            mode: change.mode,
            field: &change.field,
            message: &change.message,
        }
    }
}

impl<'a> From<&'a Violation> for RemarkView<'a> {
    fn from(violation: &'a Violation) -> Self {
        Self {
            policy: &violation.policy,
            rule: &violation.rule,
            mode: violation.mode,
            field: &violation.field,
            message: &violation.message,
        }
    }
}

impl fmt::Display for RemarkView<'_> {
    /// The text is one line, whatever users put into the parts.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            policy,
            rule,
            field,
            message,
            ..
        } = self;
        let separator = if field.is_empty() { "" } else { ": " };

        let line = format!("[{policy} {rule}] {field}{separator}{message}");
        f.write_str(&line.replace(char::is_control, " "))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        RemarkView::from(self).fmt(f)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        RemarkView::from(self).fmt(f)
    }
}
