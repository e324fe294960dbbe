//! Paths to fields, as errors and violations write them: `spec.containers[0].env`,
//! `metadata.labels["a.b/c"]`.

/// Returns the entry that a path begins with, and the rest of the path. A key may hold dots, so
/// the longest key wins.
pub(crate) fn enter_map<'p, 'k, T>(
    path: &'p str,
    entries: impl Iterator<Item = (&'k str, T)>,
) -> Option<(T, &'p str)> {
    let (entry, rest) = entries
        .filter_map(|(key, entry)| Some((entry, strip_key(path, key)?)))
        .min_by_key(|(_, rest)| rest.len())?;
    Some((entry, rest.trim_start_matches('.')))
}

/// Returns what follows `key`, if the path begins with that whole key, bare or in brackets.
fn strip_key<'p>(path: &'p str, key: &str) -> Option<&'p str> {
    if key.is_empty() {
        return None;
    }

    match path.strip_prefix("[\"") {
        Some(quoted) => quoted.strip_prefix(key)?.strip_prefix("\"]"),
        None => path
            .strip_prefix(key)
            .filter(|rest| rest.is_empty() || rest.starts_with(['.', '['])),
    }
}

/// Returns the index that a path begins with, and the rest of the path.
pub(crate) fn enter_list(path: &str) -> Option<(usize, &str)> {
    let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
    Some((index.parse().ok()?, rest.trim_start_matches('.')))
}
