use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use windlass_api::json::Lenient;
use windlass_e2e::{becomes, eventually, merged, responder::Responder, yaml};

use crate::{
    gangs::{group, member},
    own_scheduler::start,
    scheduling::{expect_waiting, node, wanting},
    stage::{Stage, assert_says, pod, pod_with},
};

fn ours(name: &str) -> Value {
    pod(name, "spec: {schedulerName: windlass}")
}

fn guarded() -> Stage {
    let stage = Stage::shared();
    stage.kubectl("label namespace $NS example.com/approval=required");
    eventually(|| {
        stage
            .dry_run(&pod("p", "{}"))
            .err()
            .ok_or("the guard is not in force")
    });
    stage
}

fn approve(stage: &Stage, words: &str) {
    stage.windlass(&format!("approve {words}")).unwrap();
}

fn is_bound(stage: &Stage, name: &str) -> bool {
    stage.get(&format!("pod/{name}"))["spec"]["nodeName"].is_string()
}

#[test]
fn a_pod_is_bound_only_for_an_approval_of_its_present_spec() {
    let stage = guarded();
    stage.apply(pod(
        "p",
        "spec: {schedulerName: windlass, schedulingGates: [{name: example.com/wait}]}",
    ));
    approve(&stage, "p");
    stage.wait("podapproval/p", "Ready");

    stage.kubectl("set image pod/p app=busybox:1.36");
    stage.patch("pod/p", "spec: {schedulingGates: null}");
    stage.expect_reason("pod/p", "PodScheduled", "WaitingForApproval");
    approve(&stage, "p --deny --reason=unsigned");
    assert_says(
        &stage.expect_reason("pod/p", "PodScheduled", "ApprovalDenied"),
        &["unsigned"],
    );

    stage.kubectl("create rolebinding approver --clusterrole=windlass-approver --user=approver");
    becomes(|| stage.can("approver", "create podapprovals"), true);
    approve(&stage, "pod/p --as=approver");
    stage.wait("pod/p", "Ready");
    assert_says(
        &stage
            .try_kubectl("set image pod/p app=other:1")
            .unwrap_err(),
        &["approved as it is"],
    );
    assert_says(
        &stage
            .try_kubectl("debug p --profile=baseline --image=other:1")
            .unwrap_err(),
        &["approved as it is"],
    );
}

#[test]
fn whoever_can_only_edit_pods_cannot_approve_them_or_go_round() {
    let stage = guarded();
    stage.kubectl("create rolebinding tenant --clusterrole=admin --user=tenant");
    eventually(|| stage.try_kubectl("auth can-i create pods --as=tenant"));
    for right in ["podapprovals", "pods --subresource=binding", "bindings"] {
        assert!(!stage.can("tenant", &format!("create {right}")), "{right}");
    }
    assert_says(
        &stage
            .dry_run(&merged(ours("p"), &yaml("spec: {nodeName: any}")))
            .unwrap_err(),
        &["spec.nodeName would skip it"],
    );
    assert_says(
        &stage.dry_run(&pod_with("p", "{}")).unwrap_err(),
        &["set spec.schedulerName to windlass"],
    );
}

