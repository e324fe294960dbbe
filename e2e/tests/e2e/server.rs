//! The webhook's process, called directly.

use std::{io::Write, net::TcpStream, sync::LazyLock};

use serde_json::json;
use windlass_e2e::{
    becomes,
    cluster::Cluster,
    merged,
    programs::{Signal, free_port, signal},
    proxy::{FaultRates, Proxy},
    webhook::{Authority, Standalone, review_of},
    yaml,
};

use crate::stage::{assert_says, pod};

/// Not the shared one, whose policies these processes would report on.
static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::bare("server"));

fn review() -> serde_json::Value {
    review_of(&pod("p", "metadata: {namespace: default}"))
}

#[test]
fn a_malformed_oversized_or_wrong_version_review_gets_a_clear_refusal() {
    let webhook = Standalone::start(&CLUSTER, Authority::default(), &[]);
    becomes(
        || {
            webhook
                .connect(None)
                .post("/validate", &review().to_string())
                .unwrap()
                .0
        },
        200,
    );

    let old = merged(review(), &json!({"apiVersion": "admission.k8s.io/v1beta1"})).to_string();
    let deep = format!(r#"{{"request": {{"object": {}}}}}"#, "[".repeat(100_000));
    for (kind, length, body, status, advice) in [
        ("application/json", 1, "{", 400, "AdmissionReview"),
        ("application/json", 2, "{}", 400, "admission.k8s.io/v1"),
        (
            "application/json",
            old.len(),
            &old,
            400,
            "admission.k8s.io/v1",
        ),
        (
            "application/json",
            deep.len(),
            &deep,
            400,
            "AdmissionReview",
        ),
        ("application/json", 25 << 20, "", 413, "at most"),
        ("text/plain", 2, "{}", 415, "application/json"),
    ] {
        for path in ["/mutate", "/validate"] {
            let (code, text) = webhook
                .connect(None)
                .send(path, kind, length, body)
                .unwrap();
            assert_eq!(code, status, "{text}");
            assert_says(&text, &[advice]);
        }
    }
}

#[test]
fn only_the_named_client_certificate_is_let_in() {
    let clients = Authority::default();
    let file = CLUSTER.scratch.path().join("clients.crt");
    std::fs::write(&file, clients.pem()).unwrap();
    let args = [
        "--client-names=apiserver",
        "--client-ca-file",
        file.to_str().unwrap(),
    ];
    let webhook = Standalone::start(&CLUSTER, Authority::default(), &args);

    let status = |identity| {
        webhook
            .connect(identity)
            .post("/mutate", &review().to_string())
            .ok()
            .map(|(code, _)| code)
    };
    becomes(|| status(Some(clients.issue("apiserver"))), Some(200));
    assert_eq!(
        [
            None,
            Some(clients.issue("other")),
            Some(Authority::default().issue("apiserver"))
        ]
        .map(status),
        [None; 3]
    );
}

#[test]
fn a_given_certificate_is_reloaded() {
    let mut webhook = Standalone::start(&CLUSTER, Authority::default(), &[]);
    for _ in 0..2 {
        becomes(
            || {
                webhook
                    .connect(None)
                    .post("/validate", &review().to_string())
                    .is_ok()
            },
            true,
        );
        webhook.reissue();
    }
}

#[test]
fn a_draining_replica_answers_and_then_ends_each_kept_connection() {
    let webhook = Standalone::start(&CLUSTER, Authority::default(), &["--shutdown-delay=1h"]);
    let mut kept = webhook.connect(None);
    becomes(
        || kept.post("/validate", &review().to_string()).unwrap().0,
        200,
    );

    signal(&webhook.process.0, Signal::TERM);
    becomes(
        || kept.post("/validate", &review().to_string()).is_err(),
        true,
    );
    assert_eq!(
        webhook
            .connect(None)
            .post("/validate", &review().to_string())
            .unwrap()
            .0,
        200
    );
}

#[test]
fn nothing_is_allowed_before_the_policies_are_loaded() {
    let kubeconfig = CLUSTER.scratch.path().join("unreachable");
    let server = format!("https://127.0.0.1:{}", free_port());
    let file = json!({
        "current-context": "c",
        "users": [{"name": "c", "user": {}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{
            "name": "c",
            "cluster": {"server": server, "insecure-skip-tls-verify": true},
        }],
    });
    std::fs::write(&kubeconfig, file.to_string()).unwrap();
    let unreachable = Cluster::given(kubeconfig);
    let webhook = Standalone::start(&unreachable, Authority::default(), &[]);
    assert_eq!(
        webhook
            .connect(None)
            .post("/validate", &review().to_string())
            .unwrap()
            .0,
        503
    );
}

#[test]
fn a_replica_whose_policies_are_stale_turns_unready_unless_all_are() {
    check_readiness_under(
        "stale",
        FaultRates {
            policies_refused: 100,
            ..FaultRates::default()
        },
    );
}

#[test]
fn a_replica_that_cannot_reach_the_api_server_turns_unready_unless_none_can() {
    check_readiness_under(
        "cut-off",
        FaultRates {
            dropped: 100,
            ..FaultRates::default()
        },
    );
}

fn check_readiness_under(lease: &str, outage: FaultRates) {
    let proxies = [0, 1].map(|seed| Proxy::new(&CLUSTER, &CLUSTER.client, seed));
    let start = |proxy: &Proxy| {
        Standalone::start(
            &CLUSTER,
            Authority::default(),
            &[
                "--service-name",
                lease,
                "--kubeconfig",
                proxy.kubeconfig.to_str().unwrap(),
            ],
        )
    };
    let is_ready = |replica: &Standalone| {
        let Ok(mut socket) = TcpStream::connect(("127.0.0.1", replica.metrics_port)) else {
            return false;
        };
        socket.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
        std::io::read_to_string(socket).is_ok_and(|answer| answer.ends_with("\nok\n"))
    };
    let refuse = |proxy: &Proxy, rates| {
        proxy.inject(rates);
        proxy.cut();
    };

    let leader = start(&proxies[0]);
    becomes(|| is_ready(&leader), true);
    let replicas = [leader, start(&proxies[1])];
    let readiness = || replicas.each_ref().map(is_ready);
    becomes(readiness, [true, true]);

    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": lease, "namespace": "default"},
    });
    becomes(
        || {
            CLUSTER.get(&lease)["metadata"]["annotations"]
                .to_string()
                .matches("127.0.0.1")
                .count()
        },
        2,
    );
    let reads = proxies.each_ref().map(Proxy::requests);
    becomes(
        || {
            proxies
                .iter()
                .zip(reads)
                .all(|(proxy, before)| proxy.requests() > before + 6)
        },
        true,
    );

    refuse(&proxies[0], outage);
    becomes(readiness, [false, true]);
    let mut kept = replicas[0].connect(None);
    assert_eq!(
        kept.post("/validate", &review().to_string()).unwrap().0,
        200
    );
    assert!(
        kept.post("/validate", &review().to_string()).is_err(),
        "the API server would stay with it"
    );

    refuse(&proxies[1], outage);
    becomes(readiness, [true, true]);
    refuse(&proxies[0], FaultRates::default());
    becomes(readiness, [true, false]);
}

#[test]
fn a_new_policy_does_not_wait_out_a_dead_leader_s_lease() {
    let cluster = Cluster::bare("successor");
    cluster.install_definitions();
    cluster.create(&yaml(
        "{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: windlass-webhook, \
           namespace: default},
          spec: {holderIdentity: dead, leaseDurationSeconds: 3600}}",
    ));
    let webhook = Standalone::start(
        &cluster,
        Authority::default(),
        &["--registration=windlass-webhook"],
    );
    webhook.register(&cluster, "kube-system");

    let rules = |kind: &str| {
        let stored = cluster.list_plural(
            "admissionregistration.k8s.io/v1",
            &format!("{kind}webhookconfigurations"),
        );
        stored[0]["webhooks"]
            .to_string()
            .matches("apiGroups")
            .count()
    };
    becomes(|| rules("validating") > 0, true);

    cluster.create(&yaml(
        "{apiVersion: windlass.dev/v1alpha1, kind: AdmissionPolicy, metadata: {name: p}, \
         spec: {defaults: {labels: {a: b}}}}",
    ));
    becomes(|| rules("mutating") > 0, true);
}
