//! What Enforce would deny, among objects that already exist.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde_json::Value;
use windlass_api::{
    json::{controller_of, split_api_version},
    workload::{WORKLOADS, Workload},
};

use crate::{
    Policy, PolicySet, Review, Surroundings, Violation, create_request,
    rule::{Rule, constraints::lists},
    validate::Trial,
};

/// Beside pods and workloads, what a rule with a wildcard is audited on. The chart lets us list these.
const COMMON: [(&str, &str); 4] = [
    ("v1", "namespaces"),
    ("v1", "persistentvolumeclaims"),
    ("v1", "services"),
    ("networking.k8s.io/v1", "ingresses"),
];

/// A resource that an audit lists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub resource: String,
    /// Its version may be `*`, for the one that the API server prefers.
    pub api_version: String,
}

impl Target {
    fn new((api_version, resource): (&str, &str)) -> Self {
        Self { resource: resource.to_owned(), api_version: api_version.to_owned() }
    }

    /// Pods and workloads.
    pub fn standing() -> Vec<Self> {
        let workloads = WORKLOADS.iter().map(|own| Self::new((&own.api_version(), own.resource)));
        workloads.chain([Self::new(("v1", "pods"))]).collect()
    }

    /// Each resource once, whatever its versions.
    pub fn of_all(scopes: &[Scope]) -> Vec<&Self> {
        let mut targets: Vec<&Self> = scopes.iter().flat_map(|own| &own.targets).collect();
        targets.sort_by_cached_key(ToString::to_string);
        targets.dedup_by_key(|own| own.to_string());
        targets
    }
}

/// As kubectl names it, whatever the version.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match split_api_version(&self.api_version).0 {
            "" => f.write_str(&self.resource),
            group => write!(f, "{}.{group}", self.resource),
        }
    }
}

/// What a policy's audit reads.
pub struct Scope {
    pub targets: Vec<Target>,
    /// What is left out, each with the reason.
    pub gaps: Vec<String>,
}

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
        let finished = windlass_api::pod::has_finished(object);
        !finished && controller_of(object).and_then(Workload::of).is_none()
    }
}

impl Policy {
    pub fn audit_scope(&self) -> Scope {
        let mut scope = Scope { targets: Target::standing(), gaps: self.unauditable_parts() };
        for (group, version, resource) in self.created_resources() {
            if group == "*" || resource.starts_with('*') {
                scope.targets.extend(COMMON.map(Target::new));
                scope.gaps.push("rules with a wildcard: only pods, workloads, Services, Ingresses, claims and Namespaces are read".to_owned());
            } else if !resource.contains('/') {
                let api_version =
                    if group.is_empty() { "v1".to_owned() } else { format!("{group}/{version}") };
                scope.targets.push(Target::new((&api_version, resource)));
            }
        }
        scope
    }

    /// The groups, versions and resources whose creation this policy's CEL rules judge.
    fn created_resources(&self) -> impl Iterator<Item = (&str, &str, &str)> {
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
    fn unauditable_parts(&self) -> Vec<String> {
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
