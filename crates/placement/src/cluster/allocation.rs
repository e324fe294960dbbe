//! What a plugin sets aside for a pod beside its room, such as volumes.

use std::{error::Error, sync::Arc, time::Duration};

use serde_json::Value;
use windlass_api::resources::Resource;

use super::{Cluster, event::Event};
use crate::model::Key;

/// Why an allocation will never take effect. Each plugin has an error type of its own.
pub type AllocationError = Box<dyn Error + Send + Sync>;

/// What a plugin's reserve step has chosen for one pod on one node.
pub(crate) trait Allocation: Send + Sync {
    /// Marks it as taken in the index, so that the next decision counts it.
    fn assume(&self, cluster: &mut Cluster);

    /// Undoes `assume`, since the pod has been bound or will not be.
    fn forget(&self, cluster: &mut Cluster);

    /// What waiting pods hear once it has been forgotten.
    fn event(&self) -> Event<'static>;

    fn preparation(&self) -> Preparation;

    /// Whether the index shows that the writes have taken effect.
    fn is_ready(&self, cluster: &Cluster) -> Result<bool, AllocationError>;
}

/// An allocation, with the plugin that made it.
#[derive(Clone)]
pub struct Allocated {
    pub plugin: &'static str,
    pub(crate) allocation: Arc<dyn Allocation>,
}

impl Allocated {
    pub fn preparation(&self) -> Preparation {
        self.allocation.preparation()
    }
}

/// What must be written, and take effect, before the pod is bound.
pub struct Preparation {
    /// The message of a failure begins with this, such as "binding volumes".
    pub task: &'static str,
    /// They are written in this order.
    pub patches: Vec<ObjectPatch>,
    /// How long the patches may take to have their effect.
    pub timeout: Duration,
    /// What to say once that time is up, such as "the claims were not bound".
    pub timeout_message: &'static str,
}

/// A JSON merge patch. A conflict is no failure if the object already has what the patch says.
pub struct ObjectPatch {
    pub resource: Resource,
    pub key: Key,
    pub patch: Value,
}
