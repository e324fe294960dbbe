//! A cluster in memory. ReplicaSets and the gateway follow at their own pace, and the controller
//! sees pods late.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::v1alpha1::RolloutStatus;

use super::audit::Audit;
use crate::rollout::{
    observed::{Record, Revision, Rollout, position},
    samples::Outcome,
};

/// The route's backends, in its order. No Rollout ever names the last.
pub const BACKENDS: [&str; 4] = ["a", "b", "c", "legacy"];

/// These changes in a revision's ready pods are larger than any revision.
pub const ALL_START: i64 = 1000;
pub const ALL_CRASH: i64 = -1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Unset,
    EveryRevision,
    Revision(String),
}

/// One rule, with a weight for each of `BACKENDS`.
pub struct Route {
    /// What its author wrote, and a GitOps tool puts back.
    pub manifest: Vec<i64>,
    pub written: Vec<i64>,
    /// The controller's annotation.
    pub original: Option<Vec<i64>>,
    /// What the gateway does with requests.
    pub programmed: Vec<i64>,
    pub is_accepted: bool,
}

/// One write of the controller.
pub enum Write {
    Status(Box<RolloutStatus>),
    Revision(Box<Revision>),
    Record {
        revision: String,
        record: Box<Record>,
    },
    Selector {
        service: String,
        selector: Selector,
    },
    Weights(Vec<i64>),
}

pub struct World {
    pub rollout: Rollout,
    pub revisions: Vec<Revision>,
    /// What the controller's watch has shown: its own writes, but perhaps not the latest pods.
    pub seen: Vec<Revision>,
    pub services: BTreeMap<String, Selector>,
    pub route: Route,
    pub is_gateway_refusing: bool,
    /// No ReplicaSet can be made, and none gets more pods.
    pub is_out_of_quota: bool,
    pub has_hpa: bool,
    pub second: i64,
    /// What checks find.
    pub check_outcome: Outcome,
    pub audit: Audit,
    created: u32,
}

pub fn backend(service: &str) -> usize {
    BACKENDS.iter().position(|name| *name == service).unwrap()
}

pub fn check(name: &str) -> Value {
    let prometheus = json!({"query": "q", "max": "1"});
    json!({"name": name, "prometheus": prometheus, "interval": "1s", "successes": 2, "failures": 2})
}

impl World {
    pub fn new(replicas: i32, strategy: Value) -> Self {
        Self::behind_route(replicas, strategy, vec![100, 0, 0, 0])
    }

    pub fn behind_route(replicas: i32, strategy: Value, weights: Vec<i64>) -> Self {
        let spec = json!({
            "replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": {},
            "strategy": strategy, "revisionHistoryLimit": 2, "checks": [check("c"), check("d")],
        });
        let route = Route {
            manifest: weights.clone(),
            written: weights.clone(),
            original: None,
            programmed: weights,
            is_accepted: true,
        };
        let mut world = Self {
            rollout: serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap(),
            revisions: Vec::new(),
            seen: Vec::new(),
            services: BACKENDS
                .map(|name| (name.to_owned(), Selector::Unset))
                .into(),
            route,
            is_gateway_refusing: false,
            is_out_of_quota: false,
            has_hpa: false,
            second: 0,
            check_outcome: Outcome::Good,
            audit: Audit::default(),
            created: 0,
        };
        world.push(1).settle();
        world
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_second(self.second).unwrap()
    }

    /// Applies a merge patch to the spec.
    pub fn edit(&mut self, patch: Value) -> &mut Self {
        let mut spec = json!(self.rollout.spec);
        json_patch::merge(&mut spec, &patch);
        self.rollout.spec = serde_json::from_value(spec).unwrap();
        self.rollout.metadata.generation += 1;
        self
    }

    pub fn set_strategy(&mut self, strategy: Value) -> &mut Self {
        self.edit(json!({"strategy": null}))
            .edit(json!({"strategy": strategy}))
    }

    pub fn push(&mut self, version: u32) -> &mut Self {
        self.edit(json!({"template": {"spec": {"hostname": format!("v{version}")}}}))
    }

    /// As after a restore from a backup.
    pub fn lose_status(&mut self) -> &mut Self {
        self.rollout.status = Default::default();
        self
    }

    pub fn delete_stable(&mut self) -> &mut Self {
        let index = position(&self.revisions, &self.rollout.status.stable_replica_set).unwrap();
        self.audit
            .deleted_while_stable
            .insert(self.revisions.remove(index).source);
        self.catch_up();
        self
    }

    /// As a GitOps tool does.
    pub fn reapply_route(&mut self) -> &mut Self {
        self.route.written.clone_from(&self.route.manifest);
        self.route.is_accepted = false;
        self
    }

