//! ClusterPolicy and Policy: what they match, their conditions, and what they become.

use serde_json::{Value, json};

use crate::{Engine, assert_refused, cluster_policy, deployment_of, import, pod, yaml};

const NO_LATEST: &str =
    "validate: {message: no latest, pattern: {spec: {containers: [{image: '!*:latest'}]}}}";

fn denying(key: &str, operator: &str, value: &str) -> String {
    let condition = format!("{{key: {key:?}, operator: {operator}, value: {value}}}");
    cluster_policy(
        "Pod",
        &format!("validate: {{deny: {{conditions: [{condition}]}}}}"),
    )
}

fn config_map(data: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c, namespace: shop}}, data: {{{data}}}}}"
    ))
}

#[test]
fn a_pattern_becomes_short_cel_with_its_message() {
    let policy = import(&cluster_policy("Pod", NO_LATEST)).objects.remove(0);

    let expression = "object.spec.containers.all(container, !container.image.endsWith(':latest'))";
    let validation = &policy["spec"]["rules"][0]["spec"]["validations"][0];
    let written = Vec::from_iter(
        validation["expression"]
            .as_str()
            .unwrap()
            .split_whitespace(),
    );
    assert_eq!(written.join(" ").replace(" )", ")"), expression);
    assert_eq!(validation["message"], "no latest");
}

#[test]
fn a_policy_that_audits_goes_on_auditing() {
    let unstated =
        cluster_policy("Pod", NO_LATEST).replace("validationFailureAction: Enforce,", "");
    assert_eq!(import(&unstated).objects[0]["spec"]["mode"], "Audit");

    let of_rule = cluster_policy(
        "Pod",
        &NO_LATEST.replace("message:", "failureAction: Audit, message:"),
    );
    assert_eq!(import(&of_rule).objects[0]["spec"]["mode"], "Audit");
}

#[test]
fn workloads_are_judged_where_kyverno_makes_rules_for_them() {
    let bad = deployment_of(&pod("", "image: 'app:latest'"));
    let policy = cluster_policy("Pod", NO_LATEST);
    assert!(!Engine::importing(&policy).allows(&bad));

    let annotation = "annotations: {pod-policies.kyverno.io/autogen-controllers: none}, name: p";
    assert!(Engine::importing(&policy.replace("name: p", annotation)).allows(&bad));
}

#[test]
fn match_and_exclude_choose_the_same_requests() {
    let bad = |metadata| pod(metadata, "image: 'app:latest'");
    for (exclude, spared) in [
        ("resources: {namespaces: ['dev-*']}", "namespace: dev-1"),
        ("resources: {names: ['debug-?']}", "name: debug-1"),
        (
            "resources: {selector: {matchLabels: {trusted: 'y*'}}}",
            "labels: {trusted: 'yes'}",
        ),
        (
            "resources: {annotations: {skip: 'true'}}",
            "annotations: {skip: 'true'}",
        ),
        (
            "resources: {namespaceSelector: {matchLabels: {team: lab}}}",
            "namespace: lab",
        ),
    ] {
        let rule = format!("exclude: {{any: [{{{exclude}}}]}}, {NO_LATEST}");
        let engine = Engine::importing(&cluster_policy("Pod", &rule));

        assert!(engine.allows(&bad(spared)), "{exclude}");
        assert_eq!(engine.message(&bad("")), "no latest", "{exclude}");
    }
}

#[test]
fn a_caller_can_be_excluded() {
    let exclude =
        "exclude: {any: [{subjects: [{kind: ServiceAccount, name: bot, namespace: ci}]}]}";
    let mut engine = Engine::importing(&cluster_policy("Pod", &format!("{exclude}, {NO_LATEST}")));
    let bad = pod("", "image: 'app:latest'");
    assert!(!engine.allows(&bad));

    engine.user = json!({"username": "system:serviceaccount:ci:bot"});
    assert!(engine.allows(&bad));
}

