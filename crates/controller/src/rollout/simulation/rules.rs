//! What must hold of every write and of every state of rest. It reads the specs and the deeds of
//! users, and never the controller's own account of the steps.

use windlass_api::{
    selector::LabelSelector,
    v1alpha1::{CheckName, RolloutSpec, RolloutStatus, StrategyType},
};

use super::{
    audit::Passes,
    world::{BACKENDS, Selector, World, Write, backend},
};
use crate::rollout::observed::{Revision, position};

/// The greatest share before the first gate that is still shut; `None` if all are open.
fn ceiling(spec: &RolloutSpec, passes: &Passes) -> Option<i64> {
    let is_open = |named: &CheckName| {
        let check = spec.check(&named.name).unwrap();
        passes
            .good_samples
            .iter()
            .filter(|sampled| *sampled == check)
            .count()
            >= check.successes as usize
    };
    // The share before each gate that only a promotion can open.
    let mut shut = Vec::new();

    if let Some(blue_green) = spec.blue_green() {
        for named in &blue_green.checks {
            if !is_open(named) {
                shut.push(0);
            }
        }
        if !blue_green.auto_promote {
            shut.push(0);
        }
    }

    if let Some(canary) = spec.canary() {
        let mut share = 0;
        for step in &canary.steps {
            let has_passed = step.check.as_ref().is_some_and(is_open);
            let ends_by_itself = step
                .pause
                .as_ref()
                .is_some_and(|pause| pause.duration.is_some());
            if let Some(weight) = &step.weight {
                share = share.max(weight.percent.into());
            } else if !has_passed && !ends_by_itself {
                shut.push(share);
            }
        }
        for named in &canary.background_checks {
            if !is_open(named) {
                shut.push(100);
            }
        }
    }

    shut.get(passes.promotions).copied()
}

/// The percentage of the Rollout's traffic that a Service gets.
fn share_of(weights: &[i64], service: &str) -> i64 {
    let ours: i64 = weights[..backend("legacy")].iter().sum();
    100 * weights[backend(service)] / ours.max(1)
}

impl World {
    fn desired(&self) -> i64 {
        self.rollout.spec.replicas.into()
    }

    fn ready(&self, revision: &str) -> i64 {
        position(&self.seen, revision).map_or(0, |index| {
            self.seen[index].ready.min(self.seen[index].replicas)
        })
    }

    fn is_stable_down(&self) -> bool {
        self.ready(&self.rollout.status.stable_replica_set) == 0
    }

    /// Each spec whose gates a revision must pass.
    fn specs(&self, revision: &str) -> impl Iterator<Item = &RolloutSpec> {
        let is_pursued = self.audit.pursued.as_deref() == Some(revision);
        let followed = if is_pursued {
            &self.audit.followed[..]
        } else {
            &[]
        };
        followed.iter().chain([&self.rollout.spec])
    }

    /// The greatest share that a revision may get; `None` once it has passed every gate.
    fn ceiling_of(&self, revision: &str) -> Option<i64> {
        // A revision that is about to be made has the present template.
        let source = match position(&self.seen, revision) {
            Some(index) => self.seen[index].source.clone(),
            None => self.rollout.source(),
        };
        let is_remade = self.audit.deleted_while_stable.contains(&source);
        if self.audit.proven.is_empty() || self.audit.proven.contains(revision) || is_remade {
            return None;
        }
        let passes = self.audit.passes.get(revision).cloned().unwrap_or_default();
        self.specs(revision)
            .filter_map(|spec| ceiling(spec, &passes))
            .min()
    }

    fn is_within_share(&self, revision: &str, pods: i64) -> bool {
        self.ceiling_of(revision)
            .is_none_or(|percent| pods <= (self.desired() * percent + 99) / 100)
    }

    fn note_followed_spec(&mut self) {
        let is_stored = self.rollout.status.update.as_ref().is_some_and(|update| {
            update.aborted.is_none() && Some(&update.replica_set) == self.audit.pursued.as_ref()
        });
        if is_stored && self.audit.followed.last() != Some(&self.rollout.spec) {
            self.audit.followed.push(self.rollout.spec.clone());
        }
    }

