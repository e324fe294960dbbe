//! What a verified image adds to a create, and a first verification beside `cosign verify`.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use windlass_e2e::{
    cluster::Cluster,
    eventually, merged,
    scrape::Scrape,
    signing::{Cosign, Format, Registry},
    usage,
    webhook::{Authority, Standalone, review_of},
};

use super::{CREATES, millis, ours, pod, wait_until_ready};

const BURST: usize = 500;
const FIRST_VERIFICATIONS: usize = 15;
const VERIFICATIONS: &str = "windlass_admission_image_lookups_total{kind=\"signature\"";

fn pod_of(namespace: &str, image: &str) -> Value {
    let mut pod = pod(namespace);
    for index in 0..2 {
        pod["spec"]["containers"][index]["image"] = image.into();
    }
    pod
}

/// Both namespaces have a default and a requirement, so both pay for two calls and a patch.
fn set_up(cluster: &Cluster, registry: &Registry, cosign: &Cosign) -> Standalone {
    for name in ["bare", "unsigned", "signed"] {
        cluster.create_namespace(name, &json!({}));
    }
    cluster.install_definitions();

    let usual =
        json!({"defaults": {"labels": {"team": "shop"}}, "require": {"labels": [{"key": "app"}]}});
    cluster.create(&ours("AdmissionPolicy", "usual", &usual));
    let entry = json!({"images": [format!("{}/*", registry.host)], "anyOf": [cosign.signer()]});
    let signed = json!({"match": {"namespaces": ["signed"]}, "require": {"signatures": [entry]}});
    cluster.create(&ours("AdmissionPolicy", "signed", &signed));

    let config = cluster.scratch.path().join("registries.json");
    fs::write(
        &config,
        json!({&registry.host: {"plainHttp": true}}).to_string(),
    )
    .unwrap();
    let flag = format!("--registry-config={}", config.display());
    let args = ["--registration=windlass-webhook", &flag];

    let webhook = Standalone::start(cluster, Authority::default(), &args);
    webhook.register(cluster, "bare");
    wait_until_ready(cluster, "signed");
    let absent = pod_of("signed", &format!("{}/app:absent", registry.host));
    eventually(|| cluster.dry_run(&absent).err().ok_or("admitted"));
    webhook
}

pub fn run() {
    let cluster = Cluster::bare("bench");
    let registry = Registry::start();
    let cosign = Cosign::generate();
    let webhook = set_up(&cluster, &registry, &cosign);
    let push_signed = |tag: &str| {
        cosign.sign(&registry.push(&format!("app:{tag}")), Format::Bundle);
        format!("{}/app:{tag}", registry.host)
    };

    let image = push_signed("burst");
    let verifications = || Scrape::of(webhook.metrics_port).unwrap().sum(VERIFICATIONS);
    let before = verifications();
    cluster.create_all((0..BURST).map(|index| {
        merged(
            pod_of("signed", &image),
            &json!({"metadata": {"name": format!("pod-{index}")}}),
        )
    }));
    println!(
        "Verifications for {BURST} pods of one new image: {}",
        verifications() - before
    );

    verified_creates(&cluster, &image);

    let mut connection = webhook.connect(None);
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for index in 0..FIRST_VERIFICATIONS {
        let image = push_signed(&index.to_string());
        // A tag that is not pinned is denied, but only after it has been resolved and verified.
        let review = review_of(&pod_of("signed", &image)).to_string();
        ours.push(timed(|| {
            let (_, answer) = connection.post("/validate/enforce", &review).unwrap();
            assert!(answer.contains("is not pinned"), "{answer}");
        }));
        theirs.push(timed(|| assert!(cosign.verifies(&image))));
    }

    let ours = millis(&mut ours, 0.5);
    let theirs = millis(&mut theirs, 0.5);
    println!(
        "Median first verification: Windlass {ours:.2} ms, cosign verify {theirs:.1} ms, {:.1} times as fast",
        theirs / ours
    );
    println!(
        "Peak memory: {:.1} MiB",
        usage::peak_memory(webhook.process.0.id())
    );
}

fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn verified_creates(cluster: &Cluster, image: &str) {
    let pods = ["bare", "unsigned", "signed"].map(|namespace| pod_of(namespace, image));
    let mut times = [const { Vec::new() }; 3];

    for _ in 0..3 * CREATES {
        let mut order = [0, 1, 2];
        fastrand::shuffle(&mut order);
        for side in order {
            times[side].push(timed(|| drop(cluster.dry_run(&pods[side]).unwrap())));
        }
    }

    let [bare, unsigned, signed] = times.map(|mut samples| millis(&mut samples, 0.5));
    println!(
        "Median dry-run create: bare {bare:.2} ms, with a default and a requirement {unsigned:.2} ms, \
         with a verified image too {signed:.2} ms, which adds {:.1}%",
        (signed / unsigned - 1.0) * 100.0
    );
}
