//! The admission engine: sidecars, image rewrites, defaults, requirements and CEL rules.
//!
//! ```text
//! Policy, Exception, Template ── compile ──▶ PolicySet ─┬─ mutate ───▶ Mutation ──▶ patch
//!                                                       ├─ validate ─▶ Verdict
//!                          Review + Surroundings ───────┤─ audit ────▶ what breaks a policy
//!                                                       └─ interests ▶ the webhooks' rules
//! ```
//!
//! It has no client and no clock: the webhook, the audit and `explain` pass in what they know.
#![forbid(unsafe_code)]

mod applied;
pub mod audit;
mod catalog;
mod clash;
mod compile;
mod defaults;
mod edit;
mod entry;
mod evaluation;
mod exception;
mod interests;
mod mutate;
mod our_kinds;
pub mod patch;
mod policy;
mod preview;
mod probe;
mod require;
mod review;
mod rewrite;
mod rule;
mod set;
pub mod sidecar;
mod validate;
mod verdict;
pub mod wire;

pub use catalog::{Catalog, Store, Stored};
pub use entry::Entry;
pub use exception::Exception;
pub use interests::Interests;
pub use mutate::Mutation;
pub use policy::Policy;
pub use preview::Preview;
pub use probe::probe_template;
pub use review::{Review, Surroundings, bare_namespace, create_request};
pub use set::PolicySet;
pub use sidecar::Template;
pub use verdict::{PODS_DENIED, Reason, Verdict, Violation};
