//! Reads a Rollout's Services and routes. They are read afresh for each decision.

use kube::api::ApiResource;
use serde_json::{Value, json};
use windlass_api::{
    resources,
    v1alpha1::{RouteClaim, RouteKind},
};
use windlass_client::{
    ApiResult, handover,
    rest::Url,
    watch::{Key, split_key},
};

use super::{
    Rollouts,
    observed::{FadingRoute, FormerService, Revision, Rollout, Routing, Selection, Weights},
    ownership, route,
    split::Split,
    template::TEMPLATE_HASH,
    url_of,
};
use crate::context::lock;

pub fn routes(kind: RouteKind) -> ApiResource {
    match kind {
        RouteKind::HttpRoute => resources::HTTP_ROUTES.into(),
        RouteKind::GrpcRoute => resources::GRPC_ROUTES.into(),
    }
}

pub fn services() -> ApiResource {
    resources::SERVICES.into()
}

fn selected(service: &Value, revisions: &[Revision]) -> Option<usize> {
    revisions
        .iter()
        .position(|revision| service["spec"]["selector"] == json!(revision.labels))
}

/// Why a route's weights cannot be used.
fn defect(claim: &RouteClaim, splits: &[Split], is_updating: bool) -> Option<String> {
    let RouteClaim {
        kind,
        name,
        stable_service,
        canary_service,
    } = claim;
    let subject = format!("the {} {name:?}", kind.name());

    if splits.is_empty() {
        return Some(format!(
            "{subject} has no rule with both {stable_service:?} and {canary_service:?} in \
             backendRefs; add one"
        ));
    }
    if splits
        .iter()
        .any(|split| split.at(is_updating.into()).is_none())
    {
        return Some(format!(
            "a rule of {subject} has weights that cannot be divided; \
             give {stable_service:?} one above 0, and keep all under 10000"
        ));
    }
    None
}

impl Rollouts {
    /// Any change of the object brings the Rollout back.
    async fn read(&self, key: &Key, kind: &ApiResource, name: &str) -> ApiResult<Option<Value>> {
        let namespace = split_key(key).0;
        lock(&self.readers)
            .entry(format!("{namespace}/{name}").into())
            .or_default()
            .insert(key.clone());
        Url::of(kind, namespace)
            .join(name)
            .get(&self.context.client)
            .await
    }

    /// Another Rollout that names this Service, and whose pods it selects. The two would take it
    /// from each other for ever.
    async fn rival(&self, key: &Key, name: &str, selector: &Value) -> ApiResult<Option<String>> {
        if !selector[TEMPLATE_HASH].is_string() {
            return Ok(None);
        }
        let Ok(labels) = serde_json::from_value(selector.clone()) else {
            return Ok(None);
        };
        let owner = lock(&self.revisions).owner_of(split_key(key).0, &labels);
        let Some(owner) = owner.filter(|owner| owner != key) else {
            return Ok(None);
        };

        match url_of(&owner).get::<Rollout>(&self.context.client).await? {
            Some(other) if other.spec.services().contains(&Some(name)) => {
                Ok(Some(other.metadata.name))
            }
            _ => Ok(None),
        }
    }

    pub(super) async fn read_routing(
        &self,
        key: &Key,
        rollout: &Rollout,
        revisions: &[Revision],
    ) -> ApiResult<Routing> {
        let mut routing = Routing::default();
        self.read_services(key, rollout, revisions, &mut routing)
            .await?;
        self.read_weights(key, rollout, &mut routing).await?;
        self.read_former(key, rollout, revisions, &mut routing)
            .await?;

        if !rollout.spec.routes().is_empty() && rollout.update().is_some()
            || rollout.status.held.is_some()
        {
            let (namespace, name) = split_key(key);
            let scalers =
                handover::scalers(&self.context.client, namespace, resources::ROLLOUTS, name)
                    .await?;
            routing.has_hpa = scalers.iter().any(handover::Scaler::is_hpa);
        }
        Ok(routing)
    }

    async fn read_services(
        &self,
        key: &Key,
        rollout: &Rollout,
        revisions: &[Revision],
        routing: &mut Routing,
    ) -> ApiResult<()> {
        for (index, name) in rollout.spec.services().into_iter().enumerate() {
            let Some(name) = name else { continue };
            let Some(service) = self.read(key, &services(), name).await? else {
                routing.problem.get_or_insert(format!(
                    "the Service {name:?} does not exist; create it, without a selector"
                ));
                continue;
            };

            if let Some(revision) = selected(&service, revisions) {
                routing.services[index] = Selection::Revision(revision);
            } else if let Some(rival) = self.rival(key, name, &service["spec"]["selector"]).await? {
                routing.problem.get_or_insert(format!(
                    "the Rollout {rival:?} has the Service {name:?}; name another"
                ));
            } else {
                routing.services[index] = Selection::Other;
            }
        }
        Ok(())
    }

    async fn read_weights(
        &self,
        key: &Key,
        rollout: &Rollout,
        routing: &mut Routing,
    ) -> ApiResult<()> {
        let mut all = Vec::new();
        let mut refusal = None;
        let mut is_still_ours = false;

        for claim in rollout.spec.claims().routes {
            let Some(route) = self.read(key, &routes(claim.kind), &claim.name).await? else {
                routing.problem.get_or_insert(format!(
                    "the {} {:?} does not exist; create it",
                    claim.kind.name(),
                    claim.name
                ));
                return Ok(());
            };
            let splits = Vec::from_iter(route::splits(&route, &claim).into_values());
            if let Some(defect) = defect(&claim, &splits, rollout.update().is_some()) {
                routing.problem.get_or_insert(defect);
                return Ok(());
            }

            all.extend(splits);
            refusal = refusal.or(route::refusal(&route));
            is_still_ours |= ownership::is_ours(&route);
        }

        routing.weight = all.iter().map(Split::percent).max().map(|most| {
            let is_exact = !is_still_ours && all.iter().all(|split| split.is_at(most));
            Weights {
                most,
                is_exact,
                refusal,
            }
        });
        Ok(())
    }

    /// Finds what has left the spec, and still bears our mark.
    async fn read_former(
        &self,
        key: &Key,
        rollout: &Rollout,
        revisions: &[Revision],
        routing: &mut Routing,
    ) -> ApiResult<()> {
        let named = rollout.spec.claims();
        let claimed = &rollout.status.claims;

        for name in claimed
            .services
            .iter()
            .filter(|name| !named.services.contains(name))
        {
            let service = self.read(key, &services(), name).await?;
            if let Some(revision) = service.and_then(|service| selected(&service, revisions)) {
                routing.former_services.push(FormerService {
                    name: name.clone(),
                    revision,
                });
            }
        }
        for claim in claimed
            .routes
            .iter()
            .filter(|claim| !named.routes.contains(claim))
        {
            let Some(route) = self.read(key, &routes(claim.kind), &claim.name).await? else {
                continue;
            };
            if route::weighing(&route, claim, 0).is_some() || ownership::is_ours(&route) {
                routing.former_routes.push(claim.clone());
            } else if route::has_parents(&route)
                && let Some(refusal) = route::refusal(&route)
            {
                routing.fading_routes.push(FadingRoute {
                    claim: claim.clone(),
                    refusal,
                });
            }
        }
        Ok(())
    }
}
