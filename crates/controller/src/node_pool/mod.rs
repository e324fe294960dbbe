//! NodePools.
//!
//! ```text
//! provider ── listing ──▶ ledger ──▶ growth, shrinkage ──▶ status ── stored ──▶ actions
//!  watches ── world ────────┴──────────────┘ (trials of the placement engine)
//! ```
//!
//! The status is the ledger of machines. Each intent is stored before it is carried out, and each
//! action can be repeated, so a controller that stops after any write doubles and leaks nothing.

mod act;
mod action;
mod backoff;
mod declines;
mod drain;
mod events;
mod forecast;
mod gangs;
mod growth;
mod ledger;
mod machine;
mod marks;
mod observed;
mod pins;
mod plan;
mod provider;
mod readiness;
mod release;
mod repair;
mod setbacks;
mod shrinkage;
mod stranded;
#[cfg(test)]
mod tests;
mod views;
mod workloads;
mod world;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use tokio::task::block_in_place;
use windlass_api::{
    condition::Observation,
    duration,
    resources::{self, Resource},
    v1alpha1::{Machine, MachinePhase, NodePoolSpec, NodePoolStatus},
};
use windlass_client::{
    ApiError, ApiResult,
    discovery::Discovery,
    rest::Url,
    status::{self, Precondition},
    watch::{Key, Unparsed, together},
};
use windlass_placement::Config;
use windlass_server::{Server, connection::Lane, health::Gate, namespaces::Namespaces};

pub use self::release::release_all;
use self::{
    observed::Observed,
    provider::{Fault, Listing, Provider},
    world::World,
};
use crate::{
    context::{Context, lock},
    metadata::Object,
    reconciler::{self, Reconciler, Requeue, Trigger},
};

type Pool = Object<NodePoolSpec, NodePoolStatus>;

/// The least time between two passes over a pool, which gathers a burst of pods into one.
const PACE: Duration = Duration::from_secs(1);

/// A pool has this condition, as False, while the scheduler has plugins that its trials leave out.
const SIMULATED: &str = "SchedulerSimulated";

#[derive(clap::Args)]
#[group(id = "node_pool")]
pub struct Settings {
    /// The longest time between two looks at a NodePool's provider
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::positive)]
    node_pool_period: Duration,
    /// The scheduler's KubeSchedulerConfiguration, by which NodePools judge its pods [default: the
    /// stock profile]
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
}

struct Pools {
    context: Context,
    /// The namespace that holds the providers' Secrets.
    home: String,
    period: Duration,
    /// This client never waits out a 429, which here is a disruption budget's answer.
    evictor: kube::Client,
    discovery: Discovery,
    world: tokio::sync::Mutex<World>,
    /// When each pool's last pass ended.
    passes: Mutex<HashMap<Key, Instant>>,
    /// What the scheduler's configuration has that this program lacks.
    unsimulated: Vec<String>,
}

pub struct Handle(Arc<Pools>);

impl Handle {
    /// To be called once no more passes begin, and before the Lease is given up.
    pub async fn stop(self) {
        self.0.suspend_drains().await;
    }
}

pub fn start(
    server: &Server,
    context: Context,
    namespaces: Namespaces,
    settings: &Settings,
) -> anyhow::Result<(impl Future<Output = ()> + Send + use<>, Handle)> {
    let config = match &settings.scheduler_config {
        Some(path) => Config::simulating_file(path)?,
        None => Config::standard()?,
    };
    let unsimulated = config.unsimulated();
    for gap in &unsimulated {
        tracing::warn!(gap, "NodePools may misjudge where some pods fit");
    }

    let loaded = context.health.gate("nodes and pods");
    let pools = Arc::new(Pools {
        world: World::new(config.with_stock_profile()?, namespaces).into(),
        home: server.namespace.clone(),
        period: settings.node_pool_period,
        evictor: server
            .connection
            .fenced_client(Lane::Urgent, &context.leadership),
        discovery: Discovery::default(),
        passes: Mutex::default(),
        unsimulated,
        context,
    });

    let triggers = follow_cluster(Arc::clone(&pools), loaded.clone());
    let reconciling = reconciler::start(Arc::clone(&pools), triggers, loaded.clone());
    let handle = Handle(Arc::clone(&pools));
    let running = async move {
        tokio::join!(reconciling, pools.release_orphans(&loaded));
    };
    Ok((running, handle))
}

/// Feeds the world from the watches, and triggers every pool when a change could alter a plan.
fn follow_cluster(pools: Arc<Pools>, loaded: Gate) -> impl Stream<Item = Trigger> + Send {
    let batches = together::<_, Unparsed>(world::watches(&pools.context.watches));
    let triggers = batches.then(move |batch| {
        let pools = Arc::clone(&pools);
        let loaded = loaded.clone();
        async move {
            let mut world = pools.world.lock().await;
            world.follow_version();

            let mut is_news = batch.is_loaded && !loaded.is_open();
            for change in &batch.changes {
                let json = change.object.as_ref().map(Unparsed::text);
                is_news |= world.apply(change.tag, &change.key, json);
            }
            if batch.is_loaded {
                loaded.open();
            }
            stream::iter(is_news.then_some(Trigger::All))
        }
    });
    triggers.flatten()
}

