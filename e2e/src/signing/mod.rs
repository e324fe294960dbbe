//! Signed images on loopback: a real registry, the real cosign, and a Sigstore of our own.

mod cosign;
mod front;
mod registry;
mod sigstore;

pub use cosign::{Cosign, Format};
pub use front::{Call, Front, Reply};
pub use registry::Registry;
pub use sigstore::{ISSUER, Issuance, Sigstore};
