use serde_json::{Value, json};
use windlass_api::{
    json::{Lenient, contains},
    manifest,
    workload::Workload,
};
use windlass_e2e::{becomes, eventually, merged, programs::repository};

use crate::stage::{CLUSTER, Stage, assert_says, pod};

/// An example, moved into the test's namespace and out of other tests' way.
pub fn example(path: &str) -> String {
    let text = std::fs::read_to_string(repository().join("manifests/examples").join(path)).unwrap();
    // A kubelet would pull an image with no tag each time.
    let text = text.replace("image: busybox\n", "image: busybox:1.37\n");
    let names = [
        "non-root",
        "logging",
        "restricted",
        "house-rules",
        "ingress-host-ports",
        "tenant",
    ];
    let renamed = |text: String, name: &str| {
        ["\n  name: ", "sidecars: ", "policy: "]
            .iter()
            .fold(text, |text, key| {
                text.replace(&format!("{key}{name}\n"), &format!("{key}{name}-$NS\n"))
            })
    };
    names
        .into_iter()
        .fold(text, renamed)
        .replace("windlass-demo", "$NS")
        .replace("shop-*", "$NS")
}

fn set_up(stage: &Stage) {
    stage.apply(example("setup/non-root.yaml"));
    stage.apply(example("setup/logging.yaml"));
    stage.wait(
        "admissionpolicy/non-root-$NS sidecartemplate/logging-$NS",
        "Ready",
    );
}

#[test]
fn the_four_pods_are_defaulted_left_alone_denied_and_injected() {
    let stage = Stage::shared();
    set_up(&stage);
    for name in ["defaults", "override", "sidecar"] {
        stage.apply(example(&format!("workloads/pod-with-{name}.yaml")));
    }
    let denial = stage
        .try_apply(example("workloads/pod-with-conflict.yaml"))
        .unwrap_err();
    assert_says(
        &denial,
        &[
            "require/nonRoot",
            "spec.securityContext.runAsUser",
            "set a non-zero runAsUser",
        ],
    );

    for (name, context) in [
        ("defaults", json!({"runAsNonRoot": true, "runAsUser": 1234})),
        ("override", json!({"runAsNonRoot": false})),
    ] {
        let finished = stage.expect(
            &format!("pod/pod-with-{name}"),
            "/status/phase",
            "Succeeded",
        );
        assert_eq!(finished["spec"]["securityContext"], context);
    }

    let injected = stage.expect(
        "pod/pod-with-sidecar",
        "/status/initContainerStatuses/0/ready",
        true,
    );
    assert_eq!(
        injected["spec"]["initContainers"][0]["restartPolicy"],
        "Always"
    );
    if !CLUSTER.is_sandbox() {
        assert_says(&stage.kubectl("logs pod-with-defaults"), &["user 1234"]);
        assert_says(&stage.kubectl("logs pod-with-override"), &["user 0"]);
        becomes(
            || stage.kubectl("logs pod-with-sidecar -c log-shipper"),
            "shipped: hello\n",
        );
    }
}

#[test]
fn the_restricted_example_makes_a_plain_pod_pass_built_in_admission() {
    let stage = Stage::shared();
    stage.kubectl("label namespace $NS pod-security.kubernetes.io/enforce=restricted");
    assert_says(
        &eventually(|| stage.dry_run(&pod("plain", "{}")).err().ok_or("admitted")),
        &["violates PodSecurity"],
    );
    stage.apply(
        example("policies/restricted.yaml")
            .replace("example.com/security: restricted", "stage: $NS"),
    );
    stage.wait("admissionpolicy/restricted-$NS", "Ready");
    stage.dry_run(&pod("plain", "{}")).unwrap();
}

#[test]
fn explain_and_the_live_webhook_agree_on_every_example() {
    let stage = Stage::shared();
    set_up(&stage);
    let policies = [
        example("policies/house-rules.yaml"),
        example("policies/restricted.yaml")
            .replace("example.com/security: restricted", "stage: $NS")
            .replace(
                "  match:\n    namespaceSelector",
                "  mode: Warn\n  match:\n    namespaceSelector",
            ),
    ];
    for policy in &policies {
        stage.apply(policy);
    }
    stage.wait(
        "admissionpolicy/restricted-$NS admissionpolicy/house-rules-$NS",
        "Ready",
    );

    let state = CLUSTER.scratch.path().join(&stage.namespace);
    std::fs::write(
        &state,
        stage.kubectl(
            "get admissionpolicies,admissionexceptions,sidecartemplates,namespaces -o yaml",
        ),
    )
    .unwrap();

    for file in repository()
        .join("manifests/examples/workloads")
        .read_dir()
        .unwrap()
    {
        let text = example(file.unwrap().path().to_str().unwrap());
        let object = manifest::read(text.as_bytes()).unwrap().remove(0).object;
        for source in [&["--state", state.to_str().unwrap()][..], &[]] {
            let output = stage
                .run(
                    "kubectl-windlass",
                    &[&["explain", "-o", "json", "-f", "-"], source].concat(),
                    &text,
                )
                .map_or_else(|out| out, |(out, _)| out);
            let result = serde_json::Deserializer::from_str(&output)
                .into_iter::<Value>()
                .next()
                .unwrap()
                .expect(&output)["results"][0]
                .take();
            assert_eq!(
                result["placement"].is_null(),
                !source.is_empty() || result["admission"]["allowed"] == false
            );
            agree(&stage, &object, &result["admission"]);
        }
    }
}

fn agree(stage: &Stage, object: &Value, explained: &Value) {
    let create = |object: &Value| {
        stage.run(
            "kubectl",
            &["create", "--dry-run=server", "-o", "json", "-f", "-"],
            &object.to_string(),
        )
    };
    let mut live = create(object);
    assert_eq!(explained["allowed"], live.is_ok(), "{object}");

    // What is said of a workload is what happens to its pod.
    if let Some(kind) = Workload::of(object) {
        live = create(&merged(
            kind.pod(object, &stage.namespace),
            &json!({"metadata": {"ownerReferences": null}}),
        ));
    }

    let said = live
        .clone()
        .map_or_else(|denial| denial, |(_, warnings)| warnings);
    for violation in explained["violations"]
        .items()
        .iter()
        .filter(|violation| violation["mode"] != "Audit")
    {
        assert_says(&said, &[violation["message"].text()]);
    }

    if let Ok((stored, warnings)) = live {
        assert_eq!(
            warnings.matches("Warning: [").count(),
            explained["violations"]
                .items()
                .iter()
                .filter(|violation| violation["mode"] == "Warn")
                .count()
        );
        let stored: Value = serde_json::from_str(&stored).unwrap();
        let mutated = merged(
            explained["mutated"].clone(),
            &json!({"metadata": {"ownerReferences": null}}),
        );
        assert!(contains(&stored, &mutated), "{stored} lacks {mutated}");
    }
}

#[test]
fn the_namespace_template_example_applies() {
    let stage = Stage::shared();
    stage.apply(example("policies/tenant.yaml"));
    stage.kubectl("label namespace $NS example.com/tenant=a");
    stage.expect("resourcequota/tenant", "/spec/hard/pods", "100");
    stage.expect(
        "networkpolicy/same-namespace-only",
        "/spec/policyTypes/0",
        "Ingress",
    );
}
