//! The sandbox's CA, keys, tokens and kubeconfig files.

use std::{fs, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

struct User {
    name: &'static str,
    kubeconfig_file: &'static str,
    groups: &'static str,
}

const USERS: [User; 4] = [
    User {
        name: "admin",
        kubeconfig_file: "kubeconfig",
        groups: "system:masters",
    },
    User {
        name: "system:node:sandbox",
        kubeconfig_file: "kubelet.kubeconfig",
        groups: "system:masters,system:nodes",
    },
    User {
        name: "system:kube-controller-manager",
        kubeconfig_file: "kube-controller-manager.kubeconfig",
        groups: "control-plane",
    },
    User {
        name: "system:kube-scheduler",
        kubeconfig_file: "kube-scheduler.kubeconfig",
        groups: "control-plane",
    },
];

#[derive(Clone)]
pub struct Credentials {
    server: String,
    ca: String,
}

impl Credentials {
    pub fn write(home: &Path, port: u16) -> anyhow::Result<Self> {
        let authority = new_authority()?;
        let serving_key = KeyPair::generate()?;
        let signing_key = KeyPair::generate()?;
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?
            .signed_by(&serving_key, &authority)?;
        let credentials = Self {
            server: format!("https://127.0.0.1:{port}"),
            ca: authority.pem(),
        };

        let mut tokens = String::new();
        for User {
            name,
            kubeconfig_file,
            groups,
        } in USERS
        {
            let token = new_token()?;
            tokens += &format!("{token},{name},{name},\"{groups}\"\n");
            let kubeconfig = credentials.kubeconfig(&token, "default");
            fs::write(home.join(kubeconfig_file), kubeconfig)?;
        }

        for (file, text) in [
            ("ca.crt", authority.pem()),
            ("server.crt", certificate.pem()),
            ("server.key", serving_key.serialize_pem()),
            ("sa.key", signing_key.serialize_pem()),
            ("sa.pub", signing_key.public_key_pem()),
            ("tokens.csv", tokens),
        ] {
            fs::write(home.join(file), text)?;
        }
        Ok(credentials)
    }

    pub fn kubeconfig(&self, token: &str, namespace: &str) -> String {
        let cluster =
            json!({"server": self.server, "certificate-authority-data": STANDARD.encode(&self.ca)});
        let context = json!({"cluster": "sandbox", "user": "sandbox", "namespace": namespace});

        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": context}],
        });
        file.to_string()
    }
}

fn new_authority() -> anyhow::Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "sandbox CA");
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

fn new_token() -> anyhow::Result<String> {
    // A fresh key is the secure randomness that we have at hand.
    let key = KeyPair::generate()?;
    let bytes = key.public_key_raw().iter().take(24);
    Ok(bytes.map(|byte| format!("{byte:02x}")).collect())
}
