//! `rewrite.images`: moves images to other registries.

use windlass_api::{
    decode::FieldError,
    image::{Image, Prefix},
    json::Lenient,
    v1alpha1::AdmissionPolicySpec,
};

use crate::{
    Facts,
    edit::{Author, Edit},
    part::{Interest, Part, Use},
};

const RULE: &str = "rewrite/images";

#[derive(Debug)]
struct Move {
    from: Prefix,
    to: Prefix,
}

#[derive(Debug)]
pub(crate) struct RewriteImages(Vec<Move>);

impl Part for RewriteImages {
    const ADDRESSES: &[&str] = &[RULE];
    const CHANGES: &[Interest] = Interest::POD_WRITES;

    fn compile(spec: &mut AdmissionPolicySpec, faults: &mut Vec<FieldError>) -> Option<Self> {
        let mut moves = Vec::new();
        for (index, entry) in spec.rewrite.images.drain(..).enumerate() {
            let from = Prefix::checked(&entry.from, format!("rewrite.images[{index}].from"));
            let to = Prefix::checked(&entry.to, format!("rewrite.images[{index}].to"));

            match (from, to) {
                (Ok(from), Ok(to)) => moves.push(Move { from, to }),
                (Err(fault), _) | (_, Err(fault)) => faults.push(fault),
            }
        }
        (!moves.is_empty()).then_some(Self(moves))
    }

    fn change(uses: &[Use<'_, Self>], edit: &mut Edit<'_>, _: &Facts<'_>) {
        for slot in edit.slots.clone() {
            let reference = edit.container(slot)["image"].text();
            if let Some(Destination { author, image }) = destination(uses, reference) {
                edit.set(author, Some(slot), &["image"], image.into());
            }
        }

        if edit.is_new_pod {
            change_volumes(uses, edit);
        }
    }
}

/// Where an image goes, and by which policy.
pub(crate) struct Destination<'a> {
    author: Author<'a>,
    pub image: String,
}

/// The rewrite with the longest matching prefix wins.
pub(crate) fn destination<'a>(
    uses: &[Use<'a, RewriteImages>],
    reference: &str,
) -> Option<Destination<'a>> {
    let rewrites = || uses.iter().flat_map(|used| &used.part.0);
    if reference.is_empty() || uses.is_empty() {
        return None;
    }

    // An image that is already under a destination stays, so that a second pass changes nothing.
    let image = Image::parse(reference);
    if rewrites().any(|rewrite| rewrite.to.strip(&image).is_some()) {
        return None;
    }

    let mut best = None;
    let mut shortest_rest = usize::MAX;
    for Use { part, authority } in uses {
        for rewrite in &part.0 {
            if let Some(rest) = rewrite.from.strip(&image)
                && rest.len() < shortest_rest
                && !authority.waivers.cover(RULE, &[reference])
            {
                shortest_rest = rest.len();
                best = Some((authority, &rewrite.to, rest));
            }
        }
    }

    let (authority, prefix, rest) = best?;
    Some(Destination {
        author: authority.part(RULE),
        image: format!("{}{rest}{}", prefix.as_str(), image.version()),
    })
}

fn change_volumes(uses: &[Use<'_, RewriteImages>], edit: &mut Edit<'_>) {
    for index in 0..edit.spec()["volumes"].items().len() {
        let reference = edit.spec()["volumes"][index]["image"]["reference"].text();
        let Some(Destination { author, image }) = destination(uses, reference) else {
            continue;
        };

        edit.set_volume_image(author, index, image);
    }
}
