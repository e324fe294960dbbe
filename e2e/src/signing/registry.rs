//! `crane registry serve`, and the images that tests push to it.

use std::{fs, net::TcpStream};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    eventually,
    programs::{Running, command, free_port, tethered},
};

pub struct Registry {
    pub host: String,
    scratch: TempDir,
    _process: Running,
}

impl Registry {
    pub fn start() -> Self {
        let port = free_port();
        let host = format!("127.0.0.1:{port}");
        let process = Running::logged(
            tethered("crane").args(["registry", "serve", "--address", &host]),
            &format!("registry-{port}"),
        );
        eventually(|| TcpStream::connect(&host));

        Self {
            host,
            scratch: TempDir::new().unwrap(),
            _process: process,
        }
    }

    /// `@/` in the line stands for this registry.
    #[track_caller]
    pub fn crane(&self, line: &str) -> String {
        let line = line.replace("@/", &format!("{}/", self.host));
        let output = command("crane").args(line.split(' ')).output().unwrap();

        assert!(output.status.success(), "crane {line}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Pushes an image like no other to a name such as `app:1`. Returns it by its digest.
    pub fn push(&self, name: &str) -> String {
        // A tar of no files may have any number of blocks of zeros.
        let layer = self.scratch.path().join("layer.tar");
        fs::write(&layer, [0; 1024]).unwrap();

        let label = fastrand::u64(..);
        self.crane(&format!(
            "append --oci-empty-base -f {} -t @/{name}",
            layer.display()
        ));
        self.crane(&format!("mutate --label id={label} @/{name}"))
    }

    pub fn manifest(&self, name: &str) -> Value {
        serde_json::from_str(&self.crane(&format!("manifest @/{name}"))).unwrap()
    }
}
