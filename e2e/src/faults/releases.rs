//! The chart is upgraded, rolled back, restarted, wiped out, uninstalled and installed again.

use std::{
    fs,
    net::SocketAddr,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources};

use super::load::{self, Load};
use crate::{
    becomes, cluster::Cluster, eventually, merged, programs::logs, webhook::handshake, yaml,
};

struct Release {
    cluster: Cluster,
    load: Load,
}

pub fn run(certificates: usize, authorities: usize, seed: u64) {
    let cluster = Cluster::sandbox("releases", &["--gpus=4"]);
    let mut values = yaml("webhook: {extraArgs: [--ca-overlap=10s]}");
    // Our own pods must not take the CPUs that the load counts on.
    for part in ["webhook", "scheduler", "controller"] {
        values = merged(
            values,
            &json!({part: {"resources": {"requests": {"cpu": "0"}}}}),
        );
    }

    cluster.add_shared_definitions();
    cluster.install(&values);
    cluster.create(&load::policy());
    cluster.create(&load::claim_template());
    await_judgement(&cluster);
    cluster.create(&load::rollout());

    let release = Release {
        load: Load::start(&cluster, seed),
        cluster,
    };
    let Release { cluster, load } = &release;
    release.run("kubectl wait --timeout=2m --for=condition=Ready --namespace=default rollout/web");

    let workload = || {
        Vec::from_iter(
            cluster
                .list(resources::PODS)
                .into_iter()
                .filter(|pod| pod["metadata"]["labels"]["unit"] == "web")
                .map(|pod| pod["metadata"]["uid"].clone()),
        )
    };
    let before = workload();

    cluster.install(&merged(values.clone(), &json!({"logFormat": "json"})));
    release.run("helm rollback windlass 1 --wait");
    release.run("kubectl rollout restart deployment");
    release.settle();
    let handshakes = release.shake_hands_during(|| {
        for _ in 0..certificates {
            release.rotate("tls.key", "tls.crt");
        }
        for _ in 0..authorities {
            release.rotate("ca.key", "ca.crt");
            release.await_trust();
        }
    });
    let tally = load.tally();
    assert_eq!((tally.failures, tally.unjudged), (Vec::<String>::new(), 0));
    println!(
        "An upgrade, a rollback, a restart, \
         {certificates} certificates and {authorities} CAs: \
         {} admissions and {handshakes} new connections, none failed or unjudged",
        tally.admitted
    );

    release.run("kubectl delete secret windlass-webhook-tls");
    eventually(|| {
        release.secret()["ca.crt"]
            .as_str()
            .map(drop)
            .ok_or("no Secret")
    });
    release.await_trust();
    load.expect_progress();
    println!(
        "The TLS Secret deleted: {} admissions failed",
        load.tally().failures.len()
    );

    let began = Instant::now();
    release.run("kubectl delete pods --all --force --wait=false");
    cluster
        .dry_run(&merged(
            load::pod("p", 0),
            &yaml("metadata: {namespace: kube-system}"),
        ))
        .unwrap();
    release.settle();
    load.expect_progress();
    let outage = load
        .tally()
        .last_failure
        .map(|failure| failure.saturating_duration_since(began))
        .unwrap_or_default();
    println!(
        "Every pod of ours deleted: admissions failed for {outage:.1?}, \
         and pods were bound again after {:.1?}",
        began.elapsed()
    );
    assert_eq!(load.tally().unjudged, 0);

    release.run("helm uninstall windlass --wait");
    becomes(|| load.tally().unjudged > 0, true);
    let began = Instant::now();
    cluster.install(&values);
    await_judgement(cluster);
    load.expect_progress();
    let last = load.tally().last_unjudged.unwrap();
    println!(
        "Reinstalled: pods were admitted unjudged until {:.1?} after `helm install` began",
        last.saturating_duration_since(began)
    );

    load.pause();
    assert_eq!((workload(), load.tally().overfilled), (before, 0));

    release.run("helm uninstall windlass --wait");
    for object in [load::rollout(), load::policy()] {
        cluster.delete(&object);
        assert!(cluster.get(&object).is_null());
    }
}

