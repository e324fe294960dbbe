//! What a cluster would do with a manifest.
//!
//! A [`State`] is made of a cluster's objects and a time. It takes manifests through the API
//! server's defaults, the admission engine and the placement engine, and returns an [`Outcome`] for
//! each. This crate has no client and no clock, reads no file and prints nothing.

mod caller;
pub mod chart;
mod claims;
mod classes;
pub mod dry_run;
mod error;
pub mod form;
mod found;
mod identity;
mod images;
pub mod inventory;
mod kinds;
mod namespaces;
mod outcome;
mod reapply;
pub mod refusal;
pub mod secrets;
mod state;
pub mod unlisted;
pub mod version;

pub use self::{
    caller::{Caller, Permission},
    error::Error,
    found::{Found, Location, Place},
    identity::Identity,
    images::Images,
    kinds::Kinds,
    namespaces::Namespaces,
    outcome::{Admission, ChangedWorkload, Located, Outcome, Replicas},
    state::{Cluster, Hidden, Operation, Options, State},
};
