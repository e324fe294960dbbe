//! Starts a container's process, with its credentials, environment and arguments.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde_json::{Value, json};
use tokio::process::Child;
use windlass_api::json::Lenient;

use super::Container;

const TOKEN_LIFETIME_SECONDS: u32 = 7 * 86_400;

struct EnvVar {
    name: String,
    value: String,
}

impl Container<'_> {
    pub(super) async fn start(&self) -> anyhow::Result<Child> {
        fs::create_dir_all(&self.root)?;
        let _ = self.mount().await;
        let kubeconfig = self.write_kubeconfig().await?;

        let env = self.env();
        let mut words = self.spec()["command"]
            .items()
            .iter()
            .chain(self.spec()["args"].items())
            .map(|word| self.localize(expand(word.text(), &env)));

        // The image's programs are built into the same folder as the sandbox.
        let program = words.next().context("the container has no command")?;
        let file_name = Path::new(&program).file_name().unwrap_or_default();
        let program = std::env::current_exe()?.with_file_name(file_name);

        // The pod's IP leads nowhere, so a test that calls one replica reads its address here.
        let places = &self.site.places;
        let address_file = places.logs.join(format!("{}.address", self.pod_name()));
        fs::write(address_file, self.address.to_string())?;

        let child = places
            .command(program, self.pod_name())?
            .args(words)
            .arg(format!("--bind-address={}", self.address))
            .env_clear()
            .envs(env.iter().map(|variable| (&variable.name, &variable.value)))
            .env("KUBECONFIG", kubeconfig)
            .env("HOSTNAME", self.pod_name())
            .spawn()?;
        Ok(child)
    }

    /// Requests a token for the pod's ServiceAccount, and returns the path of a kubeconfig with it.
    async fn write_kubeconfig(&self) -> anyhow::Result<PathBuf> {
        let metadata = &self.pod["metadata"];
        let request = json!({
            "spec": {
                "expirationSeconds": TOKEN_LIFETIME_SECONDS,
                "boundObjectRef": {
                    "apiVersion": "v1",
                    "kind": "Pod",
                    "name": metadata["name"],
                    "uid": metadata["uid"],
                },
            },
        });
        let account = self.url("serviceaccounts", &self.pod["spec"]["serviceAccountName"]);
        let response: Value = account
            .join("token")
            .post(&self.site.client, &request)
            .await?;

        let token = response["status"]["token"].text();
        let kubeconfig = self.site.credentials.kubeconfig(token, self.namespace());
        let path = self.root.join("kubeconfig");
        fs::write(&path, kubeconfig)?;
        Ok(path)
    }

    fn env(&self) -> Vec<EnvVar> {
        let entries = self.spec()["env"].items().iter();
        entries
            .map(|entry| EnvVar {
                name: entry["name"].text().to_owned(),
                value: self.env_value(entry),
            })
            .collect()
    }

    fn env_value(&self, entry: &Value) -> String {
        match entry["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
            Some("status.podIP") => self.address.to_string(),
            Some(path) => {
                let field = path.split('.').fold(&self.pod, |parent, key| &parent[key]);
                field.text().to_owned()
            }
            None => entry["value"].text().to_owned(),
        }
    }

    /// If the word names a mount path, this moves that path under the container's root.
    fn localize(&self, word: String) -> String {
        for mount in self.spec()["volumeMounts"].items() {
            let path = mount["mountPath"].text();
            if word.contains(path) {
                return word.replacen(path, &format!("{}{path}", self.root.display()), 1);
            }
        }
        word
    }
}

/// Replaces each `$(NAME)` with the value of that variable.
fn expand(word: &str, env: &[EnvVar]) -> String {
    let mut word = word.to_owned();
    for EnvVar { name, value } in env {
        word = word.replace(&format!("$({name})"), value);
    }
    word
}
