//! `image()` and `parseServiceAccount()`, which give Kyverno's answers, and `jsonpatch.escapeKey`.

use std::sync::LazyLock;

use regex::Regex;
use windlass_api::image::Image;

use super::{Declaration, global, method, scan};
use crate::{
    meter::{Meter, Result, failure, no_overload},
    value::{Entries, Key, Opaque, Text, Val},
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    global("image", 1..=1, |meter, args| {
        let reference = scan(meter, &args[0])?;
        if !is_image(reference) {
            return Err(failure(format_args!("{reference:?} is no image reference")));
        }
        Ok(Opaque::Image(reference.to_owned()).into())
    }),
    global("isImage", 1..=1, |meter, args| {
        Ok(is_image(scan(meter, &args[0])?).into())
    }),
    method("registry", 1..=1, |_, args| {
        let image = image(&args[0])?;
        let registry = match host_and_path(&image).0 {
            "docker.io" => "index.docker.io",
            host => host,
        };
        Ok(registry.to_owned().into())
    }),
    method("repository", 1..=1, |_, args| {
        Ok(host_and_path(&image(&args[0])?).1.to_owned().into())
    }),
    method("identifier", 1..=1, |_, args| {
        let image = image(&args[0])?;
        let identifier = image.digest.or(image.tag).unwrap_or("latest");
        Ok(identifier.to_owned().into())
    }),
    method("tag", 1..=1, |_, args| {
        let image = image(&args[0])?;
        let implied = if image.is_latest() { "latest" } else { "" };
        Ok(image.tag.unwrap_or(implied).to_owned().into())
    }),
    method("digest", 1..=1, |_, args| {
        Ok(image(&args[0])?.digest.unwrap_or("").to_owned().into())
    }),
    method("containsDigest", 1..=1, |_, args| {
        Ok(image(&args[0])?.digest.is_some().into())
    }),
    global("parseServiceAccount", 1..=1, parse_service_account),
    global("jsonpatch.escapeKey", 1..=1, |meter, args| {
        let key = scan(meter, &args[0])?;
        Ok(key.replace('~', "~0").replace('/', "~1").into())
    }),
];

const MAX_REFERENCE_BYTES: usize = 1024;

/// An optional host, a path in lower case, an optional tag and an optional digest.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let host = r"([A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?/";
    let path = "[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*";
    let tag = ":[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}";
    let digest = "@[a-z0-9]+:[0-9a-f]{32,128}";
    Regex::new(&format!("^({host})?{path}({tag})?({digest})?$")).expect("the pattern is valid")
});

fn is_image(reference: &str) -> bool {
    reference.len() <= MAX_REFERENCE_BYTES && REFERENCE.is_match(reference)
}

fn image<'v>(value: &'v Val<'_>) -> Result<Image<'v>> {
    match value.opaque()? {
        Opaque::Image(reference) => Ok(Image::parse(reference)),
        _ => no_overload(),
    }
}

fn host_and_path<'i>(image: &'i Image<'_>) -> (&'i str, &'i str) {
    image.name.split_once('/').unwrap_or_default()
}

/// Any other user has an empty `Name` and `Namespace`.
fn parse_service_account<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let (namespace, name) = scan(meter, &args[0])?
        .strip_prefix("system:serviceaccount:")
        .and_then(|account| account.split_once(':'))
        .unwrap_or_default();

    let entry = |key, value: &str| (Key::Text(Text::Borrowed(key)), value.to_owned().into());
    Ok(Entries::from([entry("Name", name), entry("Namespace", namespace)]).into())
}
