//! The admission engine: sidecars, image rewrites, defaults, mutations, requirements and rules.
//!
//! ```text
//! Policy, Exception, Template ── compile ──▶ PolicySet ─┬─ mutate ───▶ Mutated ───▶ patch
//!                                                       ├─ validate ─▶ Verdict
//!                                 Review + Facts ───────┤─ audit ────▶ what breaks a policy
//!                                                       └─ interests ▶ the webhooks' rules
//! ```
//!
//! It has no client and no clock: the webhook, the audit and `explain` pass in what they know.
#![forbid(unsafe_code)]

mod applied;
pub mod audit;
mod candidates;
mod catalog;
mod cel;
mod change;
mod clash;
mod compile;
mod edit;
mod entry;
mod evaluation;
mod exception;
mod facts;
mod findings;
mod interests;
mod judge;
mod lookups;
mod mutate;
mod mutation;
mod our_kinds;
mod part;
mod parts;
pub mod patch;
mod pins;
mod policy;
mod preview;
mod probe;
mod remark;
mod review;
mod rule;
mod set;
pub mod sidecar;
mod soften;
mod validate;
mod verdict;
mod waivers;
pub mod wire;

pub use catalog::{Catalog, Store, Stored};
pub use entry::Entry;
pub use exception::Exception;
pub use facts::{Answers, Facts, Need, Stake};
pub use interests::Interests;
pub use judge::{Decision, Stage};
pub use lookups::{Loaded, Lookups, Unavailable};
pub use mutate::Mutated;
pub use policy::Policy;
pub use preview::{MutatedWorkload, Preview};
pub use probe::probe_template;
pub use remark::{Cause, Change, Excuse, Reason, Remark, RemarkView, Violation};
pub use review::{Review, bare_namespace, create_request};
pub use set::PolicySet;
pub use sidecar::Template;
pub use verdict::Verdict;
