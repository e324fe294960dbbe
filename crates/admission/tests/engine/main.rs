//! The engine's semantics. `e2e/` compares it with a real API server.

mod audit;
mod defaults;
mod exceptions;
mod lifecycle;
mod mutations;
mod properties;
mod requirements;
mod rules;
mod sidecars;
mod signatures;
mod versions;
mod workloads;
mod world;
