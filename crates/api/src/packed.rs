//! Objects that a cluster has by the ten thousand, kept compressed until each is wanted.

use std::{collections::HashMap, sync::Arc};

use lz4_flex::block;
use serde_json::Value;

use crate::{
    json::Lenient,
    resources::{self, Resource},
};

const NUMEROUS: [Resource; 9] = [
    resources::PODS,
    resources::NODES,
    resources::REPLICA_SETS,
    resources::STATEFUL_SETS,
    resources::JOBS,
    resources::CLAIMS,
    resources::VOLUMES,
    resources::RESOURCE_CLAIMS,
    resources::RESOURCE_SLICES,
];

#[derive(Clone, Debug)]
pub struct Packed {
    pub resource: &'static Resource,
    dictionary: Arc<[u8]>,
    compressed: Box<[u8]>,
}

impl Packed {
    pub fn unpack(&self) -> Value {
        // Both steps undo what `Packer::pack` has done.
        let json = block::decompress_size_prepended_with_dict(&self.compressed, &self.dictionary);
        serde_json::from_slice(&json.unwrap_or_default()).unwrap_or_default()
    }
}

/// Whether a reader packs the objects that it can.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Off,
    On,
}

pub struct Packer {
    packing: Packing,
    /// Objects of one kind have much in common, so each is compressed against the first.
    dictionaries: HashMap<Resource, Arc<[u8]>>,
}

impl Packer {
    pub fn new(packing: Packing) -> Self {
        Self {
            packing,
            dictionaries: HashMap::new(),
        }
    }

    /// Takes an object of a numerous kind that a cluster has stored, and leaves null in its place.
    pub fn pack(&mut self, object: &mut Value) -> Option<Packed> {
        if self.packing == Packing::Off || object["metadata"]["resourceVersion"].text().is_empty() {
            return None;
        }
        let is_its_kind = |resource: &&Resource| {
            object["kind"] == resource.kind && object["apiVersion"] == resource.api_version
        };
        let resource = NUMEROUS.iter().find(is_its_kind)?;

        let json = serde_json::to_vec(object).ok()?;
        let dictionary = self
            .dictionaries
            .entry(*resource)
            .or_insert_with(|| json.as_slice().into());
        *object = Value::Null;
        Some(Packed {
            resource,
            compressed: block::compress_prepend_size_with_dict(&json, dictionary)
                .as_slice()
                .into(),
            dictionary: Arc::clone(dictionary),
        })
    }
}
