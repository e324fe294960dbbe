//! The narrowest webhook rules that still send us every request that matters.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use windlass_api::{
    GROUP,
    v1alpha1::{Mode, WorkloadMode},
    workload::{WORKLOADS, Workload},
};

use crate::{
    Catalog, Entry, Policy, PolicySet,
    cel::constraints::{Constraints, ResourceRule},
    mutation::Reinvocation,
    part::Interest,
};

const WRITES: [&str; 2] = ["CREATE", "UPDATE"];

/// These groups' resources have one version, so no rule on them needs a conversion.
const SINGLE_VERSIONED: [&str; 4] = ["", "apps", "batch", GROUP];

/// The `rules` of an entry, and then of each copy that it needs. The API server sends an entry one
/// version of an object, so rules that name different versions of a resource cannot share one.
pub type Layers = Vec<Vec<Value>>;

/// The rules of each webhook entry, in a stable order and as the API server stores them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interests {
    pub mutate_once: Layers,
    pub mutate_again: Layers,
    /// `mutate_once` and `mutate_again` together, for a registration with one mutating entry.
    pub mutate: Layers,
    pub enforce: Layers,
    pub advise: Layers,
    /// `enforce` and `advise` together, for a registration with one validating entry.
    pub validate: Layers,
}

impl PolicySet {
    pub fn interests(&self) -> Interests {
        let mut entries = Entries::default();
        entries.add_our_kinds();
        if !self.templates.is_empty() {
            entries.add_sidecars();
        }
        for policy in &self.policies {
            entries.add_parts(policy);
            entries.add_mutations(policy);
            entries.add_workloads(policy);
            for rule in &policy.rules {
                for resource_rule in &rule.head.constraints.resource_rules {
                    entries.add_resource_rule(policy, resource_rule);
                }
            }
        }

        Interests {
            mutate: entries
                .mutate_once
                .joined(&entries.mutate)
                .into_mutating_layers(),
            validate: entries.enforce.joined(&entries.advise).into_layers(),
            mutate_once: entries.mutate_once.into_mutating_layers(),
            mutate_again: entries.mutate.into_mutating_layers(),
            enforce: entries.enforce.into_layers(),
            advise: entries.advise.into_layers(),
        }
    }
}

/// The rules of each webhook entry, while they are being collected.
#[derive(Default)]
struct Entries<'a> {
    mutate_once: Rules<'a>,
    mutate: Rules<'a>,
    enforce: Rules<'a>,
    advise: Rules<'a>,
}

impl<'a> Entries<'a> {
    fn validating(&mut self, entry: Entry) -> &mut Rules<'a> {
        match entry {
            Entry::Enforce => &mut self.enforce,
            Entry::Advise => &mut self.advise,
        }
    }

    fn add_our_kinds(&mut self) {
        let configuration = Catalog::KINDS.into_iter().map(|(_, resource)| resource);
        for resource in configuration.chain(["autoscalers", "queues", "rollouts"]) {
            self.advise
                .add(Target::new(GROUP, "v1alpha1", resource), WRITES);
        }
    }

    fn add_sidecars(&mut self) {
        self.mutate.add(Target::core("pods"), ["CREATE"]);
        for kind in &WORKLOADS {
            self.advise.add(Target::workload(kind), WRITES);
        }
    }

    fn add_parts(&mut self, policy: &Policy) {
        for part in &policy.parts {
            self.changing(policy).add_interests(part.changes());
            self.validating(Entry::for_object(policy, ""))
                .add_interests(part.checks());
        }
    }

    /// A Warn or Audit policy only reports its changes, which the validating webhook does.
    fn changing(&mut self, policy: &Policy) -> &mut Rules<'a> {
        if policy.spec.mode == Mode::Enforce {
            &mut self.mutate
        } else {
            &mut self.advise
        }
    }

    fn add_mutations(&mut self, policy: &'a Policy) {
        for mutation in &policy.mutations {
            if policy.spec.mode != Mode::Enforce {
                self.advise.add_constraints(&mutation.head.constraints);
                continue;
            }

            // The first pass never moves, so an edit of `reinvocationPolicy` leaves no gap while
            // the registration follows it.
            self.mutate_once.add_constraints(&mutation.head.constraints);
            if mutation.reinvocation == Reinvocation::IfNeeded {
                self.mutate.add_constraints(&mutation.head.constraints);
            }
        }
    }

    fn add_workloads(&mut self, policy: &Policy) {
        if !policy.judges_templates() || policy.spec.workloads == WorkloadMode::Ignore {
            return;
        }

        for kind in &WORKLOADS {
            let rules = self.validating(Entry::for_template(policy, kind.group));
            rules.add(Target::workload(kind), WRITES);
        }
    }

    fn add_resource_rule(&mut self, policy: &Policy, rule: &'a ResourceRule) {
        // The entry that fails closed never sees our group, so a wildcard names it for the other.
        let mut groups: Vec<&str> = rule.api_groups.iter().map(String::as_str).collect();
        if groups.contains(&"*") {
            groups.push(GROUP);
        }

        for group in groups {
            self.validating(Entry::for_object(policy, group))
                .add_resource_rule(group, rule);
        }
    }
}

