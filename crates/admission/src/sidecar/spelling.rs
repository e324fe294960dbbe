//! Finds misspelt parameters, which would otherwise leave a default or a reference in their place.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest},
    field_path::FieldPath,
    json::{Lenient, controller_of},
    v1alpha1::Param,
};

use super::{ADDRESS, PARAM_PREFIX, Template};
use crate::{Cause, Verdict, Violation, remark::Origin, review::Place};

/// One unknown parameter is enough to deny a pod, and advice for thousands would be slow.
const MAX_UNKNOWN: usize = 10;

/// Denies a pod that sets an unknown parameter, if its author is the one who hears of it.
///
/// A controller's pod is only warned. Its workload was checked when it was applied, and must keep
/// its pods when a template drops a parameter.
pub(super) fn check_pod(
    templates: &[Arc<Template>],
    pod: &Value,
    place: Place<'_>,
    verdict: &mut Verdict,
) {
    let unknown = unknown_params(templates, pod, place);
    if controller_of(pod).is_none() {
        verdict.violations.extend(unknown);
    } else {
        let notes = unknown.into_iter().map(|violation| violation.message);
        verdict.notes.extend(notes);
    }
}

/// A namespace's annotation is only warned of, since a denial would stop all of its pods.
pub(super) fn namespace_warnings(
    templates: &[Arc<Template>],
    namespace: &Value,
    place: Place<'_>,
) -> impl Iterator<Item = String> {
    unknown_params(templates, namespace, place)
        .into_iter()
        .map(|violation| format!("in the namespace's annotations, {}", violation.message))
}

/// A refusal for each annotation of `object` that sets a parameter which no template declares.
pub(crate) fn unknown_params(
    templates: &[Arc<Template>],
    object: &Value,
    place: Place<'_>,
) -> Vec<Violation> {
    let refusal = |(key, _): (&String, &Value)| {
        let advice = advice_for(key.strip_prefix(PARAM_PREFIX)?, templates, place)?;
        Some(Origin::enforcing(&"SidecarTemplate".into()).violation(
            Cause::SidecarRequest,
            ADDRESS,
            FieldPath::from("metadata.annotations").key(key),
            format!("{key} is no parameter of a SidecarTemplate; {advice}"),
        ))
    };

    let annotations = object["metadata"]["annotations"].entries();
    annotations.filter_map(refusal).take(MAX_UNKNOWN).collect()
}

/// Returns `None` if `written`, which should be `template.parameter`, is declared.
fn advice_for(written: &str, templates: &[Arc<Template>], place: Place<'_>) -> Option<String> {
    // A template's name may hold dots, and a parameter's may not.
    if let Some((template_name, name)) = written.rsplit_once('.')
        && let Some(template) = templates.iter().find(|known| *known.name == *template_name)
    {
        let declared = || template.spec.params.iter().map(|param| param.name.as_str());
        if declared().any(|declared| declared == name) {
            return None;
        }
        return Some(suggest(name, declared()));
    }

    let mut offered = Vec::new();
    for template in templates {
        if place.within(&template.spec.r#match) {
            let params = template.spec.params.iter();
            offered.extend(params.map(|param| format!("{}.{}", template.name, param.name)));
        }
    }
    Some(suggest(written, offered.iter().map(String::as_str)))
}

/// Refuses text below `node` that is nearly a reference, such as `$(param.level)`.
pub(super) fn check_references(node: &Value, params: &[Param]) -> Result<(), FieldError> {
    for (key, child) in node.entries() {
        check_references(child, params).map_err(|error| error.under(key))?;
    }
    for (index, item) in node.items().iter().enumerate() {
        check_references(item, params).map_err(|error| error.under(&format!("[{index}]")))?;
    }

    let text = node.text();
    for (start, opening) in text.match_indices("$(") {
        let is_escaped = text[..start].ends_with('$');
        if !is_escaped && let Some(fix) = fix_for(&text[start + opening.len()..], params) {
            return Err(FieldError::new(".", fix));
        }
    }
    Ok(())
}

/// `opened` is what follows a `$(`. That may also begin a variable or a shell's command.
fn fix_for(opened: &str, params: &[Param]) -> Option<String> {
    let (word, rest) = leading_name(opened);
    let (name, rest) = leading_name(rest.strip_prefix('.')?);
    if word == "params" {
        let is_closed = rest.starts_with(')');
        return (!is_closed).then(|| format!("$(params.{name} is not closed; add a )"));
    }

    let lowercase = word.to_lowercase();
    let is_synonym = ["param", "params", "parameter", "parameters"].contains(&lowercase.as_str());
    let is_typo = lowercase.starts_with('p') && params.iter().any(|param| param.name == name);
    (is_synonym || is_typo)
        .then(|| format!("$({word}.{name}) would not be replaced; write $(params.{name})"))
}

fn leading_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-');
    text.split_at(end.unwrap_or(text.len()))
}
