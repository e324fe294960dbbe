//! Other ways in and out, each on a sandbox of its own.

use serde_json::json;
use windlass_api::resources;
use windlass_e2e::{becomes, cluster::Cluster, eventually, yaml};

use crate::stage::{assert_says, pod, workload};

fn kubectl(cluster: &Cluster, line: &str, input: &str) -> Result<String, String> {
    cluster
        .run("kubectl", &Vec::from_iter(line.split(' ')), input)
        .map(|(out, _)| out)
}

fn run_rollout(cluster: &Cluster, scheduler: &str) {
    let rollout = workload(
        "Rollout",
        "web",
        2,
        &pod("", &format!("spec: {{schedulerName: {scheduler}}}")),
    );
    eventually(|| kubectl(cluster, "apply -f -", &rollout.to_string()));
    kubectl(
        cluster,
        "wait --timeout=120s --for=condition=Ready rollout/web",
        "",
    )
    .unwrap();
}

#[test]
fn the_plain_manifests_work_even_if_the_definitions_come_last() {
    let cluster = Cluster::sandbox("manifests", &[]);
    kubectl(&cluster, "apply -f manifests/install.yaml", "").unwrap();
    kubectl(
        &cluster,
        "-n windlass-system wait --timeout=120s --for=condition=Available deployments --all",
        "",
    )
    .unwrap();

    cluster.install_definitions();
    run_rollout(&cluster, "windlass");
    kubectl(&cluster, "apply -f manifests/examples/setup", "").unwrap();
    kubectl(
        &cluster,
        "wait --timeout=120s --for=condition=Ready admissionpolicy/non-root",
        "",
    )
    .unwrap();
    assert_says(
        &kubectl(
            &cluster,
            "apply -f manifests/examples/workloads/pod-with-conflict.yaml",
            "",
        )
        .unwrap_err(),
        &["require/nonRoot"],
    );

    let command = "`kubectl windlass add-definitions gangs`";
    let member =
        "{metadata: {labels: {scheduling.x-k8s.io/pod-group: g}}, spec: {schedulerName: windlass}}";
    kubectl(&cluster, "create -f -", &pod("member", member).to_string()).unwrap();
    becomes(
        || {
            kubectl(&cluster, "get pod/member -o jsonpath={.status}", "")
                .unwrap()
                .contains(command)
        },
        true,
    );
    assert_says(
        &eventually(|| kubectl(&cluster, "windlass doctor", "")),
        &[command, "add-definitions reports"],
    );
    kubectl(&cluster, "windlass add-definitions gangs", "").unwrap();
    kubectl(
        &cluster,
        "create -f -",
        &crate::gangs::group("g", 1).to_string(),
    )
    .unwrap();
    kubectl(
        &cluster,
        "wait --timeout=120s --for=condition=Ready pod/member",
        "",
    )
    .unwrap();
}

#[test]
fn one_deployable_works_alone_and_uninstalling_leaves_the_workloads() {
    let cluster = Cluster::sandbox("alone", &[]);
    assert_says(
        &cluster
            .run("helm", &["install", "windlass", "charts/windlass"], "")
            .unwrap_err(),
        &["cannot live in default"],
    );
    cluster.install(&yaml(
        "{webhook: {enabled: false}, scheduler: {enabled: false}}",
    ));
    assert_eq!(cluster.list(resources::DEPLOYMENTS).len(), 1);
    run_rollout(&cluster, "default-scheduler");

    let uids = || {
        Vec::from_iter(
            cluster
                .list(resources::PODS)
                .iter()
                .map(|pod| json!([pod["metadata"]["namespace"], pod["metadata"]["uid"]])),
        )
    };
    let ours: Vec<_> = uids()
        .into_iter()
        .filter(|namespace_and_uid| namespace_and_uid[0] == "default")
        .collect();

    cluster
        .run(
            "helm",
            &["uninstall", "windlass", "--namespace", "windlass-system"],
            "",
        )
        .unwrap();
    becomes(uids, ours);
    kubectl(&cluster, "get rollout/web", "").unwrap();
}
