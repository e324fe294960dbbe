//! ConfigMap and Secret volumes, as folders under the container's root.

use std::{fs, io, path::Path};

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use windlass_api::json::Lenient;

use super::Container;

impl Container<'_> {
    /// Writes the files of the mounted ConfigMaps and Secrets that have changed.
    pub(super) async fn mount(&self) -> anyhow::Result<()> {
        for mount in self.spec()["volumeMounts"].items() {
            self.mount_volume(mount).await?;
        }
        Ok(())
    }

    async fn mount_volume(&self, mount: &Value) -> anyhow::Result<()> {
        let volume = self.pod["spec"]["volumes"]
            .items()
            .iter()
            .find(|volume| volume["name"] == mount["name"])
            .context("no such volume")?;

        let secret = volume.get("secret");
        let url = if let Some(secret) = secret {
            self.url("secrets", &secret["secretName"])
        } else if let Some(config_map) = volume.get("configMap") {
            self.url("configmaps", &config_map["name"])
        } else {
            return Ok(());
        };
        let source: Value = url
            .get(&self.site.client)
            .await?
            .with_context(|| format!("the source of the volume {} is missing", mount["name"]))?;

        let mount_path = mount["mountPath"].text().trim_start_matches('/');
        let folder = self.root.join(mount_path);
        fs::create_dir_all(&folder)?;

        for (name, content) in source["data"].entries() {
            let bytes = if secret.is_some() {
                STANDARD.decode(content.text())?
            } else {
                content.text().into()
            };
            write_if_changed(&folder, name, &bytes)?;
        }
        Ok(())
    }
}

/// The file is renamed into place, so that the process never reads half of it.
fn write_if_changed(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let path = folder.join(name);
    if fs::read(&path).is_ok_and(|current| current == bytes) {
        return Ok(());
    }

    let temporary = folder.join("..new");
    fs::write(&temporary, bytes)?;
    fs::rename(temporary, path)
}
