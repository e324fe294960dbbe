//! Moves images to other registries.

use windlass_api::{image::Image, json::Lenient};

use crate::{
    applied::Applied,
    edit::{Author, Edit},
};

const RULE: &str = "rewrite/images";

/// Where an image goes, and by which policy.
pub(crate) struct Destination<'a> {
    author: Author<'a>,
    pub image: String,
}

/// The rewrite with the longest matching prefix wins.
pub(crate) fn destination<'a>(
    policies: &'a [Applied<'a>],
    reference: &str,
) -> Option<Destination<'a>> {
    let rewrites = || policies.iter().flat_map(|applied| &applied.policy.rewrites);
    if reference.is_empty() || rewrites().next().is_none() {
        return None;
    }

    // An image that is already under a destination stays, so that a second pass changes nothing.
    let image = Image::parse(reference);
    if rewrites().any(|rewrite| rewrite.to.strip(&image).is_some()) {
        return None;
    }

    let mut best = None;
    let mut shortest_rest = usize::MAX;
    for applied in policies {
        for rewrite in &applied.policy.rewrites {
            if let Some(rest) = rewrite.from.strip(&image)
                && rest.len() < shortest_rest
                && !applied.waivers.cover(RULE, &[reference])
            {
                shortest_rest = rest.len();
                best = Some((applied, &rewrite.to, rest));
            }
        }
    }

    let (applied, prefix, rest) = best?;
    Some(Destination {
        author: applied.part(RULE),
        image: format!("{}{rest}{}", prefix.as_str(), image.version()),
    })
}

pub(crate) fn apply<'a>(policies: &'a [Applied<'a>], edit: &mut Edit<'_>) {
    for slot in edit.slots.clone() {
        let reference = edit.container(slot)["image"].text();
        if let Some(Destination { author, image }) = destination(policies, reference) {
            edit.set(author, Some(slot), &["image"], image.into());
        }
    }

    if edit.is_new_pod {
        apply_to_volumes(policies, edit);
    }
}

fn apply_to_volumes<'a>(policies: &'a [Applied<'a>], edit: &mut Edit<'_>) {
    for index in 0..edit.spec()["volumes"].items().len() {
        let reference = edit.spec()["volumes"][index]["image"]["reference"].text();
        let Some(Destination { author, image }) = destination(policies, reference) else {
            continue;
        };

        let field = format!("spec.volumes[{index}].image.reference");
        edit.record(author, None, &field, format!("set to {image:?}"));
        edit.pod["spec"]["volumes"][index]["image"]["reference"] = image.into();
    }
}
