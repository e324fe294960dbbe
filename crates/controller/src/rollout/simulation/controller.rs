//! The real decisions and commands, with the simulated cluster at their edges.

use serde_json::json;
use windlass_api::v1alpha1::{RouteClaim, Update};

use super::world::{Selector, World, Write, backend};
use crate::rollout::{
    action::Action,
    decision::{Decision, decide, prepare},
    observed::{
        FadingRoute, FormerService, Revision, Rollout, Routing, Selection, Situation, Weights,
        position,
    },
    samples::{Outcome, Sample, probes},
    sizes::Bounds,
    split::Split,
    status::{Trouble, observe},
    template::meaning,
};

impl World {
    /// The plugin waits until the controller has seen the spec.
    fn steerable(&mut self) -> Option<&mut Update> {
        let is_current =
            self.rollout.status.observed_generation == self.rollout.metadata.generation;
        self.rollout
            .status
            .update
            .as_mut()
            .filter(|update| is_current && update.steps_hash.is_some())
    }

    pub fn promote(&mut self) -> &mut Self {
        let now = self.now();
        if let Some(update) = self.steerable()
            && update.promote(now).is_ok()
        {
            let name = update.replica_set.clone();
            self.audit.passes.entry(name).or_default().promotions += 1;
        }
        self
    }

    pub fn abort(&mut self) -> &mut Self {
        if let Some(update) = self.steerable() {
            update.abort("by hand");
        }
        self
    }

    pub fn retry(&mut self) -> &mut Self {
        let now = self.now();
        if self
            .steerable()
            .is_some_and(|update| update.retry(now).is_ok())
        {
            self.audit.begin_update();
        }
        self
    }

    fn split(&self, claim: &RouteClaim) -> Split {
        Split {
            weights: self.route.written.clone(),
            stable: backend(&claim.stable_service),
            canary: backend(&claim.canary_service),
            original: self.route.original.clone(),
        }
    }

    fn routing(&self, rollout: &Rollout) -> Routing {
        let named = rollout.spec.claims();
        let claimed = &rollout.status.claims;
        let revision = |service: &str| position(&self.seen, self.selected(service)?);
        let selection = |service| revision(service).map_or(Selection::Other, Selection::Revision);
        let former_service = |name: &String| {
            Some(FormerService {
                name: name.clone(),
                revision: revision(name)?,
            })
        };
        let is_former_route =
            |claim: &&RouteClaim| !named.routes.contains(claim) && !self.split(claim).is_at(0);
        let is_fading_route = |claim: &&RouteClaim| {
            !named.routes.contains(claim) && !is_former_route(claim) && !self.route.is_accepted
        };
        let fading = |claim: &RouteClaim| FadingRoute {
            claim: claim.clone(),
            refusal: "not accepted".to_owned(),
        };

        let mut routing = Routing {
            services: rollout
                .spec
                .services()
                .map(|service| service.map_or(Selection::Absent, selection)),
            former_services: claimed
                .services
                .iter()
                .filter(|name| !named.services.contains(name))
                .filter_map(former_service)
                .collect(),
            former_routes: claimed
                .routes
                .iter()
                .filter(is_former_route)
                .cloned()
                .collect(),
            fading_routes: claimed
                .routes
                .iter()
                .filter(is_fading_route)
                .map(fading)
                .collect(),
            has_hpa: self.has_hpa,
            ..Routing::default()
        };
        match named.routes.first().map(|claim| self.split(claim)) {
            Some(split) if split.at(rollout.update().is_some().into()).is_none() => {
                routing.problem = Some("the weights cannot be divided".to_owned());
            }
            Some(split) => {
                let refusal = (!self.route.is_accepted).then(|| "not accepted".to_owned());
                routing.weight = Some(Weights {
                    most: split.percent(),
                    is_exact: split.is_at(split.percent()),
                    refusal,
                });
            }
            None => {}
        }
        routing
    }

