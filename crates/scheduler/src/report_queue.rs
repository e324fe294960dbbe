//! The reports that wait to be written onto their pods.

use std::{cell::RefCell, collections::VecDeque, sync::Arc};

use kube::Client;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, Semaphore};
use windlass_placement::{Key, Pod, Report};

const MAX_UNQUEUED_REQUESTS: usize = 8;

pub struct QueuedReport {
    pub pod: Arc<Pod>,
    pub report: Report,
    /// Whether its event has been recorded already.
    pub has_event: bool,
}

/// Holds at most one report for each pod: a newer one replaces it, and keeps its place.
#[derive(Default)]
struct Entries {
    /// A key stays here when its report is removed, and is then skipped.
    order: VecDeque<Key>,
    by_pod: FxHashMap<Key, QueuedReport>,
}

pub struct ReportQueue {
    /// This client gets what binds leave of the rate limit.
    pub spare_client: Client,
    entries: RefCell<Entries>,
    has_work: Notify,
    unqueued_requests: Semaphore,
}

impl ReportQueue {
    pub fn new(spare_client: Client) -> Self {
        Self {
            spare_client,
            entries: RefCell::default(),
            has_work: Notify::new(),
            unqueued_requests: Semaphore::new(MAX_UNQUEUED_REQUESTS),
        }
    }

    pub fn push(&self, pod: Arc<Pod>, report: Report) {
        self.insert(QueuedReport {
            pod,
            report,
            has_event: false,
        });
    }

    pub fn insert(&self, queued: QueuedReport) {
        let mut entries = self.entries.borrow_mut();
        let key = queued.pod.key.clone();

        let replaced = entries.by_pod.insert(key.clone(), queued);
        if replaced.is_none() {
            entries.order.push_back(key);
        }

        self.wake_a_writer();
    }

    /// Takes the first report whose pod `is_waiting`, and discards those before it.
    pub fn pop(&self, is_waiting: impl Fn(&Pod) -> bool) -> Option<QueuedReport> {
        let mut entries = self.entries.borrow_mut();

        while let Some(key) = entries.order.pop_front() {
            if let Some(queued) = entries.by_pod.remove(&key)
                && is_waiting(&queued.pod)
            {
                return Some(queued);
            }
        }

        None
    }

    pub fn contains(&self, pod: &Key) -> bool {
        self.entries.borrow().by_pod.contains_key(pod)
    }

    pub fn remove(&self, pod: &Key) {
        self.entries.borrow_mut().by_pod.remove(pod);
    }

    pub fn clear(&self) {
        self.entries.take();
    }

    pub fn wake_a_writer(&self) {
        self.has_work.notify_one();
    }

    pub async fn wait_for_work(&self) {
        self.has_work.notified().await;
    }

    /// Runs requests for a pod that waits, outside the queue but only a few at a time.
    pub async fn with_spare_client<T>(&self, requests: impl AsyncFnOnce(&Client) -> T) -> T {
        let _permit = self.unqueued_requests.acquire().await;
        requests(&self.spare_client).await
    }
}
