//! One entry of `require.signatures`, compiled.

use std::hash::{Hash, Hasher};

use serde_json::json;
use windlass_api::{
    decode::FieldError,
    image::{Image, is_host},
    matching::glob,
    v1alpha1::SignatureRequirement,
};

use crate::{
    attestation::WantedAttestation,
    evidence::SIGNATURE_PREDICATE,
    reference::{Digest, Malformed, Name, Reference, canonical_host},
    signer::Signers,
};

/// Two are equal if they ask the same of an image, whichever images they cover.
#[derive(Debug)]
pub struct Requirement {
    patterns: Vec<Pattern>,
    excluded: Vec<Pattern>,
    /// No registry is called for the images that these cover, so they are never verified.
    broken_patterns: Vec<String>,
    pub(crate) signers: Signers,
    pub(crate) attestations: Vec<WantedAttestation>,
    pub fingerprint: Digest,
}

#[derive(Debug)]
struct Pattern {
    host: String,
    path: String,
}

impl Requirement {
    /// What is wrong goes to `faults`. It never makes the requirement easier to meet.
    pub fn compile(written: &SignatureRequirement, faults: &mut Vec<FieldError>) -> Self {
        let asked = json!([written.any_of, written.attestations]).to_string();
        let mut requirement = Self {
            patterns: Vec::new(),
            excluded: Vec::new(),
            broken_patterns: Vec::new(),
            signers: Signers::default(),
            attestations: Vec::new(),
            fingerprint: Digest::of(asked.as_bytes()),
        };

        requirement.add_patterns(written, faults);
        if written.any_of.is_empty() {
            faults.push(FieldError::new("anyOf", "is empty; give a key, or keyless"));
        }
        for (index, signer) in written.any_of.iter().enumerate() {
            if let Err(fault) = requirement.signers.add(signer) {
                faults.push(fault.under(&format!("anyOf[{index}]")));
            }
        }

        for (index, attestation) in written.attestations.iter().enumerate() {
            match WantedAttestation::compile(attestation) {
                Ok(wanted) => requirement.attestations.push(wanted),
                Err(fault) => {
                    faults.push(fault.under(&format!("attestations[{index}]")));
                    requirement.signers = Signers::default();
                }
            }
        }
        requirement
    }

    fn add_patterns(&mut self, written: &SignatureRequirement, faults: &mut Vec<FieldError>) {
        if written.images.is_empty() {
            let fix = "is empty; give an entry such as registry.example.com/*";
            faults.push(FieldError::new("images", fix));
        }
        for (index, text) in written.images.iter().enumerate() {
            match Pattern::parse(text) {
                Ok(pattern) => self.patterns.push(pattern),
                Err(problem) => {
                    faults.push(FieldError::new(format!("images[{index}]"), problem));
                    self.broken_patterns.push(text.clone());
                }
            }
        }

        for (index, text) in written.exclude_images.iter().enumerate() {
            match Pattern::parse(text) {
                Ok(pattern) => self.excluded.push(pattern),
                Err(problem) => {
                    faults.push(FieldError::new(format!("excludeImages[{index}]"), problem));
                }
            }
        }
    }

    /// Returns `None` if the requirement says nothing of the image.
    pub fn cover(&self, written: &str) -> Option<Result<Reference, Malformed>> {
        // Some runtimes ignore the space around an image.
        let image = Image::parse(written.trim());
        let name = Name::of(&image);
        let matches = |pattern: &Pattern| pattern.matches(&name);

        if written.is_empty() || self.excluded.iter().any(matches) {
            return None;
        }
        if self.patterns.iter().any(matches) {
            return Some(Reference::checked(name, &image));
        }

        let is_meant = |text: &String| glob(text, written) || glob(text, &image.name);
        let is_broken = self.broken_patterns.iter().any(is_meant);
        is_broken.then_some(Err(Malformed::UnnamedHost))
    }

    /// For each pattern, an image that it covers, without a tag.
    pub fn sample_images(&self) -> impl Iterator<Item = String> {
        self.patterns.iter().map(|Pattern { host, path }| {
            format!("{host}/{}", path.replace('*', "sample").replace('?', "a"))
        })
    }

    /// Whether a statement of this type could help to meet the requirement.
    pub fn wants(&self, predicate_type: &str) -> bool {
        let is_of_type = |wanted: &WantedAttestation| wanted.predicate_type == predicate_type;
        predicate_type == SIGNATURE_PREDICATE || self.attestations.iter().any(is_of_type)
    }
}

impl PartialEq for Requirement {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Eq for Requirement {}

impl Hash for Requirement {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        let fault = |problem: &str| Err(format!("{text:?} {problem}"));
        let has_only = |part: &str, others: &str| {
            part.chars()
                .all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        let (host, path) = text.split_once('/').unwrap_or((text, ""));

        if text.contains("://") || !is_host(host) || !has_only(host, ".-:[]") {
            return fault(
                "must begin with a registry's host, with no scheme or wildcard, \
                as registry.example.com/* does",
            );
        }
        if path.is_empty() || path.ends_with('/') {
            return fault("names no repository; end it with /* to cover all");
        }
        if path.contains([':', '@']) {
            return fault("has a tag or a digest, which a pod could avoid; remove it");
        }
        if !has_only(path, "._-/*?") || path.contains(|c: char| c.is_ascii_uppercase()) {
            return fault("can match no image; use lower-case letters, digits, ._-/ and *");
        }

        Ok(Self {
            host: canonical_host(host),
            path: path.to_owned(),
        })
    }

    fn matches(&self, name: &Name) -> bool {
        let is_official = |short: &str| name.host == "docker.io" && glob(&self.path, short);
        self.host == name.host
            && (glob(&self.path, &name.repository)
                || name
                    .repository
                    .strip_prefix("library/")
                    .is_some_and(is_official))
    }
}
