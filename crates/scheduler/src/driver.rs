//! Feeds the engine from the watches, and starts the writes that it asks for.

use std::{
    cell::RefCell,
    pin::pin,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use serde_json::value::RawValue;
use tokio::sync::{Notify, oneshot};
use windlass_placement::{Config, Decision, Kind, Outcome, Scheduler};
use windlass_service::{
    Server,
    client::Lane,
    events::Recorder,
    health::Gate,
    lease::Election,
    version,
    watch::{Key, LIVE_PODS, Watch, resource, together},
};

use crate::{
    approval::{self, Approvers},
    approval_status, bind,
    binds::Binds,
    catch_up, evict, group_status,
    metrics::Metrics,
    prepare,
    reports::Reports,
    settings,
    shared::Shared,
};

/// How long decisions may keep the thread from the watches, the lease and the probes.
const TURN: Duration = Duration::from_millis(5);
const DRAIN: Duration = Duration::from_secs(10);

pub async fn run(server: Server, config: Config) -> anyhow::Result<()> {
    let loaded = server.health.gate("caches");
    // A list shows the cluster as it was when the list began, so a replica that led sooner would miss binds.
    let (stand, standing) = oneshot::channel();
    let election = Election::start_after(
        &server,
        settings::election(&config, &server.namespace),
        standing.map(drop),
    );
    let leadership = election.leadership();
    tracing::info!(
        profiles = Vec::from_iter(config.profile_names()).join(","),
        "serving"
    );
    let kinds: Vec<_> = Kind::ALL.iter().filter(|own| config.reads(own.0)).collect();
    let profiles = Vec::from_iter(config.profile_names().map(Into::into));
    let (for_pods, spare) = (
        server.connection.multiplexed()?,
        server.connection.fenced_client(Lane::Spare, &leadership),
    );
    let (has_groups, has_approvals) = (config.reads(Kind::PodGroup), config.reads(Kind::Approval));
    let shared = Shared {
        approvers: Approvers::new(&config)?,
        engine: RefCell::new(Scheduler::new(config, fastrand::u64(..))),
        client: for_pods.fenced_client(Lane::Normal, &leadership),
        reports: Reports::new(for_pods.fenced_client(Lane::Spare, &leadership)),
        binds: Binds::default(),
        recorder: Recorder::new(&server, &for_pods),
        metrics: Metrics::new(&server.metrics),
        changed: Notify::new(),
        started: Instant::now(),
        leadership,
    };
    tokio::select! {
        is_settled = drive(&server, &shared, &kinds, &loaded, stand) => if is_settled {
            election.resign().await;
        } else {
            tracing::warn!("some binds have no outcome, so the Lease is left to run out");
        },
        () = group_status::run(&spare, &shared, &profiles), if has_groups => {}
        () = approval_status::run(&spare, &shared.leadership), if has_approvals => {}
        () = shared.reports.run(&shared) => {}
    }
    Ok(())
}

/// Runs until shutdown, and returns whether every bind has its outcome. `stand` is told once the caches are loaded.
async fn drive(
    server: &Server,
    shared: &Shared,
    kinds: &[&(Kind, &str, &str, &str)],
    loaded: &Gate,
    stand: oneshot::Sender<()>,
) -> bool {
    let client = server.connection.client(Lane::Urgent);
    // How a pod is counted depends on the version.
    let mut versions = pin!(version::changes(client.clone()));
    match server
        .shutdown
        .run_until_cancelled(versions.next())
        .await
        .flatten()
    {
        Some(version) => shared.engine.borrow_mut().set_version(version),
        None => return true,
    }

    let watches = kinds.iter().map(|&&(kind, api_version, name, plural)| {
        let watch = Watch::new(&client, resource(api_version, name, plural));
        match kind {
            Kind::Pod => (kind, watch.fields(LIVE_PODS)),
            _ if kind.is_advisory() => (kind, watch.optional()),
            _ => (kind, watch),
        }
    });
    let mut batches = together::<_, Box<RawValue>>(watches);
    let (mut leadership, mut has_led, mut stand) = (shared.leadership.clone(), false, Some(stand));
    let (mut catching_up, mut was_in_office) = (None::<LocalBoxFuture<'_, ()>>, false);
    let mut writes = FuturesUnordered::new();
    let mut stopped = pin!(server.shutdown.cancelled());
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    loop {
        let is_in_office = leadership.is_leader();
        if is_in_office != std::mem::replace(&mut was_in_office, is_in_office) {
            catching_up =
                (is_in_office && loaded.is_open()).then(|| catch_up::run(shared).boxed_local());
        }
        let leads = loaded.is_open() && is_in_office && catching_up.is_none();
        if has_led && !leads {
            writes.clear();
            shared.reports.clear();
            shared.engine.borrow_mut().start_over();
        }
        has_led = leads;
        let has_more = leads && decide(shared, &mut writes);
        shared.metrics.measure(&shared.engine.borrow());
        let alarm = (shared.started + shared.engine.borrow().alarm()).into();
        if timer.deadline() != alarm {
            timer.as_mut().reset(alarm);
        }
        tokio::select! {
            Some(batch) = batches.next() => {
                for (kind, key, json) in batch.changes {
                    absorb(shared, kind, &key, json.as_deref().map(RawValue::get));
                }
                if let Some(stand) = stand.take_if(|_| batch.is_loaded) {
                    loaded.open();
                    let _ = stand.send(());
                }
            }
            Some(version) = versions.next() => shared.engine.borrow_mut().set_version(version),
            Some(()) = writes.next() => while let Some(Some(())) = writes.next().now_or_never() {},
            Some(()) = OptionFuture::from(catching_up.as_mut()) => catching_up = None,
            () = tokio::task::yield_now(), if has_more => {}
            () = &mut timer, if leads && shared.binds.has_room() => {}
            () = shared.binds.turn_ended(), if leads && !shared.binds.has_room() => {}
            () = leadership.changed() => {}
            () = &mut stopped => break,
        }
    }
    // Binds that have begun land before the next leader counts the room.
    let binds = async {
        while !shared.binds.are_settled() {
            tokio::select! { _ = writes.next() => {}, () = shared.binds.turn_ended() => {} }
        }
    };
    tokio::time::timeout(DRAIN, binds).await.is_ok()
}

fn absorb(shared: &Shared, kind: Kind, key: &Key, json: Option<&str>) {
    if let Err(error) = shared.engine.borrow_mut().apply(kind, key, json) {
        tracing::warn!(
            ?kind,
            object = &**key,
            error = error.to_string(),
            "cannot read an object"
        );
    }
    if matches!(
        kind,
        Kind::Claim | Kind::Volume | Kind::Node | Kind::Approval
    ) || json.is_none_or(|text| text.contains("\"deletionTimestamp\""))
    {
        shared.changed.notify_waiters();
    }
}

/// Decides for one turn. Returns whether it stopped only because the turn was over.
fn decide<'a>(shared: &'a Shared, writes: &mut FuturesUnordered<LocalBoxFuture<'a, ()>>) -> bool {
    let start = shared.now();
    while shared.binds.has_room() {
        let now = shared.now();
        if now - start > TURN {
            return true;
        }
        let Some(Decision { pod, outcome }) = shared.engine.borrow_mut().next(now) else {
            break;
        };
        shared.metrics.decided(shared.now() - now);
        match outcome {
            Outcome::BindGang { members, timeout } => {
                writes.push(prepare::run(shared, members, timeout).boxed_local())
            }
            Outcome::Bind(own)
                if !own.claims.is_empty() || own.approval.is_some() || own.hooks.is_some() =>
            {
                writes.push(prepare::run(shared, vec![(pod, own)], None).boxed_local());
            }
            Outcome::Bind(reservation) => {
                writes.push(
                    bind::run(shared, pod, reservation, shared.binds.take_turn()).boxed_local(),
                );
            }
            Outcome::Wait {
                report,
                is_news,
                victims,
            } => {
                shared.metrics.count(&pod, "unschedulable");
                if let Some(question) = shared.engine.borrow_mut().open_question(&pod) {
                    writes.push(
                        approval::ask_to_preempt(shared, pod.clone(), question).boxed_local(),
                    );
                }
                if !victims.is_empty() {
                    writes.push(
                        evict::run(shared, pod, report, victims, shared.binds.take_turn())
                            .boxed_local(),
                    );
                } else if is_news {
                    shared.reports.tell(pod, report);
                }
            }
        }
    }
    false
}
