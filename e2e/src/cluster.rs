//! A cluster, with kubectl, helm and a direct client.

use std::{
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Stdio},
};

use futures::{StreamExt, stream};
use kube::{
    Client, Config,
    api::{ApiResource, GroupVersionKind},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use windlass_api::{
    json::{Lenient, split_api_version},
    resources::{self, Resource},
};
use windlass_client::{
    ApiError,
    rest::{Patch, Url},
};

use crate::programs::{Signal, command, logs, signal};

pub const BARE: &str = "--without=kube-scheduler,kube-controller-manager,kubelets";

pub struct Cluster {
    pub kubeconfig: PathBuf,
    pub client: Client,
    pub runtime: Runtime,
    pub scratch: TempDir,
    sandbox: Option<Child>,
}

/// The sandbox stops when its standard input closes, so it also stops with this process.
impl Drop for Cluster {
    fn drop(&mut self) {
        if let Some(sandbox) = &mut self.sandbox {
            let _ = sandbox.wait();
        }
    }
}

/// The collection that an object belongs to.
pub fn collection(object: &Value) -> Url {
    let (group, version) = split_api_version(object["apiVersion"].text());
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
        group,
        version,
        object["kind"].text(),
    ));
    Url::of(&resource, object["metadata"]["namespace"].text())
}

pub fn url(object: &Value) -> Url {
    collection(object).join(object["metadata"]["name"].text())
}

async fn config(kubeconfig: &Path) -> Config {
    let file = Kubeconfig::read_from(kubeconfig).unwrap();
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .unwrap()
}

impl Cluster {
    /// `args` are for `windlass-sandbox up`.
    pub fn sandbox(name: &str, args: &[&str]) -> Self {
        std::fs::remove_dir_all(logs(name)).unwrap();
        let mut up = command("windlass-sandbox");
        up.args(["up", "--until-stdin-closes", "--logs"])
            .arg(logs(name))
            .args(args);
        let mut child = up
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let kubeconfig = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let mut cluster = Self::given(
            kubeconfig
                .expect("the sandbox did not start; run hack/tools")
                .unwrap()
                .into(),
        );
        cluster.sandbox = Some(child);
        cluster
    }

    /// Only etcd and the API server, so that nothing changes behind a test's back.
    pub fn bare(name: &str) -> Self {
        Self::sandbox(name, &[BARE])
    }

