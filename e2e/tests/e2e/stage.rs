//! The cluster that the tests share, and one test's place in it.

use std::{
    cell::RefCell,
    sync::{LazyLock, PoisonError, RwLock},
};

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{
    TIMEOUT, becomes,
    cluster::Cluster,
    eventually, merged,
    programs::{free_port, logs},
    signing::Sigstore,
    yaml,
};

pub static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let given = std::env::var_os("WINDLASS_E2E_KUBECONFIG");
    let cluster = given.map_or_else(
        || Cluster::sandbox("e2e", &["--with=metrics,cloud"]),
        |path| Cluster::given(path.into()),
    );
    cluster.add_shared_definitions();
    cluster.install(&values("{}"));
    cluster
});

const NEEDS_SANDBOX: &str = "mark this test with #[cfg_attr(given_cluster, ignore)]";

/// Tests that disturb Windlass itself run alone.
static TURNS: RwLock<()> = RwLock::new(());

/// The chart knows a registry on each of these ports, for one test each to start.
pub static REGISTRY_PORTS: LazyLock<[u16; 3]> = LazyLock::new(|| [(); 3].map(|()| free_port()));
pub static SIGSTORE: LazyLock<Sigstore> = LazyLock::new(Sigstore::start);

fn signing_values() -> Value {
    let plain = |port| (format!("127.0.0.1:{port}"), json!({"plainHttp": true}));
    json!({
        "registries": Value::from_iter(REGISTRY_PORTS.map(plain)),
        "trustedRoot": SIGSTORE.trusted_root(),
    })
}

pub fn values(changes: &str) -> Value {
    let usual = json!({
        "image": {"tag": std::env::var("WINDLASS_E2E_IMAGE_TAG").unwrap_or_default()},
        "exemptNamespaces": ["kube-system", "kube-public", "kube-node-lease", "exempt-*"],
        "webhook": {"extraArgs": ["--ca-overlap=10s"]},
        "scheduler": {
            "config": yaml(include_str!("../../../manifests/scheduler-configs/approval.yaml")),
        },
        "controller": {
            "controllers": {"namespaceTemplate": true, "nodePool": true},
            "bindableRoles": ["view", "edit"],
            "grantableRules": [
                {"apiGroups": [""], "resources": ["pods/log", "endpoints"], "verbs": ["get"]},
            ],
            "copyableSecrets": ["copied", "registry-credentials"],
            "copyableConfigMaps": ["copied"],
            "providerSecrets": ["machines"],
            "extraArgs": ["--autoscaler-period=1s", "--node-pool-period=1s"],
        },
    });
    merged(merged(usual, &signing_values()), &yaml(changes))
}

/// `$NS` in any text stands for the test's namespace, which also names its cluster-scoped objects.
pub struct Stage {
    pub namespace: String,
    created: RefCell<Vec<String>>,
    _turn: Box<dyn std::any::Any>,
}

impl Stage {
    pub fn shared() -> Self {
        Self::new(Box::new(
            TURNS.read().unwrap_or_else(PoisonError::into_inner),
        ))
    }

    pub fn alone() -> Self {
        Self::new(Box::new(
            TURNS.write().unwrap_or_else(PoisonError::into_inner),
        ))
    }

    /// For a test that makes nodes of its own, which only the sandbox brings to life.
    pub fn simulated() -> Self {
        assert!(CLUSTER.is_sandbox(), "{NEEDS_SANDBOX}");
        Self::shared()
    }

    /// For one whose nodes come and go, which other tests' pods must not land on.
    pub fn simulated_alone() -> Self {
        assert!(CLUSTER.is_sandbox(), "{NEEDS_SANDBOX}");
        Self::alone()
    }

    /// Another namespace for the same test.
    pub fn neighbour(&self) -> Self {
        Self::new(Box::new(()))
    }

    fn new(turn: Box<dyn std::any::Any>) -> Self {
        let stage = Self {
            namespace: format!("e2e-{:08x}", fastrand::u32(..)),
            created: RefCell::default(),
            _turn: turn,
        };
        stage.apply(
            "{apiVersion: v1, kind: Namespace, metadata: {name: $NS, labels: {stage: $NS}}}",
        );
        eventually(|| stage.try_kubectl("get serviceaccount default"));
        stage
    }

