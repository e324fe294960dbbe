//! The whole admission chain for a manifest, with no API server.

use serde_json::Value;
use windlass_api::{json::Lenient, pod::defaults, workload::Workload};

use crate::{
    PODS_DENIED, PolicySet, Review, Surroundings, Verdict, create_request, patch, sidecar::REQUESTED,
};

#[derive(Debug)]
pub struct Preview {
    pub verdict: Verdict,
    /// Against the manifest as it was written; for a workload, against its pod.
    pub patch: Vec<Value>,
    /// That object after the patch.
    pub mutated: Value,
    /// The pod as the scheduler would see it, if the object is or makes one.
    pub pod: Option<Value>,
}

impl PolicySet {
    /// Judges `manifest` as a CREATE; a workload, and then its first pod.
    pub fn preview(&self, manifest: &Value, resource: &str, around: &Surroundings<'_>) -> Preview {
        let Some(kind) = Workload::of(manifest) else { return self.create(manifest, resource, around) };
        let mut stored = manifest.clone();
        let template = kind.template_path.split('.').fold(&mut stored, |parent, key| parent.slot(key));
        defaults::template(template.slot("spec"));
        if !["DaemonSet", "Job", "CronJob"].contains(&kind.kind) {
            stored["spec"].fill("replicas", 1);
        }
        let mut verdict = self.create(&stored, resource, around).verdict;
        let pod = self.create(&kind.pod(manifest, manifest["metadata"]["namespace"].text()), "pods", around);
        // Add what only the pod's own admission says: its changes, and CEL rules on pods.
        let said = |rule: &str, policy: &str| {
            verdict.violations.iter().any(|own| *own.rule == *rule && *own.policy == *policy)
        };
        let mut more: Vec<_> =
            pod.verdict.violations.iter().filter(|own| !said(&own.rule, &own.policy)).cloned().collect();
        more.iter_mut().for_each(|violation| violation.soften(&format!("its {PODS_DENIED}")));
        verdict.violations.extend(more);
        verdict.notes.extend(pod.verdict.notes.iter().cloned());
        Preview { verdict, pod: pod.pod.filter(|_| pod.verdict.allowed()), ..pod }
    }

    fn create(&self, manifest: &Value, resource: &str, around: &Surroundings<'_>) -> Preview {
        let request = create_request(manifest, resource);
        let is_pod = Review::new(&request, manifest, &Value::Null).creates("pods");
        let with_defaults = |mut object: Value| {
            if is_pod {
                defaults::pod(object.slot("spec"), around.limit_ranges);
            }
            windlass_api::defaults::fill(&mut object);
            object
        };
        let before = with_defaults(manifest.clone());
        let mut mutation = crate::Mutation::default();
        if !is_pod || self.mutates_new_pods() {
            mutation = self.mutate(&Review::new(&request, &before, &Value::Null), around);
        } else if manifest["metadata"]["annotations"].get(REQUESTED).is_some() {
            mutation
                .verdict
                .notes
                .push(format!("{REQUESTED} has no effect, since there is no SidecarTemplate"));
        }
        let (after, mut verdict) = (mutation.object.unwrap_or_else(|| before.clone()), mutation.verdict);
        let mut mutated = manifest.clone();
        patch::replay(&mut mutated, &before, &after);
        let stored = with_defaults(after);
        if verdict.allowed() {
            let judged = self.validate(&Review::new(&request, &stored, &Value::Null), around, None);
            verdict.violations.extend(judged.violations);
            verdict.annotations = judged.annotations;
        }
        Preview { verdict, patch: patch::diff(manifest, &mutated), mutated, pod: is_pod.then_some(stored) }
    }
}