    pub fn program_gateway(&mut self) {
        if !self.is_gateway_refusing {
            self.route.programmed.clone_from(&self.route.written);
            self.route.is_accepted = true;
        }
    }

    /// Carries out one write of the controller, once the rules have judged it.
    pub fn write(&mut self, write: Write) {
        self.judge(&write);

        match write {
            Write::Status(status) => self.rollout.status = *status,
            Write::Selector { service, selector } => {
                self.services.insert(service, selector);
            }
            Write::Record { revision, record } => {
                let index = position(&self.revisions, &revision).unwrap();
                self.revisions[index].record = (*record).clone();
                self.seen[index].record = *record;
            }
            Write::Weights(weights) => {
                self.route.is_accepted &= weights == self.route.written;
                self.route.written = weights;
            }
            Write::Revision(revision) => self.store_revision(*revision),
        }
    }

    /// A new revision is named by its number among those that have been made.
    fn store_revision(&mut self, mut revision: Revision) {
        if let Some(index) = position(&self.revisions, &revision.metadata.name) {
            self.revisions[index] = revision.clone();
            self.seen[index] = revision;
            return;
        }

        self.created += 1;
        let name = self.created.to_string();
        revision.labels = BTreeMap::from([
            ("app".to_owned(), "web".to_owned()),
            ("pod-template-hash".to_owned(), name.clone()),
        ]);
        revision.metadata.name = name;
        self.revisions.push(revision.clone());
        self.seen.push(revision);
    }

    /// A ReplicaSet gets its pods, and `change` more of them become ready, or die.
    pub fn follow(&mut self, index: usize, change: i64) {
        let Some(revision) = self.revisions.get_mut(index) else {
            return;
        };
        let most = if self.is_out_of_quota {
            revision.pods
        } else {
            i64::MAX
        };

        revision.is_observed = true;
        revision.pods = revision.replicas.min(most);
        revision.ready = (revision.ready + change).clamp(0, revision.pods);
        revision.available = revision.ready;
        revision.metadata.resource_version = format!("{} {}", revision.pods, revision.ready);
    }

    pub fn catch_up(&mut self) {
        self.seen.clone_from(&self.revisions);
    }

    /// Everything follows at once, and the controller gets a turn. Returns whether it wrote.
    fn turn(&mut self, change: impl Fn(&Revision) -> i64) -> bool {
        for index in 0..self.revisions.len() {
            self.follow(index, change(&self.revisions[index]));
        }
        self.catch_up();
        self.program_gateway();
        self.reconcile(usize::MAX)
    }

    /// Runs until nothing but samples of background checks has been written for a minute.
    pub fn settle_with(&mut self, change: impl Fn(&Revision) -> i64) -> &mut Self {
        let mut quiet = 0;
        for _ in 0..500 {
            let before = self.rollout.status.clone();
            let has_written = self.turn(&change);
            let is_sample = self.is_another_sample(before);

            if !has_written {
                quiet += 1;
            } else if !is_sample {
                quiet = 0;
            }
            if quiet > 3 {
                self.judge_rest();
                return self;
            }
            if !has_written {
                self.second += 20;
            }
        }
        self.audit.faults.insert("it never stops writing");
        self
    }

    /// Whether the status differs only in background checks that were passing or not before too.
    fn is_another_sample(&self, mut before: RolloutStatus) -> bool {
        let after = &self.rollout.status;
        let (Some(old), Some(new)) = (&mut before.update, &after.update) else {
            return false;
        };
        let has_sampled = old.background_checks != new.background_checks;
        for (old, new) in old.background_checks.iter_mut().zip(&new.background_checks) {
            old.result.clone_from(&new.result);
        }
        has_sampled && before == *after
    }

    /// Half a minute, which is less than any deadline.
    pub fn settle_briefly(&mut self) -> &mut Self {
        for _ in 0..30 {
            self.turn(|_| ALL_START);
            self.second += 1;
        }
        self
    }

    pub fn settle(&mut self) -> &mut Self {
        self.settle_with(|_| ALL_START)
    }

    pub fn sizes(&self) -> Vec<i64> {
        self.revisions
            .iter()
            .map(|revision| revision.replicas)
            .collect()
    }

    /// The weight of the usual canary Service.
    pub fn weight(&self) -> i64 {
        self.route.written[1]
    }

    /// The name of the revision that a Service selects alone.
    pub fn selected(&self, service: &str) -> Option<&str> {
        match &self.services[service] {
            Selector::Revision(name) => Some(name),
            _ => None,
        }
    }

    pub fn reason(&self) -> &str {
        self.rollout
            .status
            .conditions
            .get("Ready")
            .map_or("", |ready| &ready.reason)
    }
}
