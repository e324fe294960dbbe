//! Checks AdmissionPolicies and AdmissionExceptions as they are written, and compiles them.
//!
//! This asks every part of a policy for its checks, while the parts read only the compiled types.

mod exception;
mod policy;