#[test]
fn a_gang_is_bound_only_when_all_of_it_is_approved() {
    let stage = guarded();
    for object in [group("a", 2), member(ours("a0")), member(ours("a1"))] {
        stage.apply(object);
    }
    stage.expect_reason("pod/a1", "PodScheduled", "WaitingForApproval");

    approve(&stage, "a0");
    stage.wait("podapproval/a0", "Ready");
    stage.apply(ours("later"));
    approve(&stage, "later");
    stage.wait("pod/later", "Ready");
    assert!(!is_bound(&stage, "a0"));

    approve(&stage, "podgroup/a");
    stage.wait("pod/a0 pod/a1", "Ready");
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn an_endpoint_allows_denies_or_delays_and_a_timeout_frees_the_room() {
    let stage = Stage::simulated();
    node(&stage, "a", "{}");
    let verdicts = Arc::new(Mutex::new(
        json!({"yes": "Allow", "no": "Deny", "later": "Wait"}),
    ));
    let shared = Arc::clone(&verdicts);
    let approver = Responder::secure(move |body| {
        let request: Value = serde_json::from_str(body).unwrap();
        let decision = &shared.lock().unwrap()[request["pod"]["metadata"]["name"].text()];
        (
            if decision.is_null() { 500 } else { 200 },
            json!({"decision": decision, "reason": "by the rules", "retryAfterSeconds": 1})
                .to_string(),
        )
    });

    let endpoint = json!({
        "url": approver.url,
        "caFile": approver.ca_file(),
        "tokenFile": approver.token_file(),
    });
    let profile = |timeout: &str| {
        let args = json!({
            "match": {"objectSelector": {"matchLabels": {"ask": "yes"}}},
            "timeout": timeout,
            "endpoint": endpoint,
        });
        json!({
            "plugins": {"permit": {"enabled": [{"name": "Approval"}]}},
            "pluginConfig": [{"name": "Approval", "args": args}],
        })
    };

    let asking = |name: &str, cpu: &str| {
        stage.apply(wanting(
            name,
            cpu,
            "{metadata: {labels: {ask: 'yes'}}, spec: {schedulerName: $NS}}",
        ))
    };

    let scheduler = start(&stage, "windlass-scheduler", &profile("1h"));
    for (name, cpu) in [("later", "100m"), ("no", "100m"), ("yes", "100m")] {
        asking(name, cpu);
    }
    stage.wait("pod/yes", "Ready");
    assert_says(
        &stage.expect_reason("pod/no", "PodScheduled", "ApprovalDenied"),
        &["by the rules"],
    );
    stage.expect_reason("pod/later", "PodScheduled", "WaitingForApproval");

    asking("broken", "800m");
    assert_says(
        &stage.expect_reason("pod/broken", "PodScheduled", "WaitingForApproval"),
        &["status 500"],
    );
    stage.apply(wanting("plain", "800m", "spec: {schedulerName: $NS}"));
    expect_waiting(&stage, "plain", &["Insufficient cpu"]);

    drop(scheduler);
    assert!(!is_bound(&stage, "later"));
    verdicts.lock().unwrap()["later"] = "Allow".into();
    let _scheduler = start(&stage, "windlass-scheduler", &profile("2s"));
    stage.wait("pod/later pod/plain", "Ready");
    assert!(!is_bound(&stage, "broken") && !is_bound(&stage, "no"));
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn an_endpoint_that_fails_open_is_not_passed_by_a_pod_that_it_refuses_to_read() {
    let stage = Stage::simulated();
    node(&stage, "a", "{}");
    let approver = Responder::secure(|body: &str| {
        let request: Value = serde_json::from_str(body).unwrap();
        match request["pod"]["metadata"]["name"].text() {
            "wordy" => (
                200,
                format!("{{\"decision\": \"Deny\"{}}}", " ".repeat(2 << 20)),
            ),
            status => (status.parse().unwrap(), String::new()),
        }
    });
    let args = json!({
        "endpoint": {
            "url": approver.url,
            "caFile": approver.ca_file(),
            "tokenFile": approver.token_file(),
            "failurePolicy": "Ignore",
        },
    });
    let profile = json!({
        "plugins": {"permit": {"enabled": [{"name": "Approval"}]}},
        "pluginConfig": [{"name": "Approval", "args": args}],
    });

    let _scheduler = start(&stage, "windlass-scheduler", &profile);
    for name in ["400", "413", "422", "wordy", "500"] {
        stage.apply(wanting(name, "10m", "spec: {schedulerName: $NS}"));
    }

    stage.wait("pod/500", "Ready");
    for (name, says) in [
        ("400", "status 400"),
        ("413", "status 413"),
        ("422", "status 422"),
        ("wordy", "larger than 1 MiB"),
    ] {
        assert_says(
            &stage.expect_reason(&format!("pod/{name}"), "PodScheduled", "WaitingForApproval"),
            &[says],
        );
    }
}

#[test]
#[cfg_attr(given_cluster, ignore = "it needs the sandbox")]
fn nothing_is_evicted_for_a_pod_until_a_pod_approval_or_the_endpoint_says_yes() {
    let stage = Stage::simulated();
    node(&stage, "a", "{}");
    stage.apply(
        "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NS}, \
         value: 100}",
    );
    for name in ["low-1", "low-2"] {
        stage.apply(wanting(name, "500m", "{}"));
    }
    stage.wait("pod/low-1 pod/low-2", "Ready");
    let survivors = || {
        ["pod/low-1", "pod/low-2"]
            .iter()
            .filter(|name| !stage.get(name).is_null())
            .count()
    };

    let decision = Arc::new(Mutex::new("Wait"));
    let answer = Arc::clone(&decision);
    let approver = Responder::secure(move |_| {
        (
            200,
            json!({
                "decision": *answer.lock().unwrap(),
                "reason": "in review",
                "retryAfterSeconds": 1,
            })
            .to_string(),
        )
    });

    let endpoint = json!({
        "url": approver.url,
        "caFile": approver.ca_file(),
        "tokenFile": approver.token_file(),
    });
    let profile = json!({
        "plugins": {"permit": {"enabled": [{"name": "Approval"}]}},
        "pluginConfig": [{"name": "Approval", "args": {"endpoint": endpoint}}],
    });
    let _scheduler = start(&stage, "windlass-scheduler", &profile);

    for name in ["by-hand", "by-endpoint"] {
        stage.apply(wanting(
            name,
            "500m",
            "spec: {schedulerName: $NS, priorityClassName: $NS}",
        ));
        eventually(|| {
            let message =
                stage.expect_reason(&format!("pod/{name}"), "PodScheduled", "WaitingForApproval");
            if message.contains("in review") {
                Ok(())
            } else {
                Err(message)
            }
        });
    }
    assert_eq!(survivors(), 2);

    approve(&stage, "by-hand");
    stage.wait("pod/by-hand", "Ready");
    assert_eq!(survivors(), 1);

    *decision.lock().unwrap() = "Allow";
    stage.wait("pod/by-endpoint", "Ready");
    assert_eq!(survivors(), 0);
}
