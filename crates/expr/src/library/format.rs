//! Kubernetes' named formats: `format.dns1123Label().validate(name)`.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Declaration, global, method, scan, time, url::Url};
use crate::{
    meter::no_overload,
    value::{Opaque, Val},
};

macro_rules! formats {
    ($($name:literal: $valid:expr, $advice:literal;)*) => {
        const FORMATS: &[(&str, fn(&str) -> bool, &str)] = &[$(($name, $valid, $advice)),*];

        pub(super) const FUNCTIONS: &[Declaration] = &[
            $(global(concat!("format.", $name), 0..=0, |_, _| Ok(Opaque::Format($name).into())),)*
            NAMED,
            VALIDATE,
        ];
    };
}

formats! {
    "dns1123Label": is_label, "must be at most 63 lower-case letters, digits and inner '-'";
    "dns1123Subdomain": is_subdomain, "must be lower-case labels joined by '.', at most 253 characters";
    "dns1035Label": is_1035_label, "must be a lower-case label that starts with a letter";
    "qualifiedName": is_qualified_name, "must be a name of at most 63 characters, with an optional 'domain/' prefix";
    "dns1123LabelPrefix": |text| is_label(&completed(text)), "must be the start of a lower-case label";
    "dns1123SubdomainPrefix": |text| is_subdomain(&completed(text)), "must be the start of a subdomain";
    "dns1035LabelPrefix": |text| is_1035_label(&completed(text)), "must be the start of a label that starts with a letter";
    "labelValue": |text| text.is_empty() || is_name(text), "must be at most 63 letters, digits and inner '-', '_' or '.'";
    "uri": |text| Url::parse(text).is_some(), "must be a URI";
    "uuid": is_uuid, "does not match the UUID format";
    "byte": |text| BASE64_STANDARD.decode(text).is_ok_and(|bytes| !bytes.is_empty()), "invalid base64";
    "date": |text| text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(), "invalid date";
    "datetime": |text| time::parse_timestamp(text).is_some(), "invalid datetime";
}

const NAMED: Declaration = global("format.named", 1..=1, |_, args| {
    let name = args[0].text()?;
    Ok(Val::optional(
        FORMATS
            .iter()
            .find(|format| format.0 == name)
            .map(|format| Opaque::Format(format.0).into()),
    ))
});

const VALIDATE: Declaration = method("validate", 2..=2, |meter, args| {
    let (Opaque::Format(name), text) = (args[0].opaque()?, scan(meter, &args[1])?) else {
        return no_overload();
    };
    let broken = FORMATS
        .iter()
        .find(|(known, valid, _)| known == name && !valid(text));
    Ok(Val::optional(
        broken.map(|(.., advice)| Val::from_iter([*advice])),
    ))
});

/// Whether the text starts and ends with an `edge` character, and has only those or `inner` ones.
fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_lower(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, is_lower, "-")
}

fn is_1035_label(text: &str) -> bool {
    is_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_word(label, is_lower, "-"))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_qualified_name(text: &str) -> bool {
    text.split_once('/').map_or_else(
        || is_name(text),
        |(domain, name)| is_subdomain(domain) && is_name(name),
    )
}

fn is_uuid(text: &str) -> bool {
    let group = |(index, rest): (usize, &'_ str), length| {
        let rest = rest.strip_prefix('-').filter(|_| index > 0).unwrap_or(rest);
        let (digits, _) = rest.split_at_checked(length)?;
        digits
            .chars()
            .all(|c| c.is_ascii_hexdigit())
            .then(|| (index + 1, &text[text.len() - rest.len() + length..]))
    };
    [8, 4, 4, 4, 12]
        .into_iter()
        .try_fold((0, text), group)
        .is_some_and(|(_, rest)| rest.is_empty())
}

/// A prefix may end with a dash, since more will follow it.
fn completed(prefix: &str) -> String {
    prefix
        .strip_suffix('-')
        .filter(|stem| !stem.is_empty())
        .map_or_else(|| prefix.to_owned(), |stem| format!("{stem}a"))
}
