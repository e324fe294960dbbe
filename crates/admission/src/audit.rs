//! What Enforce would deny, among objects that already exist.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use windlass_api::json::{Lenient, controller_of};

use crate::{
    Policy, PolicySet, Review, Surroundings, Violation, create_request,
    rule::{Rule, constraints::lists},
    validate::Trial,
};

impl PolicySet {
    /// Judges a stored object as if it were created now; a workload, also by its next pod. Gives
    /// each policy that applies, with its violations.
    pub fn audit(
        &self,
        object: &Value,
        resource: &str,
        around: &Surroundings<'_>,
    ) -> Vec<(Arc<str>, Vec<Violation>)> {
        let request = create_request(object, resource);
        let review = Review::new(&request, object, &Value::Null);
        let mutated = self.mutate(&review, around).object;
        let review = Review { object: mutated.as_ref().unwrap_or(object), ..review };
        let trial = Trial::new(self, &review, around);
        let (usable, mut notes) = (|rule: &Rule| !rule.reads_caller, BTreeMap::new());
        let outcomes = self.covering(trial.place).into_iter().filter_map(|policy| {
            let mut found = Vec::new();
            let mut judged = trial.judge_object(policy, &mut found, &mut notes, &usable);
            if let Some(in_template) = trial.judge_template(policy) {
                found.extend(in_template);
                judged = true;
            }
            if let Some((pod, _)) = (!policy.rules.is_empty()).then(|| trial.next_pod()).flatten() {
                let (request, mut in_pod) = (create_request(pod, "pods"), Vec::new());
                let review = Review::new(&request, pod, &Value::Null);
                judged |=
                    Trial::new(self, &review, around).judge_object(policy, &mut in_pod, &mut notes, &usable);
                found.extend(in_pod.into_iter().filter(|violation| violation.rule.starts_with("rules/")));
            }
            found.retain(|violation| !violation.is_change);
            judged.then(|| (policy.name.clone(), found))
        });
        outcomes.collect()
    }

    /// Whether an audit should look at an object: one that a workload makes is covered by that workload.
    pub fn is_audited(object: &Value) -> bool {
        let finished = ["Succeeded", "Failed"].contains(&object["status"]["phase"].text());
        !finished && controller_of(object).and_then(windlass_api::workload::Workload::of).is_none()
    }
}

impl Policy {
    /// The groups, versions and resources whose creation this policy's CEL rules judge.
    pub fn created_resources(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        let rules = self
            .rules
            .iter()
            .filter(|rule| !rule.reads_caller)
            .flat_map(|rule| &rule.constraints.resource_rules);
        rules.filter(|rule| lists(&rule.operations, "CREATE")).flat_map(|rule| {
            let versions = rule
                .api_groups
                .iter()
                .flat_map(|group| rule.api_versions.iter().map(move |version| (group, version)));
            versions.flat_map(|(group, version)| {
                rule.resources.iter().map(move |resource| (&**group, &**version, &**resource))
            })
        })
    }

    /// The parts that no audit can judge, each with the reason.
    pub fn unauditable_parts(&self) -> Vec<String> {
        let rules = self.rules.iter().filter_map(|rule| {
            let creates = rule.constraints.resource_rules.iter().any(|own| lists(&own.operations, "CREATE"));
            let why =
                if rule.reads_caller { "it reads request.userInfo" } else { "it does not apply to CREATE" };
            (rule.reads_caller || !creates).then(|| format!("{}: {why}", rule.address))
        });
        self.spec
            .require
            .exec
            .iter()
            .map(|_| "require/exec: it judges callers".to_owned())
            .chain(rules)
            .collect()
    }
}
