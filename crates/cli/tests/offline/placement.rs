//! What `why` and `explain` say of gangs, quotas, approvals and plugins.

use serde_json::{Value, json};
use windlass_api::v1alpha1::spec_hash;

use crate::{Printed, expect, json_in, plugin, run};

fn node(cpu: u32) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "n1"},
        "status": {"allocatable": {"cpu": cpu}},
    })
}

fn pod(name: &str, cpu: u32) -> Value {
    let container =
        json!({"name": "c", "image": "c", "resources": {"requests": {"cpu": cpu.to_string()}}});
    let spec = json!({"schedulerName": "windlass", "containers": [container]});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "uid": name},
        "spec": spec,
    })
}

fn with(mut pod: Value, field: &str, value: impl Into<Value>) -> Value {
    pod["spec"][field] = value.into();
    pod
}

/// A pod of the Job `train`, in the PodGroup `train`.
fn member(name: &str, cpu: u32) -> Value {
    let mut pod = pod(name, cpu);
    pod["metadata"]["labels"] = json!({"scheduling.x-k8s.io/pod-group": "train"});
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": "train",
        "uid": "job",
        "controller": true,
    }]);
    pod
}

fn group(min_member: u32) -> Value {
    let spec = json!({"minMember": min_member});
    json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": "train"},
        "spec": spec,
    })
}

fn job(parallelism: u32, pod: &Value) -> Value {
    let template = json!({
        "metadata": {"labels": pod["metadata"]["labels"]},
        "spec": with(pod.clone(), "restartPolicy", "Never")["spec"],
    });
    let spec = json!({"parallelism": parallelism, "template": template});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec})
}

fn config(plugin: &str) -> Value {
    let profile = json!({"plugins": {"multiPoint": {"enabled": [{"name": plugin}]}}});
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [profile],
    })
}

/// The chart's ConfigMap, with one more plugin enabled.
fn installed(plugin: &str) -> Value {
    let metadata =
        json!({"name": "windlass-scheduler", "labels": {"app.kubernetes.io/name": "windlass"}});
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"config.yaml": config(plugin).to_string()},
    })
}

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

fn why(target: &str, state: &[Value]) -> Printed {
    run(
        plugin(&format!("why {target} --state state.json")),
        &[("state.json", &list(state))],
    )
}

fn explain(manifests: &[Value], state: &[Value]) -> Printed {
    let files = [
        ("new.json", &*list(manifests)),
        ("state.json", &*list(state)),
    ];
    run(plugin("explain -f new.json --state state.json"), &files)
}

#[test]
fn why_names_the_gang_that_room_is_held_for() {
    let mut old = member("m0", 4);
    old["metadata"]["creationTimestamp"] = json!("2020-01-01T00:00:00Z");
    let running = with(pod("running", 2), "nodeName", "n1");
    let held = [node(4), running.clone(), group(1), old, pod("small", 1)];

    expect(
        why("small", &held),
        1,
        &["Pending, because its room is held for the PodGroup default/train"],
    );
    let answer: Value = json_in(&why("small -o json", &held).text);
    assert_eq!(answer["blocker"]["reason"], "HeldGang");
    assert_eq!(answer["placement"]["node"], Value::Null);

    expect(
        why(
            "small",
            &[node(4), running, group(1), member("m0", 4), pod("small", 1)],
        ),
        1,
        &["it fits n1 now"],
    );
}

#[test]
fn why_names_the_pod_that_gets_the_room_first() {
    let state = [
        node(1),
        pod("late", 1),
        with(pod("urgent", 1), "priority", 9),
    ];
    expect(why("late", &state), 1, &["its room goes to default/urgent"]);
}

#[test]
fn why_names_the_quota_for_a_pod_its_gang_and_its_job() {
    let quota = json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"},
        "spec": {"hard": {"requests.cpu": "2"}}, "status": {"used": {"requests.cpu": "2"}},
    });
    let train = job(3, &member("", 1));
    let state = [
        node(9),
        quota.clone(),
        group(3),
        train.clone(),
        member("m0", 1),
        member("m1", 1),
    ];

    for target in ["m0", "pg/train", "jobs.batch/train"] {
        expect(
            why(target, &state),
            1,
            &["ResourceQuota \"team\"", "raise its requests.cpu to 3 cpu"],
        );
    }
    expect(
        why("job/train", &[node(9), quota, train]),
        1,
        &["3 of its pods have not been created", "to 5 cpu"],
    );
    expect(
        why("m0", &[node(9), group(3), member("m0", 1)]),
        1,
        &["fewer than its minMember of 3"],
    );
}

#[test]
fn why_finds_the_pods_of_a_workload_that_a_snapshot_lacks() {
    let state = [node(9), group(1), with(member("m0", 1), "nodeName", "n1")];
    expect(why("job/train", &state), 0, &["1 of 1 pods have a node"]);
    expect(
        why("deploy/train", &state),
        2,
        &["there is no deployment \"train\""],
    );
    expect(
        why("service/train", &state),
        2,
        &["a workload such as job/NAME"],
    );
}

