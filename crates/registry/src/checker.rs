//! Answers questions about images. It keeps the answers, and callers who ask the same share one
//! lookup.

use std::{
    collections::HashMap,
    num::NonZero,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, stream};
use lru::LruCache;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use windlass_signature::{Answer, Failure, ImageAnswers, Question, Trust, Version};

use crate::{
    config::{Config, ConfigError, Hosts},
    error::Error,
    registry::Registry,
    repository::Repository,
    search::Search,
};

const MAX_ANSWERS: NonZero<usize> = NonZero::new(10_000).unwrap();
/// The limit is for each registry, so that one cannot crowd out another.
const MAX_RUNNING: usize = 512;
/// A lookup goes on after its callers have given up, so that their next try finds the answer.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(20);
const QUESTIONS_AT_ONCE: usize = 8;

/// How long an answer is given again without a new lookup.
#[derive(Clone, Copy)]
pub struct Lifetimes {
    /// For a digest that meets a requirement.
    pub verified: Duration,
    /// For what can change at any moment: a tag's digest, and every failure.
    pub other: Duration,
}

type Observer = Box<dyn Fn(&Question, &Answer) + Send + Sync>;

pub struct Checker {
    hosts: Arc<Hosts>,
    trust: Arc<Trust>,
    lifetimes: Lifetimes,
    observer: Observer,
    state: Mutex<State>,
}

struct State {
    answers: LruCache<Question, Kept>,
    by_host: HashMap<String, Host>,
}

struct Kept {
    answer: Answer,
    expires: Instant,
}

struct Host {
    registry: Arc<Registry>,
    running: HashMap<Question, Running>,
}

#[derive(Clone)]
struct Running {
    registry: Arc<Registry>,
    began: Instant,
    answer: watch::Receiver<Option<Answer>>,
}

enum Progress {
    Done(Answer),
    Running(Running),
}

impl State {
    fn fresh(&mut self, step: &Question) -> Option<Answer> {
        let kept = self.answers.get(step)?;
        (Instant::now() < kept.expires).then(|| kept.answer.clone())
    }
}

