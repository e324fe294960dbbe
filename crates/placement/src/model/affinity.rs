//! What pods say about other pods: affinity terms and spread constraints.

use serde::Deserialize;
use windlass_api::selector::{LabelSelector, Operator, Requirement};

use super::labels::Labels;

/// A set of pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Scope {
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<LabelSelector>,
    /// `None` matches no pod.
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TermKind {
    Required,
    Forbidden,
    /// The weight is negative for anti-affinity.
    Preferred(i32),
}

/// One term of a pod's affinity or anti-affinity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub kind: TermKind,
    pub scope: Scope,
    pub topology_key: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TermsView {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<TermView>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<WeightedView>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WeightedView {
    weight: i32,
    pod_affinity_term: TermView,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TermView {
    label_selector: Option<LabelSelector>,
    namespaces: Vec<String>,
    namespace_selector: Option<LabelSelector>,
    topology_key: String,
    match_label_keys: Vec<String>,
    mismatch_label_keys: Vec<String>,
}

impl TermsView {
    pub fn resolve(
        self,
        attracts: bool,
        namespace: &str,
        labels: &Labels,
    ) -> impl Iterator<Item = Term> {
        let (hard, sign) = if attracts {
            (TermKind::Required, 1)
        } else {
            (TermKind::Forbidden, -1)
        };
        let required = self.required.into_iter().map(move |term| (hard, term));
        let preferred = self.preferred.into_iter().map(move |weighted| {
            let weight = weighted.weight.saturating_mul(sign);
            (TermKind::Preferred(weight), weighted.pod_affinity_term)
        });
        required
            .chain(preferred)
            .map(|(kind, view)| view.resolve(kind, namespace, labels))
    }
}

impl TermView {
    fn resolve(mut self, kind: TermKind, namespace: &str, labels: &Labels) -> Term {
        if self.namespaces.is_empty() && self.namespace_selector.is_none() {
            self.namespaces.push(namespace.to_owned());
        }

        let mut selector = self.label_selector;
        narrow(&mut selector, &self.match_label_keys, Operator::In, labels);
        narrow(
            &mut selector,
            &self.mismatch_label_keys,
            Operator::NotIn,
            labels,
        );

        let scope = Scope {
            namespaces: self.namespaces,
            namespace_selector: self.namespace_selector,
            selector,
        };
        Term {
            kind,
            scope,
            topology_key: self.topology_key,
        }
    }
}

/// Adds the pod's own values of `keys` to a selector, unless the API server has done so already.
pub(crate) fn narrow(
    selector: &mut Option<LabelSelector>,
    keys: &[String],
    operator: Operator,
    labels: &Labels,
) {
    let Some(selector) = selector else { return };
    for key in keys {
        let merged = selector
            .match_expressions
            .iter()
            .any(|requirement| requirement.key == *key && requirement.operator == operator);
        if !merged && let Some(value) = labels.get(key) {
            let values = vec![value.to_owned()];
            selector.match_expressions.push(Requirement {
                key: key.clone(),
                operator,
                values,
            });
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spread {
    pub max_skew: i32,
    pub topology_key: String,
    pub when_unsatisfiable: String,
    pub label_selector: Option<LabelSelector>,
    pub min_domains: Option<i32>,
    pub node_affinity_policy: Option<String>,
    pub node_taints_policy: Option<String>,
    pub match_label_keys: Vec<String>,
}

impl Spread {
    pub fn is_hard(&self) -> bool {
        self.when_unsatisfiable != "ScheduleAnyway"
    }
}
