//! `kubectl windlass` against a cluster.

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, eventually, merged, yaml};

use crate::stage::{CLUSTER, Stage, assert_says, container, pod, pod_with, workload};

#[test]
fn why_names_the_source_of_a_user_and_a_sidecar_and_a_remedy() {
    let stage = Stage::shared();
    stage.enact(
        "AdmissionPolicy",
        "defaults: {podSecurityContext: {runAsUser: 1234, runAsGroup: 7}}",
    );
    stage.enact(
        "SidecarTemplate",
        &format!(
            "{{inject: Always, containers: [{}]}}",
            container("name: logs")
        ),
    );
    stage.apply(pod("p", "spec: {securityContext: {runAsGroup: 7}}"));
    stage.wait("pod/p", "Ready");
    let said = stage.windlass("why p").unwrap();
    assert_says(
        &said,
        &[
            "defaults/podSecurityContext] spec.securityContext.runAsUser",
            "logs: the template has inject: Always",
        ],
    );
    assert!(!said.contains("runAsGroup"), "{said}");

    let wanting = |name: &str, memory: &str| {
        pod_with(
            name,
            &format!("resources: {{requests: {{memory: {memory}}}}}"),
        )
    };
    stage.apply(wanting("large", "900Ti"));
    stage.expect_reason("pod/large", "PodScheduled", "Unschedulable");
    let said = stage.windlass("why pod/large").unwrap_err();
    assert_says(
        &said,
        &[
            "fits on no node",
            "default-scheduler says Unschedulable",
            "to fit   request at most ",
        ],
    );
}

#[test]
fn a_snapshot_has_no_env_value_and_gives_the_live_answer_and_audit_sees_an_unapplied_policy() {
    let stage = Stage::shared();
    stage.enact("AdmissionPolicy", "defaults: {labels: {seen: 'yes'}}");
    let secretive = pod_with(
        "",
        "{env: [{name: PASSWORD, value: hunter2}], args: [hunter2]}",
    );
    stage
        .run(
            "kubectl",
            &["apply", "-f", "-"],
            &workload("StatefulSet", "db", 1, &secretive).to_string(),
        )
        .unwrap();
    stage.kubectl("create secret generic s --from-literal=a=hunter2");
    eventually(|| stage.try_kubectl("get pod/db-0"));

    let snapshot = stage.windlass("snapshot").unwrap();
    let file = CLUSTER.scratch.path().join(&stage.namespace);
    assert!(
        snapshot.contains("PASSWORD")
            && !snapshot.contains("hunter2")
            && !snapshot.contains("kind: Secret")
    );
    std::fs::write(&file, snapshot).unwrap();

    let policy = merged(
        stage.ours("AdmissionPolicy", "require: {labels: [{key: team}]}"),
        &yaml("metadata: {name: planned}"),
    );
    for source in [&[][..], &["--state", file.to_str().unwrap()]] {
        let run = |words: &[&str], input: &Value| {
            stage.run(
                "kubectl-windlass",
                &[words, &["-f", "-"], source].concat(),
                &input.to_string(),
            )
        };
        assert_says(
            &run(&["explain"], &pod("p", "{}")).unwrap().0,
            &["admitted, and placed on", "+     seen: "],
        );
        assert_says(
            &run(&["audit"], &policy).unwrap_err(),
            &["/db\n", "[planned require/labels]", "1 of the 1 objects"],
        );
    }
    assert_says(&stage.windlass("audit").unwrap(), &["0 of the "]);
    assert_says(
        &stage.windlass("audit -n $NS-absent").unwrap_err(),
        &["there is no namespace"],
    );
}

