//! What must happen between reserving room and binding. For a gang it happens for all, or the room of
//! all is freed.

use std::{cell::Cell, sync::Arc, time::Duration};

use futures::{StreamExt, future::try_join_all, stream};
use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::timeout;
use windlass_api::v1alpha1::spec_hash;
use windlass_placement::{PluginFuture, Pod, Report, Reservation, Steps};
use windlass_service::{client::describe, rest::Patch};

use crate::{
    approval, bind,
    binds::Turn,
    claims,
    shared::{Shared, url_of},
};

const HOOK_DEADLINE: Duration = Duration::from_mins(15);
const CONCURRENT_BINDS: usize = 64;

/// Why reserved room is given up.
pub struct Setback {
    pub reason: &'static str,
    pub message: String,
    /// The least time until the next attempt.
    pub pause: Duration,
}

impl From<String> for Setback {
    fn from(message: String) -> Self {
        Self {
            reason: "SchedulerError",
            message,
            pause: Duration::ZERO,
        }
    }
}

struct Member<'a> {
    shared: &'a Shared,
    pod: Arc<Pod>,
    reservation: Reservation,
    /// The whole pod, if a step reads it.
    stored: Value,
    /// How many plugins have been told of the reservation, and must be told if it comes to nothing.
    reserved: Cell<usize>,
    has_pod_approval: Cell<bool>,
    /// Taken with the decision, if nothing comes before the writes for its claims.
    turn: Cell<Option<Turn<'a>>>,
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let told = self
            .reservation
            .hooks
            .iter()
            .flat_map(|own| &own.reserve[..self.reserved.get()]);
        told.rev()
            .for_each(|(_, plugin)| plugin.unreserve(&self.stored, &self.reservation.node));
    }
}

async fn bounded<T>(point: &str, plugin: &str, step: PluginFuture<'_, T>) -> Result<T, String> {
    let outcome = timeout(HOOK_DEADLINE, step)
        .await
        .unwrap_or_else(|_| Err(format!("no answer within {HOOK_DEADLINE:?}")));
    outcome.map_err(|why| format!("running {point} plugin {plugin:?}: {why}"))
}

impl Member<'_> {
    fn hooks(&self) -> impl Iterator<Item = &Steps> {
        self.reservation.hooks.as_deref().into_iter()
    }

    async fn read(&self, client: &Client) -> Result<Value, String> {
        let stored = url_of(&self.pod)
            .get::<Value>(client)
            .await
            .map_err(|error| describe(&error))?;
        stored
            .filter(|own| own["metadata"]["uid"] == *self.pod.uid)
            .ok_or_else(|| "the pod has been deleted".to_owned())
    }

    fn may_wait(&self) -> bool {
        !self.reservation.claims.is_empty()
            || self.reservation.approval.is_some()
            || self
                .hooks()
                .any(|steps| !steps.permit.is_empty() || !steps.pre_bind.is_empty())
    }

    /// A failure costs others a hint, and stops nothing.
    async fn nominate(&self) {
        let patch = json!({"metadata": {"uid": self.pod.uid}, "status": {"nominatedNodeName": self.reservation.node}});
        let written = url_of(&self.pod).join("status").patch::<IgnoredAny>(
            &self.shared.client,
            Patch::Merge,
            &patch,
        );
        if let Err(error) = written.await {
            tracing::debug!(
                pod = &*self.pod.key,
                error = describe(&error),
                "cannot write a nomination"
            );
        }
    }

    async fn permit(&self) -> Result<(), Setback> {
        let node = &self.reservation.node;
        for (name, plugin) in self.hooks().flat_map(|own| &own.reserve) {
            self.reserved.update(|count| count + 1);
            plugin
                .reserve(&self.stored, node)
                .map_err(|why| format!("running Reserve plugin {name:?}: {why}"))?;
        }
        if let Some(step) = &self.reservation.approval {
            self.has_pod_approval
                .set(approval::obtain(self.shared, &self.pod, &self.stored, node, step).await?);
        }
        for (name, plugin) in self.hooks().flat_map(|own| &own.permit) {
            bounded("Permit", name, plugin.permit(&self.stored, node)).await?;
        }
        Ok(())
    }

    async fn pre_bind(&self) -> Result<(), Setback> {
        if !self.reservation.claims.is_empty() {
            let failed =
                |why| format!("running PreBind plugin \"VolumeBinding\": binding volumes: {why}");
            let turn = self
                .turn
                .take()
                .unwrap_or_else(|| self.shared.binds.take_turn());
            claims::bind(self.shared, &self.reservation, turn)
                .await
                .map_err(failed)?;
        }
        for (name, plugin) in self.hooks().flat_map(|own| &own.pre_bind) {
            bounded(
                "PreBind",
                name,
                plugin.pre_bind(&self.stored, &self.reservation.node),
            )
            .await?;
        }
        Ok(())
    }

    /// The last look before the binds. Returns the version that the bind must find: one whose spec is
    /// known to be the approved one.
    async fn confirm(&self) -> Result<Value, String> {
        let mut version = Value::Null;
        if self.reservation.approval.is_some() {
            let (mut now, hash) = (
                self.read(&self.shared.client).await?,
                spec_hash(&self.stored),
            );
            let is_approved = self
                .shared
                .engine
                .borrow()
                .approved_specs(&self.pod)?
                .contains(&hash)
                || !self.has_pod_approval.get();
            if !is_approved || spec_hash(&now) != hash {
                return Err("its approval has been withdrawn, or its spec has changed".to_owned());
            }
            version = now["metadata"]["resourceVersion"].take();
        }
        self.shared
            .engine
            .borrow()
            .check_node(&self.pod, &self.reservation)
            .map(|()| version)
    }

    async fn bind(&self, version: Value) {
        let by_plugin = async {
            for (name, plugin) in self.hooks().flat_map(|own| &own.bind) {
                if bounded(
                    "Bind",
                    name,
                    plugin.bind(&self.stored, &self.reservation.node),
                )
                .await?
                {
                    return Ok(true);
                }
            }
            bind::post(
                self.shared,
                &self.pod,
                &self.reservation,
                &version,
                self.shared.binds.take_turn(),
            )
            .await
        };
        if bind::conclude(self.shared, &self.pod, &self.reservation, by_plugin).await {
            self.reserved.set(0);
        }
    }
}