#[test]
fn why_names_a_missing_approval_and_evicts_only_with_one() {
    let urgent = with(pod("urgent", 1), "priority", 9);
    let mut state = vec![installed("Approval"), node(1), urgent.clone()];
    let advice = "kubectl windlass approve -n default pod/urgent";
    expect(why("urgent", &state), 1, &[advice]);

    state.push(with(pod("low", 1), "nodeName", "n1"));
    expect(
        why("urgent", &state),
        1,
        &[advice, "before anything is evicted"],
    );

    let spec = json!({
        "pod": {"name": "urgent", "uid": "urgent", "specHash": spec_hash(&urgent)},
        "decision": "Allow",
    });
    state.push(json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": "PodApproval",
        "metadata": {"name": "urgent"},
        "spec": spec,
    }));
    expect(
        why("urgent", &state),
        1,
        &["fits n1 by preemption", "evicts   default/low"],
    );
}

#[test]
fn explain_names_the_victims_of_a_gang() {
    let class = json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 9,
    });
    let state = [node(3), class, with(pod("low", 2), "nodeName", "n1")];
    let train = job(2, &with(member("", 1), "priorityClassName", "urgent"));

    let said = [
        "the gang of 2 fits only by preemption",
        "placed on n1 only by preemption",
        "evicts   default/low",
    ];
    expect(explain(&[group(2), train], &state), 1, &said);
}

#[test]
fn explain_counts_the_pinned_replicas_that_the_kubelet_of_a_cordoned_node_takes() {
    let state = [with(node(3), "unschedulable", true)];
    let mut pinned = with(pod("", 1), "nodeName", "n1");
    pinned["metadata"]["labels"] = json!({"app": "train"});

    expect(
        explain(&[job(3, &pinned)], &state),
        0,
        &["all 3 replicas fit"],
    );
    expect(
        explain(&[job(4, &pinned)], &state),
        1,
        &["only 3 of 4 replicas fit"],
    );
}

#[test]
fn explain_says_which_plugin_it_cannot_simulate_and_still_refuses_a_misspelt_one() {
    expect(
        explain(&[pod("p", 1)], &[node(1), installed("CoolNodes")]),
        0,
        &["cannot simulate CoolNodes"],
    );

    for (name, code, said) in [
        ("CoolNodes", 0, "cannot simulate CoolNodes"),
        ("Aproval", 2, "did you mean"),
    ] {
        let files = [
            ("p.json", &*pod("p", 1).to_string()),
            ("n.json", &*node(1).to_string()),
            ("c.json", &*config(name).to_string()),
        ];
        expect(
            run(
                plugin("explain -f p.json --state n.json --scheduler-config c.json"),
                &files,
            ),
            code,
            &[said],
        );
    }
}

#[test]
fn explain_places_the_members_of_a_gang_beside_each_other() {
    let mut second = node(10);
    second["metadata"]["name"] = "n2".into();
    let members = [5, 5, 4, 3, 3]
        .into_iter()
        .enumerate()
        .map(|(index, cpus)| member(&format!("m{index}"), cpus));

    expect(
        explain(
            &Vec::from_iter(members.chain([group(5)])),
            &[node(10), second],
        ),
        0,
        &[],
    );
}

#[test]
fn why_names_what_keeps_an_update_from_its_pods() {
    let stalled = json!({
        "type": "Progressing",
        "status": "False",
        "reason": "ReplicaSetCreateError",
        "message": "denied",
    });
    let deployment = json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {"replicas": 0},
        "status": {"conditions": [stalled]},
    });

    expect(
        why("deploy/web", &[node(1), deployment]),
        1,
        &["ReplicaSetCreateError: denied"],
    );
}

#[test]
fn explain_leaves_the_room_that_is_held_for_a_gang_to_that_gang() {
    let mut old = member("m0", 4);
    old["metadata"]["creationTimestamp"] = json!("2020-01-01T00:00:00Z");
    let running = with(pod("running", 2), "nodeName", "n1");
    let held = [node(4), running.clone(), group(1), old];

    expect(explain(&[pod("small", 1)], &held), 1, &["fits on no node"]);
    expect(
        explain(&[with(pod("urgent", 1), "priority", 9)], &held),
        0,
        &["placed on n1"],
    );
    expect(
        explain(
            &[pod("small", 1)],
            &[node(4), running, group(1), member("m0", 4)],
        ),
        0,
        &["placed on n1"],
    );
}

#[test]
fn why_says_that_a_job_runs_too_few_pods_for_its_gang() {
    let state = [
        node(9),
        group(3),
        job(2, &member("", 1)),
        member("m0", 1),
        member("m1", 1),
    ];
    expect(
        why("job/train", &state),
        1,
        &["their gang needs 1 more", "raise its parallelism"],
    );
}

#[test]
fn why_suggests_no_other_node_for_the_pod_of_a_daemon_set() {
    let mut spare = node(8);
    spare["metadata"]["name"] = "n2".into();
    let term =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let daemon = with(
        pod("daemon", 2),
        "affinity",
        json!({"nodeAffinity": required}),
    );

    let answer = json_in(&why("daemon -o json", &[node(1), spare, daemon]).text);
    assert_eq!(
        answer["remedies"],
        json!([{"node": "n1", "changes": ["request at most 1 cpu in all"]}])
    );
}
