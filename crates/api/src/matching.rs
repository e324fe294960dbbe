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
    let pattern = pattern.as_bytes();
    let text = text.as_bytes();
    let mut at = GlobPosition::default();
    let mut after_last_star: Option<GlobPosition> = None;

    while at.text < text.len() {
        match pattern.get(at.pattern) {
            Some(b'*') => {
                at.pattern += 1;
                after_last_star = Some(at);
            }
            Some(&byte) if byte == b'?' || byte == text[at.text] => {
                at.pattern += 1;
                at.text += 1;
            }
            _ => {
                // After a mismatch, the last star takes one more byte and matching resumes there.
                let Some(resume) = &mut after_last_star else {
                    return false;
                };
                resume.text += 1;
                at = *resume;
            }
        }
    }

    pattern[at.pattern..].iter().all(|byte| *byte == b'*')
}

/// How many bytes of the pattern and of the text have been matched.
#[derive(Clone, Copy, Default)]
struct GlobPosition {
    pattern: usize,
    text: usize,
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
