//! What an audit lists, and what it must leave out.

use std::fmt;

use windlass_api::{json::split_api_version, workload::WORKLOADS};

use super::rank;
use crate::{Lookups, Policy, cel::constraints::ResourceRule, part::Interest};

/// A rule with a wildcard is audited on pods, workloads and these, which the chart lets us list.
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
    fn new(api_version: &str, resource: &str) -> Self {
        Self {
            resource: resource.to_owned(),
            api_version: api_version.to_owned(),
        }
    }

    fn is_any_version(&self) -> bool {
        split_api_version(&self.api_version).1 == "*"
    }

    /// Every audit lists pods and workloads.
    pub fn standing() -> Vec<Self> {
        let workloads = WORKLOADS
            .iter()
            .map(|kind| Self::new(&kind.api_version(), kind.resource));
        workloads.chain([Self::new("v1", "pods")]).collect()
    }

    /// The targets of all scopes, in the order in which an audit must see them. A resource comes
    /// once for each version that a rule names.
    pub fn of_all(scopes: &[Scope]) -> Vec<&Self> {
        let mut targets: Vec<&Self> = scopes.iter().flat_map(|scope| &scope.targets).collect();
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

/// A target is written as kubectl names it, whatever the version.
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

impl Scope {
    fn add(&mut self, rule: &ResourceRule) {
        for group in &rule.api_groups {
            for version in &rule.api_versions {
                for resource in &rule.resources {
                    self.add_resource(group, version, resource);
                }
            }
        }
    }

    fn add_resource(&mut self, group: &str, version: &str, resource: &str) {
        if group == "*" || resource.starts_with('*') {
            for (api_version, resource) in COMMON {
                self.targets.push(Target::new(api_version, resource));
            }
            let gap = "rules with a wildcard: \
                only pods, workloads, Services, Ingresses, claims and Namespaces are read";
            self.gaps.push(gap.to_owned());
        } else if !resource.contains('/') {
            let api_version = if group.is_empty() {
                "v1"
            } else {
                &format!("{group}/{version}")
            };
            self.targets.push(Target::new(api_version, resource));
        }
    }
}

impl Policy {
    pub fn audit_scope(&self) -> Scope {
        let mut scope = Scope {
            targets: Target::standing(),
            gaps: self.unauditable_parts(),
        };

        for rule in self.rules.iter().filter(|rule| !rule.head.reads.caller) {
            for resource_rule in &rule.head.constraints.resource_rules {
                if resource_rule.covers_create() {
                    scope.add(resource_rule);
                }
            }
        }
        scope
    }

    /// The rules and mutations that an audit with these lookups leaves out, each with the reason.
    pub fn lookup_gaps(&self, lookups: &Lookups) -> Vec<String> {
        let mut gaps = Vec::new();
        for head in self.heads() {
            for unavailable in lookups.unavailable(&head.lookups) {
                gaps.push(format!("{}: {unavailable}", head.address));
            }
        }
        gaps
    }

    /// The parts that no audit can judge, each with the reason.
    fn unauditable_parts(&self) -> Vec<String> {
        let mut parts = Vec::new();
        for part in &self.parts {
            if part.checks().contains(&Interest::EnteredPod) {
                parts.push(format!("{}: it judges callers", part.addresses()[0]));
            }
        }

        for rule in &self.rules {
            let resource_rules = &rule.head.constraints.resource_rules;
            if rule.head.reads.caller {
                parts.push(format!(
                    "{}: it reads request.userInfo or authorizer",
                    rule.head.address
                ));
            } else if !resource_rules.iter().any(ResourceRule::covers_create) {
                parts.push(format!(
                    "{}: it does not apply to CREATE",
                    rule.head.address
                ));
            }
        }
        parts
    }
}
