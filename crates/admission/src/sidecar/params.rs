//! `$(params.<name>)` in a template's strings.

use regex::Regex;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest},
    field_path::FieldPath,
    v1alpha1::{Param, SidecarTemplateSpec},
};

use super::{PARAM_PREFIX, Template};
use crate::{Cause, Violation};

const OPENING: &str = "$(params.";
/// The kubelet expands `$(NAME)` in the values of these keys.
const EXPANDED_KEYS: [&str; 4] = ["command", "args", "value", "subPathExpr"];
const MAX_VALUE_BYTES: usize = 4096;

/// What a template adds to a pod.
#[derive(Clone, Debug)]
pub(crate) struct Parts {
    pub init_containers: Vec<Value>,
    pub containers: Vec<Value>,
    pub volumes: Vec<Value>,
    pub image_pull_secrets: Vec<Value>,
    pub env: Vec<Value>,
    pub volume_mounts: Vec<Value>,
}

impl Parts {
    /// The template's parts with each reference replaced by `value(name)`.
    pub fn of(spec: &SidecarTemplateSpec, value: &mut dyn FnMut(&str) -> String) -> Self {
        let mut render = |items: &[Value]| {
            let mut items = items.to_vec();
            for item in &mut items {
                substitute(item, false, value);
            }
            items
        };

        Self {
            init_containers: render(&spec.init_containers),
            containers: render(&spec.containers),
            volumes: render(&spec.volumes),
            image_pull_secrets: render(&spec.image_pull_secrets),
            env: render(&spec.app.env),
            volume_mounts: render(&spec.app.volume_mounts),
        }
    }
}

/// Replaces the references in every string below `node`.
fn substitute(node: &mut Value, kubelet_expands: bool, value: &mut dyn FnMut(&str) -> String) {
    match node {
        Value::String(text) if text.contains(OPENING) => {
            *text = substitute_text(text, kubelet_expands, value);
        }
        Value::Array(items) => {
            for item in items {
                substitute(item, kubelet_expands, value);
            }
        }
        Value::Object(map) => {
            for (key, child) in map {
                substitute(child, EXPANDED_KEYS.contains(&key.as_str()), value);
            }
        }
        _ => {}
    }
}

/// This makes one pass, so a value cannot bring in another reference. Where the kubelet would
/// expand `$(NAME)`, a value's dollars are escaped, so that it stays text.
fn substitute_text(
    text: &str,
    kubelet_expands: bool,
    value: &mut dyn FnMut(&str) -> String,
) -> String {
    let mut done = String::new();
    let mut rest = text;

    while let Some((before, opened)) = rest.split_once(OPENING)
        && let Some((name, after)) = opened.split_once(')')
    {
        let mut replacement = value(name);
        if kubelet_expands {
            replacement = replacement.replace('$', "$$");
        }

        done.push_str(before);
        done.push_str(&replacement);
        rest = after;
    }
    done + rest
}

/// Checks references and defaults, and compiles each param's pattern.
pub(super) fn check(spec: &SidecarTemplateSpec) -> Result<Vec<Option<Regex>>, FieldError> {
    check_references(spec)?;

    let mut patterns = Vec::new();
    for (index, param) in spec.params.iter().enumerate() {
        patterns.push(compile_pattern(param, index)?);
    }
    Ok(patterns)
}

fn check_references(spec: &SidecarTemplateSpec) -> Result<(), FieldError> {
    let mut used = Vec::new();
    Parts::of(spec, &mut |name| {
        used.push(name.to_owned());
        String::new()
    });

    let declared = || spec.params.iter().map(|param| param.name.as_str());
    for name in &used {
        if !declared().any(|declared| declared == name) {
            let advice = suggest(name, declared());
            let message =
                format!("$(params.{name}) is used and not declared; declare it, or {advice}");
            return Err(FieldError::new("spec.params", message));
        }
    }
    Ok(())
}

fn compile_pattern(param: &Param, index: usize) -> Result<Option<Regex>, FieldError> {
    let Some(source) = &param.pattern else {
        return Ok(None);
    };

    // It is compiled alone first, so that it cannot close our group and escape the anchors.
    let anchored = windlass_expr::pattern::compile(source)
        .and_then(|_| windlass_expr::pattern::compile(&format!("^(?:{source})$")))
        .map_err(|error| FieldError::new(format!("spec.params[{index}].pattern"), error))?;

    if let Some(default) = &param.default
        && !anchored.is_match(default)
    {
        return Err(FieldError::new(
            format!("spec.params[{index}].default"),
            format!("does not match {source:?}; change one of them"),
        ));
    }
    Ok(Some(anchored))
}

/// The template's parts for one pod.
pub(super) fn render(
    template: &Template,
    pod: &Value,
    namespace: &Value,
) -> Result<Parts, Box<Violation>> {
    let params = &template.spec.params;
    let mut values = Vec::new();

    for (param, pattern) in params.iter().zip(&template.patterns) {
        let key = format!("{PARAM_PREFIX}{}.{}", template.name, param.name);
        match resolve(param, pattern.as_ref(), &key, pod, namespace) {
            Ok(value) => values.push(value),
            Err(problem) => {
                let field = FieldPath::from("metadata.annotations").key(&key);
                return Err(Box::new(template.refusal(
                    Cause::SidecarRequest,
                    field,
                    problem,
                )));
            }
        }
    }

    Ok(Parts::of(&template.spec, &mut |name| {
        let index = params.iter().position(|param| param.name == name);
        index.map_or("", |index| values[index]).to_owned()
    }))
}

/// A parameter's value comes from the annotation `key` of the pod or else of its namespace, and
/// failing both from the template. The error says what is wrong with it, and the fix.
fn resolve<'a>(
    param: &'a Param,
    pattern: Option<&Regex>,
    key: &str,
    pod: &'a Value,
    namespace: &'a Value,
) -> Result<&'a str, String> {
    let annotation = |object: &'a Value| object["metadata"]["annotations"][key].as_str();
    let (holder, value) = if let Some(value) = annotation(pod) {
        ("pod", value)
    } else if let Some(value) = annotation(namespace) {
        ("namespace", value)
    } else if let Some(value) = param.default.as_deref() {
        ("template", value)
    } else {
        let problem =
            "is missing, and the parameter has no default; set it on the pod or its namespace";
        return Err(problem.to_owned());
    };

    if value.len() > MAX_VALUE_BYTES {
        return Err(format!(
            "the {holder}'s value is longer than {MAX_VALUE_BYTES} bytes; shorten it"
        ));
    }
    if pattern.is_some_and(|pattern| !pattern.is_match(value)) {
        let source = param.pattern.as_deref().unwrap_or_default();
        return Err(format!(
            "the {holder}'s value {value:?} is not allowed; give one that matches {source:?}"
        ));
    }
    Ok(value)
}
