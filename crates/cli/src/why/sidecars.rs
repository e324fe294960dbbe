//! Says where a pod's sidecars come from.

use serde::Serialize;
use serde_json::Value;
use windlass_admission::sidecar::{INJECTED, REQUESTED, revisions};
use windlass_api::{json::Lenient, v1alpha1::Inject};
use windlass_preview::State;

#[derive(Serialize)]
pub struct Sidecar {
    pub template: String,
    pub containers: Vec<String>,
    pub reason: String,
}

pub fn explain(state: &State, pod: &Value, is_live: bool) -> Vec<Sidecar> {
    let annotations = &pod["metadata"]["annotations"];
    let mut sidecars = Vec::new();

    for (name, revision) in revisions(annotations[INJECTED].text()) {
        let entry = state.catalog.templates.get(name);
        let template = entry.and_then(|entry| entry.compiled.as_ref().ok());

        let mut requests = annotations[REQUESTED].text().split(',');
        let marks = template.map_or(&[][..], |template| &template.spec.requested_by);
        let mut reason = if requests.any(|request| request.trim() == name) {
            format!("the pod asks for it in its annotation {REQUESTED}")
        } else if template.is_some_and(|template| template.spec.inject == Inject::Always) {
            "the template has inject: Always, and its match covers the pod".to_owned()
        } else if let Some(mark) = marks.iter().find(|mark| mark.is_made_by(pod)) {
            format!("the pod asks for it with its {mark}")
        } else {
            "the template matched when the pod was created".to_owned()
        };

        let mut containers = Vec::new();
        if let Some(template) = template {
            let spec = &template.spec;
            for container in spec.init_containers.iter().chain(&spec.containers) {
                containers.push(container["name"].text().to_owned());
            }
            // A snapshot's templates are redacted, so only a live one has a comparable revision.
            if is_live && template.revision != revision {
                reason += "; it has changed since";
            }
        } else {
            reason += "; it no longer exists";
        }

        sidecars.push(Sidecar {
            template: name.to_owned(),
            containers,
            reason,
        });
    }
    sidecars
}