    pub fn run(
        &self,
        program: &str,
        words: &[&str],
        input: &str,
    ) -> Result<(String, String), String> {
        let words: Vec<String> = words
            .iter()
            .map(|word| word.replace("$NS", &self.namespace))
            .collect();
        let args = Vec::from_iter(
            ["--namespace", &self.namespace]
                .into_iter()
                .chain(words.iter().map(String::as_str)),
        );
        CLUSTER.run(program, &args, &input.replace("$NS", &self.namespace))
    }

    pub fn try_kubectl(&self, line: &str) -> Result<String, String> {
        self.run("kubectl", &Vec::from_iter(line.split(' ')), "")
            .map(|(out, _)| out)
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.try_kubectl(line).unwrap()
    }

    /// Whether RBAC lets a user do something, such as `create pods`.
    #[track_caller]
    pub fn can(&self, user: &str, deed: &str) -> bool {
        let answer = self.try_kubectl(&format!("auth can-i {deed} --as={user}"));
        assert!(
            answer
                .as_ref()
                .err()
                .is_none_or(|output| output.starts_with("no\n")),
            "{answer:?}"
        );
        answer.is_ok()
    }

    /// Runs `kubectl windlass`.
    pub fn windlass(&self, line: &str) -> Result<String, String> {
        self.run("kubectl-windlass", &Vec::from_iter(line.split(' ')), "")
            .map(|(out, _)| out)
    }

    /// Returns the warnings.
    pub fn try_apply(&self, manifest: impl ToString) -> Result<String, String> {
        let manifest = format!("---\n{}", manifest.to_string());
        let (names, warnings) = self.run(
            "kubectl",
            &[
                "apply",
                "--server-side",
                "--force-conflicts",
                "-o",
                "name",
                "-f",
                "-",
            ],
            &manifest,
        )?;
        self.created.borrow_mut().extend(
            names
                .lines()
                .filter(|name| name.contains(&self.namespace))
                .map(str::to_owned),
        );
        Ok(warnings)
    }

    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) -> String {
        self.try_apply(manifest).unwrap()
    }

    /// Applies a cluster-scoped object of ours that matches this namespace, and waits until it is
    /// in effect.
    #[track_caller]
    pub fn enact(&self, kind: &str, spec: &str) {
        self.apply(self.ours(kind, spec));
        self.wait(&format!("{kind}/$NS"), "Ready");
    }

    pub fn ours(&self, kind: &str, spec: &str) -> Value {
        let spec = merged(json!({"match": {"namespaces": ["$NS"]}}), &yaml(spec));
        json!({
            "apiVersion": "windlass.dev/v1alpha1",
            "kind": kind,
            "metadata": {"name": "$NS"},
            "spec": spec,
        })
    }

    #[track_caller]
    pub fn wait(&self, object: &str, condition: &str) {
        if let Err(error) = self.try_kubectl(&format!(
            "wait --timeout={TIMEOUT:?} --for=condition={condition} {object}"
        )) {
            panic!(
                "{error}{:?}",
                self.try_kubectl(&format!("get {object} -o jsonpath={{.status}}"))
            );
        }
    }

    /// Returns the warnings.
    pub fn try_patch(&self, object: &str, patch: &str) -> Result<String, String> {
        let patch = yaml(patch).to_string();
        let words = ["patch", "--type=merge", "--patch", &patch]
            .into_iter()
            .chain(object.split(' '));
        self.run("kubectl", &Vec::from_iter(words), "")
            .map(|(_, warnings)| warnings)
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: &str) -> String {
        self.try_patch(object, patch).unwrap()
    }

    /// Null if there is no such object.
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} --ignore-not-found -o json")))
            .unwrap_or_default()
    }

    pub fn list(&self, what: &str) -> Vec<Value> {
        self.get(what)["items"].items().to_vec()
    }

    /// Waits until the field at a JSON pointer has a value, and returns the object.
    #[track_caller]
    pub fn expect(&self, object: &str, pointer: &str, wanted: impl Into<Value>) -> Value {
        let wanted = wanted.into();
        eventually(|| {
            let seen = self.get(object);
            if seen.pointer(pointer).unwrap_or(&Value::Null) == &wanted {
                Ok(seen)
            } else {
                Err(format!("{pointer} is not {wanted} in {seen}"))
            }
        })
    }

    /// Waits until a condition has a reason, and returns its message.
    #[track_caller]
    pub fn expect_reason(&self, object: &str, kind: &str, reason: &str) -> String {
        eventually(|| {
            let conditions = self.get(object)["status"]["conditions"].take();
            let found = conditions
                .items()
                .iter()
                .find(|condition| condition["type"] == kind && condition["reason"] == reason);
            found
                .map(|condition| condition["message"].text().to_owned())
                .ok_or(conditions.to_string())
        })
    }

    #[track_caller]
    pub fn expect_event(&self, name: &str, reason: &str) {
        // A cluster-scoped object's events are in another namespace.
        let scope = if name == "$NS" {
            "--all-namespaces "
        } else {
            ""
        };
        becomes(
            || {
                self.list(&format!(
                    "events {scope}--field-selector=involvedObject.name={name},reason={reason}"
                ))
                .is_empty()
            },
            false,
        );
    }

    /// The pod as it would be stored.
    pub fn dry_run(&self, pod: &Value) -> Result<Value, String> {
        let created = self.run(
            "kubectl",
            &["create", "--dry-run=server", "-o", "json", "-f", "-"],
            &pod.to_string(),
        );
        created.map(|(out, _)| serde_json::from_str(&out).unwrap())
    }
}

