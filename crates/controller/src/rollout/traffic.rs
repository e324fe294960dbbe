//! Sizes, selectors and weights where Services decide who gets traffic. Capacity always comes first. Pure.

use super::{
    course::{Course, share},
    observed::{Revision, Rollout, Routing, Selection, Weights},
    plan::Action,
    sizes::Bounds,
};

pub struct Traffic<'a> {
    pub rollout: &'a Rollout,
    pub revisions: &'a [Revision],
    pub routing: Routing,
    pub course: Course,
    pub bounds: Bounds,
}

impl<'a> Traffic<'a> {
    /// `None` if the Rollout names no Service.
    pub fn of(
        rollout: &'a Rollout,
        revisions: &'a [Revision],
        routing: Routing,
        course: Course,
    ) -> Option<Self> {
        rollout.spec.services()[0].map(|_| Self {
            rollout,
            revisions,
            routing,
            course,
            bounds: Bounds::of(&rollout.spec),
        })
    }

    fn serving(&self, selection: Selection) -> i64 {
        selection.revision().map_or(0, |index| self.revisions[index].serving())
    }

    fn weight(&self) -> i64 {
        self.routing.weight.map_or(0, |own| own.most)
    }

    /// The pods for a share of the traffic: at least one, unless none is wanted at all.
    fn pods_for(&self, percent: i64) -> i64 {
        share(self.bounds.desired, percent).max(1).min(self.bounds.desired)
    }

    /// Whether the Service that users reach can take this share, or at least does better than the other.
    fn stable_can_take(&self, percent: i64) -> bool {
        let [stable, canary] = self.routing.services.map(|own| self.serving(own));
        self.bounds.desired == 0
            || percent == 0
            || stable > 0 && stable >= share(self.bounds.least_available, percent).min(canary)
    }

    /// Traffic leaves the canary Service before that moves to another revision, but never for pods that are not there.
    fn wanted_weight(&self) -> i64 {
        let is_aimed =
            self.course.target.is_some() && self.routing.services[1].revision() == self.course.target;
        let wanted = if is_aimed { self.course.percent } else { 0 };
        if wanted < self.weight() && !self.stable_can_take(100 - wanted) { self.weight() } else { wanted }
    }

    fn is_weighed(&self) -> bool {
        self.rollout.spec.routes().is_empty()
            || self.routing.weight == Some(Weights { most: self.wanted_weight(), is_exact: true })
    }

    /// Whether the target has the pods and the traffic of the present step.
    pub fn is_settled(&self) -> bool {
        let (leading, has_preview) = (self.course.leading(), self.rollout.spec.services()[1].is_some());
        self.revisions[leading].serving() >= self.pods_for(self.course.percent)
            && (!has_preview || self.routing.services[1].revision() == Some(leading))
            && self.is_weighed()
    }

    /// The stable revision stays whole, so traffic can always return to it.
    pub fn size(&self, index: usize, present: i64) -> i64 {
        let (desired, own) = (self.bounds.desired, &self.revisions[index]);
        if index == self.course.stable || self.routing.services[0].revision() == Some(index) {
            return desired;
        }
        let is_selected = self.routing.services[1].revision() == Some(index);
        if Some(index) == self.course.target {
            let carried = if is_selected || !self.stable_can_take(100) { self.weight() } else { 0 };
            return self.pods_for(self.course.percent.max(carried)).max(if is_selected {
                0
            } else {
                present.min(desired)
            });
        }
        let is_draining =
            self.rollout.status.routed.iter().any(|routed| routed.replica_set == own.metadata.name);
        let is_last_resort = own.serving() > 0
            && self.revisions[self.course.stable].serving() + self.revisions[self.course.leading()].serving()
                == 0;
        match () {
            () if is_selected => present.clamp(self.pods_for(self.weight()), desired),
            () if is_draining || is_last_resort => present.min(desired),
            () => 0,
        }
    }

    /// The next change of a selector or of the weights, if its pods are there.
    pub fn next_move(&self) -> Option<Action<'a>> {
        let ([active, preview], course, desired) = (self.routing.services, self.course, self.bounds.desired);
        let has = |index: usize, pods: i64| self.revisions[index].serving() >= pods.min(desired);
        let select =
            |service: usize, index: usize| Action::Select { service, revision: &self.revisions[index] };
        let is_promoted = course.is_finishing && (self.is_settled() || active.revision() == course.target);
        let front = if is_promoted { course.leading() } else { course.stable };
        let needed = if self.serving(active) == 0 { 1 } else { self.bounds.least_available.max(1) };
        if active != Selection::Absent && active.revision() != Some(front) && has(front, needed) {
            return Some(select(0, front));
        }
        let wanted = self.wanted_weight();
        if self.routing.weight.is_some() && !self.is_weighed() {
            let can_move = if wanted > self.weight() {
                self.serving(preview) >= self.pods_for(wanted)
            } else {
                self.stable_can_take(100 - wanted)
            };
            if can_move {
                return Some(Action::Weigh(wanted));
            }
        }
        let is_known = self.routing.weight.is_some() || self.rollout.spec.routes().is_empty();
        let is_misaimed = preview != Selection::Absent && preview.revision() != Some(course.leading());
        (is_known && is_misaimed && has(course.leading(), self.pods_for(self.weight())))
            .then(|| select(1, course.leading()))
    }
}
