//! What someone who has the stock `edit` role in one namespace can learn, and cannot make us do.

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, eventually, merged, responder::Responder, yaml};

use crate::{
    autoscalers::{QUEUE, autoscaler},
    stage::{CLUSTER, Stage, assert_says, container, pod, pod_with, workload},
};

struct Tenant(Stage);

impl Tenant {
    fn new() -> Self {
        let stage = Stage::shared();
        stage.kubectl("create rolebinding tenant --clusterrole=edit --user=tenant");
        eventually(|| stage.try_kubectl("auth can-i create autoscalers --as=tenant"));
        Self(stage)
    }

    fn kubectl(&self, line: &str, input: impl ToString) -> Result<String, String> {
        self.0
            .run(
                "kubectl",
                &Vec::from_iter(["--as=tenant"].into_iter().chain(line.split(' '))),
                &input.to_string(),
            )
            .map(|(out, _)| out)
    }

    /// Returns all that was printed.
    fn windlass(&self, line: &str, input: impl ToString) -> Result<String, String> {
        let words = Vec::from_iter(line.split(' ').chain(["--as=tenant"]));
        let printed = self.0.run("kubectl-windlass", &words, &input.to_string());
        printed.map(|(out, err)| out + &err)
    }

    fn create(&self, object: &Value) -> Result<String, String> {
        self.kubectl("create -f -", object)
    }
}

#[test]
fn a_tenant_holds_no_right_that_steers_windlass_itself() {
    let tenant = Tenant::new();
    for resource in [
        "admissionpolicies",
        "admissionexceptions",
        "sidecartemplates",
        "namespacetemplates",
        "nodepools",
        "podapprovals",
        "namespaces",
    ] {
        for verb in ["create", "patch", "delete"] {
            assert!(
                !tenant.0.can("tenant", &format!("{verb} {resource}")),
                "{verb} {resource}"
            );
        }
    }
}

#[test]
fn a_viewer_reads_rollouts_and_autoscalers_and_writes_neither() {
    let stage = Stage::shared();
    stage.kubectl("create rolebinding viewer --clusterrole=view --user=viewer");
    for resource in ["rollouts", "autoscalers"] {
        becomes(|| stage.can("viewer", &format!("list {resource}")), true);
        assert!(!stage.can("viewer", &format!("patch {resource}")));
    }
}

#[test]
fn no_label_annotation_owner_or_subresource_dodges_a_policy() {
    let tenant = Tenant::new();
    let spec = "{existingWorkloads: Warn, require: {podSecurity: {level: baseline}, \
          images: {registries: [docker.io]}}}";
    let privileged =
        json!({"spec": {"containers": [container("securityContext: {privileged: true}")]}});
    let old = workload("ReplicaSet", "old", 0, &merged(pod("", "{}"), &privileged));
    tenant.create(&old).unwrap();
    let owner = json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": "old",
        "uid": tenant.0.get("replicaset/old")["metadata"]["uid"],
        "controller": true,
    });
    tenant.0.enact("AdmissionPolicy", spec);

    for metadata in [
        json!({
            "labels": {
                "kubernetes.io/metadata.name": "kube-system",
                "app.kubernetes.io/name": "windlass",
            },
        }),
        json!({
            "annotations": {
                "kubernetes.io/config.source": "file",
                "windlass.dev/injected": "x=y",
                "windlass.dev/skip-sidecars": "*",
            },
        }),
        json!({"labels": {"app": "old"}, "ownerReferences": [owner]}),
    ] {
        let disguised = merged(
            merged(pod("p", "{}"), &privileged),
            &json!({"metadata": metadata}),
        );
        eventually(|| {
            tenant
                .kubectl("create --dry-run=server -f -", &disguised)
                .err()
                .filter(|denial| denial.contains("require/podSecurity"))
                .ok_or(&metadata)
        });
    }

    let mirror = yaml(
        "{metadata: {annotations: {kubernetes.io/config.mirror: a}}, \
         spec: {nodeName: any, automountServiceAccountToken: false}}",
    );
    assert_says(
        &tenant
            .create(&merged(merged(pod("p", "{}"), &privileged), &mirror))
            .unwrap_err(),
        &["require/podSecurity"],
    );

    tenant.create(&pod("plain", "{}")).unwrap();
    assert_says(
        &tenant
            .kubectl("set image pod/plain app=other.test/a:1", "")
            .unwrap_err(),
        &["require/images"],
    );

    let debugger = json!({
        "spec": {
            "ephemeralContainers": [
                container("{name: debug, securityContext: {privileged: true}}"),
            ],
        },
    });
    // `edit` lacks this subresource; teams often grant it.
    let line = [
        "patch",
        "pod/plain",
        "--subresource=ephemeralcontainers",
        "--patch",
        &debugger.to_string(),
    ];
    assert_says(
        &tenant.0.run("kubectl", &line, "").unwrap_err(),
        &["require/podSecurity"],
    );
}

