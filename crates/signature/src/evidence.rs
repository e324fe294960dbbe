//! What cosign leaves in a registry, read into one form. Nothing here is verified.

use serde_json::{Value, json, value::RawValue};
use sigstore_verify::{
    crypto::sha256,
    types::{
        Artifact, Bundle, CanonicalizedBody, DerCertificate, DsseEnvelope, LogKeyId, Sha256Hash,
        SignatureBytes,
    },
};
use windlass_api::json::Lenient;

use crate::reference::Digest;

const MAX_UNSIGNED_BYTES: usize = 128 << 10;
const IN_TOTO: &str = "application/vnd.in-toto+json";
/// A bundle of cosign 3 is a signature if its statement has this type, and else an attestation.
pub(crate) const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const SIMPLE_SIGNING_TYPE: &str = "cosign container image signature";

/// A blob from a registry.
pub enum Evidence {
    Bundle(Vec<u8>),
    /// A layer under a `.sig` tag.
    SignatureLayer {
        blob: Vec<u8>,
        annotations: Value,
    },
    /// A layer under an `.att` tag.
    AttestationLayer {
        blob: Vec<u8>,
        annotations: Value,
    },
}

/// What a signer says.
pub(crate) enum Claim {
    Signature,
    Attestation { predicate_type: String },
}

enum Content {
    Envelope(DsseEnvelope),
    Detached {
        payload: Vec<u8>,
        signature: SignatureBytes,
    },
}

pub(crate) struct Signed {
    pub claim: Claim,
    /// The digests that the claim is about.
    pub subjects: Vec<Digest>,
    content: Content,
    /// The `mediaType` and the `verificationMaterial` of a bundle.
    header: Value,
}

/// The part of an in-toto statement that is read before its signature is checked.
#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct StatementHead {
    predicate_type: String,
    subject: Vec<Subject>,
}

#[derive(serde::Deserialize)]
struct Subject {
    digest: SubjectDigest,
}

#[derive(serde::Deserialize)]
struct SubjectDigest {
    sha256: Option<Box<str>>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenBundle {
    media_type: String,
    verification_material: Box<RawValue>,
    dsse_envelope: DsseEnvelope,
}

impl Evidence {
    /// Returns `None` for anything that cosign would not have written.
    pub(crate) fn read(self) -> Option<Signed> {
        match self {
            Self::Bundle(blob) => {
                let bundle: WrittenBundle = serde_json::from_slice(&blob).ok()?;
                let header = json!({
                    "mediaType": bundle.media_type,
                    "verificationMaterial": small_tree(bundle.verification_material.get().as_bytes())?,
                });
                Signed::of_envelope(bundle.dsse_envelope, header)
            }
            Self::AttestationLayer { blob, annotations } => {
                let envelope = serde_json::from_slice(&blob).ok()?;
                Signed::of_envelope(envelope, header_of_layer(&annotations))
            }
            Self::SignatureLayer { blob, annotations } => Signed::of_payload(blob, &annotations),
        }
    }
}

impl Signed {
    fn of_envelope(envelope: DsseEnvelope, header: Value) -> Option<Self> {
        if envelope.payload_type != IN_TOTO {
            return None;
        }
        let StatementHead {
            predicate_type,
            subject,
        } = serde_json::from_slice(envelope.payload.as_bytes()).ok()?;

        let subjects = subject
            .iter()
            .filter_map(|subject| Sha256Hash::from_hex(subject.digest.sha256.as_deref()?).ok())
            .map(Digest)
            .collect();
        let claim = if predicate_type == SIGNATURE_PREDICATE {
            Claim::Signature
        } else {
            Claim::Attestation { predicate_type }
        };

        Some(Self {
            claim,
            subjects,
            content: Content::Envelope(envelope),
            header,
        })
    }

    fn of_payload(payload: Vec<u8>, annotations: &Value) -> Option<Self> {
        let statement = small_tree(&payload)?;
        let critical = &statement["critical"];
        if critical["type"] != SIMPLE_SIGNING_TYPE {
            return None;
        }

        let subject = Digest::parse(critical["image"]["docker-manifest-digest"].text())?;
        let signature = annotations["dev.cosignproject.cosign/signature"].text();
        let signature = SignatureBytes::from_base64(signature).ok()?;
        Some(Self {
            claim: Claim::Signature,
            subjects: vec![subject],
            content: Content::Detached { payload, signature },
            header: header_of_layer(annotations),
        })
    }

