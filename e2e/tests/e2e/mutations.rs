//! Mutations through the chart: the examples, other webhooks beside ours, and the registration.

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, eventually, yaml};

use crate::{
    examples::example,
    stage::{Stage, assert_says, pod, workload},
};

const POLICY: &str = "AdmissionPolicy";

fn enact_example(stage: &Stage, name: &str) {
    let text = example(&format!("mutations/{name}.yaml"));
    stage.apply(text.replace(&format!("\n  name: {name}\n"), "\n  name: $NS\n"));
    stage.wait("admissionpolicy/$NS", "Ready");
}

/// `rest` holds further fields of the mutation's spec, each followed by a comma.
fn json_patch(name: &str, resource: &str, rest: &str, operations: &str) -> String {
    let rule = format!(
        "{{apiGroups: ['*'], apiVersions: ['*'], operations: [CREATE], resources: ['{resource}']}}"
    );
    format!(
        "{{name: {name}, spec: {{{rest} matchConstraints: {{resourceRules: [{rule}]}}, \
         mutations: [{{patchType: JSONPatch, jsonPatch: {{expression: {operations:?}}}}}]}}}}"
    )
}

/// The API server may learn of the registration a moment after the policy is `Ready`.
fn stored_becomes(stage: &Stage, object: &Value, pointer: &str, wanted: Value) {
    becomes(
        || {
            stage
                .dry_run(object)
                .map(|stored| stored.pointer(pointer).cloned())
        },
        Ok(Some(wanted)),
    );
}

#[test]
fn the_ndots_example_keeps_what_the_author_wrote() {
    let stage = Stage::shared();
    enact_example(&stage, "ndots");

    for (spec, options) in [
        ("{}", "[{name: ndots, value: '2'}]"),
        (
            "{dnsConfig: {options: [{name: edns0}]}}",
            "[{name: edns0}, {name: ndots, value: '2'}]",
        ),
        (
            "{dnsConfig: {options: [{name: ndots, value: '5'}]}}",
            "[{name: ndots, value: '5'}]",
        ),
    ] {
        let pod = pod("web", &format!("spec: {spec}"));
        stored_becomes(&stage, &pod, "/spec/dnsConfig/options", yaml(options));
    }
}

#[test]
fn the_always_pull_example_covers_sidecars() {
    let stage = Stage::shared();
    stage.enact(
        "SidecarTemplate",
        "{inject: Always, containers: [{name: logs, image: 'logs:1'}]}",
    );
    enact_example(&stage, "always-pull");

    for list in ["containers", "initContainers"] {
        let pointer = format!("/spec/{list}/0/imagePullPolicy");
        stored_becomes(&stage, &pod("web", "{}"), &pointer, "Always".into());
    }
}

#[test]
fn the_pod_security_example_labels_a_namespace_that_has_not_chosen() {
    let stage = Stage::shared();
    enact_example(&stage, "pod-security-labels");

    let levels = |chosen: &str| {
        stage.kubectl(&format!("label --overwrite namespace $NS {chosen}"));
        let labels = &stage.get("namespace/$NS")["metadata"]["labels"];
        ["enforce", "warn"].map(|mode| labels[format!("pod-security.kubernetes.io/{mode}")].clone())
    };
    becomes(
        || levels(&format!("poke=p{}", fastrand::u32(..))),
        ["baseline", "restricted"],
    );
    assert_eq!(
        levels("pod-security.kubernetes.io/enforce=privileged"),
        ["privileged", "restricted"]
    );
}

#[test]
fn the_ttl_example_gives_a_job_a_day_unless_it_has_a_ttl() {
    let stage = Stage::shared();
    enact_example(&stage, "job-ttl");

    let template = pod("", "spec: {restartPolicy: Never}");
    let mut job = yaml("{apiVersion: batch/v1, kind: Job, metadata: {name: once}}");
    job["spec"] = json!({"template": {"spec": template["spec"]}});
    stored_becomes(&stage, &job, "/spec/ttlSecondsAfterFinished", 86400.into());

    job["spec"]["ttlSecondsAfterFinished"] = 5.into();
    stored_becomes(&stage, &job, "/spec/ttlSecondsAfterFinished", 5.into());
}

