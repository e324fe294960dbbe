//! A real Prometheus on loopback.

use kube::{Client, Config};
use serde_json::{Value, json};
use tempfile::TempDir;
use windlass_client::{ApiError, rest::Url};

use crate::{
    eventually, merged,
    programs::{Running, free_port, tethered},
};

pub struct Prometheus {
    pub url: String,
    _process: Running,
    _folder: TempDir,
}

impl Prometheus {
    /// It scrapes and evaluates several times a second. Returns once it answers.
    pub fn start(config: &Value) -> Self {
        let folder = TempDir::new().unwrap();
        let port = free_port();
        let usual = json!({"global": {"scrape_interval": "300ms", "evaluation_interval": "1s"}});
        std::fs::write(
            folder.path().join("prometheus.yml"),
            merged(usual, config).to_string(),
        )
        .unwrap();
        let mut command = tethered("prometheus");
        command
            .current_dir(folder.path())
            .arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let started = Self {
            url: format!("http://127.0.0.1:{port}"),
            _process: Running::logged(&mut command, &format!("prometheus-{port}")),
            _folder: folder,
        };
        eventually(|| started.query("1"));
        started
    }

    /// The series of an instant query.
    pub fn query(&self, query: &str) -> Result<Value, ApiError> {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(async {
                let client = Client::try_from(Config::new(self.url.parse().unwrap()))?;
                Ok(Url::raw("/api/v1/query")
                    .query("query", query)
                    .require::<Value>(&client)
                    .await?["data"]["result"]
                    .take())
            })
    }
}
