//! A Queue, a lookup and a signature check, through which every pod of the load must pass.

use serde_json::{Value, json};
use windlass_api::{json::Lenient, pod::amount, resources};

use super::load;
use crate::{
    becomes,
    cluster::Cluster,
    eventually, merged,
    signing::{Cosign, Format, Registry},
    yaml,
};

const QUEUE: &str = "{apiVersion: windlass.dev/v1alpha1, kind: Queue, metadata: {name: load}, \
    spec: {match: {namespaces: [default]}, quotas: [{resource: cpu, guaranteed: 50%, limit: 100}]}}";
const BANNED: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: banned, namespace: default}, data: {banned: ''}}";
const RULE: &str = "{name: not-banned, spec: {\
    matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}, \
    validations: [{expression: \"!(object.metadata.labels.unit in resource.Get('v1', 'configmaps', 'default', 'banned').data)\", \
    message: the unit is banned}]}}";

pub struct Features {
    /// The flag with which the webhook and the controller reach the registry.
    pub registry_flag: String,
    _registry: Registry,
}

impl Features {
    pub fn switch_on(cluster: &Cluster) -> Self {
        let registry = Registry::start();
        let cosign = Cosign::generate();
        cosign.sign(&registry.push("shop/a:1"), Format::Bundle);

        let host = &registry.host;
        let spec = json!({
            "match": {"namespaces": ["default"]},
            "rewrite": {"images": [{"from": "docker.io/library/", "to": format!("{host}/shop/")}]},
            "require": {"signatures": [{"images": [format!("{host}/*")], "anyOf": [cosign.signer()]}]},
            "rules": [yaml(RULE)],
        });
        let policy = yaml(
            "{apiVersion: windlass.dev/v1alpha1, kind: AdmissionPolicy, metadata: {name: features}}",
        );
        cluster.create_all([
            yaml(QUEUE),
            yaml(BANNED),
            merged(policy, &json!({"spec": spec})),
        ]);

        let config = cluster.scratch.path().join("registries.json");
        std::fs::write(&config, json!({host: {"plainHttp": true}}).to_string()).unwrap();
        Self {
            registry_flag: format!("--registry-config={}", config.display()),
            _registry: registry,
        }
    }

    /// Waits until images are pinned and the lookup denies what it should.
    pub fn expect_admission(cluster: &Cluster) {
        let is_pinned = |pod: Value| {
            pod["spec"]["containers"][0]["image"]
                .text()
                .contains("@sha256:")
        };
        becomes(
            || cluster.dry_run(&load::pod("p", 0)).map(is_pinned),
            Ok(true),
        );

        let is_banned = |(_, message): (u16, String)| message.contains("the unit is banned");
        becomes(
            || {
                cluster
                    .dry_run(&load::pod("banned", 0))
                    .is_err_and(is_banned)
            },
            true,
        );
    }

    /// Waits until the Queue counts what the bound pods request. The load must be paused.
    pub fn expect_queue(cluster: &Cluster) {
        eventually(|| {
            let pods = cluster.list(resources::PODS);
            let bound = pods
                .iter()
                .filter(|pod| pod["spec"]["nodeName"].is_string());
            let cpus = |pod: &Value| {
                amount(&pod["spec"]["containers"][0], "requests", "cpu")
                    .unwrap_or_default()
                    .units()
            };
            let requested = bound.map(cpus).sum::<i64>().to_string();

            let used = cluster.get(&yaml(QUEUE))["status"]["used"].take();
            if used == requested {
                Ok(())
            } else {
                Err((used, requested))
            }
        });
    }
}
