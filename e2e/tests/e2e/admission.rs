use serde_json::json;
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, eventually, merged, yaml};

use crate::stage::{Stage, assert_says, pod, pod_with, workload};

const POLICY: &str = "AdmissionPolicy";

fn rule(resources: &str, operation: &str, expression: &str) -> String {
    let resources = format!(
        "{{apiGroups: ['', apps], apiVersions: [v1], operations: [{operation}], \
         resources: [{resources}]}}"
    );
    let spec = format!(
        "{{matchConstraints: {{resourceRules: [{resources}]}}, \
         validations: [{{expression: {expression:?}, message: refused}}]}}"
    );
    format!("rules: [{{name: r, params: {{max: 2}}, spec: {spec}}}]")
}

#[test]
fn one_denial_lists_every_violation_and_warn_only_warns() {
    let stage = Stage::shared();
    let require = "require: {labels: [{key: team}], images: {forbidLatest: true}, \
        podSecurity: {level: baseline}}";
    stage.enact(POLICY, require);
    let bad = pod_with(
        "bad",
        "{image: 'reg.example:5000/app', securityContext: {privileged: true}}",
    );
    let parts = [
        "require/labels",
        "require/images",
        "require/podSecurity/privileged",
        "spec.containers[0].image",
    ];
    assert_says(&stage.try_apply(&bad).unwrap_err(), &parts);
    assert_says(
        &stage
            .try_apply(workload("Deployment", "bad", 0, &bad))
            .unwrap_err(),
        &["spec.template.spec.containers[0].image"],
    );

    stage.enact(POLICY, &format!("mode: Warn\n{require}"));
    assert_says(
        &stage.apply(workload("Rollout", "bad", 0, &bad)),
        &parts[..3],
    );
}

#[test]
fn a_workload_is_judged_by_its_mutated_pod_and_is_not_changed() {
    let stage = Stage::shared();
    stage.enact(
        POLICY,
        "{defaults: {labels: {team: a}, schedulerName: windlass}, \
         require: {labels: [{key: team}]}}",
    );
    stage.apply(workload("Deployment", "web", 1, &pod("", "{}")));
    let deployment = stage.expect("deployment/web", "/status/availableReplicas", 1);
    assert_eq!(
        deployment["spec"]["template"]["metadata"]["labels"],
        json!({"app": "web"})
    );

    let made = &stage.list("pods")[0];
    assert_eq!(
        (
            made["metadata"]["labels"]["team"].text(),
            made["spec"]["schedulerName"].text()
        ),
        ("a", "windlass")
    );
}

#[test]
fn old_workloads_can_be_scaled_and_their_pods_replaced_but_not_imitated() {
    let stage = Stage::shared();
    stage.apply(workload("Deployment", "old", 1, &pod("", "{}")));
    stage.apply(pod("held", "metadata: {finalizers: [example.com/hold]}"));
    stage.wait("deployment/old", "Available");

    stage.enact(
        POLICY,
        "{existingWorkloads: Warn, require: {labels: [{key: team}]}}",
    );
    stage.patch("pod/held", "metadata: {finalizers: null}");
    assert_says(
        &stage.patch("deployment/old", "spec: {replicas: 2}"),
        &["require/labels"],
    );
    stage.expect("deployment/old", "/status/availableReplicas", 2);

    let owners = &stage.list("pods -l app=old")[0]["metadata"]["ownerReferences"];
    let imitation = merged(
        pod("imitation", "{}"),
        &json!({"metadata": {"ownerReferences": owners}}),
    );
    assert_says(&stage.dry_run(&imitation).unwrap_err(), &["require/labels"]);
}

#[test]
fn rules_see_subresources_and_deletions() {
    let stage = Stage::shared();
    stage.enact(
        POLICY,
        &rule(
            "deployments, deployments/scale",
            "CREATE, UPDATE",
            "object.spec.?replicas.orValue(0) <= params.max",
        ),
    );
    stage.apply(workload("Deployment", "web", 0, &pod("", "{}")));
    assert_says(
        &stage
            .try_kubectl("scale deployment/web --replicas=3")
            .unwrap_err(),
        &["rules/r", "refused"],
    );

    stage.enact(
        POLICY,
        &rule(
            "deployments",
            "DELETE",
            "oldObject.metadata.name != 'web' && object == null",
        ),
    );
    assert_says(
        &stage.try_kubectl("delete deployment/web").unwrap_err(),
        &["rules/r"],
    );
}

