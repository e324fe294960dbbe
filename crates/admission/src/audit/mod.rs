//! What breaks a policy, among objects that already exist.
//!
//! A workload is judged by its next pod, and a pod as it runs. What a pod's workload has been
//! reported for is not reported again.

mod scope;

use std::{collections::BTreeMap, hash::BuildHasher, sync::Arc};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde_json::Value;
use windlass_api::{
    json::{Lenient, controller_of, split_api_version},
    pod::has_finished,
    workload::Workload,
};

pub use self::scope::{Scope, Target};
use crate::{Policy, PolicySet, Review, Surroundings, Violation, create_request, validate::Trial};

pub const RESTART_MENDS: &str = "a restart would mend this";

/// How one object stands with one policy that applies to it.
#[derive(Debug)]
pub struct Audited {
    pub policy: Arc<str>,
    pub findings: Vec<Finding>,
}

#[derive(Debug)]
pub struct Finding {
    pub violation: Violation,
    pub standing: Standing,
}

#[derive(Debug, PartialEq)]
pub enum Standing {
    Failing,
    /// It breaks the policy now, but a pod that was made in its place would not.
    RestartMends,
    /// With the exception's name.
    Waived(Arc<str>),
}

/// A policy's name, a part's address, a message, and whether it is waived.
type Identity = (Arc<str>, Arc<str>, String, bool);

/// What has been reported of a workload and its pods.
#[derive(Default)]
struct Family {
    reported: FxHashSet<Identity>,
    /// The policies and parts that its next pod breaks.
    broken: FxHashSet<(Arc<str>, Arc<str>)>,
}

/// One pass over a cluster. It must be given objects in the order of [`rank`].
pub struct Audit<'a> {
    set: &'a PolicySet,
    /// By a workload's namespace, kind and name: its place in `families`, which it shares with its owner.
    members: FxHashMap<String, usize>,
    families: Vec<Family>,
    /// Hashes of what has been said of objects other than pods and workloads.
    told: FxHashSet<u64>,
}

/// Owners come before what they make.
pub fn rank(resource: &str) -> u8 {
    match resource {
        "pods" => 2,
        "replicasets" | "jobs" => 1,
        _ => 0,
    }
}

fn identity(
    Finding {
        violation,
        standing,
    }: &Finding,
) -> Identity {
    let is_waived = matches!(standing, Standing::Waived(_));
    (
        violation.policy.clone(),
        violation.rule.clone(),
        violation.message.clone(),
        is_waived,
    )
}

/// `named` is the object's metadata, or a reference to its owner.
fn address(object: &Value, kind: &Value, named: &Value) -> String {
    let [name, uid] = ["name", "uid"].map(|field| named[field].text());
    format!(
        "{}/{}/{name}/{uid}",
        object["metadata"]["namespace"].text(),
        kind.text()
    )
}

fn can_make(owner: &Value, object: &Value) -> bool {
    match object["kind"].text() {
        "Pod" => Workload::of(owner).is_some(),
        "ReplicaSet" => ["Deployment", "Rollout"].contains(&owner["kind"].text()),
        "Job" => owner["kind"] == "CronJob",
        _ => false,
    }
}

impl<'a> Audit<'a> {
    pub fn new(set: &'a PolicySet) -> Self {
        Self {
            set,
            members: FxHashMap::default(),
            families: Vec::new(),
            told: FxHashSet::default(),
        }
    }

    pub fn judge(
        &mut self,
        object: &Value,
        resource: &str,
        around: &Surroundings<'_>,
    ) -> Vec<Audited> {
        if has_finished(object) || !object["metadata"]["deletionTimestamp"].is_null() {
            return Vec::new();
        }
        let owner = controller_of(object).filter(|owner| can_make(owner, object));
        let family = owner.and_then(|owner| {
            self.members
                .get(&address(object, &owner["kind"], owner))
                .copied()
        });

        if Workload::of(object).is_some() {
            return self.judge_workload(object, resource, around, family);
        }
        match family {
            Some(family) if resource == "pods" => self.judge_member(object, around, family),
            _ if resource == "pods" => self.judge_lone_pod(object, around),
            _ => self.judge_other(object, resource, around),
        }
    }

    /// An object may come in several versions, and shows only what is news.
    fn judge_other(
        &mut self,
        object: &Value,
        resource: &str,
        around: &Surroundings<'_>,
    ) -> Vec<Audited> {
        let address = address(object, &object["kind"], &object["metadata"]);
        let group = split_api_version(object["apiVersion"].text()).0;
        let mut outcomes = self.set.audit(object, resource, around);

        outcomes.retain_mut(|Audited { policy, findings }| {
            let is_first = self
                .told
                .insert(FxBuildHasher.hash_one((group, &address, &*policy)));
            findings.retain(|finding| {
                self.told
                    .insert(FxBuildHasher.hash_one((group, &address, identity(finding))))
            });
            is_first || !findings.is_empty()
        });
        outcomes
    }

