use serde_json::json;

use crate::{NODE, Printed, expect, json_in, plugin, pod, policy, run, stream};

const TEMPLATE: &str = "selector: {matchLabels: {a: b}}, \
    template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: c}]}}";

fn explain(manifest: &str, state: &[&str], format: &str) -> Printed {
    let command = plugin(&format!(
        "explain -f manifest.yaml --state state.yaml -n shop -o {format}"
    ));
    run(
        command,
        &[("manifest.yaml", manifest), ("state.yaml", &stream(state))],
    )
}

#[test]
fn the_json_has_the_documented_shape() {
    let small = NODE.replace("n1", "n2").replace("cpu: 2", "cpu: 500m");
    let Printed { code, text } = explain(
        &pod("resources: {limits: {cpu: 1}}"),
        &[NODE, &small, &policy("defaults: {labels: {team: a}}")],
        "json",
    );
    let result = &json_in(&text)["results"][0];

    assert_eq!(code, 0);
    assert_eq!(
        result["object"],
        json!({"apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": "p"})
    );
    assert_eq!(
        result["admission"]["patch"],
        json!([{"op": "add", "path": "/metadata/labels", "value": {"team": "a"}}])
    );

    let scores = json!({
        "ImageLocality": 0,
        "NodeResourcesBalancedAllocation": 62,
        "NodeResourcesFit": 72,
        "TaintToleration": 300,
    });
    let nodes = json!([
        {"name": "n1", "feasible": true, "scores": scores, "total": 434},
        {
            "name": "n2",
            "feasible": false,
            "rejectedBy": "NodeResourcesFit",
            "reasons": ["Insufficient cpu"],
        },
    ]);
    assert_eq!(result["placement"], json!({"node": "n1", "nodes": nodes}));
}

struct Case<'a> {
    manifest: String,
    state: &'a [&'a str],
    code: i32,
    says: &'a str,
}

#[test]
fn the_exit_code_and_the_text_say_what_happens() {
    let workload = |kind: &str, rest: &str| {
        format!(
            "{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: w}}, \
             spec: {{{TEMPLATE}, {rest}}}}}"
        )
    };
    let no_pods = policy(
        "rules: [{name: r, spec: {validations: [{expression: 'false'}], \
         matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], \
         operations: [CREATE], resources: [pods]}]}}}]",
    );
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: a, \
        volumeBindingMode: WaitForFirstConsumer,
        metadata: {name: fast, \
        annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}";
    let cordoned = NODE.replace("status:", "spec: {unschedulable: true}, status:");

    for case in [
        Case {
            manifest: pod("resources: {requests: {cpu: 3}}"),
            state: &[NODE],
            code: 1,
            says: "closest: n1, short of 1 cpu",
        },
        Case {
            manifest: pod(""),
            state: &[&policy("require: {nonRoot: {}}")],
            code: 1,
            says: "Pod shop/p: denied",
        },
        Case {
            manifest: pod("resource: {}"),
            state: &[NODE],
            code: 0,
            says: "spec.containers[0].resource is no field that we know",
        },
        Case {
            manifest: pod("").replace("name: p", "name: \"a\\u001b[2J\""),
            state: &[],
            code: 0,
            says: "Pod shop/a\\u{1b}[2J: admitted",
        },
        Case {
            manifest: workload("Deployment", ""),
            state: &[
                NODE,
                &no_pods.replace("rules: [", "workloads: Ignore, rules: ["),
            ],
            code: 1,
            says: "admitted, but its pods are denied",
        },
        Case {
            manifest: workload(
                "StatefulSet",
                "volumeClaimTemplates: [{metadata: {name: data}, spec: {}}]",
            ),
            state: &[NODE, class],
            code: 0,
            says: "placed on n1",
        },
        Case {
            manifest: workload("DaemonSet", ""),
            state: &[&cordoned],
            code: 0,
            says: "placed on n1",
        },
        Case {
            manifest: workload("Deployment", "replicas: many"),
            state: &[],
            code: 2,
            says: "manifest.yaml:1: Deployment \"w\": spec.replicas",
        },
        Case {
            manifest: pod("resources: {requests: {cpu: lots}}"),
            state: &[NODE],
            code: 2,
            says: "spec.containers[0].resources.requests.cpu",
        },
        Case {
            manifest: pod(""),
            state: &[&policy("requires: {}")],
            code: 2,
            says: "state.yaml:2: AdmissionPolicy \"rules\": spec.requires: \
                   unknown field; did you mean",
        },
        Case {
            manifest: pod("").replace("Pod", "pod"),
            state: &[],
            code: 2,
            says: "kind: unknown kind; did you mean \"Pod\"?",
        },
        Case {
            manifest: workload("Deployment", "").replace("apps/v1", "v1"),
            state: &[],
            code: 2,
            says: "apiVersion: use apps/v1",
        },
        Case {
            manifest: workload("Deployment", "").replace("apps/v1", "extensions/v1beta1"),
            state: &[],
            code: 2,
            says: "apiVersion: use apps/v1",
        },
        Case {
            manifest: pod(""),
            state: &[
                &policy("requires: {}").replace("name: rules", "name: rules, resourceVersion: '1'")
            ],
            code: 2,
            says: "spec.requires",
        },
        Case {
            manifest: policy("match: {namespaces: [Shop]}"),
            state: &[],
            code: 2,
            says: "spec.match.namespaces[0]: \"Shop\" is not valid",
        },
        Case {
            manifest: policy("").replace("name: rules", "name: rules, lables: {}"),
            state: &[],
            code: 2,
            says: "metadata.lables: unknown field",
        },
        Case {
            manifest: policy("containers: [{name: s, image: s, comand: [x]}]")
                .replace("AdmissionPolicy", "SidecarTemplate"),
            state: &[],
            code: 2,
            says: "spec.containers[0].comand: unknown field",
        },
        Case {
            manifest:
                "{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {ports: [{port: 80}]}}"
                    .to_owned(),
            state: &[&no_pods
                .replace("[pods]", "[services]")
                .replace("'false'", "\"object.spec.type != 'LoadBalancer'\"")],
            code: 0,
            says: "Service shop/s: admitted",
        },
        Case {
            manifest: String::new(),
            state: &[],
            code: 2,
            says: "no object was found",
        },
    ] {
        let printed = explain(&case.manifest, case.state, "text");
        expect(printed, case.code, &[case.says]);
    }
}

