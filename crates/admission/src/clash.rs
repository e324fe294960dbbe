//! Finds a sidecar that a policy denies, whatever pod it is added to.

use std::sync::Arc;

use serde_json::{Value, json};
use windlass_api::{json::Lenient, pod::defaults, stored};

use crate::{
    Facts, PolicySet, Review, Template, Violation, create_request, review::Place,
    sidecar::REQUESTED,
};

/// What tells namespaces apart for one template: the names of the policies, rules and exceptions
/// that apply there. It includes the namespace's name if a rule or a LimitRange depends on it.
#[derive(PartialEq, Eq, Hash)]
pub struct Regime(Vec<Arc<str>>);

/// A pod with no container, which sets all that a tenant could set for the sidecar's sake.
fn bare_pod(template: &Template, namespace: &str) -> Value {
    let labels = &template.spec.r#match.object_selector.match_labels;
    let security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "probe", "namespace": namespace, "labels": labels},
        "spec": {"containers": [], "securityContext": security},
    })
}

impl PolicySet {
    /// Namespaces with the same regime have the same clash. Returns `None` if the template is not
    /// for this namespace.
    pub fn regime(&self, template: &Template, facts: &Facts<'_>) -> Option<Regime> {
        let place = Place::of(facts.namespace);
        if !place.within(&template.spec.r#match) {
            return None;
        }

        let pod = bare_pod(template, place.name);
        let request = create_request(&pod, "pods");
        let review = Review::new(&request, &pod, &Value::Null);
        let mut regime = Vec::new();
        let mut depends_on_namespace = !facts.limit_ranges.is_empty();

        for policy in self.covering(place) {
            let Some(applied) = self.select(policy, place, &pod, facts) else {
                continue;
            };

            regime.push(policy.name.clone());
            regime.extend(
                applied
                    .waivers()
                    .iter()
                    .map(|exception| exception.name.clone()),
            );
            for head in policy.heads() {
                if head.constraints.matches(&review, place) {
                    regime.push(head.address.clone());
                    depends_on_namespace |= head.reads.namespace;
                }
            }
        }

        if depends_on_namespace {
            regime.push(place.name.into());
        }
        Some(Regime(regime))
    }

    /// The first denial that the template alone brings on a pod of this namespace.
    pub fn clash(&self, template: &Arc<Template>, facts: &Facts<'_>) -> Option<Violation> {
        let place = Place::of(facts.namespace);
        let mut pod = bare_pod(template, place.name);
        let without = self.narrowed(place, None).denials(&pod, facts);

        pod["metadata"]["annotations"] = json!({REQUESTED: *template.name});
        let with = self
            .narrowed(place, Some(Arc::clone(template)))
            .denials(&pod, facts);

        with.into_iter().find(|denial| {
            without
                .iter()
                .all(|known| known.identity() != denial.identity())
        })
    }

    fn denials(&self, pod: &Value, facts: &Facts<'_>) -> Vec<Violation> {
        let request = create_request(pod, "pods");
        let mutation = self.mutate(&Review::new(&request, pod, &Value::Null), facts);

        let mut pod = mutation.object.unwrap_or_default();
        defaults::admitted(pod.slot("spec"), facts.limit_ranges, facts.version);
        stored::fill(&mut pod, facts.now);

        let review = Review::new(&request, &pod, &Value::Null);
        let mut violations = self.validate(&review, facts, None).violations;
        violations.retain(Violation::denies);
        violations
    }
}
