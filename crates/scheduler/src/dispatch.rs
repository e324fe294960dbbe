//! Asks the engine for decisions, and starts the writes that each calls for.

use std::time::Duration;

use futures::{FutureExt, future::LocalBoxFuture, stream::FuturesUnordered};
use windlass_placement::{Decision, Outcome, Reservation};

use crate::{approval, bind, evict, prepare, shared::Shared};

/// Decisions may keep the thread from the watches, the lease and the probes for this long.
const TIME_SLICE: Duration = Duration::from_millis(5);

pub type Writes<'a> = FuturesUnordered<LocalBoxFuture<'a, ()>>;

/// Decides for one time slice. Returns whether it stopped only because the time was up.
pub fn decide<'a>(shared: &'a Shared, writes: &mut Writes<'a>) -> bool {
    let start = shared.now();

    while shared.in_flight.has_free_slot() {
        let now = shared.now();
        if now - start > TIME_SLICE {
            return true;
        }

        let Some(decision) = shared.engine.borrow_mut().next(now) else {
            break;
        };
        shared.metrics.observe_decision(shared.now() - now);
        start_writes(shared, decision, writes);
    }

    false
}

fn start_writes<'a>(shared: &'a Shared, decision: Decision, writes: &mut Writes<'a>) {
    let Decision { pod, outcome } = decision;

    match outcome {
        Outcome::BindGang { members, timeout } => {
            writes.push(prepare::run(shared, members, timeout).boxed_local());
        }
        Outcome::Bind(reservation) if needs_preparing(&reservation) => {
            writes.push(prepare::run(shared, vec![(pod, reservation)], None).boxed_local());
        }
        Outcome::Bind(reservation) => {
            let slot = shared.in_flight.take_slot();
            writes.push(bind::run(shared, pod, reservation, slot).boxed_local());
        }
        Outcome::Wait {
            report,
            is_news,
            victims,
        } => {
            shared.metrics.count_attempt(&pod, "unschedulable");

            if let Some(question) = shared.engine.borrow_mut().open_question(&pod) {
                writes.push(approval::ask_to_preempt(shared, pod.clone(), question).boxed_local());
            }

            if !victims.is_empty() {
                let slot = shared.in_flight.take_slot();
                writes.push(evict::run(shared, pod, report, victims, slot).boxed_local());
            } else if is_news {
                shared.reports.push(pod, report);
            }
        }
    }
}

fn needs_preparing(reservation: &Reservation) -> bool {
    !reservation.claims.is_empty() || reservation.approval.is_some() || reservation.hooks.is_some()
}
