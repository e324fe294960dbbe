//! The main loop, which feeds the engine from the watches and lets it decide while we lead.

use std::{
    cell::RefCell,
    pin::pin,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, OptionFuture},
};
use kube::Client;
use tokio::sync::{Notify, oneshot};
use windlass_client::{
    protobuf, version,
    watch::{Changed, Key, LIVE_PODS, Unparsed, Watch, together},
};
use windlass_placement::{Config, Kind, Scheduler};
use windlass_server::{Server, connection::Lane, events::Recorder, health::Gate, lease::Election};

use crate::{
    approval_status,
    approvers::Approvers,
    catch_up,
    dispatch::{self, Writes},
    group_status,
    in_flight::InFlight,
    metrics::Metrics,
    pace, queue_status,
    report_queue::ReportQueue,
    reports,
    settings::{self, Settings},
    shared::Shared,
};

/// A page is held whole, in several forms, which with larger pages is most of the peak memory.
const PAGE_SIZE: u32 = 100;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(server: Server, settings: Settings) -> anyhow::Result<()> {
    let Settings { config, process } = settings;
    for warning in config.warnings() {
        tracing::warn!(%warning, "the configuration may have a mistake");
    }

    let caches_loaded = server.health.gate("caches");

    // A list shows the cluster as it was when the list began, so a replica that led before it had
    // loaded would miss binds.
    let (start_campaign, may_campaign) = oneshot::channel();
    let election = Election::start_after(
        &server,
        settings::election(&process.leader_election, &server.namespace),
        may_campaign.map(drop),
    );
    let leadership = election.leadership();
    tracing::info!(
        profiles = Vec::from_iter(config.profile_names()).join(","),
        "serving"
    );

    let watches = watches(&server.connection.client(Lane::Urgent), &config);
    let profiles = Vec::from_iter(config.profile_names().map(Into::into));
    let has_groups = config.reads(Kind::PodGroup);
    let has_approvals = config.reads(Kind::Approval);
    let has_queues = config.reads(Kind::Queue);

    let pod_connection = server.connection.multiplexed()?;
    let status_client = server.connection.fenced_client(Lane::Spare, &leadership);
    let shared = Shared {
        approvers: Approvers::new(&config)?,
        engine: RefCell::new(Scheduler::new(config, fastrand::u64(..))),
        client: pod_connection.fenced_client(Lane::Normal, &leadership),
        reports: ReportQueue::new(pod_connection.fenced_client(Lane::Spare, &leadership)),
        in_flight: InFlight::default(),
        recorder: Recorder::new(&server, &pod_connection),
        metrics: Metrics::new(&server.metrics),
        changed: Notify::new(),
        started: Instant::now(),
        leadership,
    };

    let serve = async {
        if drive(&server, &shared, watches, &caches_loaded, start_campaign).await {
            election.resign().await;
        } else {
            tracing::warn!("some binds have no outcome, so the Lease is left to run out");
        }
        shared.recorder.flush().await;
    };
    tokio::select! {
        () = serve => {}
        () = group_status::run(&status_client, &shared, &profiles), if has_groups => {}
        () = approval_status::run(&status_client, &shared.leadership), if has_approvals => {}
        () = queue_status::run(&status_client, &shared, &caches_loaded), if has_queues => {}
        () = reports::run(&shared) => {}
    }
    Ok(())
}

fn watches(client: &Client, config: &Config) -> Vec<(Kind, Watch)> {
    let watch = |kind: Kind| {
        let client = match kind {
            _ if config.reads_whole(kind) => client,
            Kind::Pod => &protobuf::pods(client),
            Kind::Node => &protobuf::nodes(client),
            _ => client,
        };

        let watch = Watch::new(client, kind.resource()).in_pages_of(PAGE_SIZE);
        match kind {
            Kind::Pod => watch.fields(LIVE_PODS),
            kind if kind.is_optional() => watch.optional(),
            _ => watch,
        }
    };

    let kinds = Kind::ALL.iter().copied().filter(|kind| config.reads(*kind));
    kinds.map(|kind| (kind, watch(kind))).collect()
}

