//! The objects in files, folders and standard input.

mod folders;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use rayon::prelude::*;
use serde_json::Value;
use windlass_api::{json::Lenient, manifest, packed::Packing};
use windlass_preview::Found;

/// The name of a file of policy tests ends with one of these.
const TEST_SUFFIXES: [&str; 3] = [".test.yaml", ".test.yml", ".test.json"];

pub fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Found>> {
    read_packing(paths, Packing::Off)
}

pub fn read_packing(paths: &[PathBuf], packing: Packing) -> anyhow::Result<Vec<Found>> {
    let files = folders::expand(paths, |_| true)?;
    let contents: Vec<_> = files
        .par_iter()
        .map(|file| documents_in(file, packing))
        .collect();

    let mut objects = Vec::new();
    for content in contents {
        objects.extend(content?);
    }
    // A folder of manifests may hold their tests too.
    objects.retain(|found| found.object["kind"] != "PolicyTest");
    Ok(objects)
}

pub fn read_file(path: &Path) -> anyhow::Result<Vec<Found>> {
    documents_in(path, Packing::Off)
}

fn documents_in(path: &Path, packing: Packing) -> anyhow::Result<Vec<Found>> {
    let is_stdin = path.as_os_str() == "-";
    let name: Arc<str> = if is_stdin {
        "<stdin>".into()
    } else {
        path.display().to_string().into()
    };
    let documents = if is_stdin {
        manifest::read_large(std::io::stdin(), 0, packing)
    } else {
        let file = File::open(path).with_context(|| name.clone())?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        manifest::read_large(file, size, packing)
    };
    let documents = documents.with_context(|| name.clone())?;

    let found = |document| Found::written(Arc::clone(&name), document);
    Ok(documents.into_iter().map(found).collect())
}

pub fn tests(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    folders::expand(paths, is_test)
}

fn is_test(path: &Path) -> bool {
    let path = path.as_os_str().as_encoded_bytes();
    TEST_SUFFIXES
        .iter()
        .any(|suffix| path.ends_with(suffix.as_bytes()))
}

/// Copies the objects of a kind, and gives `namespace` to those that name none.
pub fn of_kind(objects: &[Found], kind: &str, namespace: &str) -> Vec<Value> {
    let mut copies = Vec::new();
    for found in objects.iter().filter(|found| found.object["kind"] == kind) {
        let mut object = found.object.clone();
        object.slot("metadata").fill("namespace", namespace);
        copies.push(object);
    }
    copies
}
