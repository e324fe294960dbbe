//! Which templates a pod gets.

use std::sync::Arc;

use serde_json::Value;
use windlass_api::{decode::suggest, field_path::FieldPath, v1alpha1::Inject};

use super::{ADDRESS, REQUESTED, SKIPPED, Template, listed};
use crate::{
    Cause, Violation,
    remark::Origin,
    review::{Place, labels},
};

/// One unknown name is enough to deny a pod, and advice for thousands would be slow.
const MAX_UNKNOWN_NAMES: usize = 10;

/// The templates that `pod` gets, in order. A request that cannot be met goes to `refusals`.
pub(super) fn templates_for<'a>(
    templates: &'a [Arc<Template>],
    pod: &Value,
    place: Place<'_>,
    refusals: &mut Vec<Violation>,
) -> Vec<&'a Template> {
    let names_in = |annotation| -> Vec<&str> {
        listed(pod, annotation)
            .filter(|name| !name.is_empty())
            .collect()
    };
    let requested = names_in(REQUESTED);
    let skipped = names_in(SKIPPED);
    refuse_unknown(templates, &requested, refusals);

    let mut chosen = Vec::new();
    for template in templates {
        let spec = &template.spec;
        let name = &*template.name;
        let is_requested = requested.contains(&name);
        // Such a mark may be meant for another tool, so it is no error where it cannot be met.
        let is_marked = spec.requested_by.iter().any(|mark| mark.is_made_by(pod));
        if !is_requested && !is_marked && spec.inject != Inject::Always {
            continue;
        }

        let matches =
            place.within(&spec.r#match) && spec.r#match.object_selector.matches(labels(pod));
        let may_opt_out = spec.allow_opt_out || spec.inject == Inject::OnRequest;
        let has_opted_out = may_opt_out && skipped.contains(&name);

        if matches && !has_opted_out {
            chosen.push(template.as_ref());
        } else if is_requested && !matches {
            let message = format!(
                "the SidecarTemplate {name:?} does not match this pod or its namespace; \
                 remove it here, or widen its spec.match"
            );
            refusals.push(template.refusal(Cause::SidecarRequest, request_field(), message));
        }
    }
    chosen
}

fn refuse_unknown(templates: &[Arc<Template>], requested: &[&str], refusals: &mut Vec<Violation>) {
    let known = || templates.iter().map(|template| &*template.name);
    let unknown = requested
        .iter()
        .filter(|name| !known().any(|known| known == **name));

    for name in unknown.take(MAX_UNKNOWN_NAMES) {
        let advice = suggest(name, known());
        let message =
            format!("the SidecarTemplate {name:?} does not exist or is not Ready; {advice}");
        refusals.push(Origin::enforcing(&"SidecarTemplate".into()).violation(
            Cause::UnknownSidecar,
            ADDRESS,
            request_field(),
            message,
        ));
    }
}

fn request_field() -> FieldPath {
    FieldPath::from("metadata.annotations").key(REQUESTED)
}