/// `limit` bounds the time before the binds begin.
pub fn run(
    shared: &Shared,
    members: Vec<(Arc<Pod>, Reservation)>,
    limit: Option<Duration>,
) -> impl Future<Output = ()> {
    let is_direct = members
        .iter()
        .all(|(_, own)| own.approval.is_none() && own.hooks.is_none());
    let member = |(pod, reservation): (_, Reservation)| Member {
        turn: Cell::new(
            (is_direct && !reservation.claims.is_empty()).then(|| shared.binds.take_turn()),
        ),
        shared,
        pod,
        reservation,
        stored: Value::Null,
        reserved: Cell::new(0),
        has_pod_approval: Cell::new(false),
    };
    conduct(shared, members.into_iter().map(member).collect(), limit)
}

async fn conduct(shared: &Shared, mut members: Vec<Member<'_>>, limit: Option<Duration>) {
    let (culprit, setback) = match prepare(shared, &mut members, limit).await {
        Ok(versions) => {
            return stream::iter(members.iter().zip(versions))
                .for_each_concurrent(CONCURRENT_BINDS, |(own, version)| own.bind(version))
                .await;
        }
        Err(failure) => failure,
    };
    for Member {
        pod, reservation, ..
    } in &members
    {
        let blame = culprit
            .as_ref()
            .filter(|own| own.key != pod.key)
            .map(|own| format!("its gang waits for {}: ", own.name()));
        let message = blame.unwrap_or_default() + &setback.message;
        shared.metrics.count(
            pod,
            if setback.reason == "SchedulerError" {
                "error"
            } else {
                "unschedulable"
            },
        );
        shared
            .engine
            .borrow_mut()
            .release(pod, reservation, shared.now(), setback.pause);
        shared.reports.tell(
            Arc::clone(pod),
            Report {
                reason: setback.reason,
                message: message.into(),
                nominated: None,
            },
        );
    }
}

async fn prepare(
    shared: &Shared,
    members: &mut [Member<'_>],
    limit: Option<Duration>,
) -> Result<Vec<Value>, (Option<Arc<Pod>>, Setback)> {
    let blame = |member: &Member<'_>, setback: Setback| (Some(Arc::clone(&member.pod)), setback);
    let readers = members
        .iter_mut()
        .filter(|own| own.reservation.approval.is_some() || own.reservation.hooks.is_some());
    let read = async |own: &mut Member<'_>| {
        let stored = shared
            .reports
            .in_passing(async |client| own.read(client).await)
            .await;
        stored
            .map(|stored| own.stored = stored)
            .map_err(|why| blame(own, why.into()))
    };
    try_join_all(readers.map(&read)).await?;
    let members = &*members;
    let steps = async {
        // A pod that waits for approval names its node in that report.
        if shared.nominates_while_binding() && members.iter().any(Member::may_wait) {
            let silent = members
                .iter()
                .filter(|member| member.reservation.approval.is_none());
            stream::iter(silent)
                .for_each_concurrent(CONCURRENT_BINDS, Member::nominate)
                .await;
        }
        try_join_all(
            members
                .iter()
                .map(async |own| own.permit().await.map_err(|why| blame(own, why))),
        )
        .await?;
        try_join_all(
            members
                .iter()
                .map(async |own| own.pre_bind().await.map_err(|why| blame(own, why))),
        )
        .await?;
        try_join_all(
            members
                .iter()
                .map(async |own| own.confirm().await.map_err(|why| blame(own, why.into()))),
        )
        .await
    };
    let lost = shared.when(|engine| {
        members
            .iter()
            .find_map(|own| Some((own, engine.check(&own.pod, &own.reservation).err()?)))
    });
    let limit = limit.unwrap_or(Duration::MAX);
    tokio::select! {
        biased;
        (member, why) = lost => Err(blame(member, why.to_owned().into())),
        outcome = steps => outcome,
        () = tokio::time::sleep(limit) => {
            let message = format!("its gang was not ready to bind within its scheduleTimeoutSeconds of {limit:?}");
            Err((None, Setback { pause: limit, ..message.into() }))
        }
    }
}