#[test]
fn explain_takes_a_custom_kind_s_scope_and_plural_from_the_cluster() {
    let stage = Stage::shared();
    stage.apply(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, \
         metadata: {name: cacti.$NS.example.com},
          spec: {group: $NS.example.com, scope: Cluster, names: {kind: Cactus, plural: cacti},
            versions: [{name: v1, served: true, storage: true, \
                schema: {openAPIV3Schema: {type: object}}}]}}",
    );
    stage.enact(
        "AdmissionPolicy",
        "{match: null, rules: [{name: r, \
             spec: {validations: [{expression: 'false', message: too prickly}], matchConstraints:
          {resourceRules: [{apiGroups: [$NS.example.com], apiVersions: [v1], operations: [CREATE], \
                resources: [cacti], scope: Cluster}]}}}]}",
    );

    let cactus = yaml("{apiVersion: $NS.example.com/v1, kind: Cactus, metadata: {name: tall}}");
    becomes(
        || {
            stage
                .dry_run(&cactus)
                .is_err_and(|denial| denial.contains("too prickly"))
        },
        true,
    );
    let said = stage
        .run(
            "kubectl-windlass",
            &["explain", "-f", "-"],
            &cactus.to_string(),
        )
        .unwrap_err();
    assert_says(&said, &["Cactus tall", "too prickly"]);

    let mut narrowed = stage.get("admissionpolicy/$NS")["spec"].take();
    narrowed["rules"][0]["spec"]["matchConstraints"]["resourceRules"][0].unset("scope");
    narrowed["match"] = yaml("namespaces: ['*']");
    let refusal = stage
        .try_apply(stage.ours("AdmissionPolicy", &narrowed.to_string()))
        .unwrap_err();
    assert_says(&refusal, &["lie in no namespace"]);
    let stray = stage.ours(
        "AdmissionException",
        "{policy: absent, rules: [rules/r], reason: a test}",
    );
    assert_says(&stage.apply(stray), &["waives nothing until"]);
}

#[test]
fn doctor_passes_a_sound_installation_and_gives_the_fix_for_a_broken_one() {
    let stage = Stage::alone();
    stage.enact("AdmissionPolicy", "defaults: {labels: {a: b}}");
    eventually(|| stage.windlass("doctor"));

    stage.kubectl("-n windlass-system scale deployment/windlass-webhook --replicas=0");
    becomes(
        || {
            stage
                .list("-n windlass-system pods -l app.kubernetes.io/component=webhook")
                .len()
        },
        0,
    );

    let report: Value =
        serde_json::from_str(&stage.windlass("doctor -o json").unwrap_err()).unwrap();
    let failed = Vec::from_iter(
        report["checks"]
            .items()
            .iter()
            .filter(|check| check["result"] == "Failed"),
    );
    assert_eq!(
        Vec::from_iter(failed.iter().map(|check| check["name"].text())),
        ["webhook", "webhook leader", "webhook call", "dry-run pod"]
    );

    let fix = failed[0]["fix"].text().split('`').nth(1).unwrap();
    stage.kubectl(fix.strip_prefix("kubectl ").unwrap());
    stage.kubectl("-n windlass-system rollout status deployment/windlass-webhook");
    eventually(|| stage.windlass("doctor"));
}

