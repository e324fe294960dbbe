//! Requests to one registry, with its logins and retries.

use std::{
    num::NonZero,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use lru::LruCache;
use reqwest::{Response, StatusCode, header::RETRY_AFTER};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use crate::{
    config::Hosts,
    error::Error,
    health::Health,
    login::{self, Login},
    transport::{Request, Transport, header},
};

const MAX_LOGINS: NonZero<usize> = NonZero::new(256).unwrap();
/// Further lookups wait for one of these to end.
const LOOKUPS_AT_ONCE: usize = 16;
const ATTEMPTS: u32 = 3;
/// The pause after a failure, times the number of the attempt.
const BACKOFF: Duration = Duration::from_millis(100);
/// A `Retry-After` up to this long is waited out while the review waits.
const MAX_WAIT: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Registry {
    pub transport: Arc<Transport>,
    pub health: Health,
    pub lookups: Semaphore,
    /// A permit is needed to download a large blob, and to hold it.
    pub large_blobs: Semaphore,
    /// These are keyed by repository, since a token is for one.
    logins: Mutex<LruCache<String, Login>>,
}

impl Registry {
    pub fn new(host: &str, hosts: Arc<Hosts>) -> Self {
        Self {
            transport: Arc::new(Transport::new(host, hosts)),
            health: Health::default(),
            lookups: Semaphore::new(LOOKUPS_AT_ONCE),
            large_blobs: Semaphore::new(2),
            logins: Mutex::new(LruCache::new(MAX_LOGINS)),
        }
    }

    fn logins(&self) -> MutexGuard<'_, LruCache<String, Login>> {
        self.logins.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns any answer that is not a refusal to let us in, or a request to come again.
    pub async fn send(&self, repository: &str, request: &Request) -> Result<Response, Error> {
        let mut attempt = 1;
        loop {
            self.health.check()?;
            let mut pause = BACKOFF * attempt;

            let error = match self.send_logged_in(repository, request).await {
                Ok(response) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
                    pause = retry_after(&response).unwrap_or(pause);
                    Error::Throttled
                }
                Ok(response) if is_passing(response.status()) => Error::Status(response.status()),
                Ok(response) => return Ok(response),
                Err(error @ (Error::Unreachable(_) | Error::Throttled)) => error,
                Err(error) => return Err(error),
            };

            if pause > MAX_WAIT {
                self.health.pause(pause.min(MAX_PAUSE));
                return Err(error);
            }
            if attempt == ATTEMPTS {
                return Err(error);
            }
            sleep(pause).await;
            attempt += 1;
        }
    }

    async fn send_logged_in(&self, repository: &str, request: &Request) -> Result<Response, Error> {
        let mut login = self.logins().get(repository).cloned();
        login.take_if(|login| login.expires <= Instant::now());

        let authorization = login.as_ref().map(|login| &login.authorization);
        let mut response = self.transport.send(request, authorization).await?;

        // A host that we were redirected to could name any token service, so it is not answered.
        let is_from_registry = response.url().origin() == request.url.origin();
        if response.status() == StatusCode::UNAUTHORIZED && is_from_registry {
            let fresh = login::log_in(&self.transport, repository, &response).await?;
            let authorization = Some(&fresh.authorization);
            response = self.transport.send(request, authorization).await?;

            self.logins().put(repository.to_owned(), fresh.clone());
            login = Some(fresh);
        }

        if matches!(
            response.status(),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
        ) {
            self.logins().pop(repository);
            return Err(login::refusal(login.is_none_or(|login| login.is_anonymous)));
        }
        Ok(response)
    }
}

fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED
}

/// A date counts as a long time.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = header(response, RETRY_AFTER.as_str())?;
    Some(text.trim().parse().map_or(MAX_PAUSE, Duration::from_secs))
}