#[test]
fn a_verdict_has_the_line_that_its_author_wrote_and_a_mutation_is_a_diff() {
    let manifest = "\
apiVersion: v1
kind: Pod
metadata: {name: p}
spec:
  containers: [{name: c, image: 'c:1'}]
  initContainers:
  - name: i
    image: i
";
    let sidecar = "{apiVersion: windlass.dev/v1alpha1, kind: SidecarTemplate, \
        metadata: {name: s}, spec: {inject: Always, containers: [{name: s, image: 's:1'}]}}";
    let rules = policy("mode: Warn, require: {images: {forbidLatest: true}}");
    let parts = [
        "warning  manifest.yaml:8: [rules require/images] spec.initContainers[1].image",
        "+   - image: s:1",
        "    - name: i\n",
    ];
    expect(explain(manifest, &[sidecar, &rules], "text"), 0, &parts);

    let mistyped = "\
apiVersion: windlass.dev/v1alpha1
kind: NodePool
metadata: {name: p}
spec:
  scaleDown:
    afetr: 1m
";
    expect(
        explain(mistyped, &[], "text"),
        2,
        &[
            "manifest.yaml:6: NodePool \"p\": spec.scaleDown.afetr",
            "did you mean \"after\"?",
        ],
    );
}

#[test]
fn replicas_are_counted_a_gang_fits_whole_or_not_and_victims_are_named() {
    let template = TEMPLATE.replace("image: c", "image: c, resources: {requests: {cpu: 600m}}");
    let deployment = |replicas: u32| {
        format!(
            "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: w}}, \
             spec: {{replicas: {replicas}, {template}}}}}"
        )
    };
    expect(
        explain(&deployment(3), &[NODE], "text"),
        0,
        &["all 3 replicas fit"],
    );
    expect(
        explain(&deployment(5), &[NODE], "yaml"),
        1,
        &["replicas:\n    wanted: 5\n    fit: 3"],
    );

    for (size, code, says) in [
        (3, 0, "the gang of 3 fits"),
        (4, 1, "the gang of 4 does not fit"),
    ] {
        let group = format!(
            "{{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, \
             metadata: {{name: g}}, spec: {{minMember: {size}}}}}"
        );
        let members = deployment(size).replace(
            "labels: {a: b}",
            "labels: {a: b, scheduling.x-k8s.io/pod-group: g}",
        );
        expect(
            explain(&stream(&[&group, &members]), &[NODE], "text"),
            code,
            &[says],
        );
    }

    let full = pod("resources: {requests: {cpu: 2}}");
    let victim = full
        .replace("name: p", "name: low")
        .replace("spec: {", "spec: {nodeName: n1, ");
    expect(
        explain(
            &full.replace("spec: {", "spec: {priority: 9, "),
            &[NODE, &victim],
            "text",
        ),
        1,
        &["only by preemption", "evicts   shop/low"],
    );
}

#[test]
fn a_folder_is_read_as_kubectl_reads_it_and_an_empty_namespace_is_none() {
    let hidden = pod("").replace("name: p", "name: hidden");
    let suffixed = pod("").replace("name: p", "name: suffixed");
    let files = [
        (".a.yaml", &*hidden),
        ("b.test.yaml", &suffixed),
        (
            "c.test.yaml",
            "{apiVersion: windlass.dev/v1alpha1, kind: PolicyTest}",
        ),
        ("state", NODE),
    ];
    for paths in [".", ".a.yaml,b.test.yaml"] {
        expect(
            run(
                plugin(&format!("explain -f {paths} --state state --namespace=")),
                &files,
            ),
            0,
            &["default/hidden", "default/suffixed"],
        );
    }
}

#[test]
fn a_tenant_s_config_map_is_not_taken_for_the_scheduler_s() {
    let labels = "labels: {app.kubernetes.io/name: windlass}";
    let registration = format!(
        "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, \
         metadata: {{name: w, {labels}}},
          webhooks: [{{namespaceSelector: {{matchExpressions: [{{values: [ours]}}]}}}}]}}"
    );
    for (namespace, code) in [("shop", 0), ("ours", 2)] {
        let broken = format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c, namespace: {namespace}, \
             {labels}}}, data: {{config.yaml: x}}}}"
        );
        expect(
            explain(&pod(""), &[NODE, &registration, &broken], "text"),
            code,
            &[],
        );
    }
}
