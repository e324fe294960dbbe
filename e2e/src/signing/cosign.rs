//! The real cosign, with a key pair and a home of its own.

use std::{fs, path::PathBuf};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::sigstore::{ISSUER, Sigstore};
use crate::programs::command;

/// Nothing listens here. It stands in for every public service that cosign might think of.
const NOWHERE: &str = "http://127.0.0.1:9";
const EMPTY_ROOT: &str =
    r#"{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Bundle,
    /// The `.sig` and `.att` tags.
    Tag,
}

impl Format {
    pub const ALL: [Self; 2] = [Self::Bundle, Self::Tag];

    fn flag(self) -> String {
        format!("--new-bundle-format={}", self == Self::Bundle)
    }
}

pub struct Cosign {
    home: TempDir,
}

impl Cosign {
    /// It signs with a key pair that cosign has made.
    pub fn generate() -> Self {
        let cosign = Self::without_key();
        cosign.run("generate-key-pair").unwrap();
        cosign
    }

    pub fn import(private_key: &str) -> Self {
        let cosign = Self::without_key();
        fs::write(cosign.file("given.pem"), private_key).unwrap();
        cosign
            .run("import-key-pair --key given.pem --output-key-prefix cosign")
            .unwrap();
        cosign
    }

    pub fn without_key() -> Self {
        let cosign = Self {
            home: TempDir::new().unwrap(),
        };
        fs::write(cosign.file("empty-root.json"), EMPTY_ROOT).unwrap();
        cosign
    }

    fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The error is what cosign has said.
    pub fn run(&self, line: &str) -> Result<(), String> {
        let output = command("cosign")
            .args(line.split_whitespace())
            .current_dir(self.home.path())
            .env("HOME", self.home.path())
            .env("COSIGN_PASSWORD", "")
            .envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, NOWHERE)))
            .env("TUF_MIRROR", "file:///absent")
            .env_remove("NO_PROXY")
            .env_remove("no_proxy")
            .output()
            .unwrap();

        if output.status.success() {
            return Ok(());
        }
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }

    /// The key, as an entry of `anyOf`.
    pub fn signer(&self) -> Value {
        json!({"key": {"pem": fs::read_to_string(self.file("cosign.pub")).unwrap()}})
    }

    fn with_key(format: Format) -> String {
        format!(
            "--yes --key cosign.key --use-signing-config=false --tlog-upload=false {}",
            format.flag()
        )
    }

    #[track_caller]
    pub fn sign(&self, image: &str, format: Format) {
        self.run(&format!("sign {} {image}", Self::with_key(format)))
            .unwrap();
    }

    #[track_caller]
    pub fn attest(&self, image: &str, format: Format, predicate_type: &str, predicate: &Value) {
        fs::write(self.file("predicate.json"), predicate.to_string()).unwrap();
        self.run(&format!(
            "attest {} --type {predicate_type} --predicate predicate.json {image}",
            Self::with_key(format)
        ))
        .unwrap();
    }

    /// Signs with the key, and has the signature entered into the log.
    #[track_caller]
    pub fn sign_into_log(&self, image: &str, format: Format, sigstore: &Sigstore) {
        let flags = Self::services(format, sigstore);
        self.run(&format!("sign --key cosign.key {flags} {image}"))
            .unwrap();
    }

    /// The certificate is as `Sigstore::issue` has said last.
    #[track_caller]
    pub fn sign_keyless(&self, image: &str, format: Format, sigstore: &Sigstore) {
        let parts = [
            json!({"alg": "RS256"}),
            json!({"iss": ISSUER, "sub": "pipeline"}),
            json!("unsigned"),
        ];
        let token = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));

        let flags = Self::services(format, sigstore);
        self.run(&format!(
            "sign --identity-token {} --insecure-skip-verify {flags} {image}",
            token.join(".")
        ))
        .unwrap();
    }

    fn services(format: Format, sigstore: &Sigstore) -> String {
        let url = &sigstore.url;
        format!(
            "--yes --use-signing-config=false --fulcio-url {url} --rekor-url {url} {}",
            format.flag()
        )
    }

    /// Whether `cosign verify` finds the image signed by the key, in a log or not.
    pub fn verifies(&self, image: &str) -> bool {
        let flags = "--key cosign.pub --insecure-ignore-tlog --trusted-root empty-root.json";
        self.run(&format!("verify {flags} {image}")).is_ok()
    }

    /// `flags` name the key or the identity.
    pub fn verify_under(
        &self,
        sigstore: &Sigstore,
        flags: &str,
        image: &str,
    ) -> Result<(), String> {
        fs::write(self.file("root.json"), sigstore.trusted_root()).unwrap();
        self.run(&format!("verify --trusted-root root.json {flags} {image}"))
    }
}