    pub fn given(kubeconfig: PathBuf) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let client =
            runtime.block_on(async { Client::try_from(config(&kubeconfig).await).unwrap() });
        Self {
            kubeconfig,
            client,
            runtime,
            scratch: TempDir::new().unwrap(),
            sandbox: None,
        }
    }

    pub fn is_sandbox(&self) -> bool {
        self.sandbox.is_some()
    }

    pub fn api_server_pid(&self) -> u32 {
        let sandbox = self.sandbox.as_ref().unwrap();
        crate::usage::child_named(sandbox.id(), "kube-apiserver").unwrap()
    }

    /// Kills the sandbox's API server, which starts again at once.
    pub fn crash(&self, with_etcd: bool) {
        signal(
            self.sandbox.as_ref().unwrap(),
            if with_etcd {
                Signal::USR2
            } else {
                Signal::USR1
            },
        );
    }

    /// The sandbox's machine API.
    pub fn cloud_url(&self) -> String {
        let found = self
            .list(resources::CONFIG_MAPS)
            .into_iter()
            .find(|config_map| config_map["metadata"]["name"] == "sandbox-cloud");
        found.unwrap()["data"]["url"].text().to_owned()
    }

    /// A client that takes a 429 for an answer.
    pub fn client_without_retries(&self) -> Client {
        self.runtime.block_on(async {
            let mut config = config(&self.kubeconfig).await;
            config.default_retry = false;
            Client::try_from(config).unwrap()
        })
    }

    /// A client of a plain HTTP server on loopback.
    pub fn client_of(&self, url: &str) -> Client {
        self.runtime
            .block_on(async { Client::try_from(Config::new(url.parse().unwrap())).unwrap() })
    }

    /// Returns null if the object does not exist.
    pub fn get(&self, object: &Value) -> Value {
        self.runtime
            .block_on(url(object).get(&self.client))
            .unwrap()
            .unwrap_or_default()
    }

    pub fn patch_status(&self, object: &Value, status: &Value) -> Value {
        let patch = json!({"status": status});
        let request = url(object)
            .join("status")
            .patch(&self.client, Patch::Merge, &patch);
        self.runtime.block_on(request).unwrap()
    }

    pub fn patch(&self, object: &Value, patch: &Value) -> Value {
        self.runtime
            .block_on(url(object).patch(&self.client, Patch::Merge, patch))
            .unwrap()
    }

    /// Returns standard output and standard error. If the program fails, the error holds both.
    pub fn run(
        &self,
        program: &str,
        args: &[&str],
        input: &str,
    ) -> Result<(String, String), String> {
        let mut command = command(program);
        command
            .args(args)
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.scratch.path());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();

        // A program that has no use for its input may close it.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();

        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if output.status.success() {
            Ok((out, err))
        } else {
            Err(out + &err)
        }
    }

    /// Installs or upgrades the chart, and waits until its pods are ready.
    pub fn install(&self, values: &Value) {
        let words = "upgrade --install windlass charts/windlass --namespace windlass-system \
            --create-namespace --wait --values -";
        self.run(
            "helm",
            &Vec::from_iter(words.split(' ')),
            &values.to_string(),
        )
        .unwrap();
    }

    pub fn install_definitions(&self) {
        self.run("kubectl", &["create", "-f", "manifests/crds.yaml"], "")
            .unwrap();
        self.run(
            "kubectl",
            &[
                "wait",
                "--timeout=2m",
                "--for=condition=Established",
                "-f",
                "manifests/crds.yaml",
            ],
            "",
        )
        .unwrap();
    }

    /// Adds the definitions of PodGroup and the policy reports.
    pub fn add_shared_definitions(&self) {
        self.run(
            "kubectl-windlass",
            &["add-definitions", "gangs", "reports"],
            "",
        )
        .unwrap();
    }

    /// Returns the object as it is stored, with its status if it has one.
    pub fn create(&self, object: &Value) -> Value {
        self.runtime.block_on(self.store(object))
    }

    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        let all = stream::iter(objects)
            .for_each_concurrent(16, async |object| _ = self.store(&object).await);
        self.runtime.block_on(all);
    }

    async fn store(&self, object: &Value) -> Value {
        let fail = |error: ApiError| -> Value { panic!("{error} for {object}") };
        let stored = collection(object)
            .post(&self.client, object)
            .await
            .unwrap_or_else(fail);

        let (url, patch) = match object.get("status") {
            // The API server taints a new node as not ready.
            _ if object["kind"] == "Node" => (
                url(object),
                json!({"spec": {"taints": object["spec"]["taints"]}}),
            ),
            Some(status) => (url(object).join("status"), json!({"status": status})),
            None => return stored,
        };
        url.patch(&self.client, Patch::Merge, &patch)
            .await
            .unwrap_or_else(fail)
    }

    /// A namespace in which pods can be created although no controller runs.
    pub fn create_namespace(&self, name: &str, labels: &Value) -> Value {
        let namespace = self.create(&json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": name, "labels": labels},
        }));
        self.create(&json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": "default", "namespace": name},
        }));
        namespace
    }

    /// The error is the status code and the message.
    pub fn dry_run(&self, object: &Value) -> Result<Value, (u16, String)> {
        let outcome = self.runtime.block_on(
            collection(object)
                .query("dryRun", "All")
                .post(&self.client, object),
        );
        outcome.map_err(|error| (error.code().unwrap(), error.to_string()))
    }

    pub fn delete(&self, object: &Value) {
        self.runtime
            .block_on(url(object).delete_with(&self.client, &json!({"gracePeriodSeconds": 0})))
            .unwrap();
    }

    /// Lists a kind in every namespace.
    pub fn list(&self, resource: Resource) -> Vec<Value> {
        self.list_plural(resource.api_version, resource.plural)
    }

    /// Lists a kind that has no constant in [`resources`], or that is chosen at run time.
    pub fn list_plural(&self, api_version: &str, plural: &str) -> Vec<Value> {
        let mut objects = Vec::new();
        self.runtime
            .block_on(
                Url::discovered(api_version, plural, "")
                    .list(&self.client, |object| objects.push(object)),
            )
            .unwrap();
        objects
    }
}
