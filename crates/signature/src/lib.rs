//! Whether an image's signatures and attestations meet a requirement.
//!
//! ```text
//! Requirement ── covers ──▶ Reference ──▶ Question ··· a registry ···▶ Evidence
//!                                                                         │
//!                           Answer ◀── Tally ◀── Proof ◀── examine, with Trust
//! ```
//!
//! It has no client. The cryptography is that of `sigstore-verify`.
#![forbid(unsafe_code)]

mod attestation;
mod evidence;
mod proof;
mod question;
mod reference;
mod requirement;
mod signer;
mod trust;

pub use evidence::Evidence;
pub use proof::{Proof, Tally};
pub use question::{Answer, Failure, ImageAnswers, KnownImages, Question};
pub use reference::{Digest, Malformed, Reference, Version, canonical_host};
pub use requirement::Requirement;
pub use trust::Trust;
