//! The one watch of a resource, which passes each event on to its subscribers.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt, future,
    stream::{self, BoxStream},
};
use kube::runtime::watcher::Event;
use serde::Deserialize;
use tokio::sync::mpsc;

use super::{LIVE_PODS, Unparsed, Viewed, Watch};

/// How long the watch waits for a subscriber whose channel is full, before it cuts that one off.
const MAX_WAIT: Duration = Duration::from_secs(1);

pub(super) type RawEvent = Event<Viewed<Unparsed>>;

/// Which objects a subscriber asks for. The wider scope is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    LivePods,
    All,
}

pub(super) enum Subscriber {
    /// It gets a whole list, and then every event, until it is cut off for not reading.
    Events(Scope, mpsc::Sender<Arc<RawEvent>>),
    /// It learns only that something has changed, and never holds up the watch.
    Signal(mpsc::Sender<()>),
}

impl Subscriber {
    fn scope(&self) -> Scope {
        match self {
            Self::Events(scope, _) => *scope,
            Self::Signal(_) => Scope::All,
        }
    }

    fn has_left(&self) -> bool {
        match self {
            Self::Events(_, events) => events.is_closed(),
            Self::Signal(signal) => signal.is_closed(),
        }
    }

    /// Returns whether the subscriber is still following the watch.
    async fn deliver(&self, event: &Arc<RawEvent>, is_unfiltered: bool) -> bool {
        match self {
            Self::Events(scope, events) => {
                let event = if *scope == Scope::LivePods && is_unfiltered {
                    among_live_pods(event)
                } else {
                    Some(Arc::clone(event))
                };
                match event {
                    Some(event) => events.send_timeout(event, MAX_WAIT).await.is_ok(),
                    None => true,
                }
            }
            // A resource that is not installed is listed again and again, with no objects.
            Self::Signal(_) if matches!(**event, Event::Init | Event::InitDone) => true,
            Self::Signal(signal) => {
                // If the channel is full, a signal is waiting already.
                let _ = signal.try_send(());
                !signal.is_closed()
            }
        }
    }
}

/// Resolves once the subscriber has dropped its stream.
async fn departure(subscriber: Option<&Subscriber>) {
    match subscriber {
        Some(Subscriber::Events(_, events)) => events.closed().await,
        Some(Subscriber::Signal(signal)) => signal.closed().await,
        None => future::pending().await,
    }
}

/// Watches while there is a subscriber.
pub(super) async fn run(watch: Watch, mut joins: mpsc::UnboundedReceiver<Subscriber>) {
    let mut subscribers = Vec::<Subscriber>::new();
    let mut watched_scope = None;
    let mut events = stream::pending().boxed();

    loop {
        tokio::select! {
            biased;
            Some(subscriber) = joins.recv() => {
                // No object is kept here, so only a new list can give a newcomer those that exist.
                let needs_list = matches!(subscriber, Subscriber::Events(..));
                subscribers.retain(|earlier| !earlier.has_left());
                subscribers.push(subscriber);

                let scope = subscribers.iter().map(Subscriber::scope).max();
                if needs_list || scope > watched_scope {
                    watched_scope = scope;
                    events = open(&watch, scope);
                }
            }
            // The watch goes on for as long as the first stays, so the others can wait their turn.
            () = departure(subscribers.first()) => {
                subscribers.remove(0);
            }
            Some(event) = events.next() => {
                let is_unfiltered = watched_scope == Some(Scope::All);
                deliver_to_all(&mut subscribers, Arc::new(event), is_unfiltered).await;
            }
        }

        if subscribers.is_empty() {
            watched_scope = None;
            events = open(&watch, None);
        }
    }
}

fn open(watch: &Watch, scope: Option<Scope>) -> BoxStream<'static, RawEvent> {
    match scope {
        Some(Scope::All) => watch.clone().own_events().boxed(),
        Some(Scope::LivePods) => watch.clone().fields(LIVE_PODS).own_events().boxed(),
        None => stream::pending().boxed(),
    }
}

/// Drops the subscribers that have left or stopped reading, which ends their streams.
async fn deliver_to_all(
    subscribers: &mut Vec<Subscriber>,
    event: Arc<RawEvent>,
    is_unfiltered: bool,
) {
    let mut index = 0;
    while let Some(subscriber) = subscribers.get(index) {
        if subscriber.deliver(&event, is_unfiltered).await {
            index += 1;
        } else {
            subscribers.remove(index);
        }
    }
}

/// The event as a watch with the selector [`LIVE_PODS`] would give it: a pod that finishes is gone.
fn among_live_pods(event: &Arc<RawEvent>) -> Option<Arc<RawEvent>> {
    match &**event {
        Event::InitApply(pod) if has_finished(pod) => None,
        Event::Apply(pod) if has_finished(pod) => Some(Arc::new(Event::Delete(pod.clone()))),
        _ => Some(Arc::clone(event)),
    }
}

fn has_finished(pod: &Viewed<Unparsed>) -> bool {
    #[derive(Clone, Deserialize)]
    struct Pod {
        status: Status,
    }

    #[derive(Clone, Deserialize)]
    struct Status {
        phase: String,
    }

    let pod = pod.read_as::<Pod>().view;
    pod.is_ok_and(|pod| matches!(&*pod.status.phase, "Succeeded" | "Failed"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn update(phase: &str) -> Arc<RawEvent> {
        let pod = json!({"metadata": {"name": "a"}, "status": {"phase": phase}});
        Arc::new(Event::Apply(
            serde_json::from_str(&pod.to_string()).unwrap(),
        ))
    }

    #[test]
    fn a_pod_that_finishes_is_gone_from_the_live_ones() {
        let running = among_live_pods(&update("Running"));
        assert!(matches!(running.as_deref(), Some(Event::Apply(_))));

        for phase in ["Succeeded", "Failed"] {
            let finished = among_live_pods(&update(phase));
            assert!(matches!(finished.as_deref(), Some(Event::Delete(_))));
        }
    }
}
