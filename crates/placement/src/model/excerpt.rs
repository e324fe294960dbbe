//! The parts of an object's JSON that custom plugins read. Pods with equal excerpts are of one
//! shape, and a node's change matters only if its excerpt changes.

use std::sync::Arc;

use serde_json::Value;
use windlass_expr::Path;

use super::json::Json;

/// What is read of pods, and of nodes.
#[derive(Clone, Default)]
pub(crate) struct Reach {
    pub pod: Vec<Path>,
    pub node: Vec<Path>,
}

/// The parts of the JSON that the paths lead to, or `None` if there is no path.
pub(crate) fn excerpt(json: Json<'_>, paths: &[Path]) -> Option<Arc<Value>> {
    if paths.is_empty() {
        return None;
    }

    let mut whole: Value = json.view().ok()?;
    keep(&mut whole, &Vec::from_iter(paths.iter().map(Vec::as_slice)));
    Some(Arc::new(whole))
}

fn keep(value: &mut Value, paths: &[&[String]]) {
    let is_read_whole = paths.iter().any(|path| path.is_empty());
    if is_read_whole {
        return;
    }
    let Some(fields) = value.as_object_mut() else {
        return;
    };

    for (key, mut child) in std::mem::take(fields) {
        let below: Vec<&[String]> = paths
            .iter()
            .filter(|path| path[0] == key)
            .map(|path| &path[1..])
            .collect();
        if !below.is_empty() {
            keep(&mut child, &below);
            fields.insert(key, child);
        }
    }
}
