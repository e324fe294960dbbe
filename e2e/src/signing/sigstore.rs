//! Just enough of Fulcio, its certificate log and Rekor for cosign to sign against.

use std::sync::{Arc, Mutex};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
    PublicKeyData, SanType, SigningKey, SubjectPublicKeyInfo,
};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};
use windlass_api::json::Lenient;
use x509_parser::parse_x509_certificate;

use super::front::{Call, Front, Reply};

pub const ISSUER: &str = "https://issuer.example";
const LIFETIME: Duration = Duration::minutes(10);
const ISSUER_EXTENSION: [u64; 9] = [1, 3, 6, 1, 4, 1, 57264, 1, 1];
const TIMESTAMPS_EXTENSION: [u64; 10] = [1, 3, 6, 1, 4, 1, 11129, 2, 4, 2];

/// What the next signature gets.
#[derive(Clone)]
pub struct Issuance {
    pub subject: String,
    pub issuer: String,
    /// How long ago the certificate, which lasts ten minutes, began.
    pub issued_minutes_ago: i64,
    /// How long ago the log says that it took the signature.
    pub logged_minutes_ago: i64,
    pub is_in_certificate_log: bool,
}

impl Issuance {
    pub fn to(subject: &str) -> Self {
        Self {
            subject: subject.to_owned(),
            issuer: ISSUER.to_owned(),
            issued_minutes_ago: 1,
            logged_minutes_ago: 0,
            is_in_certificate_log: true,
        }
    }
}

pub struct Sigstore {
    pub url: String,
    services: Arc<Services>,
    _server: Front,
}

struct Services {
    authority: CertifiedIssuer<'static, KeyPair>,
    certificate_log: KeyPair,
    signature_log: KeyPair,
    issuance: Mutex<Issuance>,
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}

fn sha256(bytes: &[u8]) -> Vec<u8> {
    digest(&SHA256, bytes).as_ref().to_vec()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn id_of(key: &KeyPair) -> Vec<u8> {
    sha256(&key.subject_public_key_info())
}

/// TLS writes a length of two bytes before what varies in length.
fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

impl Sigstore {
    pub fn start() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.distinguished_name.push(DnType::CommonName, "tests");

        let services = Arc::new(Services {
            authority: CertifiedIssuer::self_signed(params, new_key()).unwrap(),
            certificate_log: new_key(),
            signature_log: new_key(),
            issuance: Mutex::new(Issuance::to("https://nobody.example")),
        });
        let server = Front::alone();
        let answering = Arc::clone(&services);
        server.behave(move |call| answering.answer(call));

        Self {
            url: format!("http://{}", server.host),
            services,
            _server: server,
        }
    }

    pub fn issue(&self, issuance: Issuance) {
        *self.services.issuance.lock().unwrap() = issuance;
    }

    pub fn trusted_root(&self) -> String {
        let valid_for = json!({"start": "2020-01-01T00:00:00Z"});
        let log = |key: &KeyPair| {
            json!([{
                "baseUrl": self.url,
                "hashAlgorithm": "SHA2_256",
                "logId": {"keyId": STANDARD.encode(id_of(key))},
                "publicKey": {
                    "rawBytes": STANDARD.encode(key.subject_public_key_info()),
                    "keyDetails": "PKIX_ECDSA_P256_SHA_256",
                    "validFor": valid_for,
                },
            }])
        };
        let certificate = json!({"rawBytes": STANDARD.encode(self.services.authority.der())});

        let root = json!({
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": log(&self.services.signature_log),
            "ctlogs": log(&self.services.certificate_log),
            "certificateAuthorities": [{
                "subject": {"commonName": "tests"},
                "uri": self.url,
                "certChain": {"certificates": [certificate]},
                "validFor": valid_for,
            }],
        });
        root.to_string()
    }
}

impl Services {
    fn answer(&self, call: &Call) -> Reply {
        let request: Value = serde_json::from_slice(&call.body).unwrap_or_default();

        match call.path.as_str() {
            "/api/v1/signingCert" => {
                let content = STANDARD.decode(request["publicKey"]["content"].text());
                let pem = String::from_utf8(content.unwrap()).unwrap();
                Reply::status(201).body(self.certify(&pem) + &self.authority.pem())
            }
            "/api/v2/signingCert" => {
                let pem = request["publicKeyRequest"]["publicKey"]["content"].text();
                let chain = json!({"certificates": [self.certify(pem), self.authority.pem()]});
                Reply::status(200).json(&json!({"signedCertificateEmbeddedSct": {"chain": chain}}))
            }
            "/api/v1/log/entries" => Reply::status(201).json(&self.enter(&request)),
            _ => Reply::status(404),
        }
    }

