//! The objects in files, folders and standard input.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;
use windlass_api::{
    decode::FieldError,
    json::{Lenient, drop_nulls},
    manifest::{self, Document},
    origin::Origin,
};

use crate::terminal;

/// Deeper than this, a folder is taken to link to itself.
const MAX_FOLDERS: usize = 32;
/// What a file of policy tests ends with.
const TEST_SUFFIXES: [&str; 3] = [".test.yaml", ".test.yml", ".test.json"];

#[derive(Clone)]
pub struct Found {
    pub place: Place,
    pub object: Value,
}

/// An object's kind and name, and where it was written, unless it comes from the cluster.
#[derive(Clone)]
pub struct Place {
    label: String,
    written: Option<(Arc<str>, Origin)>,
    /// For an object inside another, the path to it.
    prefix: String,
    /// The object as it was written, if it had a null.
    with_nulls: Option<Arc<Value>>,
}

#[derive(Clone, Serialize)]
pub struct Location {
    pub file: Arc<str>,
    pub line: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl Place {
    pub fn is_file(&self) -> bool {
        self.written.is_some()
    }

    /// The manifest with its nulls, which in an apply remove fields. It may have gained a namespace since.
    pub fn restore_nulls(&self, manifest: &Value) -> Value {
        let Some(written) = &self.with_nulls else {
            return manifest.clone();
        };
        let mut restored = Value::clone(written);
        restored["metadata"].unset("namespace");
        if let Some(namespace) = manifest["metadata"].get("namespace") {
            *restored.slot("metadata").slot("namespace") = namespace.clone();
        }
        restored
    }

    pub fn locate(&self, field: &str) -> Option<Location> {
        let (file, origin) = self.written.as_ref()?;
        Some(Location {
            file: Arc::clone(file),
            line: origin.line_of(&format!("{}{field}", self.prefix)),
        })
    }

    fn name(&self, field: &str) -> String {
        format!(
            "{}: {}",
            self.locate(field)
                .map_or_else(|| "the cluster".to_owned(), |own| own.to_string()),
            self.label
        )
    }

    pub fn fault(&self, error: &FieldError) -> anyhow::Error {
        anyhow!("{}: {error}", self.name(&error.field))
    }

    /// An object that is written at `field` of this one.
    pub fn inner(&self, field: &str, object: Value) -> Found {
        Found::new(self.written.clone(), format!("{field}."), object)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name(""))
    }
}

impl Found {
    fn new(written: Option<(Arc<str>, Origin)>, prefix: String, mut object: Value) -> Self {
        // In a test, null says that a field must be absent.
        let mut with_nulls = None;
        if object["kind"] != "PolicyTest" && has_null(&object) {
            with_nulls = written.is_some().then(|| Arc::new(object.clone()));
            drop_nulls(&mut object);
        }
        let label = format!(
            "{} {:?}",
            object["kind"].text(),
            object["metadata"]["name"].text()
        );
        Self {
            place: Place {
                label,
                written,
                prefix,
                with_nulls,
            },
            object,
        }
    }

    pub fn live(object: Value) -> Self {
        Self::new(None, String::new(), object)
    }
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_null),
        Value::Array(items) => items.iter().any(has_null),
        scalar => scalar.is_null(),
    }
}

fn is_test(path: &Path) -> bool {
    TEST_SUFFIXES.iter().any(|suffix| {
        path.as_os_str()
            .as_encoded_bytes()
            .ends_with(suffix.as_bytes())
    })
}

pub fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Found>> {
    let mut found = Vec::new();
    for objects in list(paths, |_| true)?
        .par_iter()
        .map(|file| read_file(file))
        .collect::<Vec<_>>()
    {
        // A folder of manifests may hold their tests too.
        found.extend(
            objects?
                .into_iter()
                .filter(|own| own.object["kind"] != "PolicyTest"),
        );
    }
    Ok(found)
}

pub fn tests(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    list(paths, is_test)
}

pub fn read_file(path: &Path) -> anyhow::Result<Vec<Found>> {
    let (documents, name) = match path.to_str() {
        Some("-") => (
            manifest::read(std::io::stdin()),
            Arc::<str>::from("<stdin>"),
        ),
        _ => (manifest::read_file(path), path.display().to_string().into()),
    };
    let found = |Document { origin, object }| {
        Found::new(Some((Arc::clone(&name), origin)), String::new(), object)
    };
    Ok(documents
        .with_context(|| name.clone())?
        .into_iter()
        .map(found)
        .collect())
}

/// Leaves out what is for Kustomize or Helm, and no manifest.
fn skip_other_tools(entries: &mut Vec<PathBuf>) {
    let stem = |entry: &Path| {
        entry
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let is_chart = entries.iter().any(|entry| entry.ends_with("Chart.yaml"));

    entries.retain(|entry| {
        let tool = match stem(entry).as_str() {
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

/// The files that are named, and those below the folders that `is_wanted`.
fn list(paths: &[PathBuf], is_wanted: fn(&Path) -> bool) -> anyhow::Result<Vec<PathBuf>> {
    let (mut files, mut left) = (
        Vec::new(),
        Vec::from_iter(paths.iter().rev().map(|path| (path.clone(), 0))),
    );
    while let Some((path, depth)) = left.pop() {
        if !path.is_dir() {
            files.push(path);
            continue;
        }
        let shown = path.display();
        anyhow::ensure!(
            depth < MAX_FOLDERS,
            "{shown}: folders nest more than {MAX_FOLDERS} deep; remove the link that loops"
        );
        let entries = path.read_dir().and_then(|all| {
            all.map(|entry| Ok(entry?.path()))
                .collect::<Result<Vec<_>, _>>()
        });
        let mut entries = entries.with_context(|| shown.to_string())?;
        entries.retain(|entry| {
            let is_manifest = entry.extension().is_some_and(|own| {
                ["yaml", "yml", "json"]
                    .iter()
                    .any(|known| own.eq_ignore_ascii_case(known))
            });
            let is_hidden = entry
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            if entry.is_dir() {
                !is_hidden
            } else {
                is_manifest && is_wanted(entry)
            }
        });
        entries.sort();
        skip_other_tools(&mut entries);
        left.extend(entries.into_iter().rev().map(|entry| (entry, depth + 1)));
    }
    Ok(files)
}
