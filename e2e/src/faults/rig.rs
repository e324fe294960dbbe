//! A sandbox in which our programs run as processes of the test, each behind a proxy of its own.

use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources};
use windlass_client::rest::Url;

use super::{
    features::Features,
    load::{self, Load},
};
use crate::{
    becomes,
    cluster::Cluster,
    eventually, merged,
    programs::{Running, free_port},
    proxy::Proxy,
    scrape::{self, Scrape},
    webhook::{Authority, Standalone},
    yaml,
};

pub const PARTS: [&str; 2] = ["scheduler", "controller"];

pub struct Replica {
    pub part: &'static str,
    pub process: Running,
    pub proxy: Proxy,
    pub port: u16,
}

impl Replica {
    pub fn leads(&self) -> bool {
        Scrape::of(self.port).is_ok_and(|scrape| scrape.sum("leader_election_master_status") == 1.0)
    }
}

pub struct Rig {
    pub load: Load,
    pub webhook: Standalone,
    pub webhook_proxy: Proxy,
    pub cluster: Cluster,
    features: Features,
    /// In seconds.
    lease: u64,
    seed: u64,
    pool: Value,
    /// How many templates the Rollout has had, and how many machines the pool must have.
    versions: usize,
    machines: usize,
}

impl Rig {
    pub fn new(name: &str, lease: u64, seed: u64) -> Self {
        let cluster = Cluster::sandbox(
            name,
            &["--without=kube-scheduler", "--with=cloud", "--gpus=4"],
        );
        cluster.add_shared_definitions();
        cluster.install_definitions();
        cluster.create(&load::policy());
        cluster.create(&load::claim_template());
        let features = Features::switch_on(&cluster);

        let webhook_proxy = Proxy::new(&cluster, &cluster.client, seed);
        let flags = [
            "--registration=windlass-webhook",
            &features.registry_flag,
            "--kubeconfig",
            webhook_proxy.kubeconfig.to_str().unwrap(),
        ];
        let webhook = Standalone::start(&cluster, Authority::default(), &flags);
        webhook.register(&cluster, "kube-system");
        becomes(|| load::is_policy_in_effect(&cluster), true);
        Features::expect_admission(&cluster);

        let spec = json!({
            "maxNodes": 1000,
            "template": {"allocatable": {"cpu": "1", "memory": "1Gi"}},
            "provider": {"http": {"url": cluster.cloud_url()}},
        });
        let pool = cluster.create(&merged(
            yaml("{apiVersion: windlass.dev/v1alpha1, kind: NodePool, metadata: {name: p}}"),
            &json!({"spec": spec}),
        ));
        cluster.create(&load::rollout());
        Self {
            load: Load::start(&cluster, seed),
            webhook,
            webhook_proxy,
            cluster,
            features,
            lease,
            seed,
            pool,
            versions: 1,
            machines: 0,
        }
    }

    /// Returns once it is ready.
    pub fn replica(&mut self, part: &'static str) -> Replica {
        self.seed += 1;
        let proxy = Proxy::new(&self.cluster, &self.cluster.client, self.seed);
        let port = free_port();
        let lease = self.lease * 1000;

        let [whole, renewal, retry] =
            [lease, lease * 2 / 3, lease * 2 / 15].map(|millis| format!("{millis}ms"));
        let flags = if part == "scheduler" {
            let election =
                json!({"leaseDuration": whole, "renewDeadline": renewal, "retryPeriod": retry});
            let config = json!({
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                "leaderElection": election,
            });
            let path = self.cluster.scratch.path().join(port.to_string());
            std::fs::write(&path, config.to_string()).unwrap();
            format!("--config={}", path.display())
        } else {
            format!(
                "--controllers=rollout,autoscaler,nodepool,audit,sidecartemplate \
                 --lease-duration={whole} {}",
                self.features.registry_flag
            )
        };

        let line = format!(
            "windlass-{part} {flags} --namespace=kube-system --bind-address=127.0.0.1 \
             --metrics-port={port}"
        );
        let process = Running::start(&line, &proxy.kubeconfig, &format!("{part}-{port}"));
        scrape::await_ready(port);
        Replica {
            part,
            process,
            proxy,
            port,
        }
    }

    /// Asks for a new revision of the Rollout, and for one more machine.
    pub fn give_controller_work(&mut self) {
        self.versions += 1;
        self.machines += 1;

        let version = json!({
            "spec": {
                "template": {"metadata": {"annotations": {"version": self.versions.to_string()}}},
            },
        });
        self.cluster.patch(&load::rollout(), &version);
        self.cluster
            .patch(&self.pool, &json!({"spec": {"minNodes": self.machines}}));
    }

    /// Waits for the work to be done, with nothing doubled and no node or device ever overfilled.
    pub fn expect_sound(&self) {
        self.load.expect_progress();
        self.load.pause();
        Features::expect_admission(&self.cluster);
        Features::expect_queue(&self.cluster);
        eventually(|| {
            let rollout = self.cluster.get(&load::rollout());
            let is_ready = |condition: &Value| {
                condition["type"] == "Ready"
                    && condition["status"] == "True"
                    && condition["observedGeneration"] == rollout["metadata"]["generation"]
            };
            if rollout["status"]["conditions"].items().iter().any(is_ready) {
                Ok(())
            } else {
                Err(rollout["status"].to_string())
            }
        });
        becomes(
            || self.cluster.get(&self.pool)["status"]["readyNodes"].as_u64(),
            Some(self.machines as u64),
        );

        let mut sets = self.cluster.list(resources::REPLICA_SETS);
        sets.retain(|set| set["metadata"]["name"].text().starts_with("web-"));
        let versions = std::collections::HashSet::<&str>::from_iter(
            sets.iter()
                .map(|set| set["spec"]["template"]["metadata"]["annotations"]["version"].text()),
        );
        assert_eq!(versions.len(), sets.len(), "a ReplicaSet is doubled");

        let cloud = self.cluster.client_of(&self.cluster.cloud_url());
        let listed: Value = self
            .cluster
            .runtime
            .block_on(Url::raw("/machines").query("pool", "p").require(&cloud))
            .unwrap();
        assert_eq!(listed["created"], self.machines, "a machine is doubled");

        let tally = self.load.tally();
        assert_eq!(
            (tally.overfilled, tally.device_faults, tally.unjudged),
            (0, 0, 0)
        );
    }
}