impl Checker {
    /// `observer` is told of every lookup that ends.
    pub fn new(
        config: Config,
        lifetimes: Lifetimes,
        observer: impl Fn(&Question, &Answer) + Send + Sync + 'static,
    ) -> Result<Arc<Self>, ConfigError> {
        let (hosts, trust) = config.into_parts()?;
        Ok(Arc::new(Self {
            hosts: Arc::new(hosts),
            trust: Arc::new(trust),
            lifetimes,
            observer: Box::new(observer),
            state: Mutex::new(State {
                answers: LruCache::sparse(MAX_ANSWERS),
                by_host: HashMap::new(),
            }),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn cached(&self, step: &Question) -> Option<Answer> {
        self.state().fresh(step)
    }

    /// Answers a single step. The `patience` counts from `since`, or from when the lookup began if
    /// that is earlier, so those who join a lookup that hangs do not wait all over again.
    pub async fn ask(
        self: &Arc<Self>,
        step: &Question,
        patience: Duration,
        since: Instant,
    ) -> Answer {
        let mut running = match self.start(step) {
            Progress::Done(answer) => return answer,
            Progress::Running(running) => running,
        };

        let deadline = running.began.min(since) + patience;
        let answered = running.answer.wait_for(Option::is_some);
        if let Ok(Ok(answer)) = timeout_at(deadline, answered).await
            && let Some(answer) = &*answer
        {
            return answer.clone();
        }

        let registry = &running.registry;
        registry.health.suspect(&registry.transport);
        Err(Error::TimedOut(patience).into_failure(&step.image.host))
    }

    /// Answers every step of these questions, for a caller that is in no hurry.
    pub async fn ask_all(self: &Arc<Self>, questions: Vec<Question>) -> ImageAnswers {
        let steps = stream::iter(questions)
            .map(|question| Arc::clone(self).ask_each_step(question))
            .buffer_unordered(QUESTIONS_AT_ONCE)
            .flat_map(stream::iter);
        ImageAnswers(steps.collect().await)
    }

    async fn ask_each_step(self: Arc<Self>, question: Question) -> Vec<(Question, Answer)> {
        let first = question.first_step();
        let answer = self.ask(&first, LOOKUP_TIMEOUT, Instant::now()).await;

        let mut steps = Vec::new();
        if let Ok(digest) = answer
            && first != question
        {
            let second = question.at(digest);
            let verdict = self.ask(&second, LOOKUP_TIMEOUT, Instant::now()).await;
            steps.push((second, verdict));
        }
        steps.push((first, answer));
        steps
    }

    fn start(self: &Arc<Self>, step: &Question) -> Progress {
        let name = &step.image.host;
        let mut state = self.state();
        if let Some(answer) = state.fresh(step) {
            return Progress::Done(answer);
        }

        let host = state.by_host.entry(name.clone()).or_insert_with(|| Host {
            registry: Arc::new(Registry::new(name, Arc::clone(&self.hosts))),
            running: HashMap::new(),
        });
        if let Err(error) = host.registry.health.check() {
            return Progress::Done(Err(error.into_failure(name)));
        }
        if let Some(running) = host.running.get(step) {
            return Progress::Running(running.clone());
        }
        if host.running.len() >= MAX_RUNNING {
            return Progress::Done(Err(Error::Busy.into_failure(name)));
        }

        let (sender, answer) = watch::channel(None);
        let running = Running {
            registry: Arc::clone(&host.registry),
            began: Instant::now(),
            answer,
        };
        host.running.insert(step.clone(), running.clone());

        let registry = Arc::clone(&host.registry);
        tokio::spawn(Arc::clone(self).run(registry, step.clone(), sender));
        Progress::Running(running)
    }

    async fn run(
        self: Arc<Self>,
        registry: Arc<Registry>,
        step: Question,
        sender: watch::Sender<Option<Answer>>,
    ) {
        let host = &step.image.host;
        let looking = timeout(LOOKUP_TIMEOUT, self.look_up(&registry, &step));
        let answer = tokio::select! {
            outcome = looking => outcome
                .unwrap_or_else(|_| Err(Error::TimedOut(LOOKUP_TIMEOUT).into_failure(host))),
            // Its connection may never come back, whereas a new one would once the registry does.
            () = registry.health.fallen_silent() => Err(Error::Silent.into_failure(host)),
        };
        tracing::debug!(image = %step.image, ?answer, "looked up");
        (self.observer)(&step, &answer);

        let lifetime = if answer.is_ok() && step.requirement.is_some() {
            self.lifetimes.verified
        } else {
            self.lifetimes.other
        };
        let kept = Kept {
            answer: answer.clone(),
            expires: Instant::now() + lifetime,
        };

        let mut state = self.state();
        if let Some(host) = state.by_host.get_mut(host) {
            host.running.remove(&step);
        }
        state.answers.put(step, kept);
        sender.send_replace(Some(answer));
    }

    async fn look_up(&self, registry: &Registry, step: &Question) -> Answer {
        let _permit = registry.lookups.acquire().await;
        let repository = Repository {
            registry,
            name: &step.image.repository,
        };

        let answer = match (&step.image.version, &step.requirement) {
            (Version::Tag(tag), _) => match repository.digest_of(tag).await {
                Ok(Some(digest)) => Ok(digest),
                Ok(None) => Err(Failure::Refused(
                    "its registry has no such tag; check the name".to_owned(),
                )),
                Err(error) => Err(error.into_failure(&step.image.host)),
            },
            (Version::Digest(digest), None) => Ok(*digest),
            (Version::Digest(digest), Some(requirement)) => {
                let search = Search {
                    repository,
                    digest: *digest,
                    requirement,
                    trust: &self.trust,
                };
                search.run().await
            }
        };

        // A refusal rests on 404s, which a proxy that has lost its registry gives too.
        if let Err(Failure::Refused(_)) = answer
            && let Err(error) = registry.transport.ping().await
        {
            return Err(error.into_failure(&step.image.host));
        }
        answer
    }
}