#[test]
fn explain_judges_an_object_that_exists_as_the_update_that_an_apply_would_send() {
    let stage = Stage::shared();
    let config = |mode: &str, more: &str| {
        yaml(&format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c}}, \
             data: {{mode: {mode}, {more}}}}}"
        ))
    };
    let deployment = |replicas, image: &str| {
        workload(
            "Deployment",
            "old",
            replicas,
            &pod_with("", &format!("image: {image}")),
        )
    };
    let run = |program, line: &str, manifest: &Value| {
        stage.run(
            program,
            &Vec::from_iter(line.split(' ')),
            &manifest.to_string(),
        )
    };
    for manifest in [config("a", "owner: me"), deployment(0, "busybox")] {
        run("kubectl", "apply -f -", &manifest).unwrap();
    }
    let rule = "{name: r, spec: {matchConstraints: {resourceRules: [{apiGroups: [''], \
                apiVersions: [v1], resources: [configmaps], operations: [UPDATE]}]},
        validations: [{expression: \
            \"object.data.mode == oldObject.data.mode && 'owner' in object.data\"}]}}";
    stage.enact(
        "AdmissionPolicy",
        &format!("{{require: {{images: {{forbidLatest: true}}}}, rules: [{rule}]}}"),
    );

    for (manifest, is_allowed) in [
        (config("b", "owner: me"), false),
        (config("a", "owner: you"), true),
        (config("a", ""), false),
        (deployment(0, "busybox"), true),
        (deployment(2, "busybox"), true),
        (deployment(0, "alpine"), false),
    ] {
        becomes(
            || run("kubectl", "apply --dry-run=server -f -", &manifest).is_ok(),
            is_allowed,
        );
        let said = run("kubectl-windlass", "explain -o json -f -", &manifest)
            .map_or_else(|both| both, |(out, _)| out);
        assert_says(&said, &[&format!("\"allowed\": {is_allowed}")]);
    }

    stage.enact(
        "AdmissionPolicy",
        "{existingWorkloads: Warn, require: {images: {forbidLatest: true}}}",
    );
    run(
        "kubectl-windlass",
        "explain -f -",
        &deployment(1, "busybox"),
    )
    .unwrap();
    let homeless = merged(config("a", ""), &yaml("metadata: {namespace: $NS-absent}"));
    assert_says(
        &run("kubectl-windlass", "explain -f -", &homeless).unwrap_err(),
        &["the cluster lacks the namespace"],
    );
}

#[test]
fn explain_is_refused_whatever_the_api_server_refuses() {
    let stage = Stage::shared();
    let run = |program, line: &str, manifests: &[&Value]| {
        let input = String::from_iter(
            manifests
                .iter()
                .map(|manifest| format!("---\n{manifest}\n")),
        );
        stage.run(program, &Vec::from_iter(line.split(' ')), &input)
    };

    let deployment = workload("Deployment", "web", 0, &pod("", "{}"));
    run("kubectl", "apply -f -", &[&deployment]).unwrap();
    stage.expect("deployment/web", "/status/conditions/1/status", "True");
    stage.kubectl("label namespace/$NS pod-security.kubernetes.io/enforce=baseline");
    stage.kubectl("create quota none --hard=secrets=0");
    stage.expect("quota/none", "/status/used/secrets", "0");

    let ports = "[{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53, protocol: TCP}]";
    let dns = yaml(&format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: dns}}, spec: {{ports: {ports}}}}}"
    ));
    run("kubectl", "apply -f -", &[&dns]).unwrap();

    let made = |volume: &str, probe: &str| {
        let pod = merged(
            pod_with("", &format!("livenessProbe: {probe}")),
            &yaml(&format!("spec: {{volumes: [{volume}]}}")),
        );
        workload("Deployment", "made", 0, &pod)
    };
    run(
        "kubectl",
        "create -f -",
        &[&made("{name: v, emptyDir: {}}", "{httpGet: {port: 80}}")],
    )
    .unwrap();
    stage.expect("deployment/made", "/status/conditions/1/status", "True");
    let mut remade = made("{name: v, configMap: {name: c}}", "{tcpSocket: {port: 80}}");
    remade["spec"]["template"]["spec"]["containers"][0]["livenessProbe"]["httpGet"] = Value::Null;

    let mut definition = CLUSTER.get(&yaml(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, \
         metadata: {name: rollouts.windlass.dev}}",
    ));
    definition["metadata"] = yaml("{name: rollouts.windlass.dev, labels: {new: label}}");
    let large = merged(
        yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}"),
        &json!({"data": {"a": "a".repeat(300_000)}}),
    );

    let borrower = pod("p", "spec: {serviceAccountName: robot}");
    let moved = "spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}}}";
    for (manifest, refusal) in [
        (pod("p", "{}"), ""),
        (
            merged(
                deployment.clone(),
                &yaml("spec: {strategy: {type: Recreate}}"),
            ),
            "",
        ),
        (merged(dns, &yaml("metadata: {labels: {a: b}}")), ""),
        (remade, ""),
        (definition, ""),
        (large, "Too long"),
        (pod("Not_A_Name", "{}"), "RFC 1123"),
        (pod("p", "spec: {hostPID: true}"), "violates PodSecurity"),
        (
            pod("p", "spec: {priorityClassName: absent}"),
            "no PriorityClass",
        ),
        (pod("p", "spec: {colour: red}"), "unknown field"),
        (borrower.clone(), "service account"),
        (
            yaml("{apiVersion: v1, kind: Secret, metadata: {name: s}}"),
            "exceeded quota",
        ),
        (
            merged(deployment.clone(), &yaml(moved)),
            "field is immutable",
        ),
    ] {
        becomes(
            || run("kubectl", "apply --dry-run=server -f -", &[&manifest]).is_ok(),
            refusal.is_empty(),
        );
        match run("kubectl-windlass", "explain -f -", &[&manifest]) {
            Ok((said, notes)) => assert!(refusal.is_empty() && notes.is_empty(), "{said}{notes}"),
            Err(said) => assert!(!refusal.is_empty() && said.contains(refusal), "{said}"),
        }
    }

    let account = yaml("{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}");
    let (said, _) = run("kubectl-windlass", "explain -f -", &[&account, &borrower]).unwrap();
    assert_says(
        &said,
        &["which the ServiceAccount", "among the files may change"],
    );
    let other = merged(account, &yaml("metadata: {name: other}"));
    let policy = stage.ours("AdmissionPolicy", "mode: Audit");
    assert_says(
        &run(
            "kubectl-windlass",
            "explain -f -",
            &[&other, &policy, &borrower],
        )
        .unwrap_err(),
        &["by the API server"],
    );

    stage.apply(workload("Job", "stuck", 1, &borrower));
    becomes(
        || {
            stage
                .windlass("why job/stuck")
                .is_err_and(|said| said.contains("\"robot\" not found"))
        },
        true,
    );
    assert!(stage.get("serviceaccount/robot").is_null() && stage.list("pods").is_empty());
}

