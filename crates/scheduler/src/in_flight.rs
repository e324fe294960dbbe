//! Counts the writes that are under way. Decisions and reports both yield to them.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashSet;
use tokio::sync::Notify;
use windlass_placement::Key;

/// Decisions pause while this many slots are taken, so that they are made on fresh facts and an
/// urgent pod does not queue behind thousands of writes.
const MAX_SLOTS: usize = 64;

#[derive(Default)]
pub struct InFlight {
    taken_slots: Cell<usize>,
    /// The pods whose bind has been sent, and has no outcome yet.
    binding_pods: RefCell<FxHashSet<Key>>,
    /// A pod is here once for each undoing of its allocations that is under way.
    undoing_pods: RefCell<Vec<Key>>,
    undo_ended: Notify,
    slot_freed: Notify,
    all_slots_freed: Notify,
}

/// A slot is held during a few writes for one pod, which wait for nothing but the API server.
pub struct WriteSlot<'a> {
    in_flight: &'a InFlight,
}

impl Drop for WriteSlot<'_> {
    fn drop(&mut self) {
        let in_flight = self.in_flight;
        in_flight.taken_slots.update(|taken| taken - 1);

        in_flight.slot_freed.notify_waiters();
        if in_flight.taken_slots.get() == 0 {
            in_flight.all_slots_freed.notify_waiters();
        }
    }
}

/// While this lives, the pod's bind may yet land.
pub struct PendingBind<'a> {
    in_flight: &'a InFlight,
    pod: Key,
}

impl Drop for PendingBind<'_> {
    fn drop(&mut self) {
        self.in_flight.binding_pods.borrow_mut().remove(&self.pod);
    }
}

/// While this lives, a write that takes the pod's devices away may yet land.
pub struct PendingUndo<'a> {
    in_flight: &'a InFlight,
    pod: Key,
}

impl Drop for PendingUndo<'_> {
    fn drop(&mut self) {
        let mut pods = self.in_flight.undoing_pods.borrow_mut();
        if let Some(position) = pods.iter().position(|pod| *pod == self.pod) {
            pods.swap_remove(position);
        }
        self.in_flight.undo_ended.notify_waiters();
    }
}

impl InFlight {
    pub fn begin_undo(&self, pod: &Key) -> PendingUndo<'_> {
        self.undoing_pods.borrow_mut().push(pod.clone());
        PendingUndo {
            in_flight: self,
            pod: pod.clone(),
        }
    }

    pub fn is_undoing(&self, pod: &Key) -> bool {
        self.undoing_pods.borrow().contains(pod)
    }

    pub async fn undone(&self, pod: &Key) {
        while self.is_undoing(pod) {
            self.undo_ended.notified().await;
        }
    }

    /// Never waits, and may exceed the limit: only new decisions heed that.
    pub fn take_slot(&self) -> WriteSlot<'_> {
        self.taken_slots.update(|taken| taken + 1);
        WriteSlot { in_flight: self }
    }

    pub fn begin_bind(&self, pod: &Key) -> PendingBind<'_> {
        self.binding_pods.borrow_mut().insert(pod.clone());
        PendingBind {
            in_flight: self,
            pod: pod.clone(),
        }
    }

    pub fn has_free_slot(&self) -> bool {
        self.taken_slots.get() < MAX_SLOTS
    }

    pub fn is_binding(&self, pod: &str) -> bool {
        self.binding_pods.borrow().contains(pod)
    }

    pub fn is_empty(&self) -> bool {
        self.taken_slots.get() == 0
            && self.binding_pods.borrow().is_empty()
            && self.undoing_pods.borrow().is_empty()
    }

    pub async fn slot_freed(&self) {
        self.slot_freed.notified().await;
    }

    pub async fn all_slots_freed(&self) {
        while self.taken_slots.get() > 0 {
            self.all_slots_freed.notified().await;
        }
    }
}
