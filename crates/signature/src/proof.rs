//! What each piece of evidence proves, and whether they add up to a requirement.

use std::{cell::OnceCell, collections::BTreeSet};

use crate::{
    evidence::{Claim, Evidence},
    reference::Digest,
    requirement::Requirement,
    trust::Trust,
};

/// A refusal lists this many of the things that were found.
const MAX_LISTED: usize = 5;

pub struct Proof {
    is_signature: bool,
    /// The positions of the attestations that it meets.
    attestations: Vec<usize>,
    /// It reads on from "found".
    description: String,
}

impl Proof {
    /// For what was found, and proves nothing.
    pub fn nothing(description: impl Into<String>) -> Self {
        Self {
            is_signature: false,
            attestations: Vec::new(),
            description: description.into(),
        }
    }

    pub fn examine(
        evidence: Evidence,
        digest: Digest,
        requirement: &Requirement,
        trust: &Trust,
    ) -> Self {
        let Some(signed) = evidence.read() else {
            return Self::nothing("a signature or an attestation that cannot be read");
        };
        let what = match &signed.claim {
            Claim::Signature => "a signature".to_owned(),
            Claim::Attestation { predicate_type } => {
                format!("an attestation of {predicate_type:.200}")
            }
        };

        if !signed.subjects.contains(&digest) {
            return Self::nothing(format!("{what} for another digest"));
        }
        if let Err(untrusted) = requirement.signers.check(&signed, digest, trust) {
            return Self::nothing(format!("{what} {untrusted}"));
        }

        let Claim::Attestation { predicate_type } = &signed.claim else {
            return Self {
                is_signature: true,
                ..Self::nothing("a trusted signature")
            };
        };
        let predicate = OnceCell::new();
        let mut proof = Self::nothing(&what);
        for (position, wanted) in requirement.attestations.iter().enumerate() {
            if wanted.predicate_type != *predicate_type {
                continue;
            }
            match wanted.check(|| predicate.get_or_init(|| signed.predicate())) {
                Ok(()) => proof.attestations.push(position),
                Err(why) => proof.description = format!("{what} {why}"),
            }
        }
        proof
    }
}

/// All that has been found of one digest so far.
pub struct Tally<'a> {
    requirement: &'a Requirement,
    is_signed: bool,
    /// The positions of the attestations that have not been found.
    missing: BTreeSet<usize>,
    found: BTreeSet<String>,
}

impl<'a> Tally<'a> {
    pub fn new(requirement: &'a Requirement) -> Self {
        Self {
            requirement,
            is_signed: false,
            missing: (0..requirement.attestations.len()).collect(),
            found: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, proof: Proof) {
        self.is_signed |= proof.is_signature;
        for position in &proof.attestations {
            self.missing.remove(position);
        }
        self.found.insert(proof.description);
    }

    pub fn is_met(&self) -> bool {
        self.is_signed && self.missing.is_empty()
    }

    /// Says what was found, and what is still wanted.
    pub fn refusal(&self) -> String {
        let mut found: Vec<&str> = self.found.iter().map(String::as_str).collect();
        if found.is_empty() {
            found.push("no signature");
        } else if found.len() > MAX_LISTED {
            found.truncate(MAX_LISTED);
            found.push("more");
        }

        let mut wanted = Vec::new();
        if !self.is_signed {
            wanted.push("a signature".to_owned());
        }
        for position in &self.missing {
            wanted.push(self.requirement.attestations[*position].to_string());
        }

        format!(
            "found {:.900}; wanted {:.400} by {:.500}",
            found.join(", and "),
            wanted.join(" and "),
            self.requirement.signers.to_string()
        )
    }
}