    fn take_samples<'a>(&mut self, situation: Situation<'a>) -> Vec<Sample<'a>> {
        let mut samples = Vec::new();
        for probe in probes(situation) {
            if probe.due > self.now() {
                continue;
            }
            if self.check_outcome == Outcome::Good {
                let name = situation.rollout.update().unwrap().replica_set.clone();
                let passes = self.audit.passes.entry(name).or_default();
                passes.good_samples.push(probe.check.clone());
            }
            samples.push(Sample {
                probe,
                outcome: self.check_outcome,
                message: format!("found {:?}", self.check_outcome),
            });
        }
        samples
    }

    /// Makes at most `limit` writes, as a controller that then crashes or loses an answer would.
    /// Returns whether there was anything to write.
    pub fn reconcile(&mut self, limit: usize) -> bool {
        let revisions = self.seen.clone();
        let prepared = prepare(&self.rollout, &revisions);
        let routing = self.routing(&prepared);
        let situation = Situation {
            rollout: &prepared,
            revisions: &revisions,
            routing: &routing,
        };
        let Decision { mut rollout, next } =
            decide(&self.rollout, situation, Vec::new(), self.now());

        let actions = next.actions(Situation {
            rollout: &rollout,
            ..situation
        });
        let is_refused = self.is_out_of_quota && matches!(actions[..], [Action::Create { .. }, ..]);
        if !actions.is_empty() && !is_refused {
            for action in actions.iter().take(limit) {
                let is_refused = self.carry_out(&rollout, action).is_none();
                if is_refused {
                    break;
                }
            }
            return true;
        }

        let samples = self.take_samples(situation);
        if !samples.is_empty() {
            rollout = decide(&self.rollout, situation, samples, self.now()).rollout;
        }
        let trouble = Trouble {
            refused: is_refused.then(|| "exceeded quota".to_owned()),
            conflict: None,
        };
        let status = observe(
            Situation {
                rollout: &rollout,
                ..situation
            },
            &self.rollout.status,
            &trouble,
            self.now(),
        );
        let is_news = status != self.rollout.status;
        self.write(Write::Status(Box::new(status)));
        is_news
    }

    /// A write to a ReplicaSet that has changed meanwhile is refused.
    fn unchanged(&self, revision: &Revision) -> Option<usize> {
        let index = position(&self.revisions, &revision.metadata.name)?;
        (self.revisions[index].metadata.resource_version == revision.metadata.resource_version)
            .then_some(index)
    }

    /// Returns `None` if the cluster refuses the write.
    fn carry_out(&mut self, rollout: &Rollout, action: &Action<'_>) -> Option<()> {
        let bounds = Bounds::of(&rollout.spec);
        let sized_for = Some((bounds.desired, bounds.most));

        let write = match *action {
            Action::AwaitGone(_) => return Some(()),
            Action::Rescale(replicas) => {
                self.edit(json!({"replicas": replicas}));
                return Some(());
            }
            Action::Delete(revision) => {
                let index = self.unchanged(revision)?;
                self.revisions.remove(index);
                self.seen.remove(index);
                return Some(());
            }
            Action::Create { .. } if self.is_out_of_quota => return None,
            Action::Create { replicas, number } => {
                let source = rollout.source();
                let meaning = meaning(&rollout.spec.template.to_value());
                Write::Revision(Box::new(Revision {
                    replicas,
                    number,
                    source,
                    meaning,
                    sized_for,
                    ..Revision::default()
                }))
            }
            Action::Update {
                revision,
                replicas,
                number,
            } => {
                self.unchanged(revision)?;
                Write::Revision(Box::new(Revision {
                    replicas,
                    number,
                    sized_for,
                    is_observed: false,
                    ..revision.clone()
                }))
            }
            Action::Record {
                revision,
                ref record,
            } => Write::Record {
                revision: revision.metadata.name.clone(),
                record: record.clone(),
            },
            Action::Select {
                ref service,
                revision,
            } => Write::Selector {
                service: service.clone(),
                selector: Selector::Revision(revision.metadata.name.clone()),
            },
            Action::Widen { ref service } => Write::Selector {
                service: service.clone(),
                selector: Selector::EveryRevision,
            },
            Action::Weigh { ref route, percent } => {
                let split = self.split(route).at(percent)?;
                self.route.original = split.original;
                Write::Weights(split.weights)
            }
        };
        self.write(write);
        Some(())
    }
}
