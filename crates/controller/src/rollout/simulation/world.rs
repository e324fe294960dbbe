//! A cluster in memory: ReplicaSets that follow at their own pace, and a controller that sees them late.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::rollout::{
    observed::{Revision, Rollout, Routing, Selection, Weights, position},
    plan::{Action, plan},
    progress::{Sample, advance, present_check},
    sizes::Bounds,
    status::{Trouble, observe},
    template::meaning,
};

pub struct World {
    pub rollout: Rollout,
    pub revisions: Vec<Revision>,
    /// What the controller's watch has shown: its own writes, but perhaps not the latest counts of pods.
    pub seen: Vec<Revision>,
    /// The ReplicaSet that each Service selects.
    pub services: [Option<String>; 2],
    pub weight: i64,
    pub second: i64,
    /// What checks find.
    pub verdict: Option<bool>,
    created: u32,
}

impl World {
    pub fn new(replicas: i32, strategy: Value) -> Self {
        let check = json!({"name": "c", "prometheus": {"query": "q", "max": "1"}, "interval": "1s", "successes": 2, "failures": 2});
        let spec = json!({"replicas": replicas, "selector": {}, "template": {}, "strategy": strategy, "revisionHistoryLimit": 2, "checks": [check]});
        let rollout = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let (revisions, seen, services) = Default::default();
        let mut world = Self {
            rollout,
            revisions,
            seen,
            services,
            weight: 0,
            second: 0,
            verdict: Some(true),
            created: 0,
        };
        world.push(1).settle();
        world
    }

    pub fn push(&mut self, version: u32) -> &mut Self {
        self.rollout.spec.template = json!({"spec": {"hostname": format!("v{version}")}});
        self
    }

    pub fn promote(&mut self) -> &mut Self {
        self.rollout.status.update.iter_mut().for_each(|own| own.step += 1);
        self
    }

    pub fn abort(&mut self) -> &mut Self {
        self.rollout.status.update.iter_mut().for_each(|own| own.aborted = Some("by hand".to_owned()));
        self
    }

    pub fn routing(&self) -> Routing {
        let select = |index: usize| match self.rollout.spec.services()[index] {
            None => Selection::Absent,
            Some(_) => self.services[index]
                .as_ref()
                .and_then(|name| position(&self.seen, name))
                .map_or(Selection::Other, Selection::Revision),
        };
        let weight =
            (!self.rollout.spec.routes().is_empty()).then_some(Weights { most: self.weight, is_exact: true });
        Routing { services: [0, 1].map(select), weight }
    }

    /// Makes at most `limit` writes, as a controller that then crashes or loses an answer would. A write
    /// to a ReplicaSet that has changed meanwhile is refused. Returns whether there was anything to write.
    pub fn reconcile(&mut self, limit: usize) -> bool {
        let (rollout, seen, routing, now) = (
            self.rollout.clone(),
            self.seen.clone(),
            self.routing(),
            Timestamp::from_second(self.second).unwrap(),
        );
        let sample = present_check(&rollout.spec, &rollout.status).filter(|(_, due)| *due <= now);
        let advanced = advance(
            &rollout,
            &seen,
            &routing,
            sample.map(|_| Sample { is_good: self.verdict, message: String::new() }),
            now,
        );
        let actions = if advanced == rollout.status || !rollout.has_steps() {
            plan(&rollout, &seen, &routing)
        } else {
            Vec::new()
        };
        if actions.is_empty() {
            self.rollout.status = observe(&rollout, advanced, &seen, &Trouble::default(), now);
            return self.rollout.status != rollout.status;
        }
        actions.iter().take(limit).try_for_each(|action| self.act(action));
        true
    }

    fn act(&mut self, action: &Action<'_>) -> Option<()> {
        let bounds = Bounds::of(&self.rollout.spec);
        let sized_for = Some((bounds.desired, bounds.most));
        let unchanged = |own: &Revision| {
            position(&self.revisions, &own.metadata.name).filter(|index| {
                self.revisions[*index].metadata.resource_version == own.metadata.resource_version
            })
        };
        match *action {
            Action::AwaitGone(_) => {}
            Action::Select { service, revision } => {
                self.services[service] = Some(revision.metadata.name.clone())
            }
            Action::Weigh(percent) => self.weight = percent,
            Action::Delete(gone) => {
                let index = unchanged(gone)?;
                self.revisions.remove(index);
                self.seen.remove(index);
            }
            Action::Create { replicas, number } => {
                let (source, meaning) = (self.rollout.source(), meaning(&self.rollout.spec.template));
                let mut new =
                    Revision { replicas, number, source, meaning, sized_for, ..Revision::default() };
                self.created += 1;
                new.metadata.name = self.created.to_string();
                self.seen.push(new.clone());
                self.revisions.push(new);
            }
            Action::Update { revision, replicas, number } => {
                let index = unchanged(revision)?;
                self.revisions[index] =
                    Revision { replicas, number, sized_for, is_observed: false, ..revision.clone() };
                self.seen[index] = self.revisions[index].clone();
            }
        }
        Some(())
    }

    /// A ReplicaSet gets its pods, and up to `ready` more of them become available, or fail.
    pub fn follow(&mut self, index: usize, ready: i64) {
        let own = &mut self.revisions[index];
        (own.pods, own.is_observed, own.available) =
            (own.replicas, true, (own.available + ready).clamp(0, own.replicas));
        own.metadata.resource_version = format!("{} {}", own.pods, own.available);
    }

    pub fn catch_up(&mut self) {
        self.seen = self.revisions.clone();
    }

    /// Runs until nothing is written for a minute.
    pub fn settle_with(&mut self, ready: impl Fn(&Revision) -> i64) -> &mut Self {
        let mut quiet = 0;
        for _ in 0..500 {
            (0..self.revisions.len()).for_each(|index| self.follow(index, ready(&self.revisions[index])));
            self.catch_up();
            quiet = if self.reconcile(usize::MAX) { 0 } else { quiet + 1 };
            self.second += if quiet > 0 { 20 } else { 0 };
            if quiet > 3 {
                return self;
            }
        }
        panic!("it never stops writing: {:#?} {:#?}", self.rollout.status, self.revisions);
    }

    pub fn settle(&mut self) -> &mut Self {
        self.settle_with(|_| 1000)
    }

    pub fn sizes(&self) -> Vec<i64> {
        self.revisions.iter().map(|own| own.replicas).collect()
    }

    pub fn reason(&self) -> &str {
        &self.rollout.status.conditions.get("Ready").unwrap().reason
    }
}