impl Stage {
    /// The namespace is about to go, and on a real cluster its pods' logs with it.
    fn keep_evidence(&self) {
        let test = std::thread::current()
            .name()
            .unwrap_or_default()
            .replace("::", "-");
        let mut evidence = String::new();
        for namespace in ["$NS", "windlass-system"] {
            for line in [
                "get all,windlass -o yaml",
                "events",
                "logs -l !absent --all-containers --prefix --tail=500",
            ] {
                let said = self
                    .try_kubectl(&format!("-n {namespace} {line}"))
                    .unwrap_or_else(|error| error);
                evidence += &format!("### kubectl -n {namespace} {line}\n{said}\n");
            }
        }
        let _ = std::fs::write(logs("failures").join(format!("{test}.txt")), evidence);
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.keep_evidence();
        }
        let mut created = self.created.take();
        created.reverse();
        let _ = self.try_kubectl(&format!(
            "delete --wait=false --ignore-not-found {}",
            created.join(" ")
        ));
    }
}

/// A pod that runs until it is deleted.
pub fn pod(name: &str, changes: &str) -> Value {
    let spec = json!({"terminationGracePeriodSeconds": 0, "containers": [container("{}")]});
    merged(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
        &yaml(changes),
    )
}

pub fn container(changes: &str) -> Value {
    merged(
        json!({"name": "app", "image": "busybox:1.37", "command": ["sleep", "3600"]}),
        &yaml(changes),
    )
}

/// A pod whose one container has these changes.
pub fn pod_with(name: &str, changes: &str) -> Value {
    merged(
        pod(name, "{}"),
        &json!({"spec": {"containers": [container(changes)]}}),
    )
}

/// Without its probe, a container that fails at once is ready for a moment.
pub const CRASHING: &str = "['false'], readinessProbe: {exec: {command: ['false']}}";

pub fn crashing() -> Value {
    pod_with("", &format!("{{command: {CRASHING}}}"))
}

pub fn workload(kind: &str, name: &str, replicas: u32, pod: &Value) -> Value {
    let metadata = merged(
        pod["metadata"].clone(),
        &json!({"name": null, "labels": {"app": name}}),
    );
    let mut spec = json!({
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": metadata, "spec": pod["spec"]},
    });
    let api_version = match kind {
        "Rollout" => "windlass.dev/v1alpha1",
        "Job" => {
            spec = merged(
                spec,
                &yaml("{replicas: null, selector: null, template: {spec: {restartPolicy: Never}}}"),
            );
            "batch/v1"
        }
        _ => "apps/v1",
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| text.contains(part)),
        "expected {parts:?} in:\n{text}"
    );
}
