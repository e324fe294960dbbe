//! What happens to Windlass itself in production.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicBool, Ordering},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, eventually, merged, webhook::Authority, yaml};

use crate::stage::{CLUSTER, Stage, assert_says, pod, values, workload};

const HOME: &str = "-n windlass-system";
const REGISTRATION: &str = "mutatingwebhookconfiguration/windlass-webhook";
const PARTS: [&str; 3] = ["webhook", "scheduler", "controller"];

/// The name of the pod that holds a deployable's Lease.
fn leader(stage: &Stage, part: &str) -> String {
    eventually(|| {
        let lease = stage.get(&format!("{HOME} lease/windlass-{part}"));
        let name = lease["spec"]["holderIdentity"]
            .text()
            .split('_')
            .next()
            .unwrap()
            .to_owned();
        let holder = if name.is_empty() {
            Value::Null
        } else {
            stage.get(&format!("{HOME} pod/{name}"))
        };
        if holder.is_object() && holder["metadata"]["deletionTimestamp"].is_null() {
            Ok(name)
        } else {
            Err(lease)
        }
    })
}

fn await_deployments(stage: &Stage) {
    for part in PARTS {
        stage.kubectl(&format!("{HOME} rollout status deployment/windlass-{part}"));
    }
}

/// Pods that are still stopping count too.
fn await_webhook_pods(stage: &Stage, count: usize) {
    let pods = format!("{HOME} pods -l app.kubernetes.io/component=webhook");
    becomes(|| stage.list(&pods).len(), count);
}

/// The CAs that the API server trusts, in base64.
fn ca_bundle(stage: &Stage) -> Value {
    stage.get(REGISTRATION)["webhooks"][0]["clientConfig"]["caBundle"].take()
}

#[test]
fn when_the_leaders_are_killed_the_others_take_over() {
    let stage = Stage::alone();
    let before = PARTS.map(|part| leader(&stage, part));
    stage.kubectl(&format!(
        "{HOME} delete --force --wait=false pod {}",
        before.join(" ")
    ));

    stage.enact("AdmissionPolicy", "defaults: {schedulerName: windlass}");
    stage.apply(workload("Rollout", "web", 2, &pod("", "{}")));
    stage.wait("rollout/web", "Ready");
    assert_eq!(stage.list("pods")[0]["spec"]["schedulerName"], "windlass");
    assert!(
        PARTS
            .iter()
            .all(|part| !before.contains(&leader(&stage, part)))
    );
    await_deployments(&stage);
}

/// Sends pods through the webhook for as long as `disturb` takes.
fn with_every_request_judged(stage: &Stage, disturb: impl FnOnce()) {
    stage.enact("AdmissionPolicy", "defaults: {labels: {seen: 'yes'}}");
    let probe = merged(
        pod("p", "{}"),
        &json!({"metadata": {"namespace": stage.namespace}}),
    );
    let is_judged = || {
        CLUSTER
            .dry_run(&probe)
            .map(|pod| pod["metadata"]["labels"]["seen"] == "yes")
    };
    becomes(|| (0..20).all(|_| is_judged() == Ok(true)), true);

    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                assert_eq!(is_judged(), Ok(true));
            }
        });
        let disturbed = catch_unwind(AssertUnwindSafe(disturb));
        is_over.store(true, Ordering::Relaxed);
        assert!(load.join().is_ok() && disturbed.is_ok());
    });
}

#[test]
fn no_request_fails_while_the_ca_is_replaced_or_the_webhook_restarts() {
    let stage = Stage::alone();
    let bundle = || ca_bundle(&stage);
    let stored =
        || stage.get(&format!("{HOME} secret/windlass-webhook-tls"))["data"]["ca.crt"].take();
    becomes(|| bundle() == stored(), true);

    with_every_request_judged(&stage, || {
        let old = bundle();
        stage.patch(
            &format!("{HOME} secret/windlass-webhook-tls"),
            "data: {ca.key: null}",
        );
        becomes(|| bundle().text().len() > old.text().len() * 3 / 2, true);
        becomes(
            || bundle().text().len() < old.text().len() * 3 / 2 && bundle() == stored(),
            true,
        );
        assert_ne!(bundle(), old);
        // New processes force new connections, which the new CA alone must vouch for.
        stage.kubectl(&format!(
            "{HOME} rollout restart deployment/windlass-webhook"
        ));
        await_deployments(&stage);
        await_webhook_pods(&stage, 2);
    });
}

#[test]
fn with_the_webhook_down_the_cluster_can_start_and_our_objects_can_be_edited() {
    let stage = Stage::alone();
    let everything = "{apiGroups: ['*'], apiVersions: ['*'], operations: ['*'], resources: ['*'], \
        scope: Namespaced}";
    let spec = format!(
        "rules: [{{name: all, spec: {{matchConstraints: {{resourceRules: [{everything}]}}, \
             validations: [{{expression: \"request.name != 'forbidden'\"}}]}}}}]"
    );
    stage.enact("AdmissionPolicy", &spec);
    stage.kubectl(&format!(
        "{HOME} scale deployment/windlass-webhook --replicas=0"
    ));
    await_webhook_pods(&stage, 0);

    assert_says(
        &stage.dry_run(&pod("p", "{}")).unwrap_err(),
        &["failed calling webhook"],
    );
    stage.kubectl("-n kube-system run p --image=a --dry-run=server");
    stage.apply("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: held}}");

    let broken = merged(
        stage.ours("AdmissionPolicy", &spec.replace("!=", "!!")),
        &yaml("metadata: {name: $NS-broken}"),
    );
    stage.apply(broken);

    stage.kubectl(&format!(
        "{HOME} scale deployment/windlass-webhook --replicas=2"
    ));
    await_deployments(&stage);
    assert_says(
        &stage.expect_reason("admissionpolicy/$NS-broken", "Ready", "Invalid"),
        &["validations[0].expression"],
    );
    assert_says(
        &stage.dry_run(&pod("p", "{}")).unwrap_err(),
        &["-broken rules/all", "does not compile"],
    );

    stage.kubectl("delete admissionpolicy/$NS-broken");
    eventually(|| stage.dry_run(&pod("p", "{}")));
    assert_says(
        &stage.dry_run(&pod("forbidden", "{}")).unwrap_err(),
        &["rules/all"],
    );
}

