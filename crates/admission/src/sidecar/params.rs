//! `$(params.<name>)` in a template's strings.

use regex::Regex;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest},
    v1alpha1::SidecarTemplateSpec,
};

use super::Template;
use crate::Violation;

const OPENING: &str = "$(params.";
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
            items
                .iter_mut()
                .for_each(|item| substitute(item, false, value));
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

/// One pass, so a value cannot bring in another reference. Where the kubelet would expand
/// `$(NAME)`, a value's dollars are escaped, so that it stays text.
fn substitute(node: &mut Value, expanded: bool, value: &mut dyn FnMut(&str) -> String) {
    match node {
        Value::String(text) if text.contains(OPENING) => {
            let (mut done, mut rest) = (String::new(), text.as_str());
            while let Some((before, (name, after))) = rest
                .split_once(OPENING)
                .and_then(|(before, open)| Some((before, open.split_once(')')?)))
            {
                let found = value(name);
                done.extend([
                    before,
                    &if expanded {
                        found.replace('$', "$$")
                    } else {
                        found
                    },
                ]);
                rest = after;
            }
            *text = done + rest;
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| substitute(item, expanded, value)),
        Value::Object(map) => {
            for (key, child) in map {
                substitute(
                    child,
                    ["command", "args", "value", "subPathExpr"].contains(&key.as_str()),
                    value,
                );
            }
        }
        _ => {}
    }
}

/// Checks references and defaults, and compiles each param's pattern.
pub(super) fn check(spec: &SidecarTemplateSpec) -> Result<Vec<Option<Regex>>, FieldError> {
    let declared = || spec.params.iter().map(|param| param.name.as_str());
    let mut unknown = None;
    Parts::of(spec, &mut |name| {
        unknown = unknown
            .take()
            .or_else(|| declared().all(|own| own != name).then(|| name.to_owned()));
        String::new()
    });
    if let Some(name) = unknown {
        let message = format!(
            "$(params.{name}) is used and not declared; declare it, or {}",
            suggest(&name, declared())
        );
        return Err(FieldError::new("spec.params", message));
    }
    let patterns = spec.params.iter().enumerate().map(|(index, param)| {
        let Some(source) = &param.pattern else {
            return Ok(None);
        };
        // Compiled alone first, so that it cannot close our group and escape the anchors.
        let whole = windlass_expr::pattern::compile(source)
            .and_then(|_| windlass_expr::pattern::compile(&format!("^(?:{source})$")));
        let whole = whole
            .map_err(|error| FieldError::new(format!("spec.params[{index}].pattern"), error))?;
        if param
            .default
            .as_ref()
            .is_some_and(|default| !whole.is_match(default))
        {
            return Err(FieldError::new(
                format!("spec.params[{index}].default"),
                format!("does not match {source:?}; change one of them"),
            ));
        }
        Ok(Some(whole))
    });
    patterns.collect()
}

/// The template's parts for one pod.
pub(super) fn render(
    template: &Template,
    pod: &Value,
    namespace: &Value,
) -> Result<Parts, Box<Violation>> {
    let mut values = Vec::new();
    for (param, pattern) in template.spec.params.iter().zip(&template.patterns) {
        let key = format!("params.windlass.dev/{}.{}", template.name, param.name);
        let given = [("pod", pod), ("namespace", namespace)]
            .into_iter()
            .find_map(|(holder, object)| {
                Some((holder, object["metadata"]["annotations"][&key].as_str()?))
            });
        let problem = match given.or(param
            .default
            .as_deref()
            .map(|default| ("template", default)))
        {
            None => {
                "is missing, and the parameter has no default; set it on the pod or its namespace"
                    .to_owned()
            }
            Some((holder, value)) if value.len() > MAX_VALUE_BYTES => {
                format!("the {holder}'s value is longer than {MAX_VALUE_BYTES} bytes; shorten it")
            }
            Some((holder, value))
                if pattern
                    .as_ref()
                    .is_some_and(|pattern| !pattern.is_match(value)) =>
            {
                let source = param.pattern.as_deref().unwrap_or_default();
                format!(
                    "the {holder}'s value {value:?} is not allowed; give one that matches {source:?}"
                )
            }
            Some((_, value)) => {
                values.push((param.name.as_str(), value));
                continue;
            }
        };
        return Err(Box::new(
            template.refusal(format!("metadata.annotations[{key:?}]"), problem),
        ));
    }
    let value = |name: &str| {
        values
            .iter()
            .find(|(own, _)| *own == name)
            .map_or("", |(_, value)| value)
            .to_owned()
    };
    Ok(Parts::of(&template.spec, &mut { value }))
}
