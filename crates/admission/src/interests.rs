//! The narrowest webhook rules that still send us every request that matters.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use windlass_api::{
    GROUP,
    v1alpha1::{Mode, WorkloadMode},
    workload::WORKLOADS,
};

use crate::{Catalog, Entry, Policy, PolicySet};

/// Their resources have one version, so no rule on them needs a conversion.
const SINGLE_VERSIONED: [&str; 4] = ["", "apps", "batch", GROUP];

/// The `rules` of an entry, and then of each copy that it needs. The API server sends an entry one
/// version of an object, so rules that name different versions of a resource cannot share one.
pub type Layers = Vec<Vec<Value>>;

/// The rules of each webhook entry, in a stable order and as the API server stores them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interests {
    pub mutate: Layers,
    pub enforce: Layers,
    pub advise: Layers,
    /// For a registration with one validating entry.
    pub validate: Layers,
}

/// Operations by group, version, resource and scope. One rule for each keeps wildcards from
/// clashing, which the API server refuses.
#[derive(Default)]
struct Rules<'a>(BTreeMap<[&'a str; 4], BTreeSet<&'a str>>);

fn needs_conversion([group, version, resource, _]: [&str; 4], other: [&str; 4]) -> bool {
    let overlap =
        |one: &str, other: &str| one == other || one.starts_with('*') || other.starts_with('*');
    let is_fixed = [group, other[0]]
        .iter()
        .any(|group| SINGLE_VERSIONED.contains(group));
    let base = |resource: &'_ str| resource.split('/').next().unwrap_or_default().to_owned();
    version != other[1]
        && !is_fixed
        && overlap(group, other[0])
        && overlap(&base(resource), &base(other[2]))
}

impl<'a> Rules<'a> {
    fn add(&mut self, key: [&'a str; 4], operations: impl IntoIterator<Item = &'a str>) {
        self.0.entry(key).or_default().extend(operations);
    }

    fn core(&mut self, resource: &'a str, operation: &'a str) {
        self.add(["", "v1", resource, "*"], [operation]);
    }

    fn changes(&mut self, policy: &Policy) {
        let defaults = &policy.spec.defaults;
        let secures = !defaults.pod_security_context.is_empty()
            || !defaults.container_security_context.is_empty();
        let rewrites = !policy.moves.is_empty();
        let wanted = [
            (policy.changes_pods, "pods", "CREATE"),
            (rewrites, "pods", "UPDATE"),
            (rewrites || secures, "pods/ephemeralcontainers", "UPDATE"),
            (
                defaults.storage_class_name.is_some(),
                "persistentvolumeclaims",
                "CREATE",
            ),
        ];
        wanted
            .into_iter()
            .filter(|(on, ..)| *on)
            .for_each(|(_, resource, operation)| self.core(resource, operation));
    }

    fn finish(self) -> Layers {
        let mut layers = vec![Self::default()];
        for (key, operations) in self.0 {
            let has_room =
                |layer: &Self| layer.0.keys().all(|other| !needs_conversion(key, *other));
            let index = layers.iter().position(has_room).unwrap_or(layers.len());
            layers.resize_with(layers.len().max(index + 1), Self::default);
            layers[index].0.insert(key, operations);
        }
        layers.into_iter().map(Self::into_json).collect()
    }

    fn into_json(self) -> Vec<Value> {
        let rule = |([group, version, resource, scope], operations): (
            [&str; 4],
            BTreeSet<&str>,
        )| {
            let operations = if operations.contains("*") {
                BTreeSet::from(["*"])
            } else {
                operations
            };
            json!({"apiGroups": [group], "apiVersions": [version], "resources": [resource], "scope": scope, "operations": operations})
        };
        self.0.into_iter().map(rule).collect()
    }
}

impl PolicySet {
    pub fn interests(&self) -> Interests {
        const WRITES: [&str; 2] = ["CREATE", "UPDATE"];
        let mut mutate = Rules::default();
        let mut entries = [Rules::default(), Rules::default()];
        let advise = Entry::Advise as usize;
        for resource in Catalog::KINDS
            .into_iter()
            .map(|(_, resource)| resource)
            .chain(["autoscalers", "rollouts"])
        {
            entries[advise].add([GROUP, "v1alpha1", resource, "*"], WRITES);
        }
        if !self.templates.is_empty() {
            mutate.core("pods", "CREATE");
            WORKLOADS.iter().for_each(|kind| {
                entries[advise].add([kind.group, kind.version, kind.resource, "*"], WRITES)
            });
        }
        for policy in &self.policies {
            let entry = |group, judges_template| Entry::of(policy, group, judges_template) as usize;
            if policy.spec.mode == Mode::Enforce {
                &mut mutate
            } else {
                &mut entries[advise]
            }
            .changes(policy);
            let own = &mut entries[entry("", false)];
            if policy.spec.require.exec.is_some() {
                ["pods/exec", "pods/attach", "pods/portforward"]
                    .into_iter()
                    .for_each(|resource| own.core(resource, "CONNECT"));
            }
            if policy.judges_pods() {
                own.add(["", "v1", "pods", "*"], WRITES);
                own.core("pods/ephemeralcontainers", "UPDATE");
                if policy.spec.require.resources.is_some() {
                    own.core("pods/resize", "UPDATE");
                }
            }
            if policy.judges_templates() && policy.spec.workloads != WorkloadMode::Ignore {
                for kind in &WORKLOADS {
                    entries[entry(kind.group, true)]
                        .add([kind.group, kind.version, kind.resource, "*"], WRITES);
                }
            }
            for rule in policy
                .rules
                .iter()
                .flat_map(|rule| &rule.constraints.resource_rules)
            {
                // The entry that fails closed never sees our own group.
                let ours = rule
                    .api_groups
                    .iter()
                    .any(|group| group == "*")
                    .then_some(GROUP);
                for group in rule.api_groups.iter().map(String::as_str).chain(ours) {
                    for (version, resource) in rule
                        .api_versions
                        .iter()
                        .flat_map(|version| rule.resources.iter().map(move |own| (version, own)))
                    {
                        let key = [
                            group,
                            version,
                            resource,
                            rule.scope.as_deref().unwrap_or("*"),
                        ];
                        entries[entry(group, false)]
                            .add(key, rule.operations.iter().map(String::as_str));
                    }
                }
            }
        }

        let mut validate = Rules::default();
        for (key, operations) in entries.iter().flat_map(|entry| &entry.0) {
            validate.add(*key, operations.iter().copied());
        }
        let [enforce, advise] = entries.map(Rules::finish);
        Interests {
            mutate: mutate.finish(),
            enforce,
            advise,
            validate: validate.finish(),
        }
    }

    /// Whether the mutating webhook is called for new pods at all.
    pub(crate) fn mutates_new_pods(&self) -> bool {
        !self.templates.is_empty()
            || self
                .policies
                .iter()
                .any(|policy| policy.spec.mode == Mode::Enforce && policy.changes_pods)
    }
}