fn matching(group: &str, resource: &str, operation: &str) -> Value {
    json!({"resourceRules": [{
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "resources": [resource],
        "operations": [operation],
    }]})
}

fn mutation(name: &str, constraints: Value, expression: &str) -> Value {
    let patch = json!({
        "patchType": "ApplyConfiguration",
        "applyConfiguration": {"expression": expression},
    });
    json!({"name": name, "spec": {"matchConstraints": constraints, "mutations": [patch]}})
}

fn explain_from(stage: &Stage, source: &[&str], object: &Value) -> Result<String, String> {
    let words = [&["explain", "-f", "-"], source].concat();
    let printed = stage.run("kubectl-windlass", &words, &object.to_string());
    printed.map(|(out, _)| out)
}

#[test]
fn why_names_the_mutation_behind_a_field_and_explain_shows_one_on_an_update() {
    let stage = Stage::shared();
    let mutations = [
        mutation(
            "pull",
            matching("", "pods", "CREATE"),
            "Object{spec: Object.spec{containers: object.spec.containers.map(c, \
             Object.spec.containers{name: c.name, imagePullPolicy: 'Always'})}}",
        ),
        mutation(
            "ttl",
            matching("batch", "jobs", "CREATE"),
            "Object{spec: Object.spec{ttlSecondsAfterFinished: 600}}",
        ),
        mutation(
            "edited",
            matching("batch", "jobs", "UPDATE"),
            "Object{metadata: Object.metadata{labels: {'edited': 'once'}}}",
        ),
    ];
    stage.enact(
        "AdmissionPolicy",
        &json!({"mutations": mutations}).to_string(),
    );
    let job = merged(
        workload("Job", "j", 1, &pod("", "{}")),
        &yaml("spec: {suspend: true}"),
    );
    becomes(
        || stage.dry_run(&job).unwrap()["spec"]["ttlSecondsAfterFinished"].take(),
        600,
    );

    stage.apply(pod("p", "{}"));
    stage.apply(&job);
    stage.wait("pod/p", "Ready");
    assert_says(
        &stage.windlass("why p").unwrap(),
        &["mutations/pull] spec.containers[0].imagePullPolicy"],
    );
    assert_says(
        &stage.windlass("why job/j").unwrap_err(),
        &["mutations/ttl] spec.ttlSecondsAfterFinished"],
    );

    let changed = merged(job, &yaml("spec: {backoffLimit: 1}"));
    let said = explain_from(&stage, &[], &changed).unwrap();
    assert_says(
        &said,
        &["judged as an update", "changed  the Job", "edited: once"],
    );
    assert!(!said.contains("ttlSecondsAfterFinished"), "{said}");
}

