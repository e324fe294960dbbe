//! The events that wait to be written, with repeats merged.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::Event;

/// There is room for an event about every pod of the largest cluster that Kubernetes supports.
const MAX_EVENTS: usize = 150_000;
/// Notes may be long, so their sum has a limit too.
const MAX_NOTE_BYTES: usize = 16 << 20;
/// An event that has waited this long no longer yields to other requests.
const OVERDUE_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Queued {
    pub event: Arc<Event>,
    /// How many times it has happened while it waited.
    pub count: u32,
    pub is_overdue: bool,
}

struct Arrival {
    event: Arc<Event>,
    time: Instant,
}

#[derive(Default)]
pub(super) struct Queue {
    arrivals: VecDeque<Arrival>,
    counts: FxHashMap<Arc<Event>, u32>,
    note_bytes: usize,
}

impl Queue {
    /// Returns how many of the oldest events had to make room.
    pub fn push(&mut self, event: Event, now: Instant) -> u64 {
        if let Some(count) = self.counts.get_mut(&event) {
            *count = count.saturating_add(1);
            return 0;
        }

        let event = Arc::new(event);
        self.note_bytes += event.note.len();
        self.counts.insert(Arc::clone(&event), 1);
        self.arrivals.push_back(Arrival { event, time: now });

        let mut dropped = 0;
        while self.arrivals.len() > MAX_EVENTS || self.note_bytes > MAX_NOTE_BYTES {
            self.pop(now);
            dropped += 1;
        }
        dropped
    }

    pub fn pop(&mut self, now: Instant) -> Option<Queued> {
        let is_overdue = self.has_overdue(now);
        let Arrival { event, .. } = self.arrivals.pop_front()?;
        self.note_bytes -= event.note.len();
        let count = self.counts.remove(&event)?;

        // A burst must not keep its memory for ever.
        if self.arrivals.is_empty() {
            self.arrivals.shrink_to(64);
            self.counts.shrink_to(64);
        }
        Some(Queued {
            event,
            count,
            is_overdue,
        })
    }

    pub fn len(&self) -> usize {
        self.arrivals.len()
    }

    pub fn has_overdue(&self, now: Instant) -> bool {
        let oldest = self.arrivals.front();
        oldest.is_some_and(|oldest| now >= oldest.time + OVERDUE_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Subject;

    fn event(note: impl ToString) -> Event {
        Event {
            subject: Subject {
                api_version: "v1",
                kind: "Pod",
                key: "a/b".into(),
                uid: "1".into(),
            },
            warning: true,
            reason: "R",
            action: "A",
            note: note.to_string(),
            source: "test".into(),
        }
    }

    #[test]
    fn repeats_merge_and_a_full_queue_drops_its_oldest() {
        let now = Instant::now();
        let mut queue = Queue::default();
        for note in 0..MAX_EVENTS {
            assert_eq!(queue.push(event(note), now), 0);
        }
        assert_eq!(queue.push(event(1), now), 0);
        assert_eq!(queue.push(event(MAX_EVENTS), now), 1);

        let oldest = queue.pop(now).unwrap();
        assert_eq!((&*oldest.event, oldest.count), (&event(1), 2));
    }

    #[test]
    fn long_notes_fill_the_queue_sooner() {
        let now = Instant::now();
        let mut queue = Queue::default();
        let push = |note: usize| queue.push(event(format!("{note:1024}")), now);

        let dropped: u64 = (0..MAX_NOTE_BYTES / 1024 + 3).map(push).sum();
        assert_eq!(dropped, 3);
    }

    #[test]
    fn an_event_is_overdue_by_its_own_wait() {
        let start = Instant::now();
        let later = start + OVERDUE_AFTER;
        let mut queue = Queue::default();
        queue.push(event("old"), start);
        queue.push(event("new"), later);

        assert!(!queue.has_overdue(start));
        assert!(queue.pop(later).unwrap().is_overdue);
        assert!(!queue.pop(later).unwrap().is_overdue);
    }
}