    fn certify(&self, public_key: &str) -> String {
        let issuance = self.issuance.lock().unwrap().clone();
        let key = SubjectPublicKeyInfo::from_pem(public_key).unwrap();

        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.serial_number = Some(u64::from(fastrand::u32(1..)).into());
        params.not_before =
            OffsetDateTime::now_utc() - Duration::minutes(issuance.issued_minutes_ago);
        params.not_after = params.not_before + LIFETIME;
        params.subject_alt_names = vec![SanType::URI(issuance.subject.try_into().unwrap())];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
        params.custom_extensions = vec![CustomExtension::from_oid_content(
            &ISSUER_EXTENSION,
            issuance.issuer.into_bytes(),
        )];

        if issuance.is_in_certificate_log {
            let draft = params.signed_by(&key, &self.authority).unwrap();
            let timestamps = self.timestamps_for(draft.der(), params.not_before);
            let extension = CustomExtension::from_oid_content(&TIMESTAMPS_EXTENSION, timestamps);
            params.custom_extensions.push(extension);
        }
        params.signed_by(&key, &self.authority).unwrap().pem()
    }

    /// The certificate log's promise, as RFC 6962 embeds it.
    fn timestamps_for(&self, draft: &[u8], time: OffsetDateTime) -> Vec<u8> {
        let (_, certificate) = parse_x509_certificate(draft).unwrap();
        let unsigned = certificate.tbs_certificate.as_ref();
        let milliseconds = (time.unix_timestamp() * 1000).to_be_bytes();

        let promised: [&[u8]; 7] = [
            &[0, 0],
            &milliseconds,
            &[0, 1],
            &id_of(self.authority.key()),
            &[0],
            &with_length(unsigned),
            &[0, 0],
        ];
        let signature = self.certificate_log.sign(&promised.concat()).unwrap();

        let timestamp: [&[u8]; 5] = [
            &[0],
            &id_of(&self.certificate_log),
            &milliseconds,
            &[0, 0, 4, 3],
            &with_length(&signature),
        ];
        let list = with_length(&with_length(&timestamp.concat()));
        [&[4, list.len() as u8], list.as_slice()].concat()
    }

    /// Each entry is the only leaf of its own tree.
    fn enter(&self, proposed: &Value) -> Value {
        let body = canonical_entry(proposed).to_string();
        let root = sha256(&[&[0], body.as_bytes()].concat());
        let log_id = id_of(&self.signature_log);
        let sign = |text: &str| self.signature_log.sign(text.as_bytes()).unwrap();

        let age = Duration::minutes(self.issuance.lock().unwrap().logged_minutes_ago);
        let mut entry = json!({
            "body": STANDARD.encode(body),
            "integratedTime": (OffsetDateTime::now_utc() - age).unix_timestamp(),
            "logID": hex(&log_id),
            "logIndex": 1,
        });

        let note = format!("127.0.0.1 - 1\n1\n{}\n", STANDARD.encode(&root));
        let seal = STANDARD.encode([&log_id[..4], &sign(&note)].concat());
        entry["verification"] = json!({
            "signedEntryTimestamp": STANDARD.encode(sign(&entry.to_string())),
            "inclusionProof": {
                "checkpoint": format!("{note}\n\u{2014} 127.0.0.1 {seal}\n"),
                "hashes": [],
                "logIndex": 0,
                "rootHash": hex(&root),
                "treeSize": 1,
            },
        });
        json!({hex(&root): entry})
    }
}

/// Of an envelope, Rekor keeps only hashes and the signature.
fn canonical_entry(proposed: &Value) -> Value {
    let mut entry = proposed.clone();
    let content = &proposed["spec"]["proposedContent"];
    let Some(text) = content["envelope"].as_str() else {
        return entry;
    };

    let envelope: Value = serde_json::from_str(text).unwrap();
    let payload = STANDARD.decode(envelope["payload"].text()).unwrap();
    let hash = |bytes: &[u8]| json!({"algorithm": "sha256", "value": hex(&sha256(bytes))});
    entry["spec"] = json!({
        "envelopeHash": hash(text.as_bytes()),
        "payloadHash": hash(&payload),
        "signatures": [{
            "signature": envelope["signatures"][0]["sig"],
            "verifier": content["verifiers"][0],
        }],
    });
    entry
}
