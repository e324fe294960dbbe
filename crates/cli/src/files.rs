//! The objects in files, folders and standard input.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;
use windlass_api::{
    json::{Lenient, drop_nulls},
    manifest::{self, Document},
};

/// Deeper than this, a folder is taken to link to itself.
const MAX_FOLDERS: usize = 32;

pub struct Found {
    /// The file and line, the kind and the name.
    pub place: String,
    pub object: Value,
}

impl Found {
    pub fn new(origin: &str, mut object: Value) -> Self {
        drop_nulls(&mut object);
        Self {
            place: format!("{origin}: {} {:?}", object["kind"].text(), object["metadata"]["name"].text()),
            object,
        }
    }
}

pub fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Found>> {
    let mut found = Vec::new();
    paths.iter().try_for_each(|path| visit(path, 0, &mut found))?;
    Ok(found)
}

fn visit(path: &Path, depth: usize, found: &mut Vec<Found>) -> anyhow::Result<()> {
    let shown = path.display();
    if path.is_dir() {
        anyhow::ensure!(
            depth < MAX_FOLDERS,
            "{shown}: folders nest more than {MAX_FOLDERS} deep; remove the link that loops"
        );
        let entries =
            path.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
        let mut entries = entries.with_context(|| shown.to_string())?;
        entries.retain(|entry| {
            let is_manifest = entry.extension().is_some_and(|own| {
                ["yaml", "yml", "json"].iter().any(|known| own.eq_ignore_ascii_case(known))
            });
            (is_manifest || entry.is_dir())
                && !entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        });
        entries.sort();
        return entries.iter().try_for_each(|entry| visit(entry, depth + 1, found));
    }
    let documents =
        if path == Path::new("-") { manifest::read(std::io::stdin()) } else { manifest::read_file(path) };
    let documents = documents.with_context(|| shown.to_string())?;
    found.extend(
        documents.into_iter().map(|Document { origin, object }| {
            Found::new(&format!("{shown}:{}", origin.line_of("")), object)
        }),
    );
    Ok(())
}
