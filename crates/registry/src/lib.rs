//! Finds images' digests and signatures in registries, and keeps the answers.
//!
//! ```text
//! Question ─▶ Checker ─▶ search ─▶ Repository ─▶ Registry ─▶ HTTP
//!            (cache)   (formats)  (distribution)  (login, redirects, retries)
//! ```
#![forbid(unsafe_code)]

mod checker;
mod config;
mod credentials;
mod error;
mod health;
mod login;
mod registry;
mod repository;
mod search;
mod transport;

pub use checker::{Checker, Lifetimes};
pub use config::{Config, ConfigError, Flags};
