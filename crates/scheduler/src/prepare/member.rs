//! The steps of one pod, from Reserve to Bind.

use std::{cell::Cell, sync::Arc, time::Duration};

use kube::Client;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::v1alpha1::spec_hash;
use windlass_client::status::{self, Precondition};
use windlass_placement::{Allocated, Hook, PluginFuture, Pod, Reservation, Steps};

use super::allocation;
use crate::{
    approval::{self, ApprovedBy},
    bind::{self, BindOutcome},
    edit,
    in_flight::WriteSlot,
    setback::Setback,
    shared::{Shared, get_pod},
};

const PLUGIN_TIMEOUT: Duration = Duration::from_mins(15);

/// Whether a step reads the whole pod, of which the engine keeps only a view.
pub fn needs_stored_pod(reservation: &Reservation) -> bool {
    reservation.approval.is_some() || reservation.hooks.is_some()
}

/// A pod that holds room. If it is dropped before it is bound, its plugins are told to unreserve.
pub struct Member<'a> {
    shared: &'a Shared,
    pub pod: Arc<Pod>,
    pub reservation: Reservation,
    /// The whole pod is loaded only if a step reads it.
    stored: Value,
    /// This many Reserve plugins have been called, and must be told if the pod is not bound.
    plugins_to_unreserve: Cell<usize>,
    approved_by: Cell<Option<ApprovedBy>>,
    /// The writes of this many allocations have begun.
    allocations_to_undo: Cell<usize>,
    /// This slot is taken with the decision, if nothing comes before the allocations.
    write_slot: Cell<Option<WriteSlot<'a>>>,
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let Some(hooks) = &self.reservation.hooks else {
            return;
        };

        let reserved = &hooks.reserve[..self.plugins_to_unreserve.get()];
        for Hook { plugin, .. } in reserved.iter().rev() {
            plugin.unreserve(&self.stored, &self.reservation.node);
        }
    }
}

impl<'a> Member<'a> {
    pub fn new(
        shared: &'a Shared,
        pod: Arc<Pod>,
        reservation: Reservation,
        write_slot: Option<WriteSlot<'a>>,
    ) -> Self {
        Self {
            shared,
            pod,
            reservation,
            stored: Value::Null,
            plugins_to_unreserve: Cell::new(0),
            approved_by: Cell::new(None),
            allocations_to_undo: Cell::new(0),
            write_slot: Cell::new(write_slot),
        }
    }

    pub fn may_wait(&self) -> bool {
        let has_async_plugins = self
            .hooks()
            .any(|hooks| !hooks.permit.is_empty() || !hooks.pre_bind.is_empty());

        has_async_plugins
            || !self.reservation.allocations.is_empty()
            || self.reservation.approval.is_some()
    }

    pub async fn load_stored_pod(&mut self) -> Result<(), Setback> {
        self.stored = self
            .shared
            .reports
            .with_spare_client(async |client| self.read_pod(client).await)
            .await?;
        Ok(())
    }

    /// A failure costs others a hint, and stops nothing.
    pub async fn nominate(&self) {
        let fields = json!({"nominatedNodeName": self.reservation.node});
        let uid = Precondition::Uid(&self.pod.uid);
        let written =
            status::write_pod::<IgnoredAny>(&self.shared.client, &self.pod.key, uid, fields).await;

        if let Err(error) = written {
            tracing::debug!(
                pod = &*self.pod.key,
                %error,
                "cannot write a nomination"
            );
        }
    }

    pub async fn reserve_and_permit(&self) -> Result<(), Setback> {
        let node = &self.reservation.node;

        for Hook { name, plugin } in self.hooks().flat_map(|hooks| &hooks.reserve) {
            self.plugins_to_unreserve.update(|count| count + 1);
            plugin
                .reserve(&self.stored, node)
                .map_err(|cause| plugin_failure("Reserve", name, &cause))?;
        }

        if let Some(step) = &self.reservation.approval {
            let approved_by =
                approval::obtain(self.shared, &self.pod, &self.stored, node, step).await?;
            self.approved_by.set(Some(approved_by));
        }

        for Hook { name, plugin } in self.hooks().flat_map(|hooks| &hooks.permit) {
            run_plugin("Permit", name, plugin.permit(&self.stored, node)).await?;
        }
        Ok(())
    }

    pub async fn pre_bind(&self) -> Result<(), Setback> {
        let in_flight = &self.shared.in_flight;
        if in_flight.is_undoing(&self.pod.key) {
            drop(self.write_slot.take());
            in_flight.undone(&self.pod.key).await;
        }

        for allocated in &self.reservation.allocations {
            self.allocations_to_undo.update(|count| count + 1);
            let slot = match self.write_slot.take() {
                Some(slot) => slot,
                None => self.shared.in_flight.take_slot(),
            };
            if let Err(error) = allocation::carry_out(self.shared, allocated, slot).await {
                return Err(plugin_failure(
                    "PreBind",
                    allocated.plugin,
                    &error.to_string(),
                ));
            }
        }

        let node = &self.reservation.node;
        for Hook { name, plugin } in self.hooks().flat_map(|hooks| &hooks.pre_bind) {
            run_plugin("PreBind", name, plugin.pre_bind(&self.stored, node)).await?;
        }
        Ok(())
    }

