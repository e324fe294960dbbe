//! Paths to fields, as errors and violations write them: `spec.containers[0].env`, `metadata.labels["a.b/c"]`.

use serde_json::Value;

use crate::json::Lenient;

/// The entry that a path begins with, and the rest of the path. A key may hold dots, so the longest wins.
pub(crate) fn enter_map<'p, 'k, T>(
    path: &'p str,
    entries: impl Iterator<Item = (&'k str, T)>,
) -> Option<(T, &'p str)> {
    let rest_after = |key: &str| match path.strip_prefix("[\"") {
        Some(quoted) => quoted.strip_prefix(key)?.strip_prefix("\"]"),
        None => path
            .strip_prefix(key)
            .filter(|rest| rest.is_empty() || rest.starts_with(['.', '['])),
    };
    let found = entries
        .filter(|(key, _)| !key.is_empty())
        .filter_map(|(key, entry)| Some((entry, rest_after(key)?)));
    found
        .min_by_key(|(_, rest)| rest.len())
        .map(|(entry, rest)| (entry, rest.trim_start_matches('.')))
}

/// The index that a path begins with, and the rest of the path.
pub fn enter_list(path: &str) -> Option<(usize, &str)> {
    let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
    Some((index.parse().ok()?, rest.trim_start_matches('.')))
}

pub fn at<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    if path.is_empty() {
        return Some(value);
    }
    let (child, rest) = match enter_list(path) {
        Some((index, rest)) => (value.get(index)?, rest),
        None => enter_map(
            path,
            value.entries().map(|(key, child)| (key.as_str(), child)),
        )?,
    };
    at(child, rest)
}
