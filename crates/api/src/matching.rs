//! The `match` field that every cluster-scoped kind has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::selector::{LabelSelector, Labels};

/// Which objects this applies to. All parts that are given must hold; an empty match matches all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Match {
    /// Namespace names, or globs with `*` and `?`.
    #[schemars(
        length(max = 1024),
        inner(length(max = 63), regex(pattern = r"^[a-z0-9*?-]+$"))
    )]
    pub namespaces: Vec<String>,
    /// Namespace names or globs to leave out.
    #[schemars(
        length(max = 1024),
        inner(length(max = 63), regex(pattern = r"^[a-z0-9*?-]+$"))
    )]
    pub exclude_namespaces: Vec<String>,
    /// Tested against the namespace's labels.
    pub namespace_selector: LabelSelector,
    /// Tested against the object's labels; for pod rules on a workload, against its pod template's.
    /// Tenants choose their own labels, so this is no trust boundary.
    pub object_selector: LabelSelector,
}

impl Match {
    pub fn covers_namespace(&self, name: &str, labels: &impl Labels) -> bool {
        let listed = |patterns: &[String]| patterns.iter().any(|pattern| glob(pattern, name));
        (self.namespaces.is_empty() || listed(&self.namespaces))
            && !listed(&self.exclude_namespaces)
            && self.namespace_selector.matches(labels)
    }

    /// Whether only chosen namespaces can match. A glob that is all wildcards chooses none.
    pub fn limits_namespaces(&self) -> bool {
        let chooses = |pattern: &String| pattern.contains(|c| c != '*' && c != '?');
        (!self.namespaces.is_empty() && self.namespaces.iter().all(chooses))
            || !self.namespace_selector.is_empty()
    }
}

/// Whether `text` matches `pattern`, where `*` is any run of bytes and `?` is one byte.
pub fn glob(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
    let (mut p, mut t, mut last_star) = (0, 0, None);
    while t < text.len() {
        match (pattern.get(p), last_star) {
            (Some(b'*'), _) => (p, last_star) = (p + 1, Some((p + 1, t))),
            (Some(&byte), _) if byte == b'?' || byte == text[t] => (p, t) = (p + 1, t + 1),
            (_, Some((after, from))) => {
                (p, t, last_star) = (after, from + 1, Some((after, from + 1)))
            }
            (_, None) => return false,
        }
    }
    pattern[p..].iter().all(|byte| *byte == b'*')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_whole_names() {
        for (pattern, text, expected) in [
            ("shop-*", "shop-eu", true),
            ("shop-*", "workshop-eu", false),
            ("shop", "shop-eu", false),
            ("*-prod", "a-prod-prod", true),
            ("a*b*c", "abxbc", true),
            ("team-?", "team-12", false),
            ("*", "", true),
        ] {
            assert_eq!(glob(pattern, text), expected, "{pattern} on {text}");
        }
    }
}
