//! The sandbox's CA, keys, tokens and kubeconfig files.

use std::{fs, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

/// Each with the file name of its kubeconfig, and its groups.
const USERS: [(&str, &str, &str); 4] = [
    ("admin", "kubeconfig", "system:masters"),
    (
        "system:node:sandbox",
        "kubelet.kubeconfig",
        "system:masters,system:nodes",
    ),
    (
        "system:kube-controller-manager",
        "kube-controller-manager.kubeconfig",
        "control-plane",
    ),
    (
        "system:kube-scheduler",
        "kube-scheduler.kubeconfig",
        "control-plane",
    ),
];

#[derive(Clone)]
pub struct Credentials {
    server: String,
    ca: String,
}

impl Credentials {
    pub fn write(home: &Path, port: u16) -> anyhow::Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(DnType::CommonName, "sandbox CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let (serving, signing) = (KeyPair::generate()?, KeyPair::generate()?);
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&serving, &authority)?;
        let credentials = Self {
            server: format!("https://127.0.0.1:{port}"),
            ca: authority.pem(),
        };
        let mut tokens = String::new();
        for (user, file, groups) in USERS {
            // A fresh key is the secure randomness that we have at hand.
            let token: String = KeyPair::generate()?
                .public_key_raw()
                .iter()
                .take(24)
                .map(|byte| format!("{byte:02x}"))
                .collect();
            tokens += &format!("{token},{user},{user},\"{groups}\"\n");
            fs::write(home.join(file), credentials.kubeconfig(&token, "default"))?;
        }
        for (file, text) in [
            ("ca.crt", authority.pem()),
            ("server.crt", certificate.pem()),
            ("server.key", serving.serialize_pem()),
            ("sa.key", signing.serialize_pem()),
            ("sa.pub", rcgen::KeyPair::public_key_pem(&signing)),
            ("tokens.csv", tokens),
        ] {
            fs::write(home.join(file), text)?;
        }
        Ok(credentials)
    }

    pub fn kubeconfig(&self, token: &str, namespace: &str) -> String {
        let cluster =
            json!({"server": self.server, "certificate-authority-data": STANDARD.encode(&self.ca)});
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}}],
        });
        file.to_string()
    }
}