#[test]
fn a_lockout_ends_with_the_registration_and_an_upgrade_puts_it_back() {
    let stage = Stage::alone();
    stage.enact("AdmissionPolicy", "require: {labels: [{key: team}]}");
    stage.kubectl(
        "delete mutatingwebhookconfiguration,validatingwebhookconfiguration windlass-webhook",
    );
    eventually(|| stage.dry_run(&pod("p", "{}")));
    CLUSTER.install(&values("{}"));
    becomes(
        || {
            stage
                .dry_run(&pod("p", "{}"))
                .is_err_and(|denial| denial.contains("require/labels"))
        },
        true,
    );
}

#[test]
fn applying_the_chart_again_changes_nothing() {
    let stage = Stage::alone();
    stage.enact(
        "AdmissionPolicy",
        "{defaults: {labels: {a: b}}, require: {nonRoot: {}}}",
    );
    let objects = format!(
        "{HOME} mutatingwebhookconfiguration/windlass-webhook \
         validatingwebhookconfiguration/windlass-webhook secret/windlass-webhook-tls"
    );
    let versions = || {
        Vec::from_iter(
            stage
                .list(&objects)
                .iter()
                .map(|object| object["metadata"]["resourceVersion"].clone()),
        )
    };
    let before = versions();
    CLUSTER.install(&values("{}"));
    assert_eq!(versions(), before);
}

#[test]
fn no_request_fails_or_goes_unjudged_while_the_source_of_the_certificate_changes() {
    let stage = Stage::alone();
    let authority = Authority::default();
    CLUSTER
        .run(
            "kubectl",
            &["apply", "-f", "-"],
            &authority.secret("given").to_string(),
        )
        .unwrap();
    let given =
        json!({"webhook": {"tls": {"existingSecret": "given", "caBundle": authority.pem()}}});
    let trusts_given_ca = || {
        let bundle = STANDARD.decode(ca_bundle(&stage).text()).unwrap();
        String::from_utf8(bundle)
            .unwrap()
            .contains(&authority.pem())
    };
    let writes = || {
        stage.get(REGISTRATION)["metadata"]["generation"]
            .as_i64()
            .unwrap()
    };
    // The default overlap outlasts a rollout, as the suite's short one may not.
    let default_overlap = values("webhook: {extraArgs: []}");

    with_every_request_judged(&stage, || {
        CLUSTER.install(&default_overlap);
        await_webhook_pods(&stage, 2);
        let before = writes();
        CLUSTER.install(&merged(default_overlap.clone(), &given));
        assert_eq!(writes(), before + 1);
        assert!(trusts_given_ca());

        CLUSTER.install(&default_overlap);
        CLUSTER.install(&values("{}"));
        becomes(trusts_given_ca, false);
    });
}

#[test]
fn our_pods_are_restricted_read_no_secrets_and_report_metrics() {
    let stage = Stage::shared();
    let (_, warnings) = stage
        .run(
            "kubectl",
            &[
                "label",
                "--dry-run=server",
                "--overwrite",
                "namespace/windlass-system",
                "pod-security.kubernetes.io/enforce=restricted",
            ],
            "",
        )
        .unwrap();
    assert_eq!(warnings, "");

    for (part, metric) in PARTS.into_iter().zip([
        "windlass_certificate_expiry",
        "scheduler_pending_pods",
        "rest_client_requests_total",
    ]) {
        let rights = stage.kubectl(&format!(
            "auth can-i --list --as=system:serviceaccount:windlass-system:windlass-{part}"
        ));
        let as_for_an_hpa = [
            "*.*/scale",
            "*.custom.metrics.k8s.io",
            "*.external.metrics.k8s.io",
        ];
        let is_for_copies = |line: &str| {
            let words = Vec::from_iter(line.split_whitespace());
            matches!(
                words[..],
                ["secrets", "[]", "[copied]" | "[registry-credentials]", ..]
                    | ["secrets", "[]", "[]", "[create]"]
            )
        };
        let mut resources = rights
            .lines()
            .filter(|line| part != "controller" || !is_for_copies(line))
            .filter_map(|line| line.split(' ').next());
        assert!(
            !resources.any(|resource| resource == "secrets"
                || resource.contains('*') && !as_for_an_hpa.contains(&resource)),
            "{rights}"
        );
        let path = format!(
            "/api/v1/namespaces/windlass-system/pods/{}:8080/proxy/metrics",
            leader(&stage, part)
        );
        assert_says(
            &stage.kubectl(&format!("get --raw {path}")),
            &[
                metric,
                &format!("leader_election_master_status{{name=\"windlass-{part}\"}} 1"),
            ],
        );
    }
}
