//! The changes to the cluster that may let a waiting pod fit.

use crate::model::{Key, pod::Pod};

pub(crate) enum Event<'a> {
    PodCame(&'a Pod),
    PodLeft(&'a Pod),
    Node,
    Namespace,
    /// The selector of a Service or a controller has changed.
    Peers,
    Claim(Key),
    Storage,
    /// A DeviceClass or a DeviceTaintRule has changed, which may bear on any node.
    DeviceRules,
    PodGroup(Key),
    Queues,
}