/// Each replica, and the API server's cache of the registration, must have caught up.
fn await_judgement(cluster: &Cluster) {
    let is_judged = |_| load::is_policy_in_effect(cluster);
    becomes(|| (0..20).all(is_judged), true);
}

fn decode(text: &Value) -> Vec<u8> {
    STANDARD.decode(text.text()).unwrap()
}

impl Release {
    fn run(&self, line: &str) -> String {
        let (program, words) = line.split_once(' ').unwrap();
        let args = Vec::from_iter(
            ["--namespace=windlass-system"]
                .into_iter()
                .chain(words.split(' ')),
        );
        self.cluster.run(program, &args, "").unwrap().0
    }

    fn settle(&self) {
        self.run("kubectl rollout status deployment");
        becomes(
            || {
                self.run("kubectl get pods --no-headers")
                    .lines()
                    .filter(|line| line.contains(" 1/1 "))
                    .count()
            },
            6,
        );
    }

    fn secret(&self) -> Value {
        serde_json::from_str(
            &self.run(
                "kubectl get secret windlass-webhook-tls --ignore-not-found -o jsonpath={.data}",
            ),
        )
        .unwrap_or_default()
    }

    fn rotate(&self, removed: &str, replaced: &str) {
        let before = self.secret()[replaced].take();
        self.run(&format!(
            "kubectl patch secret windlass-webhook-tls --type=merge --patch={}",
            json!({"data": {removed: null}})
        ));
        becomes(|| self.secret()[replaced] != before, true);
        self.load.expect_progress();
    }

    /// Waits until the registration trusts the stored CA, and no other.
    fn await_trust(&self) {
        becomes(|| decode(&self.secret()["ca.crt"]) == self.bundle(), true);
    }

    fn bundle(&self) -> Vec<u8> {
        let registrations = self.cluster.list_plural(
            "admissionregistration.k8s.io/v1",
            "mutatingwebhookconfigurations",
        );
        decode(&registrations[0]["webhooks"][0]["clientConfig"]["caBundle"])
    }

    /// The API server keeps its connections, so only new ones show what each replica serves.
    /// Returns their number.
    fn shake_hands_during(&self, rotations: impl FnOnce() + Send) -> usize {
        let replicas = eventually(|| {
            let all = self.run(
                "kubectl get pods --selector=app.kubernetes.io/component=webhook -o \
                 jsonpath={.items[*].metadata.name}",
            );
            let address = |pod| {
                let ip =
                    fs::read_to_string(logs("releases").join(format!("{pod}.address"))).ok()?;
                Some(SocketAddr::new(ip.parse().ok()?, 8443))
            };
            Option::<Vec<_>>::from_iter(all.split(' ').map(address))
                .filter(|addresses| addresses.len() == 2)
                .ok_or(all)
        });

        let served = |replica: &SocketAddr, bundle: &[u8]| {
            handshake(*replica, "windlass-webhook.windlass-system.svc", bundle)
        };

        let mut count = 0;
        std::thread::scope(|scope| {
            let rotations = scope.spawn(rotations);
            for replica in replicas
                .iter()
                .cycle()
                .take_while(|_| !rotations.is_finished())
            {
                let bundle = self.bundle();
                let outcome = served(replica, &bundle);
                assert!(outcome.is_ok() || bundle != self.bundle(), "{outcome:?}");
                count += 1;
                std::thread::sleep(Duration::from_millis(100));
            }
        });

        for replica in &replicas {
            let stored =
                || CertificateDer::from_pem_slice(&decode(&self.secret()["tls.crt"])).unwrap();
            becomes(
                || served(replica, &self.bundle()).is_ok_and(|certificate| certificate == stored()),
                true,
            );
        }
        count
    }
}
