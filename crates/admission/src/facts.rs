//! What a request does not carry, and how the engine asks for it.
//!
//! The engine has no client. It names what it lacks as a [`Need`], its caller resolves that and
//! adds the answer to the [`Facts`], and the engine judges again.

use std::sync::LazyLock;

use jiff::Timestamp;
use serde_json::Value;
use windlass_api::{
    json::Lenient,
    openapi::Schemas,
    pod::{defaults, limit_range::LimitRanges},
    version::KubeVersion,
};
use windlass_signature::{ImageAnswers, KnownImages, Question};

use crate::Lookups;

/// A fact about one review that takes a request to find out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// The object's Namespace, which is newer than the caller's cache.
    Namespace,
    /// The stored pod that the request enters.
    Pod,
    /// The object's stored controller, if the caller is trusted to act for it.
    Owner,
    /// The status of a SubjectAccessReview with this spec, or null if it gave no answer.
    Access(Value),
    /// The cluster's newest schemas of this `apiVersion`, which go into [`Facts::schemas`].
    Schema(String),
    /// A moment for lookups that are still loading, which go into [`Facts::lookups`].
    Lookups,
    /// What a registry says of an image, which goes into [`Facts::images`].
    Image(Question, Stake),
}

/// What hangs on a question about an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stake {
    /// At most a warning about an image that the stored workload has already.
    Reminder,
    /// A warning, or a record for the audit log.
    Report,
    /// Whether the request is admitted. Nothing may be admitted while such a question is open.
    Admission,
}

/// The answer to each need that has been resolved. It is null where there is no such object.
#[derive(Debug, Default)]
pub struct Answers(Vec<(Need, Value)>);

static NO_ANSWERS: Answers = Answers(Vec::new());
static NO_IMAGES: LazyLock<ImageAnswers> = LazyLock::new(ImageAnswers::default);
static NO_LOOKUPS: LazyLock<Lookups> = LazyLock::new(Lookups::default);
static NO_SCHEMAS: LazyLock<Schemas> = LazyLock::new(Schemas::default);

impl Answers {
    pub fn insert(&mut self, need: Need, answer: Value) {
        self.0.retain(|(answered, _)| *answered != need);
        self.0.push((need, answer));
    }

    pub fn get(&self, need: &Need) -> Option<&Value> {
        let (_, answer) = self.0.iter().find(|(answered, _)| answered == need)?;
        Some(answer)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    /// The Namespace object, or null.
    pub namespace: &'a Value,
    pub limit_ranges: &'a LimitRanges,
    pub version: KubeVersion,
    pub lookups: &'a Lookups,
    pub images: &'a dyn KnownImages,
    /// The built-in kinds are known without these.
    pub schemas: &'a Schemas,
    pub answers: &'a Answers,
    /// The `userInfo` of whoever asks. For a preview, give that of whoever would apply the object.
    pub caller: Option<&'a Value>,
    /// The API server sends the object once in each version that a rule names, as only it can.
    pub is_converted: bool,
    /// Only a test may do without the defaults that the API server fills in.
    pub has_api_defaults: bool,
    pub now: Timestamp,
}

impl<'a> Facts<'a> {
    pub fn new(
        namespace: &'a Value,
        limit_ranges: &'a LimitRanges,
        version: KubeVersion,
        now: Timestamp,
    ) -> Self {
        Self {
            namespace,
            limit_ranges,
            version,
            lookups: &NO_LOOKUPS,
            images: &*NO_IMAGES,
            schemas: &NO_SCHEMAS,
            answers: &NO_ANSWERS,
            caller: None,
            is_converted: false,
            has_api_defaults: true,
            now,
        }
    }

    /// Gives a pod what the API server does before a webhook sees it.
    pub(crate) fn fill_pod_defaults(&self, pod: &mut Value) {
        if self.has_api_defaults {
            defaults::pod(pod.slot("spec"), self.limit_ranges, self.version);
        }
    }

    /// The same facts, for a request by this user.
    pub(crate) fn asked_by(self, user_info: &'a Value) -> Self {
        Self {
            caller: Some(user_info),
            ..self
        }
    }

    pub fn with_answers(self, answers: &'a Answers) -> Self {
        Self {
            namespace: answers.get(&Need::Namespace).unwrap_or(self.namespace),
            answers,
            ..self
        }
    }
}
