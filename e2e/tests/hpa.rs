//! Two Deployments share each case's pods. The real HPA controller scales one, and we the other.
//! The steps must be the same, unless the HPA moves against a metric.
//!
//! It is a test program of its own so that it runs alone: both controllers need their metrics on
//! time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use serde_json::{Value, json};
use windlass_api::{API_VERSION, json::Lenient, key::key_of, resources};
use windlass_client::watch::{Changed, Key, Watch, together};
use windlass_e2e::{
    TIMEOUT,
    cluster::Cluster,
    generate::{Dice, scaling},
    merged,
    programs::Running,
    within,
};

const STOCK: &str = "kube-controller-manager --controllers=horizontalpodautoscaling \
    --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=500 \
    --horizontal-pod-autoscaler-sync-period=6s \
    --horizontal-pod-autoscaler-downscale-stabilization=0s";
const OURS: &str = "windlass-controller --controllers=autoscaler --leader-elect=false \
    --metrics-port=0 --autoscaler-period=6s --autoscaler-downscale-stabilization=0s";
const SCALERS: [[&str; 4]; 2] = [
    [
        "stock",
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "horizontalpodautoscalers",
    ],
    ["ours", API_VERSION, "Autoscaler", "autoscalers"],
];

fn objects(namespace: &str, case: &scaling::Case) -> Vec<Value> {
    let object = |api_version: &str, kind: &str, name: &str, rest: Value| {
        merged(
            json!({
                "apiVersion": api_version,
                "kind": kind,
                "metadata": {"namespace": namespace, "name": name},
            }),
            &rest,
        )
    };
    let template = json!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    });
    let deployment = json!({
        "spec": {
            "replicas": case.replicas,
            "selector": {"matchLabels": {"app": "web"}},
            "template": template,
        },
        "status": {"replicas": case.running},
    });
    let service =
        json!({"metadata": {"annotations": case.annotations}, "spec": {"clusterIP": "None"}});
    let mut objects = [&case.pods[..], &[object("v1", "Service", "web", service)]].concat();
    for [name, api_version, kind, _] in SCALERS {
        let target = json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        });
        objects.push(object("apps/v1", "Deployment", name, deployment.clone()));
        objects.push(object(
            api_version,
            kind,
            name,
            json!({"spec": merged(target, &case.spec)}),
        ));
    }
    objects
}

/// By Deployment, each count that it has had.
fn follow(cluster: &Cluster) -> Arc<Mutex<BTreeMap<Key, Vec<i64>>>> {
    let counts = Arc::<Mutex<BTreeMap<Key, Vec<i64>>>>::default();
    let noted = Arc::clone(&counts);
    let watch = Watch::new(&cluster.client, resources::DEPLOYMENTS);
    cluster
        .runtime
        .spawn(together::<(), Value>([((), watch)]).for_each(move |batch| {
            for Changed {
                key,
                object: deployment,
                ..
            } in batch.changes
            {
                let mut all = noted.lock().unwrap();
                let history = all.entry(key).or_default();
                if let Some(deployment) = deployment {
                    history.extend(deployment["spec"]["replicas"].as_i64());
                }
                history.dedup();
            }
            std::future::ready(())
        }));
    counts
}

/// A scaler has settled once it has seen the present count and left it alone.
fn is_settled(scaler: &Value, counts: &BTreeMap<Key, Vec<i64>>) -> bool {
    let status = &scaler["status"];
    let current = status["currentReplicas"].as_i64().unwrap_or(0);
    let last = counts
        .get(&key_of(scaler))
        .and_then(|history| history.last());
    if last != Some(&current) {
        return false;
    }

    if scaler["kind"] == "Autoscaler" {
        return status["desiredReplicas"].as_i64() == Some(current);
    }

    let says = |field: &str, value: &str| {
        status["conditions"]
            .items()
            .iter()
            .any(|condition| condition[field] == value)
    };
    says("type", "AbleToScale") && !says("reason", "SucceededRescale")
}

#[test]
fn every_step_is_the_hpa_controller_s() {
    let cluster = Cluster::sandbox(
        "autoscaling",
        &[
            "--without=kube-scheduler,kube-controller-manager,kubelets",
            "--with=metrics",
        ],
    );
    cluster.install_definitions();

    let cases: BTreeMap<_, _> = (0..220)
        .map(|seed| {
            (
                format!("case-{seed}"),
                scaling::case(&mut Dice::new(seed), &format!("case-{seed}")),
            )
        })
        .collect();

    let each = |make: fn(&str, &scaling::Case) -> Vec<Value>| {
        cluster.create_all(cases.iter().flat_map(|(name, case)| make(name, case)))
    };
    each(|name, case| {
        vec![merged(
            json!({"apiVersion": "v1", "kind": "Namespace"}),
            &json!({"metadata": {"name": name, "annotations": case.annotations}}),
        )]
    });
    each(|name, _| {
        vec![json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"namespace": name, "name": "default"},
        })]
    });

    let counts = follow(&cluster);
    each(objects);
    let _controllers = [(STOCK, "stock-hpa"), (OURS, "our-hpa")]
        .map(|(line, log)| Running::start(line, &cluster.kubeconfig, log));

    // The cases in which we have departed from the HPA, by not moving against a metric.
    let mut restrained = BTreeSet::new();
    let counts = within(TIMEOUT * 2, || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        let scalers = SCALERS
            .map(|[_, api_version, _, plural]| cluster.list_plural(api_version, plural))
            .concat();
        let counts = counts.lock().unwrap().clone();

        let is_restrained = |scaler: &&Value| {
            scaler["status"]["explanation"]
                .text()
                .contains("against the metric")
        };
        restrained.extend(
            scalers
                .iter()
                .filter(is_restrained)
                .map(|scaler| scaler["metadata"]["namespace"].text().to_owned()),
        );

        if let Some(scaler) = scalers.iter().find(|scaler| !is_settled(scaler, &counts)) {
            return Err(scaler.to_string());
        }

        // On a busy machine a metric may fail to arrive for a pass, which looks settled too.
        let of = |case: &str, side: &str| &counts[&*format!("{case}/{side}")];
        let differences = cases.iter().filter(|(name, _)| {
            of(name, "stock") != of(name, "ours") && !restrained.contains(*name)
        });
        let differences = Vec::from_iter(differences.map(|(name, case)| {
            format!(
                "{name}: {:?} and ours {:?} for {}",
                of(name, "stock"),
                of(name, "ours"),
                case.spec
            )
        }));
        if differences.is_empty() {
            Ok(counts)
        } else {
            Err(differences.join("\n"))
        }
    });

    let of = |case: &str, side: &str| &counts[&*format!("{case}/{side}")];
    let moved = |way| {
        cases
            .keys()
            .filter(|name| of(name, "ours").last().cmp(&of(name, "ours").first()) == way)
            .count()
    };
    let [down, up] = [std::cmp::Ordering::Less, std::cmp::Ordering::Greater].map(moved);
    let departures = restrained
        .iter()
        .filter(|name| of(name, "stock") != of(name, "ours"))
        .count();
    println!(
        "{} cases: {up} scaled up, {down} down; in {departures} the HPA moved against a metric",
        cases.len()
    );

    assert!(departures * 8 < cases.len(), "too few cases are compared");
    assert!(
        up * 8 > cases.len() && down * 8 > cases.len(),
        "the cases are too tame"
    );
}
