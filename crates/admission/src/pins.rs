//! Tells an image that we have pinned from one whose author put any digest behind a tag.
//!
//! Exceptions and sidecar templates name images by their tags, and must know them once pinned. A
//! runtime ignores the tag beside a digest, so the tag counts only if it leads to that digest.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::image::without_digest;
use windlass_signature::{Question, Requirement};

use crate::{Exception, Facts, Need, Stake, waivers::images_and_volumes};

/// The entries of `require.signatures` of all the policies.
#[derive(Debug, Default)]
pub(crate) struct Pins(pub Vec<Arc<Requirement>>);

impl Pins {
    /// Asks where the image's tag leads, if it has a digest too and a policy covers it.
    fn question_of(&self, image: &str) -> Option<Question> {
        let tagged = without_digest(image)?;
        let covered = |requirement: &Arc<Requirement>| requirement.cover(tagged)?.ok();
        self.0.iter().find_map(covered).map(Question::digest_of)
    }

    /// Whether pinning the image's tag gives the image.
    pub fn is_pin(&self, image: &str, facts: &Facts<'_>) -> bool {
        let Some(question) = self.question_of(image) else {
            return false;
        };
        // An audit has no caller. It meets pods that were admitted before their tags moved on.
        if facts.caller.is_none() {
            return true;
        }

        let answer = facts.images.answer(&question);
        matches!(answer, Some(Ok(digest)) if image.ends_with(&format!("@{digest}")))
    }

    /// The pod's pinned images that one of the exceptions lists by their tags.
    pub fn excepted(
        &self,
        pod: &Value,
        exceptions: &[&Exception],
        facts: &Facts<'_>,
    ) -> Vec<String> {
        if self.0.is_empty() || exceptions.is_empty() {
            return Vec::new();
        }

        listed_by_tag(pod, exceptions)
            .filter(|image| self.is_pin(image, facts))
            .map(str::to_owned)
            .collect()
    }

    /// The next tag that must be resolved before `excepted` is complete.
    pub fn need(&self, pod: &Value, exceptions: &[&Exception], facts: &Facts<'_>) -> Option<Need> {
        listed_by_tag(pod, exceptions)
            .filter_map(|image| self.question_of(image))
            .find(|question| facts.images.answer(question).is_none())
            .map(|question| Need::Image(question, Stake::Admission))
    }
}

/// The pod's images that one of the exceptions would list, but for their digests.
fn listed_by_tag<'a>(pod: &'a Value, exceptions: &[&Exception]) -> impl Iterator<Item = &'a str> {
    images_and_volumes(&pod["spec"]).filter(|image| {
        let Some(tagged) = without_digest(image) else {
            return false;
        };
        exceptions
            .iter()
            .any(|exception| exception.lists(tagged) && !exception.lists(image))
    })
}
