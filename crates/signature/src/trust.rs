//! The certificate authorities and logs that keyless signatures rest on.

use sigstore_verify::{
    VerificationPolicy, Verifier,
    trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot},
};

use crate::reference::Digest;

#[derive(Debug, thiserror::Error)]
#[error("it is no Sigstore trusted root ({0}); make one with `cosign trusted-root create`")]
pub struct BadRoot(String);

pub struct Trust {
    pub(crate) verifier: Verifier,
    /// It asks for every kind of log that the root has, and for no identity.
    pub(crate) policy: VerificationPolicy,
    pub fingerprint: Digest,
}

impl Trust {
    /// The root of Sigstore's public instance, as it was when this program was built.
    pub fn public() -> Result<Self, BadRoot> {
        Self::from_json(SIGSTORE_PRODUCTION_TRUSTED_ROOT)
    }

    pub fn public_fingerprint() -> Digest {
        Digest::of(SIGSTORE_PRODUCTION_TRUSTED_ROOT.as_bytes())
    }

    pub fn from_json(json: &str) -> Result<Self, BadRoot> {
        let root = TrustedRoot::from_json(json).map_err(|error| BadRoot(error.to_string()))?;
        let verifier = Verifier::new(&root).map_err(|error| BadRoot(error.to_string()))?;

        // Without a transparency log, the verifier still wants a signed timestamp.
        let mut policy = VerificationPolicy::any_identity();
        if root.tlogs.is_empty() {
            policy = policy.skip_tlog_unsafe();
        }
        if root.ctlogs.is_empty() {
            policy = policy.skip_sct();
        }

        Ok(Self {
            verifier,
            policy,
            fingerprint: Digest::of(json.as_bytes()),
        })
    }
}