#[test]
fn a_namespaced_policy_stays_in_its_namespace() {
    let policy = cluster_policy("Pod", NO_LATEST)
        .replace("ClusterPolicy", "Policy")
        .replace("name: p", "name: p, namespace: lab");
    let engine = Engine::importing(&policy);

    assert!(!engine.allows(&pod("namespace: lab", "image: 'app:latest'")));
    assert!(engine.allows(&pod("", "image: 'app:latest'")));
}

#[test]
fn conditions_deny_what_they_did() {
    let container = "request.object.spec.containers";
    for (key, operator, value, denied, allowed) in [
        (
            format!("{container}[].image"),
            "AnyIn",
            "['*:latest']",
            "image: 'a:latest'",
            "",
        ),
        (
            format!("{container}[].args[]"),
            "AnyNotIn",
            "[a, b]",
            "args: [a, c]",
            "",
        ),
        (
            format!("{container}[?stdin] | length(@)"),
            "GreaterThan",
            "0",
            "stdin: true",
            "stdin: false",
        ),
        (
            format!("{container}[0].resources.limits.memory || '0'"),
            "GreaterThan",
            "1Gi",
            "resources: {limits: {memory: 2G}}",
            "resources: {limits: {memory: 1024Mi}}",
        ),
        (
            format!("{container}[0].workingDir || \"\""),
            "Equals",
            "'/r*'",
            "workingDir: /root",
            "workingDir: /app",
        ),
        (
            format!("split({container}[0].image, ':') | [-1]"),
            "NotEquals",
            "'1'",
            "image: 'a:2'",
            "",
        ),
        (
            "images.containers.*.registry".to_owned(),
            "AnyNotIn",
            "[docker.io]",
            "image: ghcr.io/a",
            "",
        ),
        (
            format!("regex_match('^a[0-9]$', {container}[0].name)"),
            "Equals",
            "true",
            "name: a1",
            "",
        ),
    ] {
        let engine = Engine::importing(&denying(&format!("{{{{ {key} }}}}"), operator, value));

        assert!(
            engine
                .message(&pod("", denied))
                .starts_with("failed expression"),
            "{key}"
        );
        assert!(engine.allows(&pod("", allowed)), "{key}");
    }
}

#[test]
fn a_missing_key_is_an_error_unless_a_projection_or_a_default_absorbs_it() {
    let path = "request.object.metadata.annotations";
    let allows =
        |key: String| Engine::importing(&denying(&key, "AnyIn", "[x]")).allows(&pod("", ""));

    assert!(!allows(format!("{{{{ {path}.a }}}}")));
    assert!(allows(format!("{{{{ {path}.a || '' }}}}")));
    assert!(allows(format!("{{{{ {path}.values(@)[].to_lower(@) }}}}")));
}

#[test]
fn foreach_judges_each_item_that_meets_its_preconditions() {
    let rule = "validate: {message: 'bad {{ request.object.metadata.name }}', foreach: [{\
        list: 'request.object.spec.containers[].ports[]', \
        preconditions: [{key: '{{ element.containerPort }}', operator: LessThan, value: 1024}], \
        pattern: {name: '?*'}}]}";
    let engine = Engine::importing(&cluster_policy("Pod", rule));

    assert!(engine.allows(&pod("", "")));
    assert!(engine.allows(&pod(
        "",
        "ports: [{containerPort: 8080}, {containerPort: 80, name: a}]"
    )));
    assert_eq!(
        engine.message(&pod("", "ports: [{containerPort: 80}]")),
        "bad web"
    );
}

#[test]
fn a_rule_against_updates_sees_those_that_change_nothing_it_reads() {
    let rule = "validate: {deny: {conditions: [\
        {key: '{{ request.operation }}', operator: AnyIn, value: [CREATE, UPDATE]}]}}";
    let engine = Engine::importing(&cluster_policy("ConfigMap", rule));

    assert!(
        !engine
            .update(&config_map("a: b"), &config_map("a: c"))
            .allowed()
    );
    assert!(engine.delete(&config_map("a: b")).allowed());
}