#[test]
fn a_tenant_s_objects_reach_no_other_namespace_and_no_address() {
    let tenant = Tenant::new();
    let (called, calls) = std::sync::mpsc::channel();
    let bait = Responder::plain(move |_: &str| (200, format!("{:?}", called.send(()))));
    let metric = |prometheus: Value| {
        let query = merged(
            yaml("{query: up, target: {type: Value, value: 1}}"),
            &prometheus,
        );
        json!({"metrics": [{"type": "Prometheus", "prometheus": query}]}).to_string()
    };
    for (changes, says) in [
        (
            format!("{{scaleTargetRef: {{namespace: windlass-system}}, {QUEUE}}}"),
            "unknown field",
        ),
        (
            "scaleTargetRef: {name: ../../windlass-system/deployments/windlass-webhook}".to_owned(),
            "scaleTargetRef.name",
        ),
        (
            "scaleTargetRef: {apiVersion: apps/v1/namespaces/windlass-system}".to_owned(),
            "scaleTargetRef.apiVersion",
        ),
        (metric(json!({"url": bait.url})), "unknown field"),
    ] {
        assert_says(
            &tenant
                .create(&autoscaler("Deployment", "web", &changes))
                .unwrap_err(),
            &[says],
        );
    }

    let elsewhere = yaml("metadata: {namespace: kube-system}");
    tenant
        .create(&merged(
            workload("Rollout", "web", 1, &pod("", "{}")),
            &json!({"spec": {"template": elsewhere}}),
        ))
        .unwrap();
    tenant
        .create(&autoscaler(
            "Rollout",
            "web",
            &metric(json!({"source": bait.url})),
        ))
        .unwrap();
    tenant
        .create(&autoscaler("Deployment", "windlass-webhook", "{}"))
        .unwrap();
    tenant
        .create(&autoscaler(
            "Deployment",
            "node",
            "scaleTargetRef: {apiVersion: v1, kind: Node}",
        ))
        .unwrap();

    let stage = &tenant.0;
    assert_says(
        &stage.expect_reason("autoscaler/web", "Ready", "MetricUnknown"),
        &["has no metric source"],
    );
    assert_says(
        &stage.expect_reason("autoscaler/windlass-webhook", "Ready", "FailedGetScale"),
        &["there is no Deployment"],
    );
    assert_says(
        &stage.expect_reason("autoscaler/node", "Ready", "FailedGetScale"),
        &["no namespaced kind"],
    );
    stage.wait("rollout/web", "Ready");
    assert_eq!(
        (
            stage.list("pods").len(),
            stage.list("-n kube-system replicasets -l app=web").len()
        ),
        (1, 0)
    );
    assert!(calls.try_recv().is_err());
}

#[test]
fn the_names_in_a_rollout_and_in_its_status_stay_in_its_namespace() {
    let tenant = Tenant::new();
    let other = "../../windlass-system";
    let rollout = |name: &str, spec: Value| {
        tenant.create(&merged(
            workload("Rollout", name, 1, &pod("", "{}")),
            &json!({"spec": spec}),
        ))
    };
    for name in [
        format!("{other}/services/windlass-webhook"),
        "web/status".to_owned(),
        "..".to_owned(),
    ] {
        let service =
            json!({"strategy": {"type": "BlueGreen", "blueGreen": {"activeService": name}}});
        assert_says(
            &rollout("a", service).unwrap_err(),
            &["blueGreen.activeService", "should match"],
        );
        assert_says(
            &rollout("a", json!({"adopt": {"deployment": name}})).unwrap_err(),
            &["adopt.deployment", "should match"],
        );
    }

    rollout("forged", json!({})).unwrap();
    let theirs = || {
        tenant
            .0
            .list("-n windlass-system services,deployments,replicasets")
    };
    let specs = || {
        Vec::from_iter(
            theirs()
                .iter()
                .map(|object| json!([object["spec"], object["metadata"]["ownerReferences"]])),
        )
    };

    let before = specs();
    let set = theirs().pop().unwrap();
    let path = format!("{other}/replicasets/{}", set["metadata"]["name"].text());
    let status = json!({
        "status": {"observedGeneration": 0, "stableReplicaSet": path, "previousReplicaSet": path},
    });
    tenant
        .kubectl(
            &format!("patch rollout/forged --subresource=status --type=merge --patch={status}"),
            "",
        )
        .unwrap();
    tenant
        .0
        .expect("rollout/forged", "/status/observedGeneration", 1);
    assert_eq!(specs(), before);
}

