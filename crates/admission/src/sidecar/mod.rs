//! SidecarTemplates: which a pod gets, with which parameters, and the record of it.

mod app;
mod choose;
mod fit;
mod inject;
mod merge;
mod params;
mod spelling;

use std::{collections::BTreeMap, sync::Arc};

use regex::Regex;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, typed},
    field_path::FieldPath,
    json::Lenient,
    v1alpha1::SidecarTemplateSpec,
};

pub(crate) use inject::inject;
pub(crate) use params::Parts;
pub(crate) use spelling::unknown_params;

use crate::{Cause, Violation, remark::Origin};

/// Changes and refusals name this in place of a part of a policy.
const ADDRESS: &str = "sidecars";

/// This annotation lists the templates that a pod asks for, separated by commas.
pub const REQUESTED: &str = "windlass.dev/sidecars";
/// This annotation lists the templates that a pod opts out of.
const SKIPPED: &str = "windlass.dev/skip-sidecars";
/// This annotation lists `template=revision` for each injected template, separated by commas.
pub const INJECTED: &str = "windlass.dev/injected";
/// The annotation that sets a parameter is this, the template's name, a dot and the parameter's.
const PARAM_PREFIX: &str = "params.windlass.dev/";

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
    /// There is one entry for each of the spec's params.
    patterns: Vec<Option<Regex>>,
}

impl Template {
    pub fn compile(object: &Value) -> Result<Self, FieldError> {
        let spec: SidecarTemplateSpec =
            typed(&object["spec"]).map_err(|error| error.under("spec"))?;
        check_containers(&spec)?;
        check_requests(&spec)?;
        let patterns = params::check(&spec)?;

        Ok(Self {
            name: object["metadata"]["name"].text().into(),
            revision: spec.revision(),
            spec,
            patterns,
        })
    }

    /// Checks a template that is being applied. A stored one is spared the check of its spelling,
    /// since a template that does not compile is not injected.
    pub(crate) fn check_new(object: &Value) -> Result<(), FieldError> {
        let template = Self::compile(object)?;
        spelling::check_references(&object["spec"], &template.spec.params)
            .map_err(|error| error.under("spec"))
    }

    fn refusal(&self, cause: Cause, field: FieldPath, message: String) -> Violation {
        Origin::enforcing(&self.name).violation(cause, ADDRESS, field, message)
    }
}

/// The template names in one of a pod's annotations.
fn listed<'a>(pod: &'a Value, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    pod["metadata"]["annotations"][annotation]
        .text()
        .split(',')
        .map(str::trim)
}

fn check_containers(spec: &SidecarTemplateSpec) -> Result<(), FieldError> {
    let mut names = Vec::new();
    for (list, containers) in [
        ("initContainers", &spec.init_containers),
        ("containers", &spec.containers),
    ] {
        for (index, container) in containers.iter().enumerate() {
            let field = |key: &str| format!("spec.{list}[{index}].{key}");

            for key in ["name", "image"] {
                if container[key].text().is_empty() {
                    let fix = "is missing; every container needs a name and an image";
                    return Err(FieldError::new(field(key), fix));
                }
            }

            let name = &container["name"];
            if names.contains(&name) {
                let fix = "is used twice; rename one container";
                return Err(FieldError::new(field("name"), fix));
            }
            names.push(name);
        }
    }
    Ok(())
}

fn check_requests(spec: &SidecarTemplateSpec) -> Result<(), FieldError> {
    for (index, request) in spec.requested_by.iter().enumerate() {
        if request.annotation.is_some() == request.label.is_some() {
            let fix = "give either annotation or label; for both, write two entries";
            return Err(FieldError::new(format!("spec.requestedBy[{index}]"), fix));
        }
    }
    Ok(())
}
