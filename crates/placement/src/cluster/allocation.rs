//! What a plugin sets aside for a pod beside its room, such as volumes or devices.

use std::{sync::Arc, time::Duration};

use super::{
    Cluster,
    edit::{AllocationError, ObjectEdit},
    event::Event,
};

/// What a plugin's reserve step has chosen for one pod on one node.
pub(crate) trait Allocation: Send + Sync {
    /// Marks it as taken in the index, so that the next decision counts it.
    fn assume(&self, cluster: &mut Cluster);

    /// Undoes `assume`, since the pod has been bound or will not be.
    fn forget(&self, cluster: &mut Cluster);

    /// What waiting pods hear once it has been forgotten.
    fn event(&self) -> Option<Event<'static>> {
        None
    }

    fn preparation(&self) -> Preparation;

    /// What takes the writes back, if the pod is not bound after all.
    fn undo(&self) -> Vec<ObjectEdit> {
        Vec::new()
    }

    /// One line for each device that it gives the pod.
    fn devices(&self) -> Vec<String> {
        Vec::new()
    }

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

    pub fn undo(&self) -> Vec<ObjectEdit> {
        self.allocation.undo()
    }
}

/// What must be written, and take effect, before the pod is bound.
pub struct Preparation {
    /// The message of a failure begins with this, such as "binding volumes".
    pub task: &'static str,
    /// They are made in this order.
    pub edits: Vec<ObjectEdit>,
    /// How long the edits may take to have their effect.
    pub timeout: Duration,
    /// What to say once that time is up, such as "the claims were not bound".
    pub timeout_message: &'static str,
}
