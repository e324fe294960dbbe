//! What breaks a policy, among objects that already exist.
//!
//! A workload is judged by its next pod, and a pod as it runs. What a pod's workload has been
//! reported for is not reported again.

mod images;
mod object;
mod scope;

use std::{hash::BuildHasher, sync::Arc};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde_json::Value;
use windlass_api::{
    json::{Lenient, controller_of, split_api_version},
    pod::has_finished,
    workload::Workload,
};

use self::object::Depth;
pub use self::{
    images::Unverified,
    object::{Audited, Finding, Standing},
    scope::{Scope, Target},
};
use crate::{Facts, PolicySet, Review, Violation, create_request};

pub const RESTART_MENDS: &str = "a restart would mend this";

/// One part of one policy.
#[derive(PartialEq, Eq, Hash)]
struct PartName {
    policy: Arc<str>,
    address: Arc<str>,
}

impl PartName {
    fn of(violation: &Violation) -> Self {
        Self {
            policy: violation.policy.clone(),
            address: violation.rule.clone(),
        }
    }
}

/// Findings with the same key are reported once.
#[derive(PartialEq, Eq, Hash)]
struct FindingKey {
    part: PartName,
    message: String,
    is_waived: bool,
}

impl FindingKey {
    fn of(finding: &Finding) -> Self {
        Self {
            part: PartName::of(&finding.violation),
            message: finding.violation.message.clone(),
            is_waived: matches!(finding.standing, Standing::Waived(_)),
        }
    }
}

/// What has been reported of a workload and of everything that it has made.
#[derive(Default)]
struct Family {
    reported: FxHashSet<FindingKey>,
    /// The parts that the workload's next pod breaks.
    broken: FxHashSet<PartName>,
}

impl Family {
    /// Removes the findings that have been reported before, and remembers the others.
    fn keep_new(&mut self, outcomes: &mut Vec<Audited>) {
        outcomes.retain_mut(|Audited { findings, .. }| {
            findings.retain(|finding| self.reported.insert(FindingKey::of(finding)));
            !findings.is_empty()
        });
    }
}

/// One pass over a cluster. It must be given objects in the order of [`rank`].
pub struct Audit<'a> {
    set: &'a PolicySet,
    /// Each workload's position in `families`, which it shares with its owner.
    members: FxHashMap<String, usize>,
    families: Vec<Family>,
    /// Hashes of what has been reported of objects other than pods and workloads.
    reported: FxHashSet<u64>,
    pub unverified: Unverified,
}

/// Owners come before what they make.
pub fn rank(resource: &str) -> u8 {
    match resource {
        "pods" => 2,
        "replicasets" | "jobs" => 1,
        _ => 0,
    }
}

fn object_key(object: &Value) -> String {
    key(object, &object["kind"], &object["metadata"])
}

/// The key of the object that an owner reference of `object` names.
fn owner_key(object: &Value, reference: &Value) -> String {
    key(object, &reference["kind"], reference)
}