#[test]
fn an_object_too_deep_to_read_is_denied_and_stops_no_list() {
    let tenant = Tenant::new();
    let deep = format!("{}1{}", "{\"a\":".repeat(300), "}".repeat(300));
    let job = workload("Rollout", "deep", 0, &pod("", "{}"))
        .to_string()
        .replace(
            "\"replicas\"",
            &format!("\"checks\":[{{\"name\":\"a\",\"job\":{{\"spec\":{deep}}}}}],\"replicas\""),
        );
    assert_says(
        &eventually(|| {
            tenant
                .kubectl("create --dry-run=server --validate=false -f -", &job)
                .err()
                .ok_or("it is admitted")
        }),
        &["cannot be judged"],
    );

    // The webhook is never asked about this namespace.
    CLUSTER
        .run(
            "kubectl",
            &[
                "create",
                "--namespace=kube-system",
                "--validate=false",
                "-f",
                "-",
            ],
            &job,
        )
        .unwrap();

    tenant
        .create(&workload("Rollout", "web", 1, &pod("", "{}")))
        .unwrap();
    tenant.0.wait("rollout/web", "Ready");
    tenant.0.enact(
        "AdmissionPolicy",
        "{mode: Audit, require: {labels: [{key: team}]}}",
    );
    assert!(
        tenant
            .0
            .expect("admissionpolicy/$NS", "/status/audit/fail", 1)["status"]["audit"]["notAudited"]
            .items()
            .is_empty()
    );
    tenant
        .0
        .kubectl("delete --namespace=kube-system rollout/deep");
}

#[test]
fn a_tenant_s_explain_gives_the_api_server_s_verdict_and_claims_no_placement() {
    let tenant = Tenant::new();
    tenant.0.enact(
        "AdmissionPolicy",
        "{defaults: {labels: {seen: 'yes'}}, require: {images: {forbidLatest: true}}, \
         workloads: Ignore}",
    );
    let explain = |object: &Value| tenant.windlass("explain -f -", object);
    let latest = pod_with("p", "image: busybox");
    let denial = eventually(|| explain(&latest).err().ok_or("it is admitted"));
    assert_says(&denial, &["denied", "require/images"]);
    assert_says(
        &explain(&workload("Deployment", "web", 1, &latest)).unwrap_err(),
        &["its pods are denied", "require/images"],
    );

    let plain = pod("p", "{}");
    for object in [
        workload("Deployment", "web", 1, &plain),
        workload("Job", "job", 1, &plain),
        plain,
    ] {
        let said = tenant.windlass("explain -f - -o json", &object).unwrap();
        let mut printed = serde_json::Deserializer::from_str(&said).into_iter::<Value>();
        let result = &printed.next().unwrap().unwrap()["results"][0];
        let admission = &result["admission"];

        assert_eq!(admission["mutated"]["metadata"]["labels"]["seen"], "yes");
        assert_eq!(admission["patch"].items().len(), 1, "{said}");
        assert!(
            result["placement"].is_null() && admission["workload"].is_null(),
            "{said}"
        );
        assert_says(admission["notChecked"][0].text(), &["placement"]);
    }

    let elsewhere = pod("p", "metadata: {namespace: kube-system}");
    assert_says(
        &explain(&elsewhere).unwrap_err(),
        &["not known to be admitted", "you may not write them"],
    );
}

#[test]
fn a_tenant_s_why_and_audit_tell_of_their_own_namespace_alone() {
    let tenant = Tenant::new();
    let stage = &tenant.0;
    assert_says(
        &tenant.windlass("audit", "").unwrap_err(),
        &["not audited: everything"],
    );

    let large = pod_with("large", "resources: {requests: {memory: 900Ti}}");
    tenant.create(&large).unwrap();
    stage.expect_reason("pod/large", "PodScheduled", "Unschedulable");
    let why = tenant.windlass("why large", "").unwrap_err();
    assert_says(
        &why,
        &["says Unschedulable", "not checked: where it would fit"],
    );

    let spec = "{mode: Audit, require: {labels: [{key: team}]}}";
    let planned = tenant.windlass("audit -f -", stage.ours("AdmissionPolicy", spec));
    assert_says(
        &planned.unwrap_err(),
        &["/large\n", "1 of the 1 objects", "not audited: what"],
    );

    stage.enact("AdmissionPolicy", spec);
    stage.expect("policyreport/windlass", "/summary/fail", 1);
    let audit = tenant.windlass("audit", "").unwrap_err();
    assert_says(
        &audit,
        &["/large\n", "require/labels", "the controller's last audit"],
    );

    for line in [
        "audit -A",
        "snapshot",
        "why -n windlass-system deployment/windlass-webhook",
    ] {
        assert_says(&tenant.windlass(line, "").unwrap_err(), &["error: "]);
    }
    for resource in [
        "admissionpolicies",
        "admissionexceptions",
        "sidecartemplates",
        "pods",
    ] {
        let listed = tenant.kubectl(&format!("get {resource} --all-namespaces"), "");
        assert_says(&listed.unwrap_err(), &["forbidden"]);
    }
}
