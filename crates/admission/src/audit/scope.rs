//! What an audit lists, and what it must leave out.

use std::fmt;

use windlass_api::{json::split_api_version, workload::WORKLOADS};

use super::rank;
use crate::{Policy, rule::constraints::lists};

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
        Self {
            resource: resource.to_owned(),
            api_version: api_version.to_owned(),
        }
    }

    fn is_any_version(&self) -> bool {
        split_api_version(&self.api_version).1 == "*"
    }

    /// Pods and workloads.
    pub fn standing() -> Vec<Self> {
        let workloads = WORKLOADS
            .iter()
            .map(|own| Self::new((&own.api_version(), own.resource)));
        workloads.chain([Self::new(("v1", "pods"))]).collect()
    }

    /// In the order in which an audit must see them. A resource comes once for each version that a rule names.
    pub fn of_all(scopes: &[Scope]) -> Vec<&Self> {
        let mut targets: Vec<&Self> = scopes.iter().flat_map(|own| &own.targets).collect();
        targets.sort_by_cached_key(|target| {
            (
                rank(&target.resource),
                target.to_string(),
                target.is_any_version(),
                *target,
            )
        });
        targets.dedup_by(|next, kept| {
            next.to_string() == kept.to_string() && (next.is_any_version() || next == kept)
        });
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

impl Policy {
    pub fn audit_scope(&self) -> Scope {
        let mut scope = Scope {
            targets: Target::standing(),
            gaps: self.unauditable_parts(),
        };
        for (group, version, resource) in self.created_resources() {
            if group == "*" || resource.starts_with('*') {
                scope.targets.extend(COMMON.map(Target::new));
                scope.gaps.push("rules with a wildcard: only pods, workloads, Services, Ingresses, claims and Namespaces are read".to_owned());
            } else if !resource.contains('/') {
                let api_version = if group.is_empty() {
                    "v1".to_owned()
                } else {
                    format!("{group}/{version}")
                };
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
            .filter(|rule| !rule.reads.caller)
            .flat_map(|rule| &rule.constraints.resource_rules);
        rules
            .filter(|rule| lists(&rule.operations, "CREATE"))
            .flat_map(|rule| {
                let versions = rule.api_groups.iter().flat_map(|group| {
                    rule.api_versions
                        .iter()
                        .map(move |version| (group, version))
                });
                versions.flat_map(|(group, version)| {
                    rule.resources
                        .iter()
                        .map(move |resource| (&**group, &**version, &**resource))
                })
            })
    }

    /// The parts that no audit can judge, each with the reason.
    fn unauditable_parts(&self) -> Vec<String> {
        let rules = self.rules.iter().filter_map(|rule| {
            let creates = rule
                .constraints
                .resource_rules
                .iter()
                .any(|own| lists(&own.operations, "CREATE"));
            let why = if rule.reads.caller {
                "it reads request.userInfo"
            } else {
                "it does not apply to CREATE"
            };
            (rule.reads.caller || !creates).then(|| format!("{}: {why}", rule.address))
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
