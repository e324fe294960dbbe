//! What the three servers share.
//!
//! ```text
//! Flags ──▶ Server ─┬─ Connection ── rate limit, deadlines ──▶ watch, events, lease
//!                   ├─ Health, Metrics ──▶ /healthz /readyz /metrics
//!                   └─ shutdown ◀── SIGTERM
//! ```
//!
//! A binary's `main` hands its work to [`run`], which starts a [`Server`] and waits for the drain.
#![forbid(unsafe_code)]

pub mod audit;
pub mod connection;
pub mod events;
mod flags;
pub mod health;
mod leadership;
pub mod lease;
mod limiter;
pub mod metrics;
pub mod namespaces;
pub mod net;
pub mod outside;
mod server;
mod transport;

pub use flags::{Flags, rate};
pub use server::{Server, Tasks, run};
