//! The engine's semantics. `e2e/` compares it with a real API server.

mod defaults;
mod properties;
mod requirements;
mod rules;
mod sidecars;
mod workloads;
mod world;
