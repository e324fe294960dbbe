//! A change to one object, as a series of writes that each follow from what is stored.

use std::{error::Error, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;
use windlass_api::resources::Resource;

use crate::model::{Key, json::Json};

/// Why an allocation will never take effect. Each plugin has an error type of its own.
pub type AllocationError = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub struct ObjectEdit {
    pub resource: Resource,
    pub key: Key,
    pub edit: Arc<dyn Edit>,
}

/// Its caller makes each write, and asks again until none is left. After a conflict or a lost
/// reply, it reads the object first.
pub trait Edit: Send + Sync {
    fn next(&self, seen: Seen<'_>, now: Timestamp) -> Result<Option<Write>, AllocationError>;
}

/// What the caller knows of the object.
#[derive(Clone, Copy)]
pub enum Seen<'a> {
    /// It has made no request yet.
    Nothing,
    /// The API server has answered a write with this.
    Written(Json<'a>),
    /// It is `None` if the object does not exist.
    Read(Option<Json<'a>>),
}

pub enum Write {
    /// This asks only for the object as it is stored.
    Read,
    Create(Value),
    /// These two are strategic merge patches.
    Patch(Value),
    PatchStatus(Value),
    Delete {
        uid: Arc<str>,
    },
}
