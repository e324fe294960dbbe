//! Requests, watches and discovery, over any `kube::Client`. The servers and the plugin share them.

mod backoff;
pub mod discovery;
mod error;
pub mod handover;
#[cfg(test)]
mod mock;
pub mod openapi;
pub mod outages;
pub mod protobuf;
pub mod rest;
pub mod status;
pub mod version;
pub mod watch;

pub use backoff::backoff;
pub use error::{ApiError, ApiResult};
