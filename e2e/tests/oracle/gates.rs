//! What later versions do by default, beside a 1.34 in which a feature gate turns it on.

use serde_json::{Value, json};
use windlass_admission::Facts;
use windlass_api::version::KubeVersion;
use windlass_e2e::{
    becomes,
    cluster::{BARE, Cluster},
    eventually,
    generate::{
        Dice,
        placement::{self as make, NAMESPACES},
        security, storage,
    },
    merged,
    programs::Running,
    proxy::Proxy,
    yaml,
};

use crate::{feed, key_of, kube_scheduler::KubeScheduler, placement::follow_claim};

const NODE: &str = "{apiVersion: v1, kind: Node, metadata: {name: n1}, \
    status: {capacity: {cpu: 8, memory: 8Gi, pods: 20}}}";

fn with_gate(name: &str, gate: &str) -> Cluster {
    let cluster = Cluster::sandbox(name, &[BARE, &format!("--feature-gates={gate}")]);
    cluster.create_namespace("shop", &json!({}));
    cluster
}

fn pod(name: &str, spec: &str) -> Value {
    let head =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "shop"}});
    merged(
        head,
        &json!({"spec": merged(yaml("containers: [{name: a, image: 'a:1'}]"), &yaml(spec))}),
    )
}

fn our_scheduler(proxy: &Proxy) -> Running {
    Running::start(
        "windlass-scheduler --metrics-port=0",
        &proxy.kubeconfig,
        "gates",
    )
}

#[test]
fn storage_is_scored_by_its_capacity_as_in_1_37() {
    const NODES: usize = 12;
    let cluster = Cluster::bare("capacity");
    let mut dice = Dice::new(37);
    let config = make::config(0);
    let mut engine = crate::engine(&config, 0);
    engine.set_version(KubeVersion::new(37));

    for name in NAMESPACES {
        feed(&mut engine, &cluster.create_namespace(name, &json!({})));
    }
    let nodes = Vec::from_iter((0..NODES).map(|index| make::node(&mut dice, index)));
    for object in nodes
        .into_iter()
        .chain(storage::classes_and_volumes(&mut dice, NODES))
    {
        feed(&mut engine, &cluster.create(&object));
    }
    let mut cases = Vec::new();
    for index in 0..80 {
        let mut pod = pod(&format!("p{index}"), "tolerations: [{operator: Exists}]");
        pod["metadata"]["namespace"] = NAMESPACES[0].into();
        if let Some(claim) = storage::claim(&mut dice, &mut pod) {
            let claim = cluster.create(&claim);
            feed(&mut engine, &claim);
            cases.push((pod, claim));
        }
    }

    let stock = KubeScheduler::start_with(&cluster, &config, "StorageCapacityScoring=true");
    let mut distinct = std::collections::BTreeSet::new();
    for (pod, claim) in cases {
        let pod = cluster.create(&pod);
        let ours = engine.explain(&key_of(&pod), &pod).unwrap();
        let attempt = stock.attempt(&key_of(&pod), true);
        for (node, scores) in &attempt.scores {
            let verdict = ours
                .nodes
                .iter()
                .find(|verdict| *verdict.name == **node)
                .unwrap();
            assert_eq!(
                verdict.scores.as_ref().unwrap()["VolumeBinding"],
                scores["VolumeBinding"],
                "{node}, {claim}"
            );
            distinct.insert(scores["VolumeBinding"]);
        }

        match attempt.node {
            Some(node) => {
                feed(
                    &mut engine,
                    &merged(pod, &json!({"spec": {"nodeName": node}})),
                );
                follow_claim(&cluster, &mut engine, &claim);
            }
            None => cluster.delete(&pod),
        }
    }
    assert!(distinct.len() >= 4, "{distinct:?}");
}

#[test]
fn a_pod_that_waits_for_its_volume_names_its_node_as_in_1_35() {
    const GATE: &str = "NominatedNodeNameForExpectation=true";
    let cluster = with_gate("nomination", GATE);
    cluster.create(&yaml(NODE));
    cluster.create(&yaml(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: late}, \
         provisioner: a.test/b, volumeBindingMode: WaitForFirstConsumer}",
    ));
    let nomination = |name: &str, scheduler: &str| {
        let claim = cluster.create(&yaml(&format!(
            "{{apiVersion: v1, kind: PersistentVolumeClaim, \
             metadata: {{name: {name}, namespace: shop}},
              spec: {{storageClassName: late, accessModes: [ReadWriteOnce], \
                resources: {{requests: {{storage: 1Gi}}}}}}}}"
        )));
        let volumes = format!("[{{name: v, persistentVolumeClaim: {{claimName: {name}}}}}]");
        let pod = cluster.create(&pod(
            name,
            &format!("{{schedulerName: {scheduler}, volumes: {volumes}}}"),
        ));
        // The nomination is written before the claim.
        becomes(
            || {
                cluster.get(&claim)["metadata"]["annotations"]["volume.kubernetes.io/selected-node"]
                    .take()
            },
            "n1",
        );
        cluster.get(&pod)["status"]["nominatedNodeName"].take()
    };

    let _stock = KubeScheduler::start_with(&cluster, &make::config(0), GATE);
    assert_eq!(nomination("stock", "default-scheduler"), "n1");

    let proxy = Proxy::new(&cluster, &cluster.client, 0);
    let _ours = our_scheduler(&proxy);
    assert_eq!(nomination("before", "windlass"), Value::Null);

    proxy.claim_version(35);
    let mut names = (0..).map(|index| format!("after-{index}"));
    eventually(|| {
        let name = names.next().unwrap();
        let nominated = nomination(&name, "windlass");
        cluster.delete(&pod(&name, "{}"));
        if nominated == "n1" {
            Ok(())
        } else {
            Err("the running scheduler has not followed the upgrade")
        }
    });
}

#[test]
fn pods_in_a_user_namespace_get_the_verdict_of_1_35() {
    let cluster = with_gate("user-namespaces", "UserNamespacesPodSecurityStandards=true");
    let mut dice = Dice::new(35);
    let mut relaxed = 0;
    for level in ["baseline", "restricted"] {
        let namespace =
            cluster.create_namespace(level, &json!({"pod-security.kubernetes.io/enforce": level}));
        let is_allowed = |pod: &Value, version: &str| {
            let set = crate::policy(
                json!({"require": {"podSecurity": {"level": level, "version": version}}}),
            );
            let no_ranges = Default::default();
            let facts = Facts::new(
                &namespace,
                &no_ranges,
                windlass_e2e::STOCK,
                jiff::Timestamp::now(),
            );
            set.preview(pod, "pods", &facts).verdict.allowed()
        };

        for _ in 0..500 {
            let pod = merged(
                security::pod(&mut dice, level),
                &yaml("spec: {hostUsers: false}"),
            );
            // The gate relaxes this at the restricted level too, which 1.35 does not.
            if level == "restricted" && pod.to_string().contains("Unmasked") {
                continue;
            }
            let stock = match cluster.dry_run(&pod) {
                Err((422, _)) => continue,
                outcome => outcome,
            };
            assert_eq!(
                is_allowed(&pod, "v1.35"),
                stock.is_ok(),
                "{level}: {stock:?} for {pod}"
            );
            relaxed += usize::from(stock.is_ok() && !is_allowed(&pod, "v1.34"));
        }
    }
    assert!(relaxed >= 10, "{relaxed}");
}
