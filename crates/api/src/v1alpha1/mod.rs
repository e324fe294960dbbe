//! The kinds of `windlass.dev/v1alpha1`. Their doc comments are the CRDs' descriptions.

mod admission_exception;
mod admission_policy;
mod namespace_template;
mod pod_approval;
mod rollout;
mod rollout_steps;
mod sidecar_template;

pub use admission_exception::*;
pub use admission_policy::*;
pub use namespace_template::*;
pub use pod_approval::*;
pub use rollout::*;
pub use rollout_steps::*;
pub use sidecar_template::*;