#[test]
fn a_bad_policy_or_template_is_refused_when_it_is_applied() {
    let stage = Stage::shared();
    for (kind, spec, parts) in [
        (
            POLICY,
            rule(
                "pods",
                "CREATE",
                "size(resource.List('v1', 'secrets', '').items) > 0",
            ),
            ["no Secret can be read", "validations[0].expression"],
        ),
        (
            POLICY,
            rule("pods", "CREATE", "object.spec ==== 1"),
            ["line 1, column 15", "validations[0].expression"],
        ),
        (
            "SidecarTemplate",
            "containers: [{name: a, image: a, comand: [x]}]".to_owned(),
            ["comand", "unknown field"],
        ),
        (
            "AdmissionException",
            "{policy: a, rules: [require/labels], reason: b, match: {namespaces: null}}".to_owned(),
            ["match", "namespace"],
        ),
    ] {
        assert_says(
            &stage.try_apply(stage.ours(kind, &spec)).unwrap_err(),
            &parts,
        );
    }
}

#[test]
fn exec_is_judged_by_the_labels_of_the_stored_pod() {
    let stage = Stage::shared();
    stage.apply(pod("vault", "metadata: {labels: {tier: secret}}"));
    stage.apply(pod("web", "{}"));
    stage.wait("pod/vault pod/web", "Ready");
    stage.enact(
        POLICY,
        "{match: {objectSelector: {matchLabels: {tier: secret}}}, \
         require: {exec: {allowedGroups: [sre]}}}",
    );

    let is_denied = |line: &str| {
        stage
            .try_kubectl(line)
            .is_err_and(|why| why.contains("require/exec"))
    };
    assert!(is_denied("exec vault -- true"));
    assert!(!is_denied("exec web -- true"));
    assert!(!is_denied(
        "--as=a --as-group=sre --as-group=system:masters exec vault -- true"
    ));
}

#[test]
fn a_second_debug_container_is_defaulted_and_judged_alone() {
    let stage = Stage::shared();
    stage.apply(pod("web", "{}"));
    stage.kubectl("debug web --profile=baseline --container=first --image=busybox:latest");
    stage.enact(
        POLICY,
        "{defaults: {containerSecurityContext: {readOnlyRootFilesystem: true}, \
           resources: {requests: {cpu: 1m}}}, require: {images: {forbidLatest: true}}}",
    );

    assert_says(
        &stage
            .try_kubectl("debug web --profile=baseline --image=busybox")
            .unwrap_err(),
        &["ephemeralContainers[1].image"],
    );

    stage.kubectl("debug web --profile=baseline --container=second --image=busybox:1.37");
    let containers = &stage.get("pod/web")["spec"]["ephemeralContainers"];
    assert_eq!(
        [0, 1].map(|index| containers[index]["securityContext"]["readOnlyRootFilesystem"] == true),
        [false, true]
    );
}

#[test]
fn a_resize_is_judged() {
    let stage = Stage::shared();
    stage.apply(pod_with("web", "resources: {requests: {cpu: 10m}}"));
    stage.enact(
        POLICY,
        &rule(
            "pods/resize",
            "UPDATE",
            "quantity(object.spec.containers[0].resources.requests.cpu)\
             .isLessThan(quantity('50m'))",
        ),
    );

    let resize = |cpu: &str| {
        let patch = json!({
            "spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]},
        })
        .to_string();
        stage.run(
            "kubectl",
            &[
                "patch",
                "pod/web",
                "--subresource=resize",
                "--patch",
                &patch,
            ],
            "",
        )
    };
    resize("20m").unwrap();
    assert_says(&resize("60m").unwrap_err(), &["rules/r"]);
}

#[test]
fn an_exception_covers_one_control_and_one_image_until_it_expires() {
    let stage = Stage::shared();
    stage.enact(POLICY, "require: {podSecurity: {level: baseline}}");
    let exception = "{policy: $NS, rules: [require/podSecurity/hostPorts], \
        images: [docker.io/library/busybox], reason: ingress, expires: '2100-01-01T00:00:00Z'}";
    stage.enact("AdmissionException", exception);
    let listening = |rest: &str| {
        pod_with(
            "p",
            &format!("{{ports: [{{containerPort: 80, hostPort: 80}}], {rest}}}"),
        )
    };

    stage.dry_run(&listening("")).unwrap();
    assert_says(
        &stage.dry_run(&listening("image: 'other:1'")).unwrap_err(),
        &["hostPorts"],
    );
    assert_says(
        &stage
            .dry_run(&listening("securityContext: {privileged: true}"))
            .unwrap_err(),
        &["privileged"],
    );

    stage.apply(stage.ours("AdmissionException", &exception.replace("2100", "2020")));
    stage.expect_reason("admissionexception/$NS", "Ready", "Expired");
    stage.wait("admissionexception/$NS", "Ready");
    assert_says(&stage.dry_run(&listening("")).unwrap_err(), &["hostPorts"]);
}