#[test]
fn a_rule_that_names_delete_reads_the_old_object() {
    let rule = "validate: {deny: {conditions: [\
        {key: '{{ request.operation }}', operator: Equals, value: DELETE}, \
        {key: \"{{ request.object.data.keep || '' }}\", operator: Equals, value: 'yes'}]}}";
    let engine = Engine::importing(&cluster_policy("ConfigMap", rule));

    assert!(!engine.delete(&config_map("keep: 'yes'")).allowed());
    assert!(engine.delete(&config_map("")).allowed());
    assert!(engine.allows(&config_map("keep: 'yes'")));
}

#[test]
fn contexts_become_lookups() {
    for (context, key, call) in [
        (
            "configMap: {name: limits, namespace: ops}",
            "c.data.most",
            "resource.Get('v1', 'configmaps', 'ops', 'limits')",
        ),
        (
            "apiCall: {urlPath: '/api/v1/namespaces/{{request.namespace}}/services', jmesPath: 'items[].metadata.name'}",
            "c",
            "resource.List('v1', 'services', ",
        ),
    ] {
        let rule = format!(
            "context: [{{name: c, {context}}}], \
             validate: {{deny: {{conditions: [{{key: '{{{{ {key} }}}}', operator: AnyIn, value: [a]}}]}}}}"
        );
        let imported = import(&cluster_policy("Pod", &rule));

        assert!(
            imported.objects[0].to_string().contains(call),
            "{imported:?}"
        );
        assert!(imported.notes.contains("looks up"));
    }
}

#[test]
fn pod_security_becomes_a_requirement() {
    let rule = "validate: {podSecurity: {level: baseline, version: latest}}";
    let imported = import(&cluster_policy("Pod", rule));

    assert_eq!(
        imported.objects[0]["spec"]["require"]["podSecurity"]["level"],
        "baseline"
    );
    assert!(!Engine::of(&imported).allows(&pod("", "securityContext: {privileged: true}")));
}

#[test]
fn generating_into_new_namespaces_becomes_a_template() {
    let rule = "generate: {apiVersion: v1, kind: ConfigMap, name: about, synchronize: true, \
        namespace: '{{request.object.metadata.name}}', data: {data: {owner: ops}}}";
    let template = import(&cluster_policy("Namespace", rule)).objects.remove(0);

    assert_eq!(template["kind"], "NamespaceTemplate");
    assert_eq!(
        template["spec"]["resources"][0]["data"],
        json!({"owner": "ops"})
    );
    assert_refused(
        &cluster_policy("Namespace", &rule.replace("true", "false")),
        "synchronize",
    );
}

#[test]
fn what_cannot_be_kept_is_refused_by_its_field() {
    for (rule, says) in [
        (
            format!("context: [{{name: i, imageRegistry: {{reference: a}}}}], {NO_LATEST}"),
            "spec.rules[0].context[0]",
        ),
        (
            format!("exclude: {{any: [{{clusterRoles: [admin]}}]}}, {NO_LATEST}"),
            "clusterRoles",
        ),
        (
            format!("unheardOf: 1, {NO_LATEST}"),
            "spec.rules[0].unheardOf",
        ),
        (
            "validate: {manifests: {attestors: [{}]}}".to_owned(),
            "validate.manifests",
        ),
        (
            "mutate: {targets: [{kind: Pod}], patchStrategicMerge: {a: b}}".to_owned(),
            "mutate.targets",
        ),
    ] {
        assert_refused(&cluster_policy("Pod", &rule), says);
    }
    assert_refused(&denying("{{ time_now() }}", "Equals", "a"), "time_now");
}

#[test]
fn a_skipped_anchor_hides_no_failure_beside_it() {
    let rule = "validate: {pattern: {spec: {=(initContainers): [{(image): '*:dev', tty: true}], \
        =(volumes): [{X(hostPath): 'null'}]}}}";
    let mut object = pod("", "");
    object["spec"]["initContainers"] = yaml("[{name: init, image: 'init:1'}]");
    object["spec"]["volumes"] = yaml("[{name: root, hostPath: {path: /}}]");

    assert!(!Engine::importing(&cluster_policy("Pod", rule)).allows(&object));
}

