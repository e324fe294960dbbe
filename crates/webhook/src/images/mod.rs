//! Answers the engine's questions about images, within a review's time.

mod ledger;

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::join_all;
use tokio::{sync::Semaphore, time::Instant};
use windlass_admission::Stake;
use windlass_registry::{Checker, Config, ConfigError, Lifetimes};
use windlass_server::{
    Server,
    metrics::{Counter, Labelled},
};
use windlass_signature::{Answer, Failure, ImageAnswers, KnownImages, Question};

pub use self::ledger::Ledger;

/// A burst of pods shares one lookup of its tag, and a tag that has moved is followed at once.
const LIFETIMES: Lifetimes = Lifetimes {
    verified: Duration::from_secs(300),
    other: Duration::from_secs(1),
};
/// The wait for a digest that was verified before, or for what would only be a reminder.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);
/// This leaves a quarter of the intake to the reviews that wait for no registry.
const MAX_WAITING: usize = 384;
const MAX_QUESTIONS: usize = 256;

/// Too many reviews wait for registries already.
pub struct Crowded;

pub struct Images {
    checker: Arc<Checker>,
    pub ledger: Arc<Ledger>,
    patience: Duration,
    waiting: Semaphore,
}

impl Images {
    pub fn new(server: &Server, config: Config, patience: Duration) -> Result<Self, ConfigError> {
        let lookups: Labelled<2, Counter> = server.metrics.add(
            "windlass_admission_image_lookups",
            "Tags resolved and digests verified in registries, by outcome",
        );
        let ledger = Arc::new(Ledger::new(config.trust_fingerprint()));
        let recording = Arc::clone(&ledger);
        let observe = move |step: &Question, answer: &Answer| {
            recording.record(step, answer);

            let kind = match step.requirement {
                Some(_) => "signature",
                None => "tag",
            };
            let outcome = match answer {
                Ok(_) => "found",
                Err(Failure::Refused(_)) => "refused",
                Err(Failure::Unavailable(_)) => "unavailable",
            };
            let labels = [("kind", kind), ("outcome", outcome)];
            lookups.get_or_create(&labels).inc();
        };

        Ok(Self {
            checker: Checker::new(config, LIFETIMES, observe)?,
            ledger,
            patience,
            waiting: Semaphore::new(MAX_WAITING),
        })
    }

    pub fn for_review(&self) -> ReviewImages<'_> {
        ReviewImages {
            images: self,
            began: Instant::now(),
            given: Mutex::default(),
            missed: Mutex::default(),
        }
    }
}

/// One review's answers. Once given, an answer stays the same until the review ends.
pub struct ReviewImages<'a> {
    images: &'a Images,
    began: Instant,
    given: Mutex<ImageAnswers>,
    /// These stay open until they are resolved, even if another review's lookup ends meanwhile.
    /// Otherwise one pass could fail to pin an image, and then deny it for not being pinned.
    missed: Mutex<HashSet<Question>>,
}

impl std::fmt::Debug for ReviewImages<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.given.fmt(f)
    }
}

impl KnownImages for ReviewImages<'_> {
    fn step(&self, step: &Question) -> Option<Answer> {
        if let Some(answer) = self.given().step(step) {
            return Some(answer);
        }

        let mut missed = self.missed.lock().unwrap_or_else(PoisonError::into_inner);
        match self.images.checker.cached(step) {
            Some(cached) if !missed.contains(step) => Some(self.give(step, cached)),
            _ => {
                missed.insert(step.clone());
                None
            }
        }
    }
}

impl ReviewImages<'_> {
    fn given(&self) -> MutexGuard<'_, ImageAnswers> {
        self.given.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn give(&self, step: &Question, answer: Answer) -> Answer {
        let answer = match answer {
            Err(Failure::Unavailable(_)) => self.images.ledger.recall(step).map_or(answer, Ok),
            known => known,
        };
        let mut given = self.given();
        given.0.entry(step.clone()).or_insert(answer).clone()
    }

    /// Afterwards every one of the questions has an answer, if only that there is none.
    pub async fn resolve(&self, mut questions: Vec<(Question, Stake)>) -> Result<(), Crowded> {
        let _permit = self.images.waiting.try_acquire().map_err(|_| Crowded)?;

        for (question, _) in questions.drain(questions.len().min(MAX_QUESTIONS)..) {
            let why = format!("the request has more than {MAX_QUESTIONS} images to verify");
            let answer = Err(Failure::Refused(why));
            self.given().0.insert(question.first_step(), answer);
        }

        let each = questions
            .iter()
            .map(|(question, stake)| self.resolve_steps(question, *stake));
        join_all(each).await;
        Ok(())
    }

    async fn resolve_steps(&self, question: &Question, stake: Stake) {
        let first = question.first_step();
        if let Ok(digest) = self.resolve_step(&first, stake).await
            && first != *question
        {
            let _ = self.resolve_step(&question.at(digest), stake).await;
        }
    }

    async fn resolve_step(&self, step: &Question, stake: Stake) -> Answer {
        if let Some(answer) = self.step(step) {
            return answer;
        }

        let Images {
            checker, ledger, ..
        } = self.images;
        let was_verified = step.requirement.is_some() && ledger.recall(step).is_some();
        let mut patience = self.images.patience;
        if was_verified || stake == Stake::Reminder {
            patience = patience.min(SHORT_PATIENCE);
        }

        let answer = checker.ask(step, patience, self.began).await;
        self.give(step, answer)
    }

    /// The review was no dry run and has been allowed, so its images are now in use.
    pub fn keep(&self) {
        for (step, answer) in &self.given().0 {
            if answer.is_ok() {
                self.images.ledger.mark_used(step);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use windlass_signature::{Digest, Requirement};

    use super::*;

    #[tokio::test]
    async fn a_question_stays_open_in_a_review_until_that_review_resolves_it() {
        let config = Config::default();
        let images = Images {
            ledger: Arc::new(Ledger::new(config.trust_fingerprint())),
            checker: Checker::new(config, LIFETIMES, |_, _| {}).unwrap(),
            patience: Duration::from_mins(1),
            waiting: Semaphore::new(1),
        };
        // A digest leads to itself, so no registry is asked.
        let digest = Digest::of(b"app");
        let written = serde_json::from_str(r#"{"images": ["127.0.0.1:1/*"], "anyOf": []}"#);
        let requirement = Requirement::compile(&written.unwrap(), &mut Vec::new());
        let image = requirement.cover(&format!("127.0.0.1:1/app@{digest}"));
        let question = Question::digest_of(image.unwrap().unwrap());
        let resolve = async |review: &ReviewImages<'_>| {
            let questions = vec![(question.clone(), Stake::Admission)];
            assert!(review.resolve(questions).await.is_ok());
        };

        let slow = images.for_review();
        assert_eq!(slow.step(&question), None);
        resolve(&images.for_review()).await;
        assert_eq!(slow.step(&question), None);

        resolve(&slow).await;
        assert_eq!(slow.step(&question), Some(Ok(digest)));
    }
}