    /// Takes the last look before the binds. For a pod that needs approval, it returns the pod
    /// as the bind must find it.
    pub async fn confirm(&self) -> Result<Option<Value>, Setback> {
        let approved = match self.reservation.approval {
            Some(_) => Some(self.confirm_approval().await?),
            None => None,
        };

        let engine = self.shared.engine.borrow();
        engine
            .check_node(&self.pod, &self.reservation)
            .map_err(Setback::error)?;

        // The other members of a gang may have taken long.
        for allocated in &self.reservation.allocations {
            if let Err(error) = engine.is_ready(allocated) {
                return Err(plugin_failure(
                    "PreBind",
                    allocated.plugin,
                    &error.to_string(),
                ));
            }
        }
        Ok(approved)
    }

    /// Returns `None` if nothing is to be taken back, or if a later attempt has taken over.
    pub fn undo(&self) -> Option<impl Future<Output = ()> + use<'a>> {
        let begun = &self.reservation.allocations[..self.allocations_to_undo.get()];
        let edits = Vec::from_iter(begun.iter().flat_map(Allocated::undo));
        if edits.is_empty() || self.shared.engine.borrow().is_reserved(&self.pod) {
            return None;
        }
        Some(edit::undo(self.shared, Arc::clone(&self.pod), edits))
    }

    /// Returns the stored pod, whose spec is known to be the approved one.
    async fn confirm_approval(&self) -> Result<Value, Setback> {
        let current = self.read_pod(&self.shared.client).await?;
        let approved_hash = spec_hash(&self.stored);

        // A PodApproval that denies the pod is an error here, whoever approved it.
        let allowed_hashes = self
            .shared
            .engine
            .borrow()
            .approved_specs(&self.pod)
            .map_err(Setback::error)?;
        let is_withdrawn = self.approved_by.get() == Some(ApprovedBy::PodApproval)
            && !allowed_hashes.contains(&approved_hash);

        if is_withdrawn || spec_hash(&current) != approved_hash {
            let message = "its approval has been withdrawn, or its spec has changed";
            return Err(Setback::error(message));
        }
        Ok(current)
    }

    pub async fn bind(&self, approved: Option<Value>) {
        let bind = self.run_binders(approved.as_ref());
        let outcome = bind::track(self.shared, &self.pod, &self.reservation, bind).await;

        match outcome {
            BindOutcome::Bound => self.plugins_to_unreserve.set(0),
            BindOutcome::Failed(_) => {
                if let Some(undo) = self.undo() {
                    undo.await;
                }
            }
            BindOutcome::Superseded => {}
        }
    }

    /// Offers the pod to each Bind plugin, and posts the Binding if none takes it.
    async fn run_binders(&self, approved: Option<&Value>) -> BindOutcome {
        let node = &self.reservation.node;
        for Hook { name, plugin } in self.hooks().flat_map(|hooks| &hooks.bind) {
            match run_plugin("Bind", name, plugin.bind(&self.stored, node)).await {
                Ok(true) => return BindOutcome::Bound,
                Ok(false) => {}
                Err(setback) => return BindOutcome::Failed(setback.message),
            }
        }

        let slot = self.shared.in_flight.take_slot();
        bind::post_binding(self.shared, &self.pod, &self.reservation, approved, slot).await
    }

    fn hooks(&self) -> impl Iterator<Item = &Steps> {
        self.reservation.hooks.as_deref().into_iter()
    }

    async fn read_pod(&self, client: &Client) -> Result<Value, Setback> {
        match get_pod(client, &self.pod).await {
            Ok(Some(stored)) => Ok(stored),
            Ok(None) => Err(Setback::error("the pod has been deleted")),
            Err(error) => Err(Setback::error(error)),
        }
    }
}

async fn run_plugin<T>(
    extension_point: &str,
    name: &str,
    call: PluginFuture<'_, T>,
) -> Result<T, Setback> {
    let cause = match tokio::time::timeout(PLUGIN_TIMEOUT, call).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(cause)) => cause,
        Err(_) => format!("no answer within {PLUGIN_TIMEOUT:?}"),
    };
    Err(plugin_failure(extension_point, name, &cause))
}

fn plugin_failure(extension_point: &str, name: &str, cause: &str) -> Setback {
    Setback::error(format!(
        "running {extension_point} plugin {name:?}: {cause}"
    ))
}
