//! The whole admission chain for a manifest, with no API server.

use serde_json::{Value, json};
use windlass_api::{
    json::Lenient,
    pod::{defaults, whole},
    stored,
    workload::Workload,
};

use crate::{
    PODS_DENIED, PolicySet, Review, Surroundings, Verdict, create_request, patch,
    sidecar::REQUESTED,
};

const CONTROLLER_GROUPS: [&str; 3] = [
    "system:serviceaccounts",
    "system:serviceaccounts:kube-system",
    "system:authenticated",
];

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
        let Some(kind) = Workload::of(manifest) else {
            return self.create(manifest, resource, around);
        };
        let mut verdict = self.create(manifest, resource, around).verdict;
        let controller =
            json!({"username": kind.controller_account(), "groups": CONTROLLER_GROUPS});
        let around = Surroundings {
            caller: Some(&controller),
            ..*around
        };
        let pod = kind.pod(manifest, manifest["metadata"]["namespace"].text());
        let pod = self.admit(&pod, "pods", &around, |pod| kind.complete(pod, manifest));
        // Add what only the pod's own admission says: its changes, and rules that read the caller.
        let said = |rule: &str, policy: &str| {
            verdict
                .violations
                .iter()
                .any(|own| *own.rule == *rule && *own.policy == *policy)
        };
        let mut more: Vec<_> = pod
            .verdict
            .violations
            .iter()
            .filter(|own| !said(&own.rule, &own.policy))
            .cloned()
            .collect();
        more.iter_mut()
            .for_each(|violation| violation.soften(&format!("its {PODS_DENIED}")));
        verdict.violations.extend(more);
        verdict.notes.extend(pod.verdict.notes.iter().cloned());
        Preview {
            verdict,
            pod: pod.pod.filter(|_| pod.verdict.allowed()),
            ..pod
        }
    }

    /// Judges `object` as an UPDATE of `stored`.
    pub fn preview_update(
        &self,
        object: &Value,
        stored: &Value,
        resource: &str,
        around: &Surroundings<'_>,
    ) -> Verdict {
        let mut request = create_request(object, resource);
        request["operation"] = "UPDATE".into();
        request["options"]["kind"] = "UpdateOptions".into();
        if let Some(caller) = around.caller {
            request["userInfo"] = caller.clone();
        }

        let mutated = self
            .mutate(&Review::new(&request, object, stored), around)
            .object;
        self.validate(
            &Review::new(&request, mutated.as_ref().unwrap_or(object), stored),
            around,
            None,
        )
    }

    fn create(&self, manifest: &Value, resource: &str, around: &Surroundings<'_>) -> Preview {
        self.admit(manifest, resource, around, |_| {})
    }

    /// `complete` adds what the object's maker would, which is no part of the patch.
    fn admit(
        &self,
        manifest: &Value,
        resource: &str,
        around: &Surroundings<'_>,
        complete: impl Fn(&mut Value),
    ) -> Preview {
        let mut request = create_request(manifest, resource);
        if let Some(caller) = around.caller {
            request["userInfo"] = caller.clone();
        }
        let is_pod = Review::new(&request, manifest, &Value::Null).creates("pods");
        let with_defaults = |mut object: Value| {
            if is_pod {
                defaults::pod(
                    object.slot("spec"),
                    around.limit_ranges,
                    around.platform.version,
                );
            }
            windlass_api::defaults::fill(&mut object);
            object
        };
        let mut before = with_defaults(manifest.clone());
        complete(&mut before);
        let mut mutation = crate::Mutation::default();
        if !is_pod || self.mutates_new_pods() {
            mutation = self.mutate(&Review::new(&request, &before, &Value::Null), around);
        } else if manifest["metadata"]["annotations"].get(REQUESTED).is_some() {
            mutation.verdict.notes.push(format!(
                "{REQUESTED} has no effect, since there is no SidecarTemplate"
            ));
        }
        let (after, mut verdict) = (
            mutation.object.unwrap_or_else(|| before.clone()),
            mutation.verdict,
        );
        let mut mutated = manifest.clone();
        patch::replay(&mut mutated, &before, &after);
        let mut admitted = with_defaults(after);
        if is_pod {
            whole::fill_resources(admitted.slot("spec"), around.platform.version);
        }
        if verdict.allowed() {
            let mut sent = admitted.clone();
            stored::fill(&mut sent, around.now);
            request["name"] = sent["metadata"]["name"].clone();
            let judged = self.validate(&Review::new(&request, &sent, &Value::Null), around, None);
            verdict.violations.extend(judged.violations);
            verdict.notes.extend(judged.notes);
            verdict.annotations = judged.annotations;
        }
        Preview {
            verdict,
            patch: patch::diff(manifest, &mutated),
            mutated,
            pod: is_pod.then_some(admitted),
        }
    }
}
