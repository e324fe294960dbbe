//! The keys and identities that a policy trusts, and whether one of them has signed something.

use std::fmt;

use regex::Regex;
use sigstore_verify::{
    PublicKeyVerificationPolicy,
    crypto::{KeyAlgorithm, SigningScheme, VerificationKey, verify_signature},
    types::{
        DerPublicKey, HashAlgorithm,
        bundle::{PublicKeyIdentifier, VerificationMaterialContent},
    },
};
use windlass_api::{
    decode::FieldError,
    v1alpha1::{KeySigner, KeylessSigner, Signer},
};
use windlass_expr::pattern;

use crate::{evidence::Signed, reference::Digest, trust::Trust};

#[derive(Debug, Default)]
pub(crate) struct Signers {
    keys: Vec<Key>,
    identities: Vec<Identity>,
}

#[derive(Debug)]
struct Key {
    der: DerPublicKey,
    algorithm: KeyAlgorithm,
    requires_log: bool,
}

#[derive(Debug)]
struct Identity {
    issuer: String,
    subject: Subject,
}

#[derive(Debug)]
enum Subject {
    Exact(String),
    Pattern { written: String, whole: Regex },
}

/// Why none of the signers has signed something. It reads on from "a signature".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Untrusted {
    #[error("by another key")]
    OtherKey,
    #[error("by the right key, with no valid entry in a trusted log ({0:.200})")]
    NotLogged(String),
    #[error("with a certificate that is not trusted ({0:.200})")]
    Certificate(String),
    #[error("in a form that is not supported ({0:.200}); make it again with a newer cosign")]
    Unsupported(String),
    #[error("by {subject:?} from {issuer:?}")]
    OtherIdentity { subject: String, issuer: String },
}

impl Signers {
    pub fn add(&mut self, written: &Signer) -> Result<(), FieldError> {
        match (&written.key, &written.keyless) {
            (Some(key), None) => self.keys.push(Key::compile(key)?),
            (None, Some(keyless)) => self.identities.push(Identity::compile(keyless)?),
            _ => return Err(FieldError::new(".", "give either key or keyless")),
        }
        Ok(())
    }

    pub fn check(&self, signed: &Signed, digest: Digest, trust: &Trust) -> Result<(), Untrusted> {
        let message = signed.message();
        let mut untrusted = Untrusted::OtherKey;

        for key in &self.keys {
            if !key.has_signed(&message, signed) {
                continue;
            }
            match key.check_log(signed, digest, trust) {
                Ok(()) => return Ok(()),
                Err(why) => untrusted = Untrusted::NotLogged(why),
            }
        }

        if signed.has_certificate() {
            return self.check_certificate(signed, digest, trust);
        }
        Err(untrusted)
    }

    fn check_certificate(
        &self,
        signed: &Signed,
        digest: Digest,
        trust: &Trust,
    ) -> Result<(), Untrusted> {
        let bundle = signed
            .bundle()
            .map_err(|error| Untrusted::Unsupported(error.to_string()))?;
        let verified = trust
            .verifier
            .verify(signed.artifact(digest), &bundle, &trust.policy)
            .map_err(|error| Untrusted::Certificate(error.to_string()))?;

        let (Some(subject), Some(issuer)) = (verified.identity(), verified.issuer()) else {
            let why = "it lacks a subject or an issuer";
            return Err(Untrusted::Certificate(why.to_owned()));
        };
        let is_wanted = |identity: &Identity| identity.is(subject.as_str(), issuer);
        if self.identities.iter().any(is_wanted) {
            return Ok(());
        }

        Err(Untrusted::OtherIdentity {
            subject: format!("{:.300}", subject.as_str()),
            issuer: format!("{issuer:.200}"),
        })
    }
}

impl fmt::Display for Signers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.keys.iter().map(Key::to_string);
        let identities = self.identities.iter().map(Identity::to_string);
        let all: Vec<String> = keys.chain(identities).collect();

        if all.is_empty() {
            return f.write_str("a signer that the policy fails to give");
        }
        f.write_str(&all.join(" or "))
    }
}

impl Key {
    fn compile(written: &KeySigner) -> Result<Self, FieldError> {
        let fault = |problem: &str| FieldError::new("key.pem", problem);
        let unreadable = || fault("is no public key; paste the whole of cosign.pub");

        if written.pem.matches("-----BEGIN").count() > 1 {
            return Err(fault("holds several keys; give each an entry of anyOf"));
        }
        let der = DerPublicKey::from_pem(&written.pem).map_err(|_| unreadable())?;
        VerificationKey::from_spki(&der).map_err(|_| unreadable())?;

        Ok(Self {
            algorithm: KeyAlgorithm::from_spki(&der).map_err(|_| unreadable())?,
            der,
            requires_log: written.require_log,
        })
    }

    /// Depending on its version and the format, cosign hashes the message in different ways.
    fn has_signed(&self, message: &[u8], signed: &Signed) -> bool {
        let mut schemes = vec![self.algorithm.default_signing_scheme()];
        schemes.extend(
            self.algorithm
                .resolve_signing_scheme(HashAlgorithm::Sha2256),
        );
        if self.algorithm == KeyAlgorithm::Ed25519 {
            schemes.push(SigningScheme::Ed25519Ph);
        }
        schemes.dedup();

        schemes
            .into_iter()
            .any(|scheme| verify_signature(&self.der, message, signed.signature(), scheme).is_ok())
    }

    fn check_log(&self, signed: &Signed, digest: Digest, trust: &Trust) -> Result<(), String> {
        if !self.requires_log {
            return Ok(());
        }

        let mut bundle = signed.bundle().map_err(|error| error.to_string())?;
        bundle.verification_material.content =
            VerificationMaterialContent::PublicKey(PublicKeyIdentifier::new(""));
        let policy = PublicKeyVerificationPolicy::new(self.der.clone());

        let verified = trust
            .verifier
            .verify(signed.artifact(digest), &bundle, &policy);
        verified.map(drop).map_err(|error| error.to_string())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fingerprint = Digest::of(self.der.as_bytes()).hex();
        write!(f, "the key {fingerprint:.16}")
    }
}

impl Identity {
    fn compile(written: &KeylessSigner) -> Result<Self, FieldError> {
        let subject = match (&written.subject, &written.subject_pattern) {
            (Some(subject), None) => Subject::Exact(subject.clone()),
            (None, Some(source)) => {
                let fault = |why| FieldError::new("keyless.subjectPattern", why);
                // It must compile alone, or a stray parenthesis could undo the anchors.
                pattern::compile(source).map_err(fault)?;
                Subject::Pattern {
                    written: source.clone(),
                    whole: pattern::compile(&format!("^(?:{source})$")).map_err(fault)?,
                }
            }
            _ => {
                let fix = "give either subject or subjectPattern";
                return Err(FieldError::new("keyless", fix));
            }
        };

        Ok(Self {
            issuer: written.issuer.clone(),
            subject,
        })
    }

    fn is(&self, subject: &str, issuer: &str) -> bool {
        let has_subject = match &self.subject {
            Subject::Exact(wanted) => wanted == subject,
            Subject::Pattern { whole, .. } => whole.is_match(subject),
        };
        has_subject && self.issuer == issuer
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Subject::Exact(subject) => write!(f, "{subject:?}")?,
            Subject::Pattern { written, .. } => write!(f, "a subject like `{written}`")?,
        }
        write!(f, " from {:?}", self.issuer)
    }
}