    fn judge_workload(
        &mut self,
        object: &Value,
        resource: &str,
        around: &Surroundings<'_>,
        owner: Option<usize>,
    ) -> Vec<Audited> {
        let family = owner.unwrap_or(self.families.len());
        self.members.insert(
            address(object, &object["kind"], &object["metadata"]),
            family,
        );
        // Its owner stands for its template, but not for the rules on its own kind.
        if let Some(family) = owner.map(|owner| &mut self.families[owner]) {
            let mut outcomes = self.set.audit_alone(object, resource, around);
            outcomes.iter_mut().for_each(|outcome| {
                outcome
                    .findings
                    .retain(|finding| family.reported.insert(identity(finding)))
            });
            outcomes.retain(|outcome| !outcome.findings.is_empty());
            return outcomes;
        }

        let outcomes = self.set.audit(object, resource, around);
        let mut family = Family::default();
        for finding @ Finding {
            violation,
            standing,
        } in outcomes.iter().flat_map(|outcome| &outcome.findings)
        {
            family.reported.insert(identity(finding));
            if *standing == Standing::Failing {
                family
                    .broken
                    .insert((violation.policy.clone(), violation.rule.clone()));
            }
        }
        self.families.push(family);
        outcomes
    }

    /// A pod of a workload shows only what is news, so a thousand replicas are reported once.
    fn judge_member(
        &mut self,
        pod: &Value,
        around: &Surroundings<'_>,
        family: usize,
    ) -> Vec<Audited> {
        let family = &mut self.families[family];
        let mut outcomes = self.set.audit(pod, "pods", around);

        for Audited { findings, .. } in &mut outcomes {
            findings.retain(|finding| family.reported.insert(identity(finding)));
            for Finding {
                violation,
                standing,
            } in findings
            {
                if *standing == Standing::Failing
                    && !family
                        .broken
                        .contains(&(violation.policy.clone(), violation.rule.clone()))
                {
                    *standing = Standing::RestartMends;
                }
            }
        }
        outcomes.retain(|outcome| !outcome.findings.is_empty());
        outcomes
    }

    fn judge_lone_pod(&self, pod: &Value, around: &Surroundings<'_>) -> Vec<Audited> {
        let mut outcomes = self.set.audit(pod, "pods", around);
        if outcomes.iter().all(|outcome| outcome.findings.is_empty()) {
            return outcomes;
        }

        let request = create_request(pod, "pods");
        let mutated = self
            .set
            .mutate(&Review::new(&request, pod, &Value::Null), around)
            .object;
        let anew = self.set.validate(
            &Review::new(&request, mutated.as_ref().unwrap_or(pod), &Value::Null),
            around,
            None,
        );
        let is_lasting = |old: &Violation| {
            anew.violations
                .iter()
                .any(|new| !new.is_change && new.policy == old.policy && new.rule == old.rule)
        };
        for Finding {
            violation,
            standing,
        } in outcomes
            .iter_mut()
            .flat_map(|outcome| &mut outcome.findings)
        {
            if *standing == Standing::Failing && !is_lasting(violation) {
                *standing = Standing::RestartMends;
            }
        }
        outcomes
    }
}

/// `None` if the policy says nothing of the object.
fn violations<'a>(trial: &Trial<'a>, policy: &'a Policy) -> Option<Vec<Violation>> {
    let mut found = Vec::new();
    let is_judged = trial.judge_object(policy, &mut found, &mut BTreeMap::new(), &|rule| {
        !rule.reads.caller
    });
    let in_template = trial.judge_template(policy);
    if !is_judged && in_template.is_none() {
        return None;
    }
    found.extend(in_template.into_iter().flatten());
    Some(found)
}

impl PolicySet {
    /// Judges a stored object as it is; a workload, also by its next pod.
    fn audit(&self, object: &Value, resource: &str, around: &Surroundings<'_>) -> Vec<Audited> {
        self.audit_by(object, resource, around, |_| {})
    }

    /// Leaves a workload's pod out.
    fn audit_alone(
        &self,
        object: &Value,
        resource: &str,
        around: &Surroundings<'_>,
    ) -> Vec<Audited> {
        self.audit_by(object, resource, around, |trial| trial.workload = None)
    }

    fn audit_by(
        &self,
        object: &Value,
        resource: &str,
        around: &Surroundings<'_>,
        adjust: fn(&mut Trial<'_>),
    ) -> Vec<Audited> {
        let request = create_request(object, resource);
        let review = Review::new(&request, object, &Value::Null);
        let [as_admitted, unwaived] = [false, true].map(|ignores_exceptions| {
            let mut trial = Trial::new(self, &review, around);
            trial.is_as_stored = true;
            trial.ignores_exceptions = ignores_exceptions;
            adjust(&mut trial);
            trial
        });

        let mut outcomes = Vec::new();
        for policy in self.covering(as_admitted.place) {
            let failing = violations(&as_admitted, policy);
            let mut waived = Vec::new();
            if self.has_exceptions(policy) {
                let known = FxHashSet::from_iter(failing.iter().flatten().map(Violation::identity));
                let all = violations(&unwaived, policy).into_iter().flatten();
                for violation in all.filter(|violation| !known.contains(&violation.identity())) {
                    let exception = as_admitted.waiver_of(policy, &violation.rule);
                    waived.extend(exception.map(|name| Finding {
                        violation,
                        standing: Standing::Waived(name),
                    }));
                }
            }

            if failing.is_some() || !waived.is_empty() {
                let failing = failing.into_iter().flatten().map(|violation| Finding {
                    violation,
                    standing: Standing::Failing,
                });
                outcomes.push(Audited {
                    policy: policy.name.clone(),
                    findings: failing.chain(waived).collect(),
                });
            }
        }
        outcomes
    }
}