impl Reconciler for Pools {
    type View = IgnoredAny;
    const NAME: &str = "nodepool";
    const RESOURCE: Resource = resources::NODE_POOLS;
    const CONCURRENCY: Option<u16> = None;

    fn context(&self) -> &Context {
        &self.context
    }

    fn forget(&self, key: &Key) {
        lock(&self.passes).remove(key);
    }

    async fn reconcile(&self, key: &Key, _: &IgnoredAny) -> ApiResult<Requeue> {
        let last_pass = lock(&self.passes).get(key).copied();
        if let Some(last_pass) = last_pass
            && let Some(left) = PACE.min(self.period).checked_sub(last_pass.elapsed())
        {
            return Ok(Some(left));
        }

        // Machines cost money, so the ledger is never read from a cache.
        let Some(pool) = url_of(key).get::<Pool>(&self.context.client).await? else {
            return Ok(None);
        };
        if pool.metadata.deletion_timestamp.is_some() {
            return Ok(None);
        }

        let outcome = self.pass(key, pool).await;
        lock(&self.passes).insert(key.clone(), Instant::now());
        match outcome {
            Err(ApiError::Conflict(_)) => Ok(Some(PACE)),
            outcome => outcome,
        }
    }
}

fn url_of(name: &str) -> Url {
    Url::all(resources::NODE_POOLS).join(name)
}

impl Pools {
    async fn pass(&self, key: &Key, mut pool: Pool) -> ApiResult<Requeue> {
        if let Some(left) = setbacks::wait_before_listing(&pool, Timestamp::now()) {
            return Ok(Some(left));
        }

        let (provider, listing) = match self.list_machines(&pool).await {
            Ok(listed) => listed,
            Err(fault) => {
                let status = setbacks::after_failed_list(&pool, &fault, Timestamp::now());
                self.store(key, &mut pool, status).await?;
                return Ok(Some(PACE));
            }
        };
        let observed = Observed {
            drained: self.drained(&pool).await?,
            listing,
            now: Timestamp::now(),
        };

        let mut plan = {
            let mut world = self.world.lock().await;
            // Only the watch may add a pool to the world. Otherwise a pool that was deleted during
            // this pass would be remembered.
            if !world.facts.knows(&pool) {
                return Ok(Some(PACE));
            }
            block_in_place(|| plan::plan(&mut world, &pool, &observed))
        };
        self.report_unsimulated(&mut plan.status, observed.now);
        self.store(key, &mut pool, plan.status).await?;

        if let Some(failed) = self.carry_out(&pool, &provider, &plan.actions).await {
            let status =
                setbacks::after_failed_action(&pool, &failed.fault, &failed.keys, Timestamp::now());
            self.store(key, &mut pool, status).await?;
        }

        let is_being_removed = |machine: &Machine| {
            matches!(
                machine.phase,
                MachinePhase::Draining | MachinePhase::Deleting
            )
        };
        if !plan.actions.is_empty() || pool.status.machines.iter().any(is_being_removed) {
            return Ok(Some(self.period.min(PACE * 2)));
        }
        Ok(Some(self.period))
    }

    async fn list_machines(&self, pool: &Pool) -> Result<(Provider, Listing), Fault> {
        let rival = self.world.lock().await.facts.rival_of(pool);
        if let Some(rival) = rival {
            return Err(Fault::Refused(format!(
                "the NodePool {rival:?} has the same MachineDeployment; delete one of the two"
            )));
        }

        let provider = self.open(pool).await?;
        let listing = provider.list().await?;
        Ok((provider, listing))
    }

    fn report_unsimulated(&self, status: &mut NodePoolStatus, now: Timestamp) {
        if self.unsimulated.is_empty() {
            status.conditions.remove(SIMULATED);
            return;
        }

        let observation = Observation {
            generation: status.observed_generation,
            now,
        };
        status.conditions.set(
            observation,
            SIMULATED,
            false,
            "UnknownPlugin",
            self.unsimulated.join("; "),
        );
    }

    /// Writes the status, but only onto the version of the pool that was read.
    async fn store(&self, key: &Key, pool: &mut Pool, status: NodePoolStatus) -> ApiResult<()> {
        if status == pool.status {
            return Ok(());
        }

        let client = &self.context.client;
        let version = Precondition::Version(&pool.metadata.resource_version);
        let stored: Pool = status::write(client, Self::RESOURCE, key, version, &status).await?;
        for event in events::between(&pool.status, &stored.status) {
            self.record(pool, event);
        }

        *pool = stored;
        let facts = &mut self.world.lock().await.facts;
        if facts.knows(pool) {
            facts.store_pool(key, Some(pool.clone()));
        }
        Ok(())
    }
}
