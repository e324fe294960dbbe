//! Finds the files of manifests below folders.

use std::path::{Path, PathBuf};

use anyhow::bail;
use walkdir::WalkDir;

use crate::terminal;

/// Returns the files among `paths`, and the wanted manifests below the folders among them.
pub fn expand(paths: &[PathBuf], is_wanted: fn(&Path) -> bool) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(files_below(path, is_wanted)?);
        } else {
            files.push(path.clone());
        }
    }
    Ok(files)
}

fn files_below(folder: &Path, is_wanted: fn(&Path) -> bool) -> anyhow::Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder)
        .min_depth(1)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| is_taken(entry.path(), is_wanted));

    let mut files = Vec::new();
    for entry in entries {
        let error = match entry {
            Ok(entry) => {
                if !entry.file_type().is_dir() {
                    files.push(entry.into_path());
                }
                continue;
            }
            Err(error) => error,
        };

        // A link that is broken or loops does no harm if it would not be read anyway.
        let path = error.path().unwrap_or(folder);
        if path != folder && !is_taken(path, is_wanted) {
            continue;
        }
        match error.io_error() {
            Some(cause) => bail!("{}: {cause}", path.display()),
            None => bail!(
                "{}: it leads to a folder above it; remove the link that loops",
                path.display()
            ),
        }
    }
    Ok(files)
}

/// Whether a file is read or a folder is entered. It warns of one that is for another tool.
fn is_taken(path: &Path, is_wanted: fn(&Path) -> bool) -> bool {
    let is_candidate = if path.is_dir() {
        !is_hidden(path)
    } else {
        is_manifest(path) && is_wanted(path)
    };
    if !is_candidate {
        return false;
    }

    let Some(tool) = other_tool(path, is_wanted) else {
        return true;
    };
    terminal::warn(&format!(
        "{} is skipped; to judge what it makes, pipe in the output of `{tool}`",
        path.display()
    ));
    false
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

/// Names the command that makes manifests of this path, if it is for Kustomize or Helm.
fn other_tool(path: &Path, is_wanted: fn(&Path) -> bool) -> Option<&'static str> {
    let stem = path.file_stem()?.to_string_lossy();
    if stem == "kustomization" && !path.is_dir() {
        return Some("kubectl kustomize");
    }

    let has_helm_name =
        matches!(&*stem, "Chart" | "templates" | "charts") || stem.starts_with("values");
    let chart = path.with_file_name("Chart.yaml");
    if has_helm_name && is_wanted(&chart) && chart.exists() {
        return Some("helm template");
    }
    None
}

#[cfg(all(test, unix))]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn manifests_come_in_order_and_only_a_link_that_would_be_read_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for name in ["b/x.yml", ".git/y.yaml", "c.json", "a.yaml", "notes.txt"] {
            fs::create_dir_all(path(name).parent().unwrap()).unwrap();
            fs::write(path(name), "").unwrap();
        }
        symlink("nowhere", path("broken")).unwrap();
        symlink(".", path(".self")).unwrap();

        let files = files_below(folder.path(), |_| true).unwrap();
        assert_eq!(files, ["a.yaml", "b/x.yml", "c.json"].map(path));

        symlink("..", path("b/up")).unwrap();
        let error = files_below(folder.path(), |_| true).unwrap_err();
        assert!(error.to_string().ends_with("remove the link that loops"));
    }
}
