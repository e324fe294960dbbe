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
use tokio::sync::Notify;
use windlass_placement::{Config, Decision, Kind, Outcome, Scheduler};
use windlass_service::{
    Server,
    client::Lane,
    events::Recorder,
    health::Gate,
    lease::Election,
    watch::{Key, LIVE_PODS, Watch, resource, together},
};

use crate::{
    approval::Approvers, bind, catch_up, evict, metrics::Metrics, prepare, reports::Reports, settings,
    shared::Shared, statuses,
};

/// Decisions pause while this many binds are under way, so that they are made on fresh facts and an
/// urgent pod does not queue behind thousands of them.
const MAX_BINDS: usize = 64;
/// How long decisions may keep the thread from the watches, the lease and the probes.
const TURN: Duration = Duration::from_millis(5);
const DRAIN: Duration = Duration::from_secs(10);

pub async fn run(server: Server, config: Config) -> anyhow::Result<()> {
    let loaded = server.health.gate("caches");
    let election = Election::start(&server, settings::election(&config, &server.namespace));
    let leadership = election.leadership();
    tracing::info!(profiles = Vec::from_iter(config.profile_names()).join(","), "serving");
    let kinds: Vec<_> = Kind::ALL.iter().filter(|own| config.reads(own.0)).collect();
    let (profiles, spare) = (
        Vec::from_iter(config.profile_names().map(Into::into)),
        server.connection.fenced_client(Lane::Spare, &leadership),
    );
    let (has_groups, has_approvals) = (config.reads(Kind::PodGroup), config.reads(Kind::Approval));
    let shared = Shared {
        approvers: Approvers::new(&config)?,
        engine: RefCell::new(Scheduler::new(config, fastrand::u64(..))),
        client: server.connection.fenced_client(Lane::Normal, &leadership),
        reports: Reports::new(spare.clone()),
        recorder: Recorder::new(&server),
        metrics: Metrics::new(&server.metrics),
        changed: Notify::new(),
        started: Instant::now(),
        leadership,
    };
    tokio::select! {
        () = drive(&server, &shared, &kinds, &loaded) => {}
        () = statuses::of_groups(&spare, &shared.leadership, &profiles), if has_groups => {}
        () = statuses::of_approvals(&spare, &shared.leadership), if has_approvals => {}
        () = shared.reports.run(&shared) => {}
    }
    election.resign().await;
    Ok(())
}

async fn drive(server: &Server, shared: &Shared, kinds: &[&(Kind, &str, &str, &str)], loaded: &Gate) {
    let client = server.connection.client(Lane::Urgent);
    let watches = kinds.iter().map(|&&(kind, api_version, name, plural)| {
        let watch = Watch::new(&client, resource(api_version, name, plural));
        (kind, if kind == Kind::Pod { watch.fields(LIVE_PODS) } else { watch })
    });
    let mut batches = together::<_, Box<RawValue>>(watches);
    let (mut leadership, mut has_led) = (shared.leadership.clone(), false);
    // A cache that is loaded only after the term began has nothing to catch up with.
    let (mut catching_up, mut was_in_office) = (None::<LocalBoxFuture<'_, ()>>, false);
    let mut writes = FuturesUnordered::new();
    let mut stopped = pin!(server.shutdown.cancelled());
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    loop {
        let is_in_office = leadership.is_leader();
        if is_in_office != std::mem::replace(&mut was_in_office, is_in_office) {
            catching_up = (is_in_office && loaded.is_open()).then(|| catch_up::run(shared).boxed_local());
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
                if batch.is_loaded {
                    loaded.open();
                }
            }
            Some(()) = writes.next() => while let Some(Some(())) = writes.next().now_or_never() {},
            Some(()) = OptionFuture::from(catching_up.as_mut()) => catching_up = None,
            () = tokio::task::yield_now(), if has_more => {}
            () = &mut timer, if leads && shared.reports.binds() < MAX_BINDS => {}
            () = shared.reports.bind_ended(), if leads && shared.reports.binds() >= MAX_BINDS => {}
            () = leadership.changed() => {}
            () = &mut stopped => break,
        }
    }
    // Binds that have begun land before the next leader counts the room.
    let binds = async {
        while shared.reports.binds() > 0 {
            tokio::select! { _ = writes.next() => {}, () = shared.reports.bind_ended() => {} }
        }
    };
    let _ = tokio::time::timeout(DRAIN, binds).await;
}

fn absorb(shared: &Shared, kind: Kind, key: &Key, json: Option<&str>) {
    if let Err(error) = shared.engine.borrow_mut().apply(kind, key, json) {
        tracing::warn!(?kind, object = &**key, error = error.to_string(), "cannot read an object");
    }
    if matches!(kind, Kind::Claim | Kind::Volume | Kind::Node | Kind::Approval)
        || json.is_none_or(|text| text.contains("\"deletionTimestamp\""))
    {
        shared.changed.notify_waiters();
    }
}

/// Decides for one turn. Returns whether it stopped only because the turn was over.
fn decide<'a>(shared: &'a Shared, writes: &mut FuturesUnordered<LocalBoxFuture<'a, ()>>) -> bool {
    let start = shared.now();
    while shared.reports.binds() < MAX_BINDS {
        let now = shared.now();
        if now - start > TURN {
            return true;
        }
        let Some(Decision { pod, outcome }) = shared.engine.borrow_mut().next(now) else { break };
        shared.metrics.decided(shared.now() - now);
        match outcome {
            Outcome::BindGang { members, timeout } => {
                writes.push(prepare::run(shared, members, timeout).boxed_local())
            }
            Outcome::Bind(own) if !own.claims.is_empty() || own.approval.is_some() || own.hooks.is_some() => {
                writes.push(prepare::run(shared, vec![(pod, own)], None).boxed_local());
            }
            Outcome::Bind(reservation) => {
                let turn = shared.reports.begin_bind();
                writes.push(bind::run(shared, pod, reservation, turn).boxed_local());
            }
            Outcome::Wait { report, is_news, victims } => {
                shared.metrics.count(&pod, "unschedulable");
                if !victims.is_empty() {
                    writes.push(evict::run(shared, pod, report, victims).boxed_local());
                } else if is_news {
                    shared.reports.tell(pod, report);
                }
            }
        }
    }
    false
}
