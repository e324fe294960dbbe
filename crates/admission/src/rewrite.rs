//! Moves images to other registries.

use windlass_api::{
    image::{Image, Prefix},
    json::Lenient,
};

use crate::{
    edit::{Author, Edit},
    set::Applied,
};

const RULE: &str = "rewrite/images";

#[derive(Debug)]
pub(crate) struct Move {
    pub from: Prefix,
    pub to: Prefix,
}

/// Where an image goes, and by which policy. One that is already under a destination stays, so
/// that a second pass changes nothing.
pub(crate) fn destination<'a>(
    policies: &'a [Applied<'a>],
    reference: &str,
) -> Option<(Author<'a>, String)> {
    let moves = || {
        policies
            .iter()
            .flat_map(|applied| applied.policy.moves.iter().map(move |step| (applied, step)))
    };
    moves().next()?;
    let image = Image::parse(reference);
    if reference.is_empty() || moves().any(|(_, step)| step.to.strip(&image).is_some()) {
        return None;
    }
    let allowed = moves().filter(|(applied, _)| !applied.waivers.cover(RULE, &[reference]));
    let matching =
        allowed.filter_map(|(applied, step)| Some((applied, step, step.from.strip(&image)?)));
    let (applied, step, rest) = matching.min_by_key(|(_, _, rest)| rest.len())?;
    Some((
        applied.part(RULE),
        format!("{}{rest}{}", step.to.as_str(), image.version()),
    ))
}

pub(crate) fn apply<'a>(policies: &'a [Applied<'a>], edit: &mut Edit<'_>) {
    for slot in edit.slots.clone() {
        if let Some((author, moved)) = destination(policies, edit.container(slot)["image"].text()) {
            edit.set(author, Some(slot), &["image"], moved.into());
        }
    }
    let volumes = if edit.whole {
        edit.spec()["volumes"].items().len()
    } else {
        0
    };
    for index in 0..volumes {
        if let Some((author, moved)) = destination(
            policies,
            edit.spec()["volumes"][index]["image"]["reference"].text(),
        ) {
            edit.record(
                author,
                None,
                &format!("spec.volumes[{index}].image.reference"),
                format!("set to {moved:?}"),
            );
            edit.pod["spec"]["volumes"][index]["image"]["reference"] = moved.into();
        }
    }
}