/// A new container makes the API server add its defaults, and call webhooks again.
#[test]
fn a_mutation_runs_once_although_the_webhook_is_called_again() {
    let stage = Stage::shared();
    let add =
        "[JSONPatch{op: 'add', path: '/spec/containers/-', value: {'name': 'b', 'image': 'b:1'}}]";
    stage.enact(
        POLICY,
        &format!(
            "{{defaults: {{resources: {{limits: {{cpu: 1}}}}}}, mutations: [{}]}}",
            json_patch("add", "pods", "", add)
        ),
    );

    // The request comes from the limit, which the API server does between the calls.
    let pod = pod("web", "{}");
    stored_becomes(
        &stage,
        &pod,
        "/spec/containers/1/resources/requests/cpu",
        "1".into(),
    );
    assert_eq!(
        stage.dry_run(&pod).unwrap()["spec"]["containers"]
            .items()
            .len(),
        2
    );
}

#[test]
fn modes_exceptions_and_workloads_cover_mutations() {
    let stage = Stage::shared();
    let label = "[JSONPatch{op: 'add', path: '/metadata/labels/team', value: 'shop'}]";
    let spec = format!(
        "mutations: [{}]\nrequire: {{labels: [{{key: team}}]}}",
        json_patch("team", "pods", "", label)
    );
    let web = pod("web", "metadata: {labels: {app: web}}");

    stage.enact(POLICY, &format!("mode: Warn\n{spec}"));
    let warning = "mutations/team] metadata.labels.team: would be set to \"shop\"";
    eventually(|| {
        let words = ["create", "--dry-run=server", "-f", "-"];
        let (_, warnings) = stage.run("kubectl", &words, &web.to_string())?;
        assert!(!warnings.contains("require/labels"), "{warnings}");
        if warnings.contains(warning) {
            Ok(())
        } else {
            Err(warnings)
        }
    });

    // The workload meets the requirement only because its pod will be mutated.
    stage.enact(POLICY, &spec);
    stored_becomes(&stage, &web, "/metadata/labels/team", "shop".into());
    stage.apply(workload("Deployment", "web", 0, &web));

    stage.enact(
        "AdmissionException",
        "{policy: $NS, rules: [mutations/team], objects: [web], reason: test}",
    );
    assert_says(
        &eventually(|| stage.dry_run(&web).err().ok_or("admitted")),
        &["require/labels"],
    );
    assert!(
        stage
            .dry_run(&pod("other", "metadata: {labels: {app: web}}"))
            .is_ok()
    );
}

#[test]
fn a_wildcard_mutation_is_registered_only_while_it_exists_and_spares_leases() {
    let stage = Stage::alone();
    let registered = || {
        let configuration = stage.get("mutatingwebhookconfiguration/windlass-webhook");
        configuration["webhooks"][0]["rules"][0]["resources"].clone()
    };
    let wrong = "[JSONPatch{op: 'add', path: '/metadata/lables', value: {}}]";
    stage.enact(
        POLICY,
        &format!("mutations: [{}]", json_patch("typo", "*", "", wrong)),
    );
    assert_eq!(registered(), json!(["*"]));

    let config = yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}");
    assert_says(
        &eventually(|| stage.dry_run(&config).err().ok_or("admitted")),
        &[
            "mutations/typo]",
            "metadata.lables",
            "did you mean \"labels\"",
        ],
    );
    stage.apply("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader}}");

    stage.kubectl("delete admissionpolicy $NS");
    becomes(registered, Value::Null);
}

#[test]
fn each_mutation_runs_once_in_the_version_that_it_names() {
    let stage = Stage::alone();
    let group = format!("{}.example.com", stage.namespace);
    let version = |name: &str| {
        let schema =
            yaml("openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}");
        json!({"name": name, "served": true, "storage": name == "v1", "schema": schema})
    };
    stage.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("logs.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Log", "plural": "logs"},
            "versions": [version("v1"), version("v2"), version("v3")],
        },
    }));

    let signing = |name: &str, versions: &str| {
        let sign = format!(
            "[JSONPatch{{op: 'add', path: '/seen/-', value: '{name} ' + request.kind.version}}]"
        );
        json_patch(name, "logs", "", &sign)
            .replace("apiVersions: ['*']", &format!("apiVersions: [{versions}]"))
    };
    let mutations = [
        signing("any", "'*'"),
        signing("one", "v1"),
        signing("two", "v1, v2"),
    ];
    stage.enact(POLICY, &format!("mutations: [{}]", mutations.join(", ")));

    for (written, seen) in [
        ("v1", "[any v1, one v1, two v1]"),
        ("v3", "[any v3, one v1, two v2]"),
    ] {
        let api_version = format!("{group}/{written}");
        let mut log = yaml("{kind: Log, metadata: {name: a}, seen: []}");
        log["apiVersion"] = api_version.into();
        stored_becomes(&stage, &log, "/seen", yaml(seen));
    }
}
