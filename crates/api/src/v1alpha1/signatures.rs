use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Who must have signed some images.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignatureRequirement {
    /// Images without their tags, such as `registry.example.com/*`. The host is literal, and a `*`
    /// in the path stands for any text.
    #[schemars(length(min = 1, max = 256), inner(length(max = 512)))]
    pub images: Vec<String>,
    /// Images to leave out, in the same form.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 512)))]
    pub exclude_images: Vec<String>,
    /// A signature by any one of these will do.
    #[schemars(length(min = 1, max = 32))]
    pub any_of: Vec<Signer>,
    /// Beside its signature, the image needs each of these, from one of the same signers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub attestations: Vec<AttestationRequirement>,
}

/// Either a key or a keyless identity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Signer {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<KeySigner>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyless: Option<KeylessSigner>,
}

/// Whoever holds a private key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeySigner {
    /// The public key, as in `cosign.pub`.
    #[schemars(length(max = 16384))]
    pub pem: String,
    /// The signature must also be in a transparency log of the trusted root.
    #[serde(default)]
    pub require_log: bool,
}

/// An identity, for which a certificate authority of the trusted root vouches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeylessSigner {
    /// The OIDC issuer, such as `https://token.actions.githubusercontent.com`.
    #[schemars(length(min = 1, max = 2048))]
    pub issuer: String,
    /// The certificate's email address or URI. Give this or `subjectPattern`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub subject: Option<String>,
    /// A regular expression that the whole subject must match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub subject_pattern: Option<String>,
}

/// A signed statement about the image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttestationRequirement {
    /// The whole URI, such as `https://slsa.dev/provenance/v1`.
    #[schemars(length(min = 1, max = 2048))]
    pub predicate_type: String,
    /// CEL on `predicate`, which must be true for at least one attestation of that type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expression: Option<String>,
}