    pub fn judge(&mut self, write: &Write) {
        let current = self
            .rollout
            .current(&self.seen)
            .map(|index| self.seen[index].metadata.name.clone());
        if current.is_some() && current != self.audit.pursued && !self.rollout.spec.paused {
            self.audit.pursued = current;
            self.audit.begin_update();
        }

        match write {
            Write::Record { revision, record } if record.promotion.is_some() => {
                self.judge_promotion(revision)
            }
            Write::Record { .. } => {}
            Write::Status(status) => self.judge_status(status),
            Write::Revision(revision) => self.judge_size(revision),
            Write::Selector { service, selector } => self.judge_selector(service, selector),
            Write::Weights(weights) => self.judge_weights(weights),
        }
    }

    fn judge_promotion(&mut self, revision: &str) {
        let has_passed = self.ceiling_of(revision).is_none();
        self.audit.require(
            has_passed,
            "gates: a revision becomes stable before its gates",
        );
        self.audit.proven.insert(revision.to_owned());
    }

    fn judge_status(&mut self, after: &RolloutStatus) {
        let before = self.rollout.status.clone();
        if !after.stable_replica_set.is_empty() {
            self.judge_promotion(&after.stable_replica_set);
        }

        if let (Some(old), Some(new)) = (&before.update, &after.update) {
            let is_unedited = before.observed_generation == after.observed_generation
                && old.replica_set == new.replica_set;
            let is_routed = !self.rollout.spec.routes().is_empty();
            let is_early =
                is_unedited && is_routed && new.step > old.step && !self.route.is_accepted;
            self.audit.require(
                !is_early,
                "traffic: a step ends before the gateway has accepted it",
            );
        }
    }

    fn judge_size(&mut self, after: &Revision) {
        let name = &after.metadata.name;
        let before = position(&self.seen, name).map_or(0, |index| self.seen[index].replicas);
        if after.replicas == before {
            return;
        }

        let spec = &self.rollout.spec;
        let is_by_count = spec.active_service().is_none();
        let is_emptied = after.replicas == 0 && self.desired() > 0;
        let is_selected = spec
            .services()
            .into_iter()
            .flatten()
            .any(|service| self.selected(service) == Some(name));
        let current = self
            .rollout
            .current(&self.seen)
            .map(|index| &self.seen[index].metadata.name);
        let is_gated = current
            .and_then(|name| self.ceiling_of(name))
            .is_some_and(|percent| percent < 100);
        let is_stable = *name == self.rollout.status.stable_replica_set;
        let is_too_large =
            is_by_count && after.replicas > before && !self.is_within_share(name, after.replicas);

        self.audit.require(
            !is_too_large,
            "gates: a revision gets more pods than its share",
        );
        self.audit.require(
            !(is_emptied && is_stable && is_gated),
            "gates: the stable revision is emptied",
        );
        self.audit.require(
            !(is_emptied && is_selected),
            "traffic: a selected revision is emptied",
        );
        self.note_followed_spec();
    }

    fn judge_selector(&mut self, service: &str, selector: &Selector) {
        let Selector::Revision(name) = selector else {
            let is_fair = |revision: &Revision| {
                self.is_within_share(&revision.metadata.name, revision.replicas)
            };
            let is_safe = self.is_stable_down() || self.seen.iter().all(is_fair);
            return self.audit.require(
                is_safe,
                "gates: a Service that is let go reaches a gated revision",
            );
        };
        let is_alive = self.ready(name) > 0 || self.desired() == 0;
        self.audit.require(
            is_alive,
            "traffic: a Service is moved to a revision with no ready pod",
        );

        let is_for_users = self
            .specs(name)
            .any(|spec| spec.active_service() == Some(service));
        let share = if is_for_users {
            100
        } else if self.rollout.spec.routes().is_empty() {
            0
        } else {
            share_of(&self.route.written, service).max(share_of(&self.route.programmed, service))
        };
        // The one exception: what already serves users takes over from a stable revision that is
        // down.
        let is_serving = self.rollout.spec.preview_service().is_some_and(|canary| {
            self.selected(canary) == Some(name) && self.route.written[backend(canary)] > 0
        });
        let is_already_active = self
            .rollout
            .spec
            .active_service()
            .and_then(|active| self.selected(active))
            == Some(name);
        let is_last_resort = self.is_stable_down() && (is_serving || is_already_active);

        let is_allowed =
            is_last_resort || self.ceiling_of(name).is_none_or(|ceiling| share <= ceiling);
        self.audit.require(
            is_allowed,
            "gates: a Service gives a revision more than its share",
        );
        self.note_followed_spec();
    }

