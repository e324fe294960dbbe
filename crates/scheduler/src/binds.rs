//! The binds that are under way. Decisions and reports both yield to them.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashSet;
use tokio::sync::Notify;
use windlass_placement::Key;

/// Decisions pause while this many turns are taken, so that they are made on fresh facts and an urgent
/// pod does not queue behind thousands of writes.
const MAX_TURNS: usize = 64;

#[derive(Default)]
pub struct Binds {
    turns: Cell<usize>,
    /// The pods whose bind has been sent, and has no outcome yet.
    sent: RefCell<FxHashSet<Key>>,
    ended: Notify,
    quiet: Notify,
}

/// A few writes for one pod, which wait for nothing but the API server.
pub struct Turn<'a>(&'a Binds);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.turns.update(|turns| turns - 1);
        self.0.ended.notify_waiters();
        if self.0.turns.get() == 0 {
            self.0.quiet.notify_waiters();
        }
    }
}

/// A bind that may yet land.
pub struct Sent<'a>(&'a Binds, Key);

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        self.0.sent.borrow_mut().remove(&self.1);
    }
}

impl Binds {
    pub fn take_turn(&self) -> Turn<'_> {
        self.turns.update(|turns| turns + 1);
        Turn(self)
    }

    pub fn send(&self, pod: &Key) -> Sent<'_> {
        self.sent.borrow_mut().insert(pod.clone());
        Sent(self, pod.clone())
    }

    pub fn has_room(&self) -> bool {
        self.turns.get() < MAX_TURNS
    }

    pub fn is_sent(&self, pod: &str) -> bool {
        self.sent.borrow().contains(pod)
    }

    pub fn are_settled(&self) -> bool {
        self.turns.get() == 0 && self.sent.borrow().is_empty()
    }

    pub async fn turn_ended(&self) {
        self.ended.notified().await;
    }

    pub async fn quiet(&self) {
        while self.turns.get() > 0 {
            self.quiet.notified().await;
        }
    }
}
