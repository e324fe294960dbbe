//! `NAME` and `KIND/NAME` on the command line, with the kind spelt in any way that kubectl takes.

use anyhow::ensure;

/// The short names that kubectl has for these resources.
const SHORT_NAMES: [(&str, &str); 9] = [
    ("po", "pod"),
    ("pg", "podgroup"),
    ("deploy", "deployment"),
    ("rs", "replicaset"),
    ("sts", "statefulset"),
    ("ds", "daemonset"),
    ("rc", "replicationcontroller"),
    ("cj", "cronjob"),
    ("wro", "rollout"),
];

pub struct Reference<'a> {
    /// The kind is in the singular and in lower case.
    pub kind: String,
    pub name: &'a str,
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str, default_kind: &str) -> Self {
        let (given, name) = text.split_once('/').unwrap_or((default_kind, text));
        let without_group = given.split('.').next().unwrap_or_default().to_lowercase();

        let kind = match SHORT_NAMES
            .iter()
            .find(|(short, _)| *short == without_group)
        {
            Some((_, long)) => long,
            None => without_group.trim_end_matches('s'),
        };
        Self {
            kind: kind.to_owned(),
            name,
        }
    }
}

/// Returns the name in `NAME` or `kind/NAME`, and refuses any other kind.
pub fn name_in<'a>(text: &'a str, kind: &str) -> anyhow::Result<&'a str> {
    let reference = Reference::parse(text, kind);
    ensure!(
        reference.kind == kind && !reference.name.is_empty(),
        "{text:?} is not {kind}/NAME"
    );
    Ok(reference.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_may_be_short_plural_qualified_or_in_any_case() {
        for text in [
            "web",
            "rollout/web",
            "ROLLOUTS/web",
            "WRO/web",
            "rollouts.windlass.dev/web",
        ] {
            assert_eq!(name_in(text, "rollout").unwrap(), "web");
        }
        for text in ["deploy/web", "rollout/", ""] {
            assert!(name_in(text, "rollout").is_err(), "{text}");
        }
    }
}
