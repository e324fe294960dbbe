//! What admission asks of a registry, and the answers.

use std::{collections::HashMap, fmt, sync::Arc};

use crate::{
    reference::{Digest, Reference, Version},
    requirement::Requirement,
};

/// Without a requirement, it asks only for the image's digest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub image: Reference,
    pub requirement: Option<Arc<Requirement>>,
}

/// The image's digest, which meets the requirement if there was one.
pub type Answer = Result<Digest, Failure>;

/// It reads on from the name of an image.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The registry has answered in full.
    #[error("is not verified: {0}")]
    Refused(String),
    /// Nothing is known, since the registry has not.
    #[error("{unavailable}: {0}", unavailable = Self::UNAVAILABLE)]
    Unavailable(String),
}

impl Failure {
    /// `doctor` finds these words in the denial that the API server passes on.
    pub const UNAVAILABLE: &str = "cannot be checked now";
}

impl Question {
    pub fn digest_of(image: Reference) -> Self {
        Self {
            image,
            requirement: None,
        }
    }

    /// A tag is resolved before anything is verified. Answers are kept for these single steps.
    pub fn first_step(&self) -> Self {
        match self.image.version {
            Version::Tag(_) => Self::digest_of(self.image.clone()),
            Version::Digest(_) => self.clone(),
        }
    }

    /// The same question, about what its tag leads to.
    pub fn at(&self, digest: Digest) -> Self {
        Self {
            image: self.image.at(digest),
            requirement: self.requirement.clone(),
        }
    }
}

/// The answers that can be had without waiting.
pub trait KnownImages: fmt::Debug + Sync {
    fn step(&self, step: &Question) -> Option<Answer>;

    /// Puts the answer to any question together from its steps.
    fn answer(&self, question: &Question) -> Option<Answer> {
        let first = self.step(&question.first_step())?;
        match (first, &question.image.version) {
            (Ok(digest), Version::Tag(_)) if question.requirement.is_some() => {
                self.step(&question.at(digest))
            }
            (first, _) => Some(first),
        }
    }
}

/// The answers to single steps.
#[derive(Clone, Debug, Default)]
pub struct ImageAnswers(pub HashMap<Question, Answer>);

impl KnownImages for ImageAnswers {
    fn step(&self, step: &Question) -> Option<Answer> {
        self.0.get(step).cloned()
    }
}