    /// The bytes that the signature covers.
    pub fn message(&self) -> Vec<u8> {
        match &self.content {
            Content::Envelope(envelope) => envelope.pae(),
            Content::Detached { payload, .. } => payload.clone(),
        }
    }

    pub fn signature(&self) -> &SignatureBytes {
        match &self.content {
            Content::Envelope(envelope) => &envelope.signature.sig,
            Content::Detached { signature, .. } => signature,
        }
    }

    /// Null for a signature.
    pub fn predicate(&self) -> Value {
        let Content::Envelope(envelope) = &self.content else {
            return Value::Null;
        };
        let mut statement: Value =
            serde_json::from_slice(envelope.payload.as_bytes()).unwrap_or_default();
        statement.slot("predicate").take()
    }

    pub fn has_certificate(&self) -> bool {
        let material = &self.header["verificationMaterial"];
        material["certificate"].is_object() || material["x509CertificateChain"].is_object()
    }

    /// What `sigstore-verify` is to find the bundle to be about.
    pub fn artifact(&self, digest: Digest) -> Artifact<'_> {
        match &self.content {
            Content::Envelope(_) => digest.0.into(),
            Content::Detached { payload, .. } => payload.into(),
        }
    }

    pub fn bundle(&self) -> serde_json::Result<Bundle> {
        let mut bundle = self.header.clone();
        match &self.content {
            Content::Envelope(envelope) => bundle["dsseEnvelope"] = json!(envelope),
            Content::Detached { payload, signature } => {
                let digest = json!({"algorithm": "SHA2_256", "digest": sha256(payload)});
                bundle["messageSignature"] =
                    json!({"messageDigest": digest, "signature": signature});
            }
        }
        serde_json::from_value(bundle)
    }
}

/// A tree takes up to a hundred times its text, and nobody trusted has signed this one.
fn small_tree(json: &[u8]) -> Option<Value> {
    if json.len() > MAX_UNSIGNED_BYTES {
        return None;
    }
    serde_json::from_slice(json).ok()
}

/// The older formats keep the certificate, the log's receipt and the timestamp in annotations.
fn header_of_layer(annotations: &Value) -> Value {
    let annotation = |name: &str| annotations[format!("dev.sigstore.cosign/{name}")].text();
    let json_annotation = |name| small_tree(annotation(name).as_bytes());

    let mut material = match DerCertificate::from_pem(annotation("certificate")) {
        Ok(leaf) => {
            let mut certificates = vec![json!({"rawBytes": leaf})];
            for pem in annotation("chain").split_inclusive("-----END CERTIFICATE-----") {
                let issuer = DerCertificate::from_pem(pem).ok();
                certificates.extend(issuer.map(|issuer| json!({"rawBytes": issuer})));
            }
            json!({"x509CertificateChain": {"certificates": certificates}})
        }
        Err(_) => json!({"publicKey": {}}),
    };
    if let Some(timestamp) = json_annotation("rfc3161timestamp") {
        let timestamps = json!([{"signedTimestamp": timestamp["SignedRFC3161Timestamp"]}]);
        material["timestampVerificationData"] = json!({"rfc3161Timestamps": timestamps});
    }

    // Only the first version of bundles may have a log's promise in place of its proof.
    let mut version = "0.2";
    if let Some(entry) = json_annotation("bundle").as_ref().and_then(log_entry) {
        material["tlogEntries"] = json!([entry]);
        version = "0.1";
    }
    json!({
        "mediaType": format!("application/vnd.dev.sigstore.bundle+json;version={version}"),
        "verificationMaterial": material,
    })
}

fn log_entry(receipt: &Value) -> Option<Value> {
    let payload = &receipt["Payload"];
    let body = CanonicalizedBody::from_base64(payload["body"].text()).ok()?;
    let logged: Value = serde_json::from_slice(body.as_bytes()).ok()?;
    let log_id = Sha256Hash::from_hex(payload["logID"].text()).ok()?;

    Some(json!({
        "logIndex": payload["logIndex"].to_string(),
        "logId": {"keyId": LogKeyId::from_bytes(log_id.as_bytes())},
        "kindVersion": {"kind": logged["kind"], "version": logged["apiVersion"]},
        "integratedTime": payload["integratedTime"].to_string(),
        "inclusionPromise": {"signedEntryTimestamp": receipt["SignedEntryTimestamp"]},
        "canonicalizedBody": body,
    }))
}
