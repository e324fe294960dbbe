//! SidecarTemplates: which a pod gets, with which parameters, and the record of it.

mod clash;
mod fit;
mod inject;
mod params;

use std::{collections::BTreeMap, sync::Arc};

use regex::Regex;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest, typed},
    json::Lenient,
    v1alpha1::{Inject, SidecarTemplateSpec},
};

pub(crate) use inject::inject;
pub(crate) use params::Parts;

use crate::{
    Violation,
    review::{Place, labels},
};

/// On a pod: the templates that it asks for, separated by commas.
pub const REQUESTED: &str = "windlass.dev/sidecars";
const SKIPPED: &str = "windlass.dev/skip-sidecars";
/// On an injected pod: `template=revision`, for each template, separated by commas.
pub const INJECTED: &str = "windlass.dev/injected";

/// The templates and revisions in the value of [`INJECTED`].
pub fn revisions(record: &str) -> BTreeMap<&str, &str> {
    record
        .split(',')
        .filter_map(|entry| entry.split_once('='))
        .collect()
}

#[derive(Debug)]
pub struct Template {
    pub name: Arc<str>,
    pub spec: SidecarTemplateSpec,
    pub revision: String,
    /// One for each of the spec's params.
    patterns: Vec<Option<Regex>>,
}

impl Template {
    pub fn compile(object: &Value) -> Result<Self, FieldError> {
        let spec: SidecarTemplateSpec =
            typed(&object["spec"]).map_err(|error| error.under("spec"))?;
        let mut names = Vec::new();
        for (list, containers) in [
            ("initContainers", &spec.init_containers),
            ("containers", &spec.containers),
        ] {
            for (index, container) in containers.iter().enumerate() {
                let field = |key: &str| format!("spec.{list}[{index}].{key}");
                if let Some(key) = ["name", "image"]
                    .into_iter()
                    .find(|key| container[key].text().is_empty())
                {
                    return Err(FieldError::new(
                        field(key),
                        "is missing; every container needs a name and an image",
                    ));
                }
                if names.contains(&&container["name"]) {
                    return Err(FieldError::new(
                        field("name"),
                        "is used twice; rename one container",
                    ));
                }
                names.push(&container["name"]);
            }
        }
        let patterns = params::check(&spec)?;
        Ok(Self {
            name: object["metadata"]["name"].text().into(),
            revision: spec.revision(),
            spec,
            patterns,
        })
    }

    fn refusal(&self, field: impl Into<String>, message: String) -> Violation {
        Violation::new(&self.name, "sidecars", field, message)
    }
}

/// The templates that `pod` gets, in order. A wish that cannot be met goes to `refusals`.
fn chosen<'a>(
    templates: &'a [Arc<Template>],
    pod: &Value,
    place: Place<'_>,
    refusals: &mut Vec<Violation>,
) -> Vec<&'a Template> {
    let listed = |key: &str| -> Vec<&str> {
        pod["metadata"]["annotations"][key]
            .text()
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .collect()
    };
    let (requested, skipped) = (listed(REQUESTED), listed(SKIPPED));
    let field = || format!("metadata.annotations[{REQUESTED:?}]");
    // One is enough to deny, and advice for thousands of names would be slow.
    for name in requested
        .iter()
        .filter(|name| templates.iter().all(|template| *template.name != ***name))
        .take(10)
    {
        let advice = suggest(name, templates.iter().map(|template| &*template.name));
        let message =
            format!("the SidecarTemplate {name:?} does not exist or is not Ready; {advice}");
        refusals.push(Violation::new(
            &"SidecarTemplate".into(),
            "sidecars",
            field(),
            message,
        ));
    }
    let mut gets = |template: &&Template| {
        let (spec, name) = (&template.spec, &*template.name);
        let asked = requested.contains(&name);
        let matches =
            || place.within(&spec.r#match) && spec.r#match.object_selector.matches(labels(pod));
        if asked && !matches() {
            let message = format!(
                "the SidecarTemplate {name:?} does not match this pod or its namespace; remove it here, or widen its spec.match"
            );
            refusals.push(template.refusal(field(), message));
        }
        let opted_out =
            skipped.contains(&name) && (spec.allow_opt_out || spec.inject == Inject::OnRequest);
        (asked || spec.inject == Inject::Always) && !opted_out && matches()
    };
    templates
        .iter()
        .map(Arc::as_ref)
        .filter(|template| gets(template))
        .collect()
}
