//! Node selectors, as in node affinity.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::node::{HOSTNAME, Node};

/// Any one of its terms must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeSelector {
    pub node_selector_terms: Vec<NodeTerm>,
}

/// All of its parts must hold; an empty one matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeTerm {
    match_expressions: Vec<NodeRequirement>,
    match_fields: Vec<NodeRequirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
struct NodeRequirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<Preference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Preference {
    pub weight: i32,
    pub preference: NodeTerm,
}

impl NodeAffinity {
    pub fn unknown_operator(&self) -> Option<&str> {
        let required = self
            .required
            .iter()
            .flat_map(|selector| &selector.node_selector_terms);
        let terms = required.chain(self.preferred.iter().map(|weighted| &weighted.preference));
        let parts = terms.flat_map(|term| term.match_expressions.iter().chain(&term.match_fields));
        parts.map(|part| part.operator.as_str()).find(|operator| {
            !["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"].contains(operator)
        })
    }
}

impl NodeRequirement {
    fn accepts(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let order = || match self.values.as_slice() {
            [bound] => Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?)),
            _ => None,
        };
        match self.operator.as_str() {
            "In" => listed(),
            "NotIn" => !listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(std::cmp::Ordering::is_gt),
            "Lt" => order().is_some_and(std::cmp::Ordering::is_lt),
            _ => false,
        }
    }

    fn lists(&self, key: &str) -> bool {
        self.key == key && self.operator == "In"
    }
}

impl NodeTerm {
    pub fn matches(&self, node: &Node) -> bool {
        let field = |key: &str| (key == "metadata.name").then_some(&*node.name);
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self
                .match_expressions
                .iter()
                .all(|part| part.accepts(node.labels.get(&part.key)))
            && self
                .match_fields
                .iter()
                .all(|part| part.accepts(field(&part.key)))
    }
}

impl NodeSelector {
    /// Whether every node that it can match has this label.
    pub fn requires(&self, key: &str, value: &str) -> bool {
        let is_it = |part: &NodeRequirement| {
            part.key == key && part.operator == "In" && part.values == [value]
        };
        self.node_selector_terms
            .iter()
            .all(|term| term.match_expressions.iter().any(is_it))
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.node_selector_terms
            .iter()
            .any(|term| term.matches(node))
    }

    pub fn of_name(node: &str) -> Self {
        let name = NodeRequirement {
            key: "metadata.name".to_owned(),
            operator: "In".to_owned(),
            values: vec![node.to_owned()],
        };
        let term = NodeTerm {
            match_fields: vec![name],
            ..NodeTerm::default()
        };
        Self {
            node_selector_terms: vec![term],
        }
    }

    /// The nodes that all select, where each has one term. Without any selector, it is `None`.
    pub fn intersection<'a>(selectors: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let extend = |merged: &mut Vec<NodeRequirement>, parts: &[NodeRequirement]| {
            for part in parts {
                if !merged.contains(part) {
                    merged.push(part.clone());
                }
            }
        };

        let mut merged = NodeTerm::default();
        for term in selectors.flat_map(|selector| &selector.node_selector_terms) {
            extend(&mut merged.match_expressions, &term.match_expressions);
            extend(&mut merged.match_fields, &term.match_fields);
        }
        (merged != NodeTerm::default()).then(|| Self {
            node_selector_terms: vec![merged],
        })
    }

    /// One selector for a pod's `nodeSelector` and its required affinity.
    pub fn combine(labels: BTreeMap<String, String>, affinity: Option<Self>) -> Option<Self> {
        if labels.is_empty() {
            return affinity;
        }

        let equal = |(key, value)| NodeRequirement {
            key,
            operator: "In".to_owned(),
            values: vec![value],
        };
        let common: Vec<_> = labels.into_iter().map(equal).collect();

        let mut terms = match affinity {
            None => vec![NodeTerm::default()],
            Some(affinity) => affinity
                .node_selector_terms
                .into_iter()
                .filter(|term| *term != NodeTerm::default())
                .collect(),
        };
        for term in &mut terms {
            term.match_expressions.extend(common.iter().cloned());
        }

        Some(Self {
            node_selector_terms: terms,
        })
    }

    /// The only nodes that can match, if every term names its nodes, as a DaemonSet's pods do.
    pub fn named_nodes(&self) -> Option<BTreeSet<&str>> {
        if self.node_selector_terms.is_empty() {
            return None;
        }

        let mut names = BTreeSet::new();
        for term in &self.node_selector_terms {
            let lists = || {
                term.match_fields
                    .iter()
                    .filter(|part| part.lists("metadata.name"))
            };
            for name in &lists().next()?.values {
                if lists().all(|list| list.values.contains(name)) {
                    names.insert(name.as_str());
                }
            }
        }
        Some(names)
    }

    /// The only host names that can match, if every term lists some, as a local volume's does.
    pub fn hostnames(&self) -> Option<BTreeSet<&str>> {
        let mut names = BTreeSet::new();
        for term in &self.node_selector_terms {
            let list = term
                .match_expressions
                .iter()
                .find(|part| part.lists(HOSTNAME))?;
            names.extend(list.values.iter().map(String::as_str));
        }
        Some(names)
    }
}
