//! Asks the engine for decisions, and starts the writes that each calls for.

use std::time::Duration;

use futures::{FutureExt, future::LocalBoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use tracing::{Instrument, Span};
use windlass_placement::{Decision, Outcome, Reservation, ReservedPod};

use crate::{approval, bind, edit, evict, prepare, shared::Shared};

/// Decisions may keep the thread from the watches, the lease and the probes for this long.
const TIME_SLICE: Duration = Duration::from_millis(5);

pub type Writes<'a> = FuturesUnordered<LocalBoxFuture<'a, ()>>;

/// Decides for one time slice. Returns whether it stopped only because the time was up.
pub fn decide<'a>(shared: &'a Shared, writes: &mut Writes<'a>) -> bool {
    let began = shared.now();
    shared
        .engine
        .borrow_mut()
        .set_time(Timestamp::now().as_second());

    while shared.in_flight.has_free_slot() {
        let now = shared.now();
        if now - began > TIME_SLICE {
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
    let span = tracing::debug_span!("schedule", pod = &*pod.key);
    let _entered = span.enter();

    match outcome {
        Outcome::BindGang { members, timeout } => {
            tracing::debug!(members = members.len(), "reserved room for its gang");
            start(writes, &span, prepare::run(shared, members, timeout));
        }
        Outcome::Bind(reservation) => {
            tracing::debug!(node = &*reservation.node, "reserved room");

            if needs_preparing(&reservation) {
                let members = vec![ReservedPod { pod, reservation }];
                start(writes, &span, prepare::run(shared, members, None));
            } else {
                let slot = shared.in_flight.take_slot();
                start(writes, &span, bind::run(shared, pod, reservation, slot));
            }
        }
        Outcome::EvictGang(members) => {
            tracing::debug!(members = members.len(), "its gang is evicted with it");
            let slot = shared.in_flight.take_slot();
            start(
                writes,
                &span,
                evict::rest_of_gang(shared, pod, members, slot),
            );
        }
        Outcome::Wait {
            report,
            is_news,
            victims,
            clean_up,
        } => {
            tracing::debug!(reason = report.reason, victims = victims.len(), "must wait");
            shared.metrics.count_attempt(&pod, "unschedulable");

            if let Some(question) = shared.engine.borrow_mut().open_question(&pod) {
                let asking = approval::ask_to_preempt(shared, pod.clone(), question);
                start(writes, &span, asking);
            }

            if !clean_up.is_empty() && !shared.in_flight.is_undoing(&pod.key) {
                start(writes, &span, edit::undo(shared, pod.clone(), clean_up));
            }

            if !victims.is_empty() {
                let slot = shared.in_flight.take_slot();
                let evicting = evict::run(shared, pod, report, victims, slot);
                start(writes, &span, evicting);
            } else if is_news {
                shared.reports.push(pod, report);
            }
        }
    }
}

fn start<'a>(writes: &mut Writes<'a>, span: &Span, write: impl Future<Output = ()> + 'a) {
    writes.push(write.instrument(span.clone()).boxed_local());
}

fn needs_preparing(reservation: &Reservation) -> bool {
    !reservation.allocations.is_empty()
        || reservation.approval.is_some()
        || reservation.hooks.is_some()
}
