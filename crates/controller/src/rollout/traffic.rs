//! Sizes, selectors and weights where Services decide who gets traffic. Capacity always comes
//! first. Pure.

use super::{
    action::Action,
    course::{Course, Shortfall, share},
    letting_go,
    observed::{Revision, Rollout, Routing, Selection, Situation, position},
    sizes::Bounds,
};

pub struct Traffic<'a> {
    rollout: &'a Rollout,
    revisions: &'a [Revision],
    routing: &'a Routing,
    course: Course,
    bounds: Bounds,
    /// The revision that the Service which users reach selects.
    active: Option<usize>,
    /// The revision that the new revision's Service selects.
    preview: Option<usize>,
}

impl<'a> Traffic<'a> {
    /// Returns `None` if the Rollout names no Service.
    pub fn of(situation: Situation<'a>, course: Course) -> Option<Self> {
        let Situation {
            rollout,
            revisions,
            routing,
        } = situation;
        rollout.spec.active_service()?;

        let [active, preview] = routing.services.map(Selection::revision);
        Some(Self {
            rollout,
            revisions,
            routing,
            course,
            bounds: Bounds::of(&rollout.spec),
            active,
            preview,
        })
    }

    fn answering(&self, revision: Option<usize>) -> i64 {
        revision.map_or(0, |index| self.revisions[index].answering())
    }

    /// Whether a Service may be pointed at a revision.
    fn is_up(&self, revision: usize) -> bool {
        self.bounds.desired == 0 || self.revisions[revision].answering() > 0
    }

    fn is_routed(&self) -> bool {
        !self.rollout.spec.routes().is_empty()
    }

    fn weight(&self) -> i64 {
        self.routing
            .weight
            .as_ref()
            .map_or(0, |weights| weights.most)
    }

