//! Lookups and `authorizer` through the chart, while rights, kinds and policies change.

use serde_json::{Value, json};
use windlass_e2e::{becomes, eventually, yaml};

use crate::{
    examples::example,
    stage::{CLUSTER, Stage, assert_says, pod, workload},
};

const POLICY: &str = "AdmissionPolicy";

fn enact_example(stage: &Stage, name: &str) {
    let text = example(&format!("lookups/{name}.yaml"))
        .replace(&format!("\n  name: {name}\n"), "\n  name: $NS\n")
        .replace("name: look-up-", "name: $NS-");
    stage.apply(text);
    stage.wait("admissionpolicy/$NS", "Ready");
}

fn rule_on_config_maps(expression: &str) -> String {
    let rule =
        "{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}";
    format!(
        "rules: [{{name: r, spec: {{matchConstraints: {{resourceRules: [{rule}], \
         objectSelector: {{matchLabels: {{judged: 'yes'}}}}}}, \
         validations: [{{expression: {expression:?}, message: refused}}]}}}}]"
    )
}

fn config_map() -> Value {
    yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: c, labels: {judged: 'yes'}}}")
}

fn denial(stage: &Stage, object: &Value) -> String {
    eventually(|| stage.dry_run(object).err().ok_or("admitted"))
}

fn grant(stage: &Stage, group: &str, resource: &str, verbs: &str) {
    stage.apply(format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, \
          metadata: {{name: $NS, labels: {{windlass.dev/aggregate-to-lookups: 'true'}}}}, \
          rules: [{{apiGroups: ['{group}'], resources: [{resource}], verbs: [{verbs}]}}]}}"
    ));
}

#[test]
fn the_budget_example_follows_budgets_as_they_come_and_go() {
    let stage = Stage::shared();
    enact_example(&stage, "disruption-budget");
    let web = workload("Deployment", "web", 2, &pod("", "{}"));
    let budget = |selector: &str| {
        stage.apply(format!(
            "{{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {{name: web}}, \
              spec: {{maxUnavailable: 1, selector: {selector}}}}}"
        ));
    };

    assert_says(
        &denial(&stage, &web),
        &["no PodDisruptionBudget selects its pods"],
    );
    assert!(
        stage
            .dry_run(&workload("Deployment", "one", 1, &pod("", "{}")))
            .is_ok()
    );

    for (selector, is_admitted) in [
        ("{matchLabels: {app: web}}", true),
        ("{matchLabels: {app: other}}", false),
        (
            "{matchExpressions: [{key: app, operator: In, values: [web]}]}",
            true,
        ),
        (
            "{matchExpressions: [{key: app, operator: DoesNotExist}]}",
            false,
        ),
        (
            "{matchExpressions: [{key: app, operator: NotIn, values: [other]}]}",
            true,
        ),
    ] {
        budget(selector);
        becomes(|| stage.dry_run(&web).is_ok(), is_admitted);
    }
    stage.kubectl("delete poddisruptionbudget web");
    denial(&stage, &web);
}

#[test]
fn the_hosts_example_keeps_a_host_to_one_namespace() {
    let stage = Stage::shared();
    enact_example(&stage, "unique-hosts");
    let ingress = |name: &str, namespace: &str, host: &str| {
        json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "Ingress",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"rules": [{"host": format!("{host}.{}.example", stage.namespace)}, {}]},
        })
    };

    stage.apply("{apiVersion: v1, kind: Namespace, metadata: {name: $NS-other}}");
    let theirs = ingress("theirs", &format!("{}-other", stage.namespace), "shop");
    CLUSTER.create(&theirs);
    stage.apply(ingress("first", "$NS", "blog"));

    let rival = ingress("rival", "$NS", "shop");
    assert_says(&denial(&stage, &rival), &["another namespace has shop."]);
    assert!(stage.dry_run(&ingress("second", "$NS", "blog")).is_ok());

    CLUSTER.delete(&theirs);
    eventually(|| stage.dry_run(&rival));
}

#[test]
fn a_missing_kind_or_right_is_an_error_and_never_an_empty_list() {
    let stage = Stage::shared();
    let group = format!("{}.example.com", stage.namespace);
    let none_exists = format!("size(resource.List('{group}/v1', 'freezes', '').items) == 0");
    stage.apply(stage.ours(POLICY, &rule_on_config_maps(&none_exists)));
    let fails_with = |fix: &str| {
        eventually(|| {
            let message = stage.expect_reason("admissionpolicy/$NS", "Ready", "LookupFailed");
            let denial = denial(&stage, &config_map());
            let is_said = message.contains(fix) && denial.contains(fix);
            if is_said {
                Ok(())
            } else {
                Err(message + &denial)
            }
        });
    };
    fails_with("install their definition");

    stage.apply(format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, \
          metadata: {{name: freezes.{group}}}, \
          spec: {{group: {group}, scope: Namespaced, names: {{kind: Freeze, plural: freezes}}, \
            versions: [{{name: v1, served: true, storage: true, \
              schema: {{openAPIV3Schema: {{type: object}}}}}}]}}}}"
    ));
    grant(&stage, &group, "freezes", "list");
    fails_with("windlass.dev/aggregate-to-lookups");

    grant(&stage, &group, "freezes", "list, watch");
    stage.wait("admissionpolicy/$NS", "Ready");
    eventually(|| stage.dry_run(&config_map()));

    stage.apply(format!(
        "{{apiVersion: {group}/v1, kind: Freeze, metadata: {{name: now}}}}"
    ));
    assert_says(&denial(&stage, &config_map()), &["refused"]);
}

#[test]
fn an_edit_that_reads_another_field_never_sees_the_field_missing() {
    let stage = Stage::shared();
    grant(&stage, "", "configmaps", "list, watch");
    stage.apply(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: keys}, \
          data: {k0: v, k1: v, k2: v, k3: v}}",
    );
    let has_key = |number: usize| {
        rule_on_config_maps(&format!(
            "has(resource.Get('v1', 'configmaps', '$NS', 'keys').data.k{number})"
        ))
    };
    stage.enact(POLICY, &has_key(4));
    denial(&stage, &config_map());
    stage.enact(POLICY, &has_key(0));
    eventually(|| stage.dry_run(&config_map()));

    for number in 1..4 {
        stage.apply(stage.ours(POLICY, &has_key(number)));
        stage.dry_run(&config_map()).unwrap();
    }
}

#[test]
fn the_authorizer_and_exceptions_know_the_caller() {
    let stage = Stage::shared();
    let may_delete = "authorizer.requestResource.check('delete').allowed()";
    stage.enact(POLICY, &rule_on_config_maps(may_delete));
    stage.kubectl("create role maker --verb=create --resource=configmaps");
    stage.kubectl("create rolebinding makers --role=maker --user=ann --user=bob");
    stage.kubectl("create rolebinding editors --clusterrole=edit --user=eve");
    let is_admitted = |user: &str| {
        let words = ["create", "--dry-run=server", "--as", user, "-f", "-"];
        match stage.run("kubectl", &words, &config_map().to_string()) {
            Ok(_) => Ok(true),
            Err(why) if why.contains("refused") => Ok(false),
            Err(why) => Err(why),
        }
    };
    becomes(
        || ["ann", "bob", "eve"].map(is_admitted),
        [Ok(false), Ok(false), Ok(true)],
    );

    stage.enact(
        "AdmissionException",
        "{policy: $NS, rules: [rules/r], callers: {users: ['b*']}, reason: test}",
    );
    becomes(|| ["ann", "bob"].map(is_admitted), [Ok(false), Ok(true)]);
}
