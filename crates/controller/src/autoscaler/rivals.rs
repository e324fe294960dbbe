//! Who else scales the same target, or the same pods.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use futures::{Stream, StreamExt};

use serde::Deserialize;
use windlass_api::{
    json::split_api_version,
    resources,
    v1alpha1::{AutoscalerMode, ObjectName},
};
use windlass_client::watch::{Key, SharedWatches, split_key, together};
use windlass_server::health::Gate;

use super::{error::Error, overlaps::Overlaps};
use crate::{context::lock, reconciler::Trigger};

/// An Autoscaler or a HorizontalPodAutoscaler.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Scaler {
    kind: &'static str,
    key: Key,
}

impl Scaler {
    fn autoscaler(key: &Key) -> Self {
        Self {
            kind: resources::AUTOSCALERS.kind,
            key: key.clone(),
        }
    }
}

#[derive(Clone, Deserialize)]
struct View {
    spec: Spec,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    scale_target_ref: ObjectName,
    #[serde(default)]
    mode: AutoscalerMode,
}

#[derive(Default)]
pub struct Rivals {
    targets: HashMap<Scaler, String>,
    scalers: HashMap<String, BTreeSet<Scaler>>,
    overlaps: Overlaps,
}

/// Identifies a target, whichever version of its API the scaler names.
fn address(scaler: &str, target: &ObjectName) -> String {
    let (namespace, _) = split_key(scaler);
    let (group, _) = split_api_version(&target.api_version);
    format!("{namespace}/{group}/{}/{}", target.kind, target.name)
}

impl Rivals {
    /// Another scaler of an Autoscaler's target, by kind and name.
    pub fn of(&self, key: &Key, target: &ObjectName) -> Option<String> {
        let itself = Scaler::autoscaler(key);
        let scalers = self.scalers.get(&address(key, target))?;
        let rival = scalers.iter().find(|scaler| **scaler != itself)?;
        Some(format!("{} {:?}", rival.kind, split_key(&rival.key).1))
    }

    /// Notes the pods that an Autoscaler's target selects, and says if another's selects one of
    /// them.
    pub fn select(&mut self, key: &Key, pods: &[&str]) -> Result<(), Error> {
        let outcome = self.overlaps.claim(key, pods);
        // It may have been deleted during its pass.
        if !self.targets.contains_key(&Scaler::autoscaler(key)) {
            self.overlaps.release(key);
        }
        outcome
    }

    fn store(&mut self, scaler: Scaler, spec: Option<Spec>) {
        if let Some(old) = self.targets.remove(&scaler) {
            let others = self.scalers.entry(old.clone()).or_default();
            others.remove(&scaler);
            if others.is_empty() {
                self.scalers.remove(&old);
            }
        }

        if let Some(spec) = spec
            && spec.mode == AutoscalerMode::Scale
        {
            let target = address(&scaler.key, &spec.scale_target_ref);
            self.scalers
                .entry(target.clone())
                .or_default()
                .insert(scaler.clone());
            self.targets.insert(scaler, target);
        } else if scaler.kind == resources::AUTOSCALERS.kind {
            self.overlaps.release(&scaler.key);
        }
    }
}

pub fn follow(
    shared: &SharedWatches,
    rivals: Arc<Mutex<Rivals>>,
    loaded: Gate,
) -> impl Stream<Item = Trigger> + use<> {
    let watches = [resources::HPAS, resources::AUTOSCALERS]
        .map(|resource| (resource.kind, shared.watch(resource)));

    together::<_, View>(watches).filter_map(move |batch| {
        let mut rivals = lock(&rivals);
        for change in batch.changes {
            let scaler = Scaler {
                kind: change.tag,
                key: change.key,
            };
            rivals.store(scaler, change.object.map(|view| view.spec));
        }

        let is_first = batch.is_loaded && !loaded.is_open();
        if is_first {
            loaded.open();
        }
        std::future::ready(is_first.then_some(Trigger::All))
    })
}
