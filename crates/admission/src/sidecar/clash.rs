//! Finds a sidecar that a policy denies, whatever pod it is added to.

use std::sync::Arc;

use serde_json::{Value, json};
use windlass_api::{json::Lenient, stored};

use super::{REQUESTED, Template};
use crate::{
    PolicySet, Review, Surroundings, Violation, create_request,
    review::{Place, labels},
};

/// What tells namespaces apart, for one template: the policies, rules and exceptions that apply there, and its own name where more of it matters.
pub type Regime = Vec<Arc<str>>;

/// With no container of its own, and all that a tenant could do for the sidecar at the level of the pod.
fn bare_pod(template: &Template, namespace: &str) -> Value {
    let metadata = json!({"name": "probe", "namespace": namespace, "labels": template.spec.r#match.object_selector.match_labels});
    let security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [], "securityContext": security}})
}

impl PolicySet {
    /// `None` if the template is not for this namespace. Namespaces of one regime have the same clash.
    pub fn regime(&self, template: &Template, around: &Surroundings<'_>) -> Option<Regime> {
        let place = Place {
            name: around.namespace["metadata"]["name"].text(),
            labels: labels(around.namespace),
        };
        if !place.within(&template.spec.r#match) {
            return None;
        }

        let pod = bare_pod(template, place.name);
        let request = create_request(&pod, "pods");
        let review = Review::new(&request, &pod, &Value::Null);
        let mut regime = Regime::new();
        let mut is_unique = !around.limit_ranges.is_empty();

        for applied in self
            .covering(place)
            .into_iter()
            .filter_map(|policy| self.select(policy, place, &pod, around))
        {
            regime.push(applied.policy.name.clone());
            regime.extend(
                applied
                    .waivers
                    .0
                    .iter()
                    .map(|exception| exception.name.clone()),
            );
            for rule in applied
                .policy
                .rules
                .iter()
                .filter(|rule| rule.constraints.matches(&review, place))
            {
                regime.push(rule.address.clone());
                is_unique |= rule.reads.namespace;
            }
        }
        regime.extend(is_unique.then(|| place.name.into()));
        Some(regime)
    }

    /// The first denial that the template alone brings on a pod of this namespace.
    pub fn clash(&self, template: &Arc<Template>, around: &Surroundings<'_>) -> Option<Violation> {
        let mut pod = bare_pod(template, around.namespace["metadata"]["name"].text());
        let place = Place {
            name: around.namespace["metadata"]["name"].text(),
            labels: labels(around.namespace),
        };
        let without = self.narrowed(place, None).denials(&pod, around);

        pod["metadata"]["annotations"] = json!({REQUESTED: *template.name});
        let with = self
            .narrowed(place, Some(Arc::clone(template)))
            .denials(&pod, around);
        with.into_iter().find(|denial| {
            without
                .iter()
                .all(|known| known.identity() != denial.identity())
        })
    }

    fn denials(&self, pod: &Value, around: &Surroundings<'_>) -> Vec<Violation> {
        let request = create_request(pod, "pods");
        let mut pod = self
            .mutate(&Review::new(&request, pod, &Value::Null), around)
            .object
            .unwrap_or_default();
        windlass_api::pod::defaults::admitted(
            pod.slot("spec"),
            around.limit_ranges,
            around.platform.version,
        );
        stored::fill(&mut pod, around.now);

        let mut violations = self
            .validate(&Review::new(&request, &pod, &Value::Null), around, None)
            .violations;
        violations.retain(Violation::denies);
        violations
    }
}
