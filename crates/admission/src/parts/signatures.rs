//! `require.signatures`: pins images to their digests, and admits only verified digests.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{
    decode::FieldError,
    field_path::FieldPath,
    image::without_digest,
    json::Lenient,
    pod::containers,
    v1alpha1::{AdmissionPolicySpec, Mode},
};
use windlass_signature::{Failure, Question, Reference, Requirement, Version};

use crate::{
    Cause, Facts,
    edit::{Author, Edit},
    findings::Findings,
    part::{Interest, Part, Use},
};

const RULE: &str = "require/signatures";

#[derive(Debug)]
pub(crate) struct RequireSignatures(pub Vec<Arc<Requirement>>);

/// What is wrong with an image. `what` reads on from its name.
struct Problem {
    cause: Cause,
    what: String,
    open_question: Option<Question>,
}

impl Part for RequireSignatures {
    const ADDRESSES: &[&str] = &[RULE];
    const CHANGES: &[Interest] = Interest::POD_WRITES;
    const CHECKS: &[Interest] = Interest::POD_WRITES;

    fn compile(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Option<Self> {
        let mut requirements = Vec::new();
        for (index, written) in spec.require.signatures.drain(..).enumerate() {
            let mut found = Vec::new();
            requirements.push(Arc::new(Requirement::compile(&written, &mut found)));

            let field = format!("require.signatures[{index}]");
            faults.extend(found.into_iter().map(|fault| fault.under(&field)));
        }
        (!requirements.is_empty()).then_some(Self(requirements))
    }

    fn finish(uses: &[Use<'_, Self>], edit: &mut Edit<'_>, facts: &Facts<'_>) {
        let old_spec = &edit.old_object["spec"];

        for slot in edit.slots.clone() {
            let container = edit.container(slot);
            let image = container["image"].text().to_owned();
            let old = containers(old_spec).find(|old| container["name"] == old.name());
            let old_image = old.map_or("", |old| old.image());

            if let Some((author, pinned)) = pin(uses, &image, old_image, edit, facts) {
                edit.set(author, Some(slot), &["image"], pinned.into());
            }
        }

        for index in 0..edit.spec()["volumes"].items().len() {
            let image = volume_image(&edit.spec()["volumes"][index]).to_owned();
            let old_image = volume_image(&old_spec["volumes"][index]);

            // The volumes of a stored pod cannot change.
            if (edit.is_new_pod || without_digest(old_image) == Some(&image))
                && let Some((author, pinned)) = pin(uses, &image, old_image, edit, facts)
            {
                edit.set_volume_image(author, index, pinned);
            }
        }
    }

    fn check_pod(&self, findings: &mut Findings<'_>, facts: &Facts<'_>) {
        for container in findings.containers() {
            for problem in self.problems(container.image(), findings.mode(), facts) {
                let holder = format!("container {:?}", container.name());
                problem.report(
                    findings,
                    &holder,
                    container.path("image"),
                    container.image(),
                );
            }
        }

        for (index, volume) in findings.spec["volumes"].items().iter().enumerate() {
            for problem in self.problems(volume_image(volume), findings.mode(), facts) {
                let holder = format!("volume {}", volume["name"]);
                let field = FieldPath::from("spec.volumes").index(index);
                problem.report(
                    findings,
                    &holder,
                    field.join("image.reference"),
                    volume_image(volume),
                );
            }
        }
    }
}

fn volume_image(volume: &Value) -> &str {
    volume["image"]["reference"].text()
}

/// Returns the image with its digest, if a policy covers it and the digest is known. An image whose
/// tag cannot be resolved is left for the validating step to deny.
fn pin<'a>(
    uses: &[Use<'a, RequireSignatures>],
    image: &str,
    old_image: &str,
    edit: &mut Edit<'_>,
    facts: &Facts<'_>,
) -> Option<(Author<'a>, String)> {
    let (authority, reference) = uses.iter().find_map(|Use { part, authority }| {
        let reference = part.cover(image)?;
        (!authority.waivers.cover(RULE, &[image])).then_some((authority, reference))
    })?;
    if matches!(reference.version, Version::Digest(_)) {
        return None;
    }

    // Applying a pod's manifest again would otherwise restart it once its tag has moved.
    if without_digest(old_image) == Some(image) {
        return Some((authority.part(RULE), old_image.to_owned()));
    }

    let question = Question::digest_of(reference);
    let Some(answer) = facts.images.answer(&question) else {
        edit.questions.push(question);
        return None;
    };
    Some((authority.part(RULE), format!("{image}@{}", answer.ok()?)))
}

impl RequireSignatures {
    /// Returns `None` unless the image is covered and well formed.
    fn cover(&self, image: &str) -> Option<Reference> {
        self.0
            .iter()
            .find_map(|requirement| requirement.cover(image)?.ok())
    }

    fn problems(&self, image: &str, mode: Mode, facts: &Facts<'_>) -> Vec<Problem> {
        let mut problems = Vec::<Problem>::new();
        for requirement in &self.0 {
            let Some(problem) = Problem::of(image, requirement, mode, facts) else {
                continue;
            };

            let is_repeated = problems.iter().any(|earlier| earlier.what == problem.what);
            if !is_repeated || problem.open_question.is_some() {
                problems.push(problem);
            }
        }
        problems
    }
}

impl Problem {
    fn of(
        image: &str,
        requirement: &Arc<Requirement>,
        mode: Mode,
        facts: &Facts<'_>,
    ) -> Option<Self> {
        let reference = match requirement.cover(image)? {
            Ok(reference) => reference,
            Err(malformed) => {
                let refusal = Failure::Refused(malformed.to_string());
                return Some(Self::new(Cause::Requirement, refusal));
            }
        };
        let is_pinned = matches!(reference.version, Version::Digest(_));
        let question = Question {
            image: reference,
            requirement: Some(Arc::clone(requirement)),
        };

        Some(match facts.images.answer(&question) {
            // Only Enforce pins, so the other modes judge what the tag leads to now.
            Some(Ok(_)) if is_pinned || mode != Mode::Enforce => return None,
            Some(Ok(digest)) => Self::new(
                Cause::Requirement,
                format!("is not pinned, so its tag could move; add @{digest}"),
            ),
            Some(Err(failure @ Failure::Refused(_))) => Self::new(Cause::Requirement, failure),
            Some(Err(failure)) => Self::new(Cause::RegistryUnavailable, failure),
            None => Self {
                open_question: Some(question),
                ..Self::new(Cause::Requirement, "has not been checked")
            },
        })
    }

    fn new(cause: Cause, what: impl ToString) -> Self {
        Self {
            cause,
            what: what.to_string(),
            open_question: None,
        }
    }

    fn report(self, findings: &mut Findings<'_>, holder: &str, field: FieldPath, image: &str) {
        let message = format!("{holder} uses the image {image:?}, which {}", self.what);
        if let Some(violation) = findings.add(&[image], field, message) {
            violation.cause = self.cause;
            violation.open_question = self.open_question.map(Box::new);
        }
    }
}
