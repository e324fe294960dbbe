//! Keeps kube's watcher going through errors.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api,
    runtime::watcher::{self, Event},
};

use super::{Viewed, Watch, Watchable};
use crate::{ApiError, backoff, outages::Outages};

/// This many failures with no event between them are an outage.
const OUTAGE_FAILURES: u32 = 3;
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A watch that resumes gives no sign of it until an object changes. One that has not failed for
/// this long did resume, since a request to a server that is away times out sooner.
const RECOVERED_AFTER: Duration = Duration::from_mins(2);

/// Holds up to two events, in order. It is an array so that no event costs an allocation.
type Events<T> = [Option<Event<Viewed<T>>>; 2];

pub(super) struct RetryingWatcher<T> {
    api: Api<Viewed<T>>,
    config: watcher::Config,
    source: BoxStream<'static, watcher::Result<Event<Viewed<T>>>>,
    resource: String,
    outages: Option<Outages>,
    is_optional: bool,
    /// Counts the failures since the last sign of health.
    failures: u32,
}

impl<T: Watchable> RetryingWatcher<T> {
    pub(super) fn new(watch: Watch) -> Self {
        let api = match &watch.namespace {
            Some(namespace) => Api::namespaced_with(watch.client, namespace, &watch.resource),
            None => Api::all_with(watch.client, &watch.resource),
        };
        let source = watcher::watcher(api.clone(), watch.config.clone()).boxed();

        Self {
            api,
            config: watch.config,
            source,
            resource: watch.resource.plural,
            outages: watch.outages,
            is_optional: watch.is_optional,
            failures: 0,
        }
    }

    /// Waits for the next event or error, and returns what the consumer should see of it.
    pub(super) async fn next_events(&mut self) -> Option<Events<T>> {
        if self.failures > 0 {
            tokio::time::sleep(backoff(self.failures - 1, MAX_BACKOFF)).await;
        }

        let began = Instant::now();
        loop {
            match self.source.next().await? {
                // `Init` comes before the list is even asked for, so it is no sign of health.
                Ok(Event::Init) if self.failures > 0 => {}
                Ok(event) => {
                    let events = self.handle_event(event);
                    self.failures = 0;
                    return Some(events);
                }
                Err(error) => return Some(self.count_failure(&error, began.elapsed())),
            }
        }
    }

    /// `quiet_for` is how long the watcher ran without an event before it failed.
    fn count_failure(&mut self, error: &watcher::Error, quiet_for: Duration) -> Events<T> {
        // A list that fails has been pending all that time, however long it was.
        let was_listing = matches!(error, watcher::Error::InitialListFailed(_));
        if quiet_for >= RECOVERED_AFTER && !was_listing {
            self.failures = 0;
        }

        let events = self.handle_error(error);
        self.failures = self.failures.saturating_add(1);
        events
    }

    fn handle_event(&self, event: Event<Viewed<T>>) -> Events<T> {
        if matches!(event, Event::InitDone) {
            self.end_outage();
        }

        // After a failure `Init` was held back, so it is sent now that the list has an answer.
        let is_from_list = matches!(event, Event::InitApply(_) | Event::InitDone);
        if self.failures > 0 && is_from_list {
            [Some(Event::Init), Some(event)]
        } else {
            [Some(event), None]
        }
    }

    fn handle_error(&mut self, error: &watcher::Error) -> Events<T> {
        let failure = failure_to_start(error);
        let is_not_installed = matches!(failure, Some(ApiError::NotFound(_)));
        let is_forbidden = matches!(failure, Some(ApiError::Forbidden(_)));
        if is_not_installed || (is_forbidden && self.is_optional) {
            if is_forbidden && self.failures == 0 {
                tracing::warn!(
                    resource = self.resource,
                    "these may not be read, and are taken to be absent"
                );
            }
            self.restart();
            self.end_outage();
            return [Some(Event::Init), Some(Event::InitDone)];
        }

        // An expired resource version is routine, and kube lists again by itself.
        if matches!(error, watcher::Error::WatchError(status) if status.code == 410) {
            return [None, None];
        }

        tracing::warn!(resource = self.resource, %error, "a watch failed, and will resume");
        if let Some(outages) = &self.outages
            && self.failures >= OUTAGE_FAILURES - 1
        {
            outages.begin(&self.resource);
            // A watch that resumes gives no sign of it, so only a new list can end the outage.
            self.restart();
        }
        [None, None]
    }

    fn restart(&mut self) {
        self.source = watcher::watcher(self.api.clone(), self.config.clone()).boxed();
    }

    fn end_outage(&self) {
        if let Some(outages) = &self.outages {
            outages.end(&self.resource);
        }
    }
}

/// Returns why a list failed, or why a watch could not begin.
fn failure_to_start(error: &watcher::Error) -> Option<ApiError> {
    match error {
        watcher::Error::InitialListFailed(cause) | watcher::Error::WatchStartFailed(cause) => {
            Some(cause.into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use windlass_api::resources;

    use super::*;
    use crate::mock::{self, Answer};

    /// How many failures count after five, each of which came after `quiet_for`.
    fn counted(error: fn(kube::Error) -> watcher::Error, quiet_for: Duration) -> u32 {
        let watch = Watch::new(&mock::client(|_| Answer::Silence), resources::NAMESPACES);
        let mut watcher = RetryingWatcher::<Value>::new(watch);
        for _ in 0..5 {
            let cause = kube::Error::ReadEvents(std::io::ErrorKind::ConnectionReset.into());
            watcher.count_failure(&error(cause), quiet_for);
        }
        watcher.failures
    }

    #[tokio::test]
    async fn failures_of_a_quiet_watch_that_are_far_apart_do_not_add_up() {
        assert_eq!(counted(watcher::Error::WatchFailed, RECOVERED_AFTER), 1);
        assert_eq!(
            counted(watcher::Error::WatchStartFailed, RECOVERED_AFTER),
            1
        );
    }

    #[tokio::test]
    async fn failures_in_a_row_add_up_and_so_do_slow_lists() {
        assert_eq!(
            counted(watcher::Error::WatchStartFailed, Duration::from_secs(30)),
            5
        );
        assert_eq!(
            counted(watcher::Error::InitialListFailed, RECOVERED_AFTER),
            5
        );
    }
}