/// Runs until shutdown, and returns whether every bind has its outcome.
async fn drive(
    server: &Server,
    shared: &Shared,
    watches: Vec<(Kind, Watch)>,
    caches_loaded: &Gate,
    start_campaign: oneshot::Sender<()>,
) -> bool {
    let client = server.connection.client(Lane::Urgent);

    // How a pod is counted depends on the version, so that is read before any pod.
    let mut versions = pin!(version::changes(client));
    let first_version = server.shutdown.run_until_cancelled(versions.next()).await;
    let Some(version) = first_version.flatten() else {
        return true;
    };
    shared.engine.borrow_mut().set_version(version);

    let mut batches = together::<_, Unparsed>(watches);
    let mut leadership = shared.leadership.clone();
    let mut start_campaign = Some(start_campaign);
    let mut catching_up: Option<LocalBoxFuture<'_, ()>> = None;
    let mut writes = Writes::new();
    let mut stopped = pin!(server.shutdown.cancelled());
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    let mut was_leader = false;
    let mut was_deciding = false;

    loop {
        let is_leader = leadership.is_leader();
        if is_leader != was_leader {
            was_leader = is_leader;
            catching_up = if is_leader && caches_loaded.is_open() {
                Some(catch_up::run(shared).boxed_local())
            } else {
                None
            };
        }

        let is_deciding = caches_loaded.is_open() && is_leader && catching_up.is_none();
        if was_deciding && !is_deciding {
            abandon_decisions(shared, &mut writes);
        }
        was_deciding = is_deciding;

        let has_more = is_deciding && dispatch::decide(shared, &mut writes);
        shared.metrics.update_gauges(&shared.engine.borrow());

        let alarm = (shared.started + shared.engine.borrow().alarm()).into();
        if timer.deadline() != alarm {
            timer.as_mut().reset(alarm);
        }

        let has_free_slot = shared.in_flight.has_free_slot();
        if !has_free_slot {
            pace::note_backlog();
        }

        tokio::select! {
            Some(batch) = batches.next() => {
                for Changed { tag: kind, key, object: json } in batch.changes {
                    apply_change(shared, kind, &key, json.as_ref().map(Unparsed::text));
                }
                if batch.is_loaded && let Some(start_campaign) = start_campaign.take() {
                    caches_loaded.open();
                    let _ = start_campaign.send(());
                }
            }
            Some(version) = versions.next() => shared.engine.borrow_mut().set_version(version),
            Some(()) = writes.next() => finish_ready_writes(&mut writes),
            Some(()) = OptionFuture::from(catching_up.as_mut()) => catching_up = None,
            () = tokio::task::yield_now(), if has_more => {}
            () = &mut timer, if is_deciding && has_free_slot => {}
            () = shared.in_flight.slot_freed(), if is_deciding && !has_free_slot => {}
            () = leadership.changed() => {}
            () = &mut stopped => break,
        }
    }

    tokio::time::timeout(DRAIN_TIMEOUT, drain(shared, &mut writes))
        .await
        .is_ok()
}

/// Forgets what this replica decided as the leader, since the next leader decides afresh.
fn abandon_decisions(shared: &Shared, writes: &mut Writes<'_>) {
    writes.clear();
    shared.reports.clear();
    shared.engine.borrow_mut().start_over();
}

fn finish_ready_writes(writes: &mut Writes<'_>) {
    while let Some(Some(())) = writes.next().now_or_never() {}
}

/// Lets the binds that have begun land, before the next leader counts the room.
async fn drain(shared: &Shared, writes: &mut Writes<'_>) {
    while !shared.in_flight.is_empty() {
        tokio::select! {
            _ = writes.next() => {}
            () = shared.in_flight.slot_freed() => {}
        }
    }
}

/// `json` is `None` for an object that has been deleted.
fn apply_change(shared: &Shared, kind: Kind, key: &Key, json: Option<&str>) {
    if let Err(error) = shared.engine.borrow_mut().apply(kind, key, json) {
        tracing::warn!(
            ?kind,
            object = &**key,
            error = error.to_string(),
            "cannot read an object"
        );
    }

    if json.is_none() || shared.engine.borrow().concerns_reservations(kind, key) {
        shared.changed.notify_waiters();
    }
}