    /// Why a route that was let go may still give users to the new revision's Service.
    fn fading_refusal(&self) -> Option<&'a str> {
        let preview = self.rollout.spec.preview_service()?;
        let fading = self
            .routing
            .fading_routes
            .iter()
            .find(|fading| fading.claim.canary_service == preview)?;
        Some(&fading.refusal)
    }

    /// Whether the gateway does just what the routes say.
    fn is_weight_known(&self) -> bool {
        let is_accepted = self
            .routing
            .weight
            .as_ref()
            .is_some_and(|weights| weights.refusal.is_none());
        self.routing.former_routes.is_empty()
            && self.fading_refusal().is_none()
            && (is_accepted || !self.is_routed())
    }

    /// The revision that was stable before takes over by one selector, which needs no gateway.
    fn is_going_back(&self) -> bool {
        let status = &self.rollout.status;
        self.rollout.update().is_some_and(|update| {
            update.steps.is_empty() && update.replica_set == status.previous_replica_set
        })
    }

    /// The new revision's pods for a share of the traffic: at least one, unless none is wanted at
    /// all.
    fn pods_for(&self, percent: i64) -> i64 {
        let desired = self.bounds.desired;
        let pods = if !self.is_routed() {
            desired
        } else if self.rollout.status.held.is_some() {
            // An HPA measures the revision with more traffic, so no pod of the other may be busier.
            let rest = (100 - percent).max(1);
            (desired * percent + rest - 1) / rest
        } else {
            share(desired, percent)
        };
        pods.max(1).min(desired)
    }

    /// Whether the Service that users reach can take this share, or does no worse than the other.
    fn active_can_take(&self, percent: i64) -> bool {
        let needed = share(self.bounds.least_available, percent).max(1);
        percent == 0 || self.answering(self.active) >= needed.min(self.answering(self.preview))
    }

    /// The most that a new revision which is short of pods should carry.
    fn capacity(&self, target: usize) -> i64 {
        let pods = self.revisions[target].answering();
        let whole = (pods + self.answering(self.active))
            .min(self.bounds.desired)
            .max(1);
        (100 * pods / whole).max(pods.min(1))
    }

    /// A weight rises when all its pods are available, and falls as they go, but never for pods
    /// that are not there.
    fn wanted_weight(&self) -> i64 {
        let present = self.weight();
        let percent = self.course.percent;
        let previewed_target = self
            .course
            .target
            .filter(|target| self.preview == Some(*target));

        let wanted = match previewed_target {
            None => 0,
            Some(_) if self.is_going_back() => 0,
            Some(target) if self.revisions[target].serving() >= self.pods_for(percent) => percent,
            Some(target) => percent.min(present).min(self.capacity(target)),
        };

        let would_overload_active = wanted < present && !self.active_can_take(100 - wanted);
        if would_overload_active {
            present
        } else {
            wanted
        }
    }

    /// The name of the new revision's Service, if users have come in through it during this update.
    fn forbidden_preview(&self) -> Option<&'a str> {
        let preview = self.rollout.spec.preview_service()?;
        let was_active = self
            .rollout
            .update()?
            .active_services
            .iter()
            .any(|service| service == preview);
        (was_active && !self.course.is_finishing).then_some(preview)
    }

    /// What keeps the target from the pods and the traffic of the present step.
    pub fn shortfall(&self) -> Option<Shortfall> {
        let target = self.course.leading();
        let percent = self.course.percent;
        let traffic = |why: String| Some(Shortfall::Traffic(why));

        if self.is_going_back() {
            return Shortfall::of_pods(&self.revisions[target], self.bounds.desired);
        }
        if let Some(problem) = &self.routing.problem {
            return traffic(problem.clone());
        }
        if let Some(service) = self.forbidden_preview() {
            return traffic(format!(
                "users reached the Service {service:?} earlier in this update; \
                 name another, or abort and retry"
            ));
        }

        if let Some(pods) = Shortfall::of_pods(&self.revisions[target], self.pods_for(percent)) {
            return Some(pods);
        }
        if let Some(refusal) = self.fading_refusal() {
            return Some(Shortfall::Gateway(refusal.to_owned()));
        }
        if let Some(shortfall) = self.weight_shortfall() {
            return Some(shortfall);
        }

        match self.rollout.spec.preview_service() {
            Some(service) if self.preview != Some(target) => {
                traffic(format!("the Service {service:?} does not select it yet"))
            }
            _ => None,
        }
    }

    /// What keeps the routes from giving the target the share of the present step.
    fn weight_shortfall(&self) -> Option<Shortfall> {
        let weights = self.routing.weight.as_ref()?;
        let percent = self.course.percent;

        if let Some(refusal) = &weights.refusal {
            return Some(Shortfall::Gateway(refusal.clone()));
        }
        if weights.most > percent && self.wanted_weight() == weights.most {
            let why = "the stable revision has too few ready pods to take traffic back";
            return Some(Shortfall::Traffic(why.to_owned()));
        }
        if !weights.are_at(percent) {
            return Some(Shortfall::Traffic(format!(
                "the routes give it {}%",
                weights.most
            )));
        }
        None
    }

    /// The revision that users should reach.
    fn front(&self) -> usize {
        if let Some(target) = self.course.target
            && self.course.is_finishing
        {
            let has_taken_over = self.active == Some(target) && self.is_up(target);
            if has_taken_over || self.shortfall().is_none() {
                return target;
            }
        }
        self.stand_in().unwrap_or(self.course.stable)
    }

    /// The revision that serves users while the stable one is down.
    fn stand_in(&self) -> Option<usize> {
        let failover = self.rollout.status.failover.as_ref()?;
        position(self.revisions, failover.replica_set.as_ref()?)
    }

    /// Whether the new revision's Service may move to the target, with the weight that it has.
    fn may_aim_at(&self, target: usize) -> bool {
        self.is_weight_known()
            && self.weight() <= self.course.percent
            && self.forbidden_preview().is_none()
            && self.revisions[target].serving() >= self.pods_to_aim()
    }

    /// A preview is reachable from its first pod on. A canary needs the pods for its weight.
    fn pods_to_aim(&self) -> i64 {
        let pods = self.pods_for(self.weight());
        if self.is_routed() { pods } else { pods.min(1) }
    }

    /// Whether a route that is let go will give its traffic to what is now the new revision's
    /// Service.
    fn is_preview_owed_weight(&self) -> bool {
        let preview = self.rollout.spec.preview_service();
        self.routing
            .former_routes
            .iter()
            .any(|route| Some(&*route.stable_service) == preview)
    }

    /// Where the new revision's Service should move to. Moving it to the revision that users reach
    /// needs no gateway, so an abort works while the gateway does not.
    fn next_preview(&self) -> Option<usize> {
        if let Some(target) = self.course.target {
            let is_settled = self.preview == Some(target) && self.is_up(target);
            if is_settled && !self.is_preview_owed_weight() {
                return None;
            }
            if self.may_aim_at(target) {
                return Some(target);
            }
        }

        let front = self.front();
        let is_idle = self.is_weight_known() && self.weight() == 0;
        let may_move = self.active == Some(front) && (is_idle || self.active_can_take(100));
        (may_move && self.is_up(front) && self.preview != Some(front)).then_some(front)
    }

    /// The changes of selectors and weights whose pods are there.
    pub fn moves(&self) -> Vec<Action<'a>> {
        let situation = Situation {
            rollout: self.rollout,
            revisions: self.revisions,
            routing: self.routing,
        };
        let front = self.front();

        let mut moves = self.selector_moves(front);
        moves.extend(letting_go::of_services(situation, self.course, front));

        // A route that is let go must not hand its users to a revision that is still on trial.
        let is_preview_harmless = self.preview.is_none_or(|preview| preview == front);
        if is_preview_harmless || !self.is_preview_owed_weight() {
            moves.extend(letting_go::of_routes(self.routing));
        }

        moves.extend(self.weight_moves());
        moves
    }

    fn selector_moves(&self, front: usize) -> Vec<Action<'a>> {
        let spec = &self.rollout.spec;
        let [active, preview] = self.routing.services;
        let select = |service: &str, revision: usize| Action::Select {
            service: service.to_owned(),
            revision: &self.revisions[revision],
        };

        let mut moves = Vec::new();
        if let Some(service) = spec.active_service()
            && active != Selection::Absent
            && self.active != Some(front)
            && self.is_up(front)
        {
            moves.push(select(service, front));
        }
        if let Some(service) = spec.preview_service()
            && preview != Selection::Absent
            && let Some(next) = self.next_preview()
        {
            moves.push(select(service, next));
        }
        moves
    }

    fn weight_moves(&self) -> Vec<Action<'a>> {
        let Some(weights) = &self.routing.weight else {
            return Vec::new();
        };
        let percent = self.wanted_weight();
        if weights.are_at(percent) || !self.routing.former_routes.is_empty() {
            return Vec::new();
        }

        let routes = self.rollout.spec.claims().routes;
        routes
            .into_iter()
            .map(|route| Action::Weigh { route, percent })
            .collect()
    }

    pub fn sizes(&self) -> Vec<i64> {
        (0..self.revisions.len())
            .map(|index| self.size(index))
            .collect()
    }

    /// The stable revision stays whole, so traffic can always return to it.
    fn size(&self, index: usize) -> i64 {
        let desired = self.bounds.desired;
        let revision = &self.revisions[index];
        let present = revision.replicas.min(desired);
        let is_previewed = self.preview == Some(index);

        if index == self.course.stable || self.active == Some(index) || index == self.front() {
            return desired;
        }
        if Some(index) == self.course.target {
            return self.target_size(present, is_previewed);
        }
        if is_previewed {
            return present.max(self.pods_to_aim());
        }

        let is_draining = self
            .rollout
            .status
            .routed
            .iter()
            .any(|routed| routed.replica_set == revision.metadata.name);
        let is_last_resort = revision.answering() > 0
            && self.answering(Some(self.course.stable)) + self.answering(self.course.target) == 0;
        if is_draining || is_last_resort {
            present
        } else {
            0
        }
    }

    fn target_size(&self, present: i64, is_previewed: bool) -> i64 {
        // A selector that is not ours may reach every revision, so it is mended first.
        if self.routing.active() == Selection::Other && self.answering(Some(self.course.stable)) > 0
        {
            return present;
        }

        let carried = if is_previewed { self.weight() } else { 0 };
        let needed = self.pods_for(self.course.percent.max(carried));
        // Requests may still come by a weight or a selector that has just been changed.
        if is_previewed && self.is_weight_known() {
            needed
        } else {
            needed.max(present)
        }
    }
}
