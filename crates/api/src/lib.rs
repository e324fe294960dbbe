//! Windlass's kinds, and the Kubernetes vocabulary that its engines share.
//!
//! ```text
//! files ── manifest ──▶ raw JSON ── decode ──▶ v1alpha1 kinds ── crds ──▶ definitions
//!                          │                        │
//!                    pod, workload        matching, selector, quantity, condition
//! ```
//!
//! Our own kinds are typed. Other people's objects stay raw JSON, so that the fields of newer
//! clusters survive; [`json`], [`pod`] and [`workload`] read them in place.
#![forbid(unsafe_code)]

pub mod compact;
pub mod condition;
pub mod crds;
pub mod decode;
pub mod defaults;
pub mod duration;
mod field;
pub mod field_path;
pub mod fingerprint;
pub mod image;
pub mod json;
mod json_stream;
pub mod key;
pub mod manifest;
pub mod matching;
mod namespace_kinds;
pub mod openapi;
pub mod origin;
pub mod packed;
pub mod pod;
pub mod pool;
pub mod quantity;
pub mod resources;
pub mod scheduler_process;
mod schema;
pub mod scope;
pub mod selector;
pub mod stored;
pub mod v1alpha1;
pub mod version;
pub mod view;
mod wire_form;
pub mod workload;
mod yaml;

/// The namespaces that admission leaves alone unless the chart is told otherwise, beside our own.
pub const SYSTEM_NAMESPACES: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];
/// The API group of every Windlass kind.
pub const GROUP: &str = "windlass.dev";
/// The `apiVersion` of every Windlass kind.
pub const API_VERSION: &str = "windlass.dev/v1alpha1";
/// Our name in `managedFields`. For writes other than an apply, the API server takes it from the
/// user agent.
pub const FIELD_MANAGER: &str = "windlass";
