//! Reads and writes a Rollout's Services and HTTPRoutes. They are read afresh for each decision.

use kube::api::ApiResource;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_service::{
    rest::{Patch, Url},
    watch::{Key, resource, split_key},
};

use super::{
    Rollouts,
    act::Halt,
    observed::{Revision, Rollout, Routing, Selection, Weights},
    template::TEMPLATE_HASH,
    url_of,
};
use crate::context::{Failed, lock};

pub fn http_routes() -> ApiResource {
    resource("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes")
}

/// For each rule that lists both Services, the pointers to the two backends.
fn backends(route: &Value, services: [Option<&str>; 2]) -> Result<Vec<[String; 2]>, String> {
    let (name, mut pairs) = (&route["metadata"]["name"], Vec::new());
    for (index, rule) in route["spec"]["rules"].items().iter().enumerate() {
        let is_local = |own: &Value| {
            ["", "Service"].contains(&own["kind"].text())
                && own.get("namespace").is_none_or(|own| *own == route["metadata"]["namespace"])
        };
        let found = services.map(|service| {
            rule["backendRefs"]
                .items()
                .iter()
                .position(|own| own["name"].as_str() == service && is_local(own))
        });
        if let [Some(stable), Some(canary)] = found {
            pairs.push([stable, canary].map(|backend| format!("/spec/rules/{index}/backendRefs/{backend}")));
        }
    }
    let [stable, canary] = services.map(Option::unwrap_or_default);
    if pairs.is_empty() {
        Err(format!(
            "the HTTPRoute {name} has no rule with both {stable:?} and {canary:?} in backendRefs; add one"
        ))
    } else {
        Ok(pairs)
    }
}

impl Rollouts {
    async fn read(&self, key: &Key, collection: Url, name: &str) -> kube::Result<Option<Value>> {
        lock(&self.readers)
            .entry(format!("{}/{name}", split_key(key).0).into())
            .or_default()
            .insert(key.clone());
        collection.join(name).get(&self.context.client).await
    }

    /// Another Rollout that names this Service, and whose pods it selects. The two would take it from each other for ever.
    async fn rival(&self, key: &Key, name: &str, selector: &Value) -> kube::Result<Option<String>> {
        let labels =
            serde_json::from_value(selector.clone()).ok().filter(|_| selector[TEMPLATE_HASH].is_string());
        let owner = labels.and_then(|own| lock(&self.revisions).owner_of(split_key(key).0, &own));
        let Some(owner) = owner.filter(|own| own != key) else { return Ok(None) };
        let other = url_of(&owner).get::<Rollout>(&self.context.client).await?;
        Ok(other.filter(|own| own.spec.services().contains(&Some(name))).map(|own| own.metadata.name))
    }

    /// With what is wrong, if a Service or a route is missing or unusable.
    pub(super) async fn read_routing(
        &self,
        key: &Key,
        rollout: &Rollout,
        revisions: &[Revision],
    ) -> Result<(Routing, Option<String>), Failed> {
        let (namespace, services, mut routing, mut problem) =
            (split_key(key).0, rollout.spec.services(), Routing::default(), None);
        for (selection, name) in
            routing.services.iter_mut().zip(services).filter_map(|(own, name)| Some((own, name?)))
        {
            let Some(service) = self.read(key, Url::new("v1", "services", namespace), name).await? else {
                problem.get_or_insert(format!(
                    "the Service {name:?} does not exist; create it, without a selector"
                ));
                continue;
            };
            *selection = revisions
                .iter()
                .position(|own| service["spec"]["selector"] == json!(own.labels))
                .map_or(Selection::Other, Selection::Revision);
            if *selection == Selection::Other
                && let Some(rival) = self.rival(key, name, &service["spec"]["selector"]).await?
            {
                *selection = Selection::Absent;
                problem
                    .get_or_insert(format!("the Rollout {rival:?} has the Service {name:?}; name another"));
            }
        }
        let mut weights = Vec::new();
        for name in rollout.spec.routes().iter().map(|own| &own.name) {
            let route = self.read(key, Url::of(&http_routes(), namespace), name).await?;
            let route = route.ok_or_else(|| format!("the HTTPRoute {name:?} does not exist; create it"));
            match route.and_then(|route| Ok((backends(&route, services)?, route))) {
                Ok((pairs, route)) => weights.extend(pairs.iter().map(|pair| {
                    pair.each_ref()
                        .map(|own| route.pointer(own).and_then(|own| own["weight"].as_i64()).unwrap_or(1))
                })),
                Err(why) => return Ok((routing, problem.or(Some(why)))),
            }
        }
        let most = weights
            .iter()
            .map(|[stable, canary]| (100 * canary + stable + canary - 1).max(0) / (stable + canary).max(1))
            .max();
        routing.weight =
            most.map(|most| Weights { most, is_exact: weights.iter().all(|own| *own == [100 - most, most]) });
        Ok((routing, problem))
    }

    pub(super) async fn select(
        &self,
        key: &Key,
        rollout: &Rollout,
        name: &str,
        revision: &Revision,
    ) -> Result<(), Halt> {
        let (client, url) = (&self.context.client, Url::new("v1", "services", split_key(key).0).join(name));
        let before: Value = url.clone().get(client).await?.ok_or(Halt::Stale)?;
        url.patch::<IgnoredAny>(
            client,
            Patch::Json,
            &json!([{"op": "add", "path": "/spec/selector", "value": revision.labels}]),
        )
        .await?;
        let (selector, hash) =
            (&before["spec"]["selector"], revision.labels.get(TEMPLATE_HASH).map_or("", String::as_str));
        if selector.entries().next().is_some()
            && (selector[TEMPLATE_HASH].is_null() || selector[TEMPLATE_HASH] == hash)
        {
            let note = format!(
                "the Service {name} had the selector {selector}; the Rollout owns it, so remove it from the Service's manifest"
            );
            self.record(key, rollout, true, "SelectorRepaired", note);
        } else {
            self.record(
                key,
                rollout,
                false,
                "ServiceSwitched",
                format!("the Service {name} selects {}", revision.metadata.name),
            );
        }
        Ok(())
    }

    pub(super) async fn weigh(&self, key: &Key, rollout: &Rollout, percent: i64) -> Result<(), Halt> {
        for own in rollout.spec.routes() {
            let (client, url) =
                (&self.context.client, Url::of(&http_routes(), split_key(key).0).join(&own.name));
            let route: Value = url.clone().get(client).await?.ok_or(Halt::Stale)?;
            let pairs = backends(&route, rollout.spec.services()).map_err(|_| Halt::Stale)?;
            let set = |(backend, weight): (String, i64)| json!({"op": "add", "path": backend + "/weight", "value": weight});
            let unchanged = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": route["metadata"]["resourceVersion"]});
            let patch = pairs
                .into_iter()
                .flat_map(|pair| pair.into_iter().zip([100 - percent, percent]))
                .map(set)
                .chain([unchanged]);
            url.patch::<IgnoredAny>(client, Patch::Json, &patch.collect()).await?;
        }
        self.record(key, rollout, false, "WeightSet", format!("the canary Service gets {percent}%"));
        Ok(())
    }
}