#[test]
fn our_storage_class_wins_over_the_clusters_default_only() {
    let stage = Stage::alone();
    stage.apply(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: none, \
         metadata: {name: $NS, \
           annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}",
    );
    let claim = yaml(
        "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, \
         spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
    );
    let class = |changes: &str| {
        stage
            .dry_run(&merged(claim.clone(), &yaml(changes)))
            .unwrap()["spec"]["storageClassName"]
            .take()
    };
    becomes(|| class("{}"), stage.namespace.as_str());

    stage.enact(POLICY, "defaults: {storageClassName: fast}");
    assert_eq!(
        [class("{}"), class("spec: {storageClassName: $NS}")],
        ["fast", stage.namespace.as_str()]
    );
}

#[test]
fn a_sidecar_under_a_limit_range_leaves_a_valid_pod() {
    let stage = Stage::shared();
    stage.apply(
        "{apiVersion: v1, kind: LimitRange, metadata: {name: small}, \
         spec: {limits: [{type: Container, default: {cpu: 50m}}]}}",
    );
    stage.enact(
        "SidecarTemplate",
        "{inject: Always, containers: [{name: proxy, image: 'proxy:1', \
             resources: {requests: {cpu: 100m}}}]}",
    );
    let stored =
        eventually(|| stage.dry_run(&pod("", "metadata: {name: null, generateName: web-}")));
    assert_eq!(
        stored["spec"]["initContainers"][0]["resources"],
        json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "100m"}})
    );
}

#[test]
fn each_rule_sees_the_version_that_it_names() {
    let stage = Stage::shared();
    let rule = |version: &str, expression: &str| {
        let target = json!({
            "apiGroups": ["autoscaling"],
            "apiVersions": [version],
            "operations": ["CREATE"],
            "resources": ["horizontalpodautoscalers"],
        });
        json!({
            "name": version,
            "spec": {
                "matchConstraints": {"resourceRules": [target]},
                "validations": [{"expression": expression}],
            },
        })
    };
    let rules = [
        rule("v1", "object.spec.targetCPUUtilizationPercentage <= 80"),
        rule(
            "v2",
            "object.spec.metrics[0].resource.target.averageUtilization >= 50",
        ),
    ];
    stage.enact(POLICY, &json!({"rules": rules}).to_string());

    let create = |version: &str, percent: u32| {
        let target = json!({"type": "Utilization", "averageUtilization": percent});
        let goal = match version {
            "v1" => json!({"targetCPUUtilizationPercentage": percent}),
            _ => {
                json!({
                    "metrics": [{
                        "type": "Resource",
                        "resource": {"name": "cpu", "target": target},
                    }],
                })
            }
        };
        let spec = merged(
            yaml(
                "{maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, \
                   name: d}}",
            ),
            &goal,
        );
        stage.dry_run(&json!({
            "apiVersion": format!("autoscaling/{version}"),
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "h"},
            "spec": spec,
        }))
    };
    for version in ["v1", "v2"] {
        assert_says(
            &eventually(|| create(version, 40).err().ok_or("admitted")),
            &["rules/v2] failed expression"],
        );
        assert_says(
            &create(version, 90).unwrap_err(),
            &["rules/v1] failed expression"],
        );
        create(version, 60).unwrap();
    }

    stage.kubectl("delete admissionpolicy/$NS");
    becomes(
        || {
            stage.kubectl(
                "get validatingwebhookconfiguration/windlass-webhook -o \
                 jsonpath={.webhooks[*].name}",
            )
        },
        "enforce.windlass.dev advise.windlass.dev",
    );
}

#[test]
fn a_rule_on_a_resource_that_does_not_exist_gets_a_warning() {
    let stage = Stage::shared();
    let apply =
        |resources: &str| stage.apply(stage.ours(POLICY, &rule(resources, "CREATE", "true")));

    assert_says(
        &apply("pod"),
        &["does not apply to \"pod\"", "did you mean \"pods\""],
    );
    assert_eq!(apply("pods/exec, deployments"), "");
}
