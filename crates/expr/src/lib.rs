//! CEL with the Kubernetes library, under a cost budget.
//!
//! ```text
//! source ── cel's parser ──▶ AST ── compile ──▶ Program ── eval ──▶ Val
//!                                      │                     │
//!                                   library ◀────────────────┘
//! ```
//!
//! The `cel` crate parses. Evaluation is ours, because it must stop at a budget and read JSON in
//! place. Names and functions are resolved once, at compile time; types are checked as it runs.
#![forbid(unsafe_code)]

mod compile;
pub mod device;
mod eval;
mod flow;
mod host;
mod json;
mod library;
pub mod lookup;
mod meter;
mod operators;
pub mod pattern;
mod pattern_cache;
mod program;
mod reach;
mod time;
mod url;
mod value;

pub use compile::{CompileError, Environment};
pub use eval::Activation;
pub use host::{AccessCheck, AccessDecision, Host};
pub use meter::{ACTIVATION_BUDGET, EXPRESSION_BUDGET, Error, failure};
pub use program::Program;
pub use reach::Path;
pub use value::Val;