/// `named` is the object's metadata, or a reference to its owner.
fn key(object: &Value, kind: &Value, named: &Value) -> String {
    format!(
        "{}/{}/{}/{}",
        object["metadata"]["namespace"].text(),
        kind.text(),
        named["name"].text(),
        named["uid"].text()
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
            reported: FxHashSet::default(),
            unverified: Unverified::default(),
        }
    }

    pub fn judge(&mut self, object: &Value, resource: &str, facts: &Facts<'_>) -> Vec<Audited> {
        if has_finished(object) || !object["metadata"]["deletionTimestamp"].is_null() {
            return Vec::new();
        }

        let family = controller_of(object)
            .filter(|owner| can_make(owner, object))
            .and_then(|owner| self.members.get(&owner_key(object, owner)).copied());

        if Workload::of(object).is_some() {
            match family {
                Some(family) => self.judge_owned_workload(object, resource, facts, family),
                None => self.judge_top_workload(object, resource, facts),
            }
        } else if resource == "pods" {
            match family {
                Some(family) => self.judge_owned_pod(object, facts, family),
                None => self.judge_lone_pod(object, facts),
            }
        } else {
            self.judge_other(object, resource, facts)
        }
    }

    fn audit(
        &mut self,
        object: &Value,
        resource: &str,
        facts: &Facts<'_>,
        depth: Depth,
    ) -> Vec<Audited> {
        let mut outcomes = self.set.audit(object, resource, facts, depth);
        self.unverified.take_from(&mut outcomes);
        outcomes
    }

    /// An object may come in several versions, and each shows only what the earlier ones did not.
    fn judge_other(&mut self, object: &Value, resource: &str, facts: &Facts<'_>) -> Vec<Audited> {
        let key = object_key(object);
        let (group, _) = split_api_version(object["apiVersion"].text());
        let mut outcomes = self.audit(object, resource, facts, Depth::WithNextPod);

        outcomes.retain_mut(|Audited { policy, findings }| {
            let policy_hash = FxBuildHasher.hash_one((group, &key, &*policy));
            let is_first = self.reported.insert(policy_hash);

            findings.retain(|finding| {
                let finding_hash = FxBuildHasher.hash_one((group, &key, FindingKey::of(finding)));
                self.reported.insert(finding_hash)
            });
            is_first || !findings.is_empty()
        });
        outcomes
    }

    /// A workload with no known owner starts a family.
    fn judge_top_workload(
        &mut self,
        object: &Value,
        resource: &str,
        facts: &Facts<'_>,
    ) -> Vec<Audited> {
        let outcomes = self.audit(object, resource, facts, Depth::WithNextPod);

        let mut family = Family::default();
        for finding in outcomes.iter().flat_map(|outcome| &outcome.findings) {
            family.reported.insert(FindingKey::of(finding));
            if finding.standing == Standing::Failing {
                family.broken.insert(PartName::of(&finding.violation));
            }
        }

        self.members.insert(object_key(object), self.families.len());
        self.families.push(family);
        outcomes
    }

    /// The owner stands for this workload's template, but not for the rules on its kind.
    fn judge_owned_workload(
        &mut self,
        object: &Value,
        resource: &str,
        facts: &Facts<'_>,
        family: usize,
    ) -> Vec<Audited> {
        self.members.insert(object_key(object), family);

        let mut outcomes = self.audit(object, resource, facts, Depth::ObjectOnly);
        self.families[family].keep_new(&mut outcomes);
        outcomes
    }

    /// A pod of a workload shows only what is new, so a thousand replicas are reported once.
    fn judge_owned_pod(&mut self, pod: &Value, facts: &Facts<'_>, family: usize) -> Vec<Audited> {
        let mut outcomes = self.audit(pod, "pods", facts, Depth::WithNextPod);
        let family = &mut self.families[family];

        family.keep_new(&mut outcomes);
        mark_mended_by_restart(&mut outcomes, |violation| {
            family.broken.contains(&PartName::of(violation))
        });
        outcomes
    }

    fn judge_lone_pod(&mut self, pod: &Value, facts: &Facts<'_>) -> Vec<Audited> {
        let mut outcomes = self.audit(pod, "pods", facts, Depth::WithNextPod);
        if outcomes.iter().all(|outcome| outcome.findings.is_empty()) {
            return outcomes;
        }

        // With no template to go by, the pod is admitted again to see what a new one would break.
        let request = create_request(pod, "pods");
        let mutation = self
            .set
            .mutate(&Review::new(&request, pod, &Value::Null), facts);
        let new_pod = mutation.object.as_ref().unwrap_or(pod);
        let review = Review::new(&request, new_pod, &Value::Null);
        let lasting = self.set.validate(&review, facts, None).violations;

        mark_mended_by_restart(&mut outcomes, |violation| {
            lasting.iter().any(|new| new.is_of_same_part(violation))
        });
        outcomes
    }
}

fn mark_mended_by_restart(outcomes: &mut [Audited], survives_restart: impl Fn(&Violation) -> bool) {
    for finding in outcomes
        .iter_mut()
        .flat_map(|outcome| &mut outcome.findings)
    {
        if finding.standing == Standing::Failing && !survives_restart(&finding.violation) {
            finding.standing = Standing::RestartMends;
        }
    }
}