#[test]
fn an_update_cannot_escape_by_dropping_the_label_that_protects_the_object() {
    let policy = cluster_policy("ConfigMap", "validate: {deny: {}}").replace(
        "kinds: [ConfigMap]",
        "kinds: [ConfigMap], operations: [UPDATE], selector: {matchLabels: {frozen: 'yes'}}",
    );
    let engine = Engine::importing(&policy);
    let mut frozen = config_map("a: b");
    frozen["metadata"]["labels"] = json!({"frozen": "yes"});

    assert!(!engine.update(&frozen, &config_map("a: c")).allowed());
    assert!(
        engine
            .update(&config_map("a: b"), &config_map("a: c"))
            .allowed()
    );
}

#[test]
fn conditions_read_seconds_images_and_booleans_as_kyverno_does() {
    let grace = "{{request.object.spec.terminationGracePeriodSeconds}}";
    let note = "{{request.object.metadata.annotations.note}}";
    let flag = "{{to_boolean(request.object.metadata.annotations.note)}}";

    for (key, operator, value, text, is_denied) in [
        (grace, "GreaterThan", "5m", "", false),
        (grace, "GreaterThan", "10s", "", true),
        (note, "DurationGreaterThan", "3600", "+2h", true),
        (note, "DurationGreaterThan", "3600", "30m", false),
        ("{{images.*.*.tag[]}}", "AnyIn", "[dev]", "", true),
        ("{{images.*.*.tag[]}}", "AnyIn", "[latest]", "", false),
        (flag, "Equals", "true", "True", true),
    ] {
        let mut object = pod(&format!("annotations: {{note: '{text}'}}"), "");
        object["spec"]["initContainers"] = yaml("[{name: init, image: 'init:dev'}]");
        let policy = denying(key, operator, value).replace("{deny:", "{message: denied, deny:");

        let violations = Engine::importing(&policy)
            .create(&object)
            .verdict
            .violations;
        let messages = Vec::from_iter(violations.iter().map(|violation| &violation.message));
        let expected = Vec::from_iter(is_denied.then_some("denied"));
        assert_eq!(messages, expected, "{key} {value} {text}");
    }
}

#[test]
fn a_loop_over_the_keys_of_an_absent_map_has_nothing_to_deny() {
    let rule = "validate: {foreach: [{list: 'keys(request.object.metadata.annotations)', \
        deny: {conditions: [{key: '{{element}}', operator: Equals, value: 'bad*'}]}}]}";
    let engine = Engine::importing(&cluster_policy("Pod", rule));

    assert!(engine.allows(&pod("", "")));
    assert!(!engine.allows(&pod("annotations: {badge: a}", "")));
}

#[test]
fn a_constant_from_a_variable_is_a_whole_pattern() {
    let rule = "context: [{name: wanted, variable: {value: 'a/* | app*'}}], \
        validate: {pattern: {spec: {containers: [{image: '{{wanted}}'}]}}}";
    let engine = Engine::importing(&cluster_policy("Pod", rule));

    assert!(engine.allows(&pod("", "")));
    assert!(!engine.allows(&pod("", "image: other")));
}

#[test]
fn a_namespace_selector_does_not_select_what_lies_in_no_namespace() {
    let policy = cluster_policy("ClusterRole", "validate: {deny: {}}").replace(
        "kinds: [ClusterRole]",
        "kinds: [ClusterRole], namespaceSelector: {matchLabels: {team: lab}}",
    );
    let role =
        yaml("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r}}");

    assert!(Engine::importing(&policy).allows(&role));
}

#[test]
fn what_would_silently_mean_something_else_is_refused() {
    let sum = "{{sum(request.object.spec.containers[].resources.requests.cpu)}}";
    assert_refused(&denying(sum, "GreaterThan", "4"), "only for numbers");

    for (rule, says) in [
        (
            "validate: {pattern: {spec: {hostname: '$(./../subdomain)'}}}",
            "$() reference",
        ),
        ("validate: {deny: {conditions: {any: []}}}", "never holds"),
    ] {
        assert_refused(&cluster_policy("Pod", rule), says);
    }
}