/// What one webhook rule is about. Rules are registered in the order of these fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Target<'a> {
    group: &'a str,
    version: &'a str,
    resource: &'a str,
    scope: &'a str,
}

impl<'a> Target<'a> {
    fn new(group: &'a str, version: &'a str, resource: &'a str) -> Self {
        Self {
            group,
            version,
            resource,
            scope: "*",
        }
    }

    fn core(resource: &'a str) -> Self {
        Self::new("", "v1", resource)
    }

    fn workload(kind: &Workload) -> Self {
        Self::new(kind.group, kind.version, kind.resource)
    }

    fn without_subresource(&self) -> &'a str {
        self.resource.split('/').next().unwrap_or_default()
    }

    /// Whether the two could ask for the same object in different versions.
    fn conflicts_with(&self, other: &Self) -> bool {
        let overlap = |a: &str, b: &str| a == b || a.starts_with('*') || b.starts_with('*');

        self.version != other.version
            && !SINGLE_VERSIONED.contains(&self.group)
            && !SINGLE_VERSIONED.contains(&other.group)
            && overlap(self.group, other.group)
            && overlap(self.without_subresource(), other.without_subresource())
    }
}

/// The operations for each target. One rule for each keeps wildcards from clashing, which the API
/// server refuses.
#[derive(Clone, Default)]
struct Rules<'a>(BTreeMap<Target<'a>, BTreeSet<&'a str>>);

impl<'a> Rules<'a> {
    fn add(&mut self, target: Target<'a>, operations: impl IntoIterator<Item = &'a str>) {
        self.0.entry(target).or_default().extend(operations);
    }

    fn add_constraints(&mut self, constraints: &'a Constraints) {
        for rule in &constraints.resource_rules {
            for group in &rule.api_groups {
                self.add_resource_rule(group, rule);
            }
        }
    }

    fn add_resource_rule(&mut self, group: &'a str, rule: &'a ResourceRule) {
        let scope = rule.scope.as_deref().unwrap_or("*");
        for version in &rule.api_versions {
            for resource in &rule.resources {
                let target = Target {
                    group,
                    version,
                    resource,
                    scope,
                };
                self.add(target, rule.operations.iter().map(String::as_str));
            }
        }
    }

    fn add_interests(&mut self, interests: &[Interest]) {
        for interest in interests {
            for resource in interest.resources() {
                self.add(Target::core(resource), [interest.operation()]);
            }
        }
    }

    fn joined(&self, other: &Self) -> Self {
        let mut both = self.clone();
        for (target, operations) in &other.0 {
            both.add(*target, operations.iter().copied());
        }
        both
    }

    /// No mutation may meet an object twice. So where versions differ, the first layer takes the
    /// object as it is written, and the others are only for objects that have to be converted.
    fn into_mutating_layers(self) -> Layers {
        let mut written = Self::default();
        let mut converted = Self::default();
        for (target, operations) in &self.0 {
            let operations = operations.iter().copied();
            if !self.0.keys().any(|other| target.conflicts_with(other)) {
                written.add(*target, operations);
                continue;
            }

            written.add(
                Target {
                    version: "*",
                    ..*target
                },
                operations.clone(),
            );
            if target.version != "*" {
                converted.add(*target, operations);
            }
        }

        let mut layers = vec![written.into_json()];
        if !converted.0.is_empty() {
            layers.extend(converted.into_layers());
        }
        layers
    }

    /// Puts each rule into the first layer in which it conflicts with no other.
    fn into_layers(self) -> Layers {
        let mut layers = vec![Self::default()];
        for (target, operations) in self.0 {
            let has_room = |layer: &Self| !layer.0.keys().any(|other| target.conflicts_with(other));
            match layers.iter().position(has_room) {
                Some(index) => layers[index].add(target, operations),
                None => layers.push(Self(BTreeMap::from([(target, operations)]))),
            }
        }
        layers.into_iter().map(Self::into_json).collect()
    }

    fn into_json(self) -> Vec<Value> {
        let mut rules = Vec::new();
        for (target, mut operations) in self.0 {
            if operations.contains("*") {
                operations = BTreeSet::from(["*"]);
            }
            rules.push(json!({
                "apiGroups": [target.group],
                "apiVersions": [target.version],
                "resources": [target.resource],
                "scope": target.scope,
                "operations": operations,
            }));
        }
        rules
    }
}
