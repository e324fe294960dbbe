//! Writes selectors and weights.

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, v1alpha1::RouteClaim};
use windlass_client::{
    ApiError,
    rest::{Patch, Url},
    watch::{Key, split_key},
};

use super::{
    Rollouts,
    act::Halt,
    observed::{Revision, Rollout},
    ownership, route,
    routing::{routes, services},
    template::TEMPLATE_HASH,
};
use crate::event::Event;

/// A gateway writes a route's status as soon as its weights change, which makes our next write
/// stale.
const HAND_BACK_TRIES: usize = 8;

impl Rollouts {
    /// Returns the selector that the Service had.
    async fn set_selector(&self, key: &Key, service: &str, selector: Value) -> Result<Value, Halt> {
        let client = &self.context.client;
        let url = Url::of(&services(), split_key(key).0).join(service);
        let mut before: Value = url.clone().get(client).await?.ok_or(Halt::Stale)?;

        let patch = json!([{"op": "add", "path": "/spec/selector", "value": selector}]);
        url.patch::<IgnoredAny>(client, Patch::Json, &patch).await?;
        Ok(before.slot("spec").slot("selector").take())
    }

    pub(super) async fn select(
        &self,
        key: &Key,
        rollout: &Rollout,
        service: &str,
        revision: &Revision,
    ) -> Result<(), Halt> {
        let before = self
            .set_selector(key, service, json!(revision.labels))
            .await?;

        let was_set = before.entries().next().is_some();
        if was_set && (before[TEMPLATE_HASH].is_null() || before[TEMPLATE_HASH] == revision.hash())
        {
            let note = format!(
                "the Service {service} had the selector {before}; \
                 the Rollout owns it, so remove it from the Service's manifest"
            );
            self.record(key, rollout, Event::warning("SelectorRepaired", note));
        } else {
            let note = format!("the Service {service} selects {}", revision.metadata.name);
            self.record(key, rollout, Event::normal("ServiceSwitched", note));
        }
        Ok(())
    }

    pub(super) async fn widen(
        &self,
        key: &Key,
        rollout: &Rollout,
        service: &str,
    ) -> Result<(), Halt> {
        self.set_selector(key, service, rollout.spec.service_selector())
            .await?;

        let note =
            format!("the Service {service} has left the Rollout, and selects every revision");
        self.record(key, rollout, Event::normal("ServiceReleased", note));
        Ok(())
    }

    pub(super) async fn weigh(
        &self,
        key: &Key,
        rollout: &Rollout,
        claim: &RouteClaim,
        percent: i64,
    ) -> Result<(), Halt> {
        let client = &self.context.client;
        let url = Url::of(&routes(claim.kind), split_key(key).0).join(&claim.name);
        let before: Value = url.clone().get(client).await?.ok_or(Halt::Stale)?;
        let mut route = before.clone();

        if let Some(patch) = route::weighing(&before, claim, percent) {
            route = url.clone().patch(client, Patch::Merge, &patch).await?;
            let note = format!(
                "the {} {} gives the canary Service {percent}%",
                claim.kind.name(),
                claim.name
            );
            self.record(key, rollout, Event::normal("WeightSet", note));
        }

        for _ in 0..HAND_BACK_TRIES {
            let Some(patch) = ownership::handing_back(&route, &before) else {
                return Ok(());
            };
            match url
                .clone()
                .patch::<IgnoredAny>(client, Patch::Merge, &patch)
                .await
            {
                Err(ApiError::Conflict(_)) => route = url.clone().require(client).await?,
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        Err(Halt::Stale)
    }
}
