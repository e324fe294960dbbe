//! The parts of an object's JSON that custom plugins read. Pods with equal excerpts are of one shape,
//! and a node's change matters only if its excerpt changes.

use std::sync::Arc;

use serde_json::{Map, Value};
use windlass_expr::Path;

/// What is read of pods, and of nodes.
#[derive(Clone, Default)]
pub(crate) struct Reach {
    pub pod: Vec<Path>,
    pub node: Vec<Path>,
}

/// `None` if nothing is read.
pub(crate) fn excerpt(json: &str, paths: &[Path]) -> Option<Arc<Value>> {
    let mut whole: Value = paths
        .first()
        .and_then(|_| serde_json::from_str(json).ok())?;
    keep(&mut whole, &Vec::from_iter(paths.iter().map(Vec::as_slice)));
    Some(Arc::new(whole))
}

fn keep(value: &mut Value, paths: &[&[String]]) {
    let Some(fields) = value
        .as_object_mut()
        .filter(|_| paths.iter().all(|path| !path.is_empty()))
    else {
        return;
    };
    let kept = std::mem::take(fields)
        .into_iter()
        .filter_map(|(key, mut child)| {
            let below: Vec<&[String]> = paths
                .iter()
                .filter(|path| path[0] == key)
                .map(|path| &path[1..])
                .collect();
            below.first()?;
            keep(&mut child, &below);
            Some((key, child))
        });
    *fields = Map::from_iter(kept);
}
