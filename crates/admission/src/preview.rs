//! The whole admission chain for a manifest, with no API server.

use serde_json::Value;
use windlass_api::{json::Lenient, pod::whole, stored, workload::Workload};

use crate::{
    Excuse, Facts, Mutated, PolicySet, Review, Verdict, create_request, mutate::controller_of,
    patch, sidecar::REQUESTED, soften::soften_all,
};

#[derive(Debug)]
pub struct Preview {
    pub verdict: Verdict,
    /// The patch applies to the manifest as it was written, or to a workload's pod.
    pub patch: Vec<Value>,
    /// The manifest, or the pod, after the patch.
    pub mutated: Value,
    /// The pod as the scheduler would see it, if the object is or makes one.
    pub pod: Option<Value>,
    /// If a mutation changes a workload itself, its pod is made from the result.
    pub workload: Option<MutatedWorkload>,
}

#[derive(Debug)]
pub struct MutatedWorkload {
    /// The patch applies to the manifest as it was written.
    pub patch: Vec<Value>,
    pub mutated: Value,
}

impl Preview {
    /// Changes a manifest as admission has changed its fuller form, from `before` to `after`.
    pub fn replay(manifest: &Value, before: &Value, after: &Value) -> Value {
        let mut mutated = manifest.clone();
        patch::replay(&mut mutated, before, after);
        mutated
    }
}

impl PolicySet {
    /// Judges `manifest` as a CREATE. After a workload, it judges the workload's first pod.
    pub fn preview(&self, manifest: &Value, resource: &str, facts: &Facts<'_>) -> Preview {
        let Some(kind) = Workload::of(manifest) else {
            return self.create(manifest, resource, facts);
        };
        let workload = self.create(manifest, resource, facts);
        let mut verdict = workload.verdict;

        let preview = self.preview_pod(kind, &workload.mutated, facts);
        add_pod_verdict(&mut verdict, preview.verdict);
        let workload = (!workload.patch.is_empty()).then_some(MutatedWorkload {
            patch: workload.patch,
            mutated: workload.mutated,
        });
        Preview {
            verdict,
            workload,
            ..preview
        }
    }

    /// Judges the first pod of a workload that has been admitted as it is.
    pub fn preview_pod(&self, kind: &Workload, workload: &Value, facts: &Facts<'_>) -> Preview {
        let controller = controller_of(kind);
        let facts = Facts {
            caller: Some(&controller),
            ..*facts
        };

        let pod = kind.pod(workload, workload["metadata"]["namespace"].text());
        let mut preview = self.admit(&pod, "pods", &facts, |pod| kind.complete(pod, workload));
        if !preview.verdict.allowed() {
            preview.pod = None;
        }
        preview
    }

    /// Whether any mutation could ask for a schema.
    pub fn reads_schemas(&self) -> bool {
        self.has_mutations
    }

    /// Judges `object` as an UPDATE of `stored`.
    pub fn preview_update(
        &self,
        object: &Value,
        stored: &Value,
        resource: &str,
        facts: &Facts<'_>,
    ) -> Mutated {
        let mut request = request_by_caller(object, resource, facts);
        request["operation"] = "UPDATE".into();
        request["options"]["kind"] = "UpdateOptions".into();

        let mut mutated = self.mutate(&Review::new(&request, object, stored), facts);
        if mutated.verdict.allowed() {
            let review = Review::new(&request, mutated.object.as_ref().unwrap_or(object), stored);
            mutated.verdict.absorb(self.validate(&review, facts, None));
        }
        mutated
    }

    /// Judges a DELETE of `stored`.
    pub fn preview_delete(&self, stored: &Value, resource: &str, facts: &Facts<'_>) -> Verdict {
        let mut request = request_by_caller(stored, resource, facts);
        request["operation"] = "DELETE".into();
        request["options"]["kind"] = "DeleteOptions".into();
        self.validate(&Review::new(&request, &Value::Null, stored), facts, None)
    }

    fn create(&self, manifest: &Value, resource: &str, facts: &Facts<'_>) -> Preview {
        self.admit(manifest, resource, facts, |_| {})
    }

    /// `complete` adds what the object's maker would, which is no part of the patch.
    fn admit(
        &self,
        manifest: &Value,
        resource: &str,
        facts: &Facts<'_>,
        complete: impl Fn(&mut Value),
    ) -> Preview {
        let mut request = request_by_caller(manifest, resource, facts);
        let is_pod = Review::new(&request, manifest, &Value::Null).creates("pods");
        let with_defaults = |mut object: Value| {
            if is_pod {
                facts.fill_pod_defaults(&mut object);
            }
            if facts.has_api_defaults {
                windlass_api::defaults::fill(&mut object);
            }
            object
        };

        let mut before = with_defaults(manifest.clone());
        complete(&mut before);
        let mut mutation = Mutated::default();
        if !is_pod || self.mutates_new_pods() {
            mutation = self.mutate_draft(&request, &before, facts);
        } else if manifest["metadata"]["annotations"].get(REQUESTED).is_some() {
            mutation.verdict.notes.push(format!(
                "{REQUESTED} has no effect, since there is no SidecarTemplate"
            ));
        }
        let after = mutation.object.unwrap_or_else(|| before.clone());
        let mut verdict = mutation.verdict;

        let mutated = Preview::replay(manifest, &before, &after);

        let mut admitted = with_defaults(after);
        if is_pod {
            whole::fill_resources(admitted.slot("spec"), facts.version);
        }

        if verdict.allowed() {
            let mut sent = admitted.clone();
            stored::fill(&mut sent, facts.now);
            request["name"] = sent["metadata"]["name"].clone();

            let judged = self.validate(&Review::new(&request, &sent, &Value::Null), facts, None);
            verdict.absorb(judged);
        }

        Preview {
            verdict,
            patch: patch::diff(manifest, &mutated),
            mutated,
            pod: is_pod.then_some(admitted),
            workload: None,
        }
    }
}

fn request_by_caller(object: &Value, resource: &str, facts: &Facts<'_>) -> Value {
    let mut request = create_request(object, resource);
    if let Some(caller) = facts.caller {
        request["userInfo"] = caller.clone();
    }
    request
}

/// Adds to a workload's verdict what only the admission of its pod shows: the pod's changes, and
/// the rules that read the caller.
fn add_pod_verdict(workload: &mut Verdict, mut pod: Verdict) {
    pod.violations.retain(|violation| {
        !workload
            .violations
            .iter()
            .any(|reported| reported.is_of_same_part(violation))
    });
    soften_all(&mut pod.violations, Excuse::PodsDenied);

    workload.violations.extend(pod.violations);
    workload.changes.extend(pod.changes);
    // A pod is only warned of some things for which its workload is denied.
    for note in pod.notes {
        if workload
            .violations
            .iter()
            .all(|violation| violation.message != note)
        {
            workload.notes.push(note);
        }
    }
    workload.needs.extend(pod.needs);
}
