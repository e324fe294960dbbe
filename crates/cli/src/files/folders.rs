//! Finds the files of manifests below folders.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

use crate::terminal;

/// Deeper than this, a folder is taken to link to itself.
const MAX_DEPTH: usize = 32;

/// Returns the files among `paths`, and the wanted manifests below the folders among them.
pub fn expand(paths: &[PathBuf], is_wanted: fn(&Path) -> bool) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        walk(path.clone(), 0, is_wanted, &mut files)?;
    }
    Ok(files)
}

fn walk(
    path: PathBuf,
    depth: usize,
    is_wanted: fn(&Path) -> bool,
    files: &mut Vec<PathBuf>,
) -> anyhow::Result<()> {
    if !path.is_dir() {
        files.push(path);
        return Ok(());
    }
    ensure!(
        depth < MAX_DEPTH,
        "{}: folders nest more than {MAX_DEPTH} deep; remove the link that loops",
        path.display()
    );

    let mut entries = entries_of(&path).with_context(|| path.display().to_string())?;
    entries.retain(|entry| {
        if entry.is_dir() {
            !is_hidden(entry)
        } else {
            is_manifest(entry) && is_wanted(entry)
        }
    });
    entries.sort();
    skip_other_tools(&mut entries);

    for entry in entries {
        walk(entry, depth + 1, is_wanted, files)?;
    }
    Ok(())
}

fn entries_of(folder: &Path) -> io::Result<Vec<PathBuf>> {
    folder.read_dir()?.map(|entry| Ok(entry?.path())).collect()
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".")
}

fn is_manifest(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"]
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

/// Leaves out what is for Kustomize or Helm, and no manifest.
fn skip_other_tools(entries: &mut Vec<PathBuf>) {
    let is_chart = entries.iter().any(|entry| entry.ends_with("Chart.yaml"));

    entries.retain(|entry| {
        let stem = entry.file_stem().unwrap_or_default().to_string_lossy();
        let tool = match &*stem {
            "kustomization" if !entry.is_dir() => "kubectl kustomize",
            "Chart" | "templates" | "charts" if is_chart => "helm template",
            stem if is_chart && stem.starts_with("values") => "helm template",
            _ => return true,
        };
        terminal::warn(&format!(
            "{} is skipped; to judge what it makes, pipe in the output of `{tool}`",
            entry.display()
        ));
        false
    });
}
