//! Puts templates' parts into a pod. A second pass finds them by name and changes nothing.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{json::Lenient, pod::is_windows};

use super::{
    ADDRESS, INJECTED, Parts, SKIPPED, Template, app, choose, fit, listed,
    merge::{IsSameImage, Merger},
    params, revisions, spelling,
};
use crate::{Change, Facts, Verdict, remark::Origin, review::Place};

/// A template, with its parameters filled in for one pod.
struct Rendered<'a> {
    template: &'a Template,
    parts: Parts,
}

pub(crate) fn inject(
    templates: &[Arc<Template>],
    pod: &mut Value,
    place: Place<'_>,
    facts: &Facts<'_>,
    is_same_image: IsSameImage<'_>,
) -> Verdict {
    let mut verdict = Verdict::default();
    let chosen = choose::templates_for(templates, pod, place, &mut verdict.violations);
    let rendered = render_all(chosen, pod, facts, &mut verdict);
    spelling::check_pod(templates, pod, place, &mut verdict);
    if rendered.is_empty() {
        return verdict;
    }

    let warnings = spelling::namespace_warnings(templates, facts.namespace, place);
    verdict.notes.extend(warnings);

    let annotation = pod["metadata"]["annotations"][INJECTED].text().to_owned();
    let mut record = revisions(&annotation);
    let sidecars: Vec<&Value> = rendered
        .iter()
        .flat_map(|Rendered { parts, .. }| parts.containers.iter().chain(&parts.init_containers))
        .map(|container| &container["name"])
        .collect();

    let mut merger = Merger::new(pod.slot("spec"), is_same_image);
    for Rendered { template, parts } in &rendered {
        let recorded = record.get(&*template.name).copied();
        let added = merger.add(template, parts, recorded);
        app::change(merger.spec, template, parts, &sidecars);

        let has_no_containers = parts.containers.is_empty() && parts.init_containers.is_empty();
        if !added.is_empty() || has_no_containers {
            record.insert(&template.name, &template.revision);
        }
        for name in added {
            let refusals = fit::settle(template, merger.spec, name.text(), facts);
            verdict.violations.extend(refusals);
            verdict.changes.push(container_added(template, name));
        }
    }

    if !record.is_empty() {
        let entries: Vec<String> = record
            .iter()
            .map(|(name, revision)| format!("{name}={revision}"))
            .collect();
        *pod.slot("metadata").slot("annotations").slot(INJECTED) = entries.join(",").into();
    }
    verdict
}

/// Renders the templates that can be given to `pod`. The others are explained in `verdict`.
fn render_all<'a>(
    templates: Vec<&'a Template>,
    pod: &Value,
    facts: &Facts<'_>,
    verdict: &mut Verdict,
) -> Vec<Rendered<'a>> {
    let mut rendered = Vec::new();
    for template in templates {
        let name = &*template.name;
        if is_windows(&pod["spec"]) {
            let note = format!("the sidecar {name:?} is not injected into a Windows pod");
            verdict.notes.push(note);
            continue;
        }
        if listed(pod, SKIPPED).any(|skipped| skipped == name) {
            verdict.notes.push(format!(
                "the sidecar {name:?} is injected, since it does not set allowOptOut"
            ));
        }

        match params::render(template, pod, facts.namespace) {
            Ok(parts) => rendered.push(Rendered { template, parts }),
            Err(refusal) => verdict.violations.push(*refusal),
        }
    }
    rendered
}

fn container_added(template: &Template, name: &Value) -> Change {
    let what = format!("given the container {name}");
    Origin::enforcing(&template.name).change(ADDRESS, "spec".into(), what)
}
