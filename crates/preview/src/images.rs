//! What a preview knows of images: what registries have said, or what a test states.

use windlass_api::matching::glob;
use windlass_signature::{Answer, Digest, Failure, ImageAnswers, KnownImages, Question, Version};

#[derive(Clone, Debug)]
pub enum Images {
    Asked(ImageAnswers),
    /// The images that these globs match are signed as any policy wants, and no other is.
    Stated(Vec<String>),
}

impl Default for Images {
    fn default() -> Self {
        Self::Asked(ImageAnswers::default())
    }
}

impl KnownImages for Images {
    fn step(&self, step: &Question) -> Option<Answer> {
        match self {
            Self::Asked(answers) => answers.step(step),
            Self::Stated(signed) => Some(stated_answer(signed, step)),
        }
    }
}

/// A tag gets a digest that is made from the image's name, by which it is known again once pinned.
fn stated_answer(signed: &[String], step: &Question) -> Answer {
    let image = &step.image;
    let digest = match &image.version {
        Version::Tag(_) => return Ok(Digest::of(image.to_string().as_bytes())),
        Version::Digest(digest) => *digest,
    };

    let repository = format!("{}/{}", image.host, image.repository);
    let is_listed = |pattern: &String| {
        Digest::of(pattern.as_bytes()) == digest
            || glob(pattern, &repository)
            || glob(pattern, &image.to_string())
    };
    if step.requirement.is_none() || signed.iter().any(is_listed) {
        return Ok(digest);
    }
    Err(Failure::Refused(
        "the case does not list it under signedImages".to_owned(),
    ))
}
