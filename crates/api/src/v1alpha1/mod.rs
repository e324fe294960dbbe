//! The kinds of `windlass.dev/v1alpha1`. Their doc comments are the CRDs' descriptions.

mod admission_exception;
mod admission_policy;
mod autoscaler;
mod autoscaler_metrics;
mod namespace_template;
mod node_pool;
mod object_name;
mod pod_approval;
mod queue;
mod rollout;
mod rollout_steps;
mod rollout_traffic;
mod rollout_update;
mod schedule;
mod sidecar_template;
mod signatures;

pub use admission_exception::*;
pub use admission_policy::*;
pub use autoscaler::*;
pub use autoscaler_metrics::*;
pub use namespace_template::*;
pub use node_pool::*;
pub use object_name::*;
pub use pod_approval::*;
pub use queue::*;
pub use rollout::*;
pub use rollout_steps::*;
pub use rollout_traffic::*;
pub use rollout_update::*;
pub use schedule::*;
pub use sidecar_template::*;
pub use signatures::*;

pub use crate::namespace_kinds::NAMESPACE_KINDS;

/// Gives a field a constant default, since serde takes only a function for that.
fn number<const N: i32>() -> i32 {
    N
}
