//! Kubernetes' named formats: `format.dns1123Label().validate(name)`.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Declaration, global, method, scan};
use crate::{
    meter::no_overload,
    time,
    url::Url,
    value::{Opaque, Val},
};

struct Format {
    name: &'static str,
    is_valid: fn(&str) -> bool,
    advice: &'static str,
}

/// Declares the table of formats, and a function `format.<name>()` for each.
macro_rules! formats {
    ($($name:literal: $is_valid:expr, $advice:literal;)*) => {
        const FORMATS: &[Format] = &[
            $(Format { name: $name, is_valid: $is_valid, advice: $advice },)*
        ];

        pub(super) const FUNCTIONS: &[Declaration] = &[
            $(global(concat!("format.", $name), 0..=0, |_, _| Ok(Opaque::Format($name).into())),)*
            NAMED,
            VALIDATE,
        ];
    };
}

formats! {
    "dns1123Label": is_label,
        "must be at most 63 lower-case letters, digits and inner '-'";
    "dns1123Subdomain": is_subdomain,
        "must be lower-case labels joined by '.', at most 253 characters";
    "dns1035Label": is_1035_label,
        "must be a lower-case label that starts with a letter";
    "qualifiedName": is_qualified_name,
        "must be a name of at most 63 characters, with an optional 'domain/' prefix";
    "dns1123LabelPrefix": |text| is_label(&completed(text)),
        "must be the start of a lower-case label";
    "dns1123SubdomainPrefix": |text| is_subdomain(&completed(text)),
        "must be the start of a subdomain";
    "dns1035LabelPrefix": |text| is_1035_label(&completed(text)),
        "must be the start of a label that starts with a letter";
    "labelValue": |text| text.is_empty() || is_name(text),
        "must be at most 63 letters, digits and inner '-', '_' or '.'";
    "uri": |text| Url::parse(text).is_some(),
        "must be a URI";
    "uuid": is_uuid,
        "does not match the UUID format";
    "byte": |text| BASE64_STANDARD.decode(text).is_ok_and(|bytes| !bytes.is_empty()),
        "invalid base64";
    "date": |text| text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(),
        "invalid date";
    "datetime": |text| time::parse_timestamp(text).is_some(),
        "invalid datetime";
}

const NAMED: Declaration = global("format.named", 1..=1, |_, args| {
    let format = find_format(args[0].text()?).map(|format| Opaque::Format(format.name).into());
    Ok(Val::optional(format))
});

const VALIDATE: Declaration = method("validate", 2..=2, |meter, args| {
    let receiver = args[0].opaque()?;
    let text = scan(meter, &args[1])?;
    let Opaque::Format(name) = receiver else {
        return no_overload();
    };

    let problems = match find_format(name) {
        Some(format) if !(format.is_valid)(text) => Some(Val::from_iter([format.advice])),
        _ => None,
    };
    Ok(Val::optional(problems))
});

fn find_format(name: &str) -> Option<&'static Format> {
    FORMATS.iter().find(|format| format.name == name)
}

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
    match text.split_once('/') {
        Some((domain, name)) => is_subdomain(domain) && is_name(name),
        None => is_name(text),
    }
}

/// Each dash between the groups of digits may be left out.
fn is_uuid(text: &str) -> bool {
    let mut rest = text;
    for (index, length) in [8, 4, 4, 4, 12].into_iter().enumerate() {
        if index > 0 {
            rest = rest.strip_prefix('-').unwrap_or(rest);
        }

        match rest.split_at_checked(length) {
            Some((digits, after)) if digits.chars().all(|c| c.is_ascii_hexdigit()) => rest = after,
            _ => return false,
        }
    }

    rest.is_empty()
}

/// A prefix may end with a dash, since more will follow it. This puts a letter in the dash's place.
fn completed(prefix: &str) -> String {
    match prefix.strip_suffix('-') {
        Some(stem) if !stem.is_empty() => format!("{stem}a"),
        _ => prefix.to_owned(),
    }
}
