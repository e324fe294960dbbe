//! Who else scales the same target, or the same pods.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use futures::{Stream, StreamExt};
use kube::Client;
use serde::Deserialize;
use windlass_api::{
    API_VERSION,
    json::split_api_version,
    v1alpha1::{AutoscalerMode, ObjectName},
};
use windlass_service::{
    health::Gate,
    watch::{Key, Watch, resource, split_key, together},
};

use super::overlaps::Overlaps;
use crate::{context::lock, reconciler::Trigger};

/// A kind and a key.
type Scaler = (&'static str, Key);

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

fn address(
    scaler: &str,
    ObjectName {
        api_version,
        kind,
        name,
    }: &ObjectName,
) -> String {
    format!(
        "{}/{}/{kind}/{name}",
        split_key(scaler).0,
        split_api_version(api_version).0
    )
}

impl Rivals {
    /// Another scaler of an Autoscaler's target, by kind and name.
    pub fn of(&self, key: &Key, target: &ObjectName) -> Option<String> {
        let mut all = self.scalers.get(&address(key, target))?.iter();
        let (kind, other) = all.find(|(kind, other)| (*kind, other) != ("Autoscaler", key))?;
        Some(format!("{kind} {:?}", split_key(other).1))
    }

    /// Notes the pods that an Autoscaler's target selects, and says if another's selects one of them.
    pub fn select(&mut self, key: &Key, pods: &[&str]) -> Result<(), String> {
        let outcome = self.overlaps.claim(key, pods);
        // It may have been deleted during its pass.
        if !self.targets.contains_key(&("Autoscaler", key.clone())) {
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
        if let Some(spec) = spec.filter(|own| own.mode == AutoscalerMode::Scale) {
            let target = address(&scaler.1, &spec.scale_target_ref);
            self.scalers
                .entry(target.clone())
                .or_default()
                .insert(scaler.clone());
            self.targets.insert(scaler, target);
        } else if scaler.0 == "Autoscaler" {
            self.overlaps.release(&scaler.1);
        }
    }
}

pub fn follow(
    client: &Client,
    rivals: Arc<Mutex<Rivals>>,
    loaded: Gate,
) -> impl Stream<Item = Trigger> + use<> {
    let kinds = [
        (
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "horizontalpodautoscalers",
        ),
        (API_VERSION, "Autoscaler", "autoscalers"),
    ];
    let watches = kinds.map(|(api_version, kind, plural)| {
        (
            kind,
            Watch::new(client, resource(api_version, kind, plural)),
        )
    });
    together::<_, View>(watches).filter_map(move |batch| {
        let mut rivals = lock(&rivals);
        batch
            .changes
            .into_iter()
            .for_each(|(kind, key, view)| rivals.store((kind, key), view.map(|own| own.spec)));
        let is_first = batch.is_loaded && !loaded.is_open();
        std::future::ready(is_first.then(|| {
            loaded.open();
            Trigger::All
        }))
    })
}