    fn judge_weights(&mut self, after: &[i64]) {
        let before = self.route.written.clone();
        let total = |weights: &[i64]| weights.iter().sum::<i64>();
        let other = backend("legacy");
        let is_kept = after[other] * total(&before) == before[other] * total(after);
        self.audit
            .require(is_kept, "traffic: another backend's share changes");

        let [Some(stable), Some(canary)] = self.rollout.spec.services() else {
            return;
        };
        if self.rollout.spec.routes().is_empty()
            || share_of(after, canary) <= share_of(&before, canary)
        {
            return;
        }
        // A pair of Services that was let go may give its traffic back to what is now the canary
        // Service.
        let gainer = self.selected(canary).filter(|name| {
            Some(*name) != self.selected(stable) && *name != self.rollout.status.stable_replica_set
        });
        let Some(name) = gainer.map(str::to_owned) else {
            return;
        };

        let share = share_of(after, canary);
        let has_capacity = self.ready(&name) * 100 >= share * self.desired();
        let is_allowed = self
            .ceiling_of(&name)
            .is_none_or(|ceiling| share <= ceiling);
        self.audit
            .require(has_capacity, "traffic: a weight comes before its pods");
        self.audit
            .require(is_allowed, "gates: a weight is above the revision's share");
        self.note_followed_spec();
    }

    /// For a controller that has seen everything, and has nothing left to write.
    pub fn judge_rest(&mut self) {
        self.note_followed_spec();
        let spec = self.rollout.spec.clone();
        let is_routed = !spec.routes().is_empty();
        let stable = self.rollout.status.stable_replica_set.clone();
        let is_dead = |service: &str| {
            self.selected(service)
                .is_some_and(|name| self.ready(name) == 0)
        };

        let is_in_vain = self.ready(&stable) > 0 && BACKENDS.into_iter().any(is_dead);
        let is_wasted = match spec.services() {
            // The pods of a ReplicaSet that was deleted may still run, out of the controller's
            // sight.
            [Some(active), Some(canary)]
                if is_routed && !self.rollout.has_lost_stable(&self.seen) =>
            {
                is_dead(active)
                    && !is_dead(canary)
                    && self.selected(canary).is_some()
                    && share_of(&self.route.written, canary) > 0
            }
            _ => false,
        };
        let is_left_behind = |name: &str| spec.active_service().is_none() || name != stable;
        let is_pinned = |service: &&str| {
            !spec.services().contains(&Some(service))
                && self.selected(service).is_some_and(is_left_behind)
        };
        let is_forgotten = self.reason() == "Complete" && BACKENDS.iter().any(is_pinned);

        self.audit.require(
            !is_in_vain && !is_wasted,
            "traffic: a Service stays on a revision with no ready pod",
        );
        self.audit.require(
            !is_forgotten,
            "traffic: a Service that was let go stays on one revision",
        );
        self.judge_autoscaling();
    }

    /// The ready pods that `/scale` selects, each weighed by the load of its revision.
    pub fn measure(&self, load: impl Fn(&Revision) -> f64) -> f64 {
        let Some(selector) = LabelSelector::from_query(&self.rollout.status.selector) else {
            return 0.0;
        };
        let selected = self
            .revisions
            .iter()
            .filter(|revision| selector.matches(&revision.labels));
        selected
            .map(|revision| revision.ready as f64 * load(revision))
            .sum()
    }

    /// A stock HPA asks for the sum of its pods' ratios.
    fn judge_autoscaling(&mut self) {
        let spec = &self.rollout.spec;
        let is_steady = ["AwaitingPromotion", "Complete"].contains(&self.reason())
            && self
                .revisions
                .iter()
                .all(|revision| revision.ready == revision.replicas);
        if !self.has_hpa || !is_steady || spec.replicas == 0 {
            return;
        }

        let is_preview = |revision: &Revision| {
            spec.strategy.r#type == StrategyType::BlueGreen
                && spec
                    .active_service()
                    .and_then(|active| self.selected(active))
                    != Some(&revision.metadata.name)
        };
        let largest = self.sizes().into_iter().fold(self.desired(), i64::max) as f64;
        let under_target = self.measure(|_| 0.85).ceil();
        let pods = self.measure(|_| 1.0);
        let over_target = self.measure(|revision| if is_preview(revision) { 0.0 } else { 2.0 });
        let grows = over_target > 1.1 * pods && over_target > self.desired() as f64;

        self.audit.require(
            under_target <= largest,
            "autoscaling: pods under their target raise the count",
        );
        self.audit.require(
            grows,
            "autoscaling: pods over their target do not raise the count",
        );
    }
}