#[test]
fn the_cluster_and_its_snapshot_answer_lookups_and_give_schemas() {
    let stage = Stage::shared();
    stage.apply(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, \
         metadata: {name: cacti.$NS.example.com},
          spec: {group: $NS.example.com, scope: Namespaced, names: {kind: Cactus, plural: cacti},
            versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: \
                {type: object, properties: {options: {type: string}}}}}]}}",
    );
    stage.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, \
         metadata: {name: $NS, labels: {windlass.dev/aggregate-to-lookups: 'true'}},
          rules: [{apiGroups: [''], resources: [configmaps], verbs: [list, watch]}]}",
    );
    stage.kubectl("create configmap pots --from-literal=size=large");
    stage.kubectl("create configmap private --from-literal=word=hunter2");
    let potting = mutation(
        "pot",
        matching("$NS.example.com", "cacti", "CREATE"),
        "Object{options: resource.Get('v1', 'configmaps', '$NS', 'pots').data.size}",
    );
    stage.enact(
        "AdmissionPolicy",
        &json!({"mutations": [potting]}).to_string(),
    );
    let cactus = yaml("{apiVersion: $NS.example.com/v1, kind: Cactus, metadata: {name: tall}}");
    becomes(
        || stage.dry_run(&cactus).unwrap_or_default()["options"].take(),
        "large",
    );

    let snapshot = stage.windlass("snapshot").unwrap();
    assert!(!snapshot.contains("hunter2"));
    let file = CLUSTER.scratch.path().join(&stage.namespace);
    std::fs::write(&file, snapshot).unwrap();

    for source in [&[][..], &["--state", file.to_str().unwrap()]] {
        assert_says(
            &explain_from(&stage, source, &cactus).unwrap(),
            &["+ options: large"],
        );
    }
}

#[test]
fn explain_asks_the_cluster_s_authorizer() {
    let stage = Stage::shared();
    let spec = json!({
        "matchConstraints": matching("", "configmaps", "CREATE"),
        "validations": [{
            "expression": "authorizer.group('').resource('nodes').check('delete').allowed()",
            "message": "only for administrators",
        }],
    });
    stage.enact(
        "AdmissionPolicy",
        &json!({"rules": [{"name": "r", "spec": spec}]}).to_string(),
    );
    stage.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS},
          rules: [{apiGroups: [windlass.dev, ''], verbs: [list], resources: [admissionpolicies, \
            admissionexceptions, sidecartemplates, namespaces, limitranges]}]}",
    );
    stage.apply(
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, \
         metadata: {name: $NS}, subjects: [{kind: User, name: $NS}],
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $NS}}",
    );
    becomes(|| stage.can("$NS", "list limitranges"), true);

    let config = yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}");
    assert_says(
        &explain_from(&stage, &[], &config).unwrap(),
        &["1 object: 1 passed\n"],
    );
    assert_says(
        &explain_from(&stage, &["--as=$NS"], &config).unwrap_err(),
        &["rules/r] only for administrators"],
    );
}
