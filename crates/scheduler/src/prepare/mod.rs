//! What must happen between reserving room and binding. For a gang it happens for all, or the room
//! of all is freed. A single pod is treated as a gang of one.

mod allocation;
mod member;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::try_join_all, stream};
use serde_json::Value;
use windlass_placement::{Pod, Report, ReservedPod};

use crate::{reports, setback::Setback, shared::Shared};
use member::{Member, needs_stored_pod};

const CONCURRENT_WRITES: usize = 64;

struct GangSetback {
    /// This is `None` if the gang as a whole ran out of time.
    culprit: Option<Arc<Pod>>,
    setback: Setback,
}

impl GangSetback {
    fn of(member: &Member<'_>, setback: Setback) -> Self {
        Self {
            culprit: Some(Arc::clone(&member.pod)),
            setback,
        }
    }

    fn timed_out(timeout: Duration) -> Self {
        let message = format!(
            "its gang was not ready to bind within its scheduleTimeoutSeconds of {timeout:?}"
        );
        let mut setback = Setback::error(message);
        setback.retry_after = timeout;

        Self {
            culprit: None,
            setback,
        }
    }

    fn report_for(&self, pod: &Pod) -> Report {
        let cause = &self.setback.message;
        let message = match &self.culprit {
            Some(culprit) if culprit.key != pod.key => {
                format!("its gang waits for {}: {cause}", culprit.name()).into()
            }
            _ => cause.as_str().into(),
        };

        Report {
            reason: self.setback.reason,
            message,
            nominated: None,
        }
    }
}

/// Prepares the pods, and binds them. `timeout` bounds the time before the binds begin.
///
/// This is not an `async fn`, because the write slots must be taken before the next decision.
pub fn run(
    shared: &Shared,
    reserved: Vec<ReservedPod>,
    timeout: Option<Duration>,
) -> impl Future<Output = ()> {
    let writes_come_first = !reserved
        .iter()
        .any(|member| needs_stored_pod(&member.reservation));

    let mut members = Vec::with_capacity(reserved.len());
    for ReservedPod { pod, reservation } in reserved {
        let write_slot = if writes_come_first && !reservation.allocations.is_empty() {
            Some(shared.in_flight.take_slot())
        } else {
            None
        };
        members.push(Member::new(shared, pod, reservation, write_slot));
    }

    bind_or_release(shared, members, timeout.unwrap_or(Duration::MAX))
}

async fn bind_or_release(shared: &Shared, mut members: Vec<Member<'_>>, timeout: Duration) {
    match prepare(shared, &mut members, timeout).await {
        Ok(versions) => {
            stream::iter(members.iter().zip(versions))
                .for_each_concurrent(CONCURRENT_WRITES, |(member, version)| member.bind(version))
                .await;
        }
        Err(failure) => {
            release(shared, &members, &failure);

            // The members are dropped first, which frees their slots and tells their plugins.
            let undos = Vec::from_iter(members.into_iter().filter_map(|member| member.undo()));
            stream::iter(undos)
                .for_each_concurrent(CONCURRENT_WRITES, |undo| undo)
                .await;
        }
    }
}

fn release(shared: &Shared, members: &[Member<'_>], failure: &GangSetback) {
    let setback = &failure.setback;

    for Member {
        pod, reservation, ..
    } in members
    {
        shared.metrics.count_attempt(pod, setback.attempt_result());
        shared
            .engine
            .borrow_mut()
            .release(pod, reservation, shared.now(), setback.retry_after);
        reports::report_failure(shared, pod, failure.report_for(pod));
    }
}

/// Returns, for each member, the resource version that its bind must find, if there is one.
async fn prepare(
    shared: &Shared,
    members: &mut [Member<'_>],
    timeout: Duration,
) -> Result<Vec<Option<Value>>, GangSetback> {
    let loads = members
        .iter_mut()
        .filter(|member| needs_stored_pod(&member.reservation))
        .map(load_stored_pod);
    try_join_all(loads).await?;

    tokio::select! {
        biased;
        failure = lost_reservation(shared, members) => Err(failure),
        outcome = run_steps(shared, members) => outcome,
        () = tokio::time::sleep(timeout) => Err(GangSetback::timed_out(timeout)),
    }
}

async fn load_stored_pod(member: &mut Member<'_>) -> Result<(), GangSetback> {
    let outcome = member.load_stored_pod().await;
    outcome.map_err(|setback| GangSetback::of(member, setback))
}

/// Resolves once the reservation of any member no longer holds.
async fn lost_reservation(shared: &Shared, members: &[Member<'_>]) -> GangSetback {
    let lost = shared.wait_for(|engine| {
        for member in members {
            if let Err(lost) = engine.check(&member.pod, &member.reservation) {
                return Some(GangSetback::of(member, Setback::error(lost)));
            }
        }
        None
    });
    lost.await
}

async fn run_steps(
    shared: &Shared,
    members: &[Member<'_>],
) -> Result<Vec<Option<Value>>, GangSetback> {
    if shared.nominates_while_binding() && members.iter().any(Member::may_wait) {
        // A pod that waits for approval names its node in that report.
        let without_approval = members
            .iter()
            .filter(|member| member.reservation.approval.is_none());
        stream::iter(without_approval)
            .for_each_concurrent(CONCURRENT_WRITES, Member::nominate)
            .await;
    }

    run_step(members, Member::reserve_and_permit).await?;
    run_step(members, Member::pre_bind).await?;
    run_step(members, Member::confirm).await
}

/// Runs one step for all members at once, and stops at the first that fails.
async fn run_step<'a, T>(
    members: &[Member<'a>],
    step: impl AsyncFn(&Member<'a>) -> Result<T, Setback>,
) -> Result<Vec<T>, GangSetback> {
    let steps = members.iter().map(async |member| {
        let outcome = step(member).await;
        outcome.map_err(|setback| GangSetback::of(member, setback))
    });
    try_join_all(steps).await
}
