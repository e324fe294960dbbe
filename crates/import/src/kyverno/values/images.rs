//! Kyverno's `images` variable, which has the parts of each container's image.

use super::{
    Translated,
    term::{Shape, Term},
};
use crate::cel::{self, Cel, Variables, literal};

/// Its groups are the host with its slash, the host, the path and the tag.
const REFERENCE: &str = "^(([^/]*[.:][^/]*|localhost)/)?([^:@]*):?([^@]*).*$";

const LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

pub(super) fn lists<'a>(spec: &Term<'a>) -> Translated<Term<'a>> {
    let lists = LISTS.iter().map(|name| Ok(list(spec, name)?.items()));
    let lists = lists.collect::<Translated<Vec<_>>>()?;
    Ok(Term::new(cel::list(lists), Shape::ImagesOf.list()))
}

pub(super) fn list<'a>(spec: &Term<'a>, name: &str) -> Translated<Term<'a>> {
    if !LISTS.contains(&name) {
        return Err(format!(
            "images.{name} comes from an image extractor; write the rule in CEL"
        ));
    }

    let containers = Term::new(spec.value.clone(), Shape::Any).field(name);
    Ok(Term {
        shape: Shape::ImagesOf,
        ..if name == "containers" {
            containers.present()
        } else {
            containers
        }
    })
}

pub(super) fn all<'a>(containers: &Term<'a>, variables: &Variables) -> Term<'a> {
    let images = variables.with("containers", |container| {
        containers
            .items()
            .each("map", container, container.field("image"))
    });
    let mut images = Term::new(images, Shape::Image.list()).only_if(containers.is_present());
    images.label = "references".into();
    images
}

pub(super) fn of_container<'a>(
    containers: &Term<'a>,
    name: Cel,
    variables: &Variables,
) -> Term<'a> {
    let named = variables.with("containers", |container| {
        containers.items().each(
            "filter",
            container,
            container.field("name").binary("==", name),
        )
    });
    let image = Term::new(named, Shape::Any)
        .member(literal(0), Shape::Any)
        .field("image");
    Term {
        shape: Shape::Image,
        ..image
    }
}

/// Unlike `image()`, Kyverno calls the default registry `docker.io`, and adds no `library/`.
pub(super) fn part<'a>(image: &Term<'a>, name: &str) -> Translated<Term<'a>> {
    let reference = image.required();
    let parsed = cel::call("image", [reference.clone()]);
    let path = cel::call(
        "regex.replace",
        [reference, literal(REFERENCE), literal(r"\3")],
    );

    let value = match name {
        "registry" => parsed.method("registry", []).method(
            "replace",
            [literal("index.docker.io"), literal("docker.io")],
        ),
        "path" => path,
        "name" => path.method("find", [literal("[^/]*$")]),
        "tag" => parsed.method("tag", []),
        "digest" => parsed.method("digest", []),
        _ => {
            return Err(format!(
                "an image's {name:?} is not translated; use image() in a CEL rule"
            ));
        }
    };
    Ok(Term::new(value, Shape::Word))
}
