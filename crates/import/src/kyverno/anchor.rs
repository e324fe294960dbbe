//! The keys of patterns and patches, which an anchor may enclose.

use serde_json::Value;
use windlass_api::json::Lenient;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Anchor {
    /// `(key)`: its peers count only if it matches.
    Condition,
    /// `<(key)`: the whole rule counts only if it matches.
    Global,
    /// `=(key)`: it must match if it is there.
    IfPresent,
    /// `^(key)`: some item of the list must match.
    Existence,
    /// `X(key)`: it must not be there.
    Negation,
    /// `+(key)`: a patch adds it unless it is there.
    AddIfAbsent,
}

impl Anchor {
    /// Returns the anchor of a key, and the key without it.
    pub fn of(written: &str) -> (Option<Self>, &str) {
        let parts = written
            .trim()
            .strip_suffix(')')
            .and_then(|open| open.split_once('('));
        let Some((sign, key)) = parts.filter(|(_, key)| !key.is_empty()) else {
            return (None, written);
        };

        let anchor = match sign {
            "" => Self::Condition,
            "<" => Self::Global,
            "=" => Self::IfPresent,
            "^" => Self::Existence,
            "X" => Self::Negation,
            "+" => Self::AddIfAbsent,
            _ => return (None, written),
        };
        (Some(anchor), key)
    }

    /// Whether a key anywhere inside `pattern` has this anchor.
    pub fn is_within(self, pattern: &Value) -> bool {
        has_key(pattern, &|key| Self::of(key).0 == Some(self))
    }

    pub fn any_is_within(pattern: &Value) -> bool {
        has_key(pattern, &|key| Self::of(key).0.is_some())
    }
}

fn has_key(pattern: &Value, is_wanted: &dyn Fn(&str) -> bool) -> bool {
    let mut entries = pattern.entries();
    entries.any(|(key, child)| is_wanted(key) || has_key(child, is_wanted))
        || pattern.items().iter().any(|item| has_key(item, is_wanted))
}
