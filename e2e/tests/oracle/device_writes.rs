//! What the scheduler writes for devices, as a real API server takes it, while things go wrong.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use windlass_api::{json::Lenient, resources};
use windlass_e2e::{
    becomes,
    cluster::{BARE, Cluster},
    eventually,
    generate::devices::{self as make, EXTENDED, GATES},
    merged,
    programs::{Running, command},
    proxy::{FaultRates, Proxy},
    yaml,
};

/// One node, `n1`, with these devices.
fn cluster_with(devices: &str) -> Cluster {
    let flags = [BARE, &format!("--feature-gates={GATES}"), make::TAINT_RULES];
    let cluster = Cluster::sandbox("device-writes", &flags);
    cluster.create_namespace("shop", &json!({}));
    cluster.create_all(make::classes());
    cluster.create(&yaml("{apiVersion: v1, kind: Node, metadata: {name: n1}, status: {capacity: {cpu: 8, pods: 200}}}"));
    cluster.create(&make::slice(
        "n1",
        "gpu.io",
        &json!({"nodeName": "n1", "devices": yaml(devices)}),
    ));
    cluster
}

fn scheduler(cluster: &Cluster) -> (Proxy, Running) {
    let proxy = Proxy::new(cluster, &cluster.client, 0);
    let process = Running::start(
        "windlass-scheduler --metrics-port=0",
        &proxy.kubeconfig,
        "device-writes",
    );
    (proxy, process)
}

fn claim(name: &str, exactly: &str) -> Value {
    let request = json!({"name": "gpu", "exactly": merged(json!({"deviceClassName": "gpu"}), &yaml(exactly))});
    let claim = make::object(
        "ResourceClaim",
        name,
        &json!({"devices": {"requests": [request]}}),
    );
    merged(claim, &yaml("metadata: {namespace: shop}"))
}

/// Creates a claim, and a pod of the same name that uses it.
fn claiming(cluster: &Cluster, name: &str, exactly: &str) -> (Value, Value) {
    (
        cluster.create(&claim(name, exactly)),
        cluster.create(&make::pod(name, "windlass", &[name])),
    )
}

fn allocated_to(device: &str, pod: &Value) -> Value {
    let result = json!({"request": "gpu", "driver": "gpu.io", "pool": "n1", "device": device});
    let consumer =
        json!({"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
    json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]})
}

fn results(cluster: &Cluster, claim: &Value) -> Value {
    cluster.get(claim)["status"]["allocation"]["devices"]["results"].take()
}

#[track_caller]
fn expect_bound(cluster: &Cluster, pod: &Value) {
    eventually(|| {
        let stored = cluster.get(pod);
        if stored["spec"]["nodeName"] == "n1" {
            Ok(())
        } else {
            Err(stored["status"].to_string())
        }
    });
}

#[track_caller]
fn expect_event(cluster: &Cluster, text: &str) {
    eventually(|| {
        let messages = Vec::from_iter(
            cluster
                .list(resources::CORE_EVENTS)
                .iter()
                .map(|event| event["message"].to_string()),
        );
        if messages.iter().any(|message| message.contains(text)) {
            Ok(())
        } else {
            Err(messages)
        }
    });
}

#[test]
fn shares_tolerations_and_config_are_stored_and_a_taint_rule_is_heeded() {
    let cluster = cluster_with(
        "[{name: a, allowMultipleAllocations: true, capacity: {memory: {value: 10Gi}}}, \
          {name: b, allowMultipleAllocations: true, capacity: {memory: {value: 10Gi}}}]",
    );
    let opaque = |text: &str| json!({"driver": "gpu.io", "parameters": {"from": text}});
    cluster.patch(
        &make::classes()[0],
        &json!({"spec": {"config": [{"opaque": opaque("class")}]}}),
    );
    let rule = cluster.create(&yaml(
        "{apiVersion: resource.k8s.io/v1alpha3, kind: DeviceTaintRule, metadata: {name: r}, \
         spec: {deviceSelector: {device: b}, taint: {key: hot, effect: NoSchedule}}}",
    ));
    let _scheduler = scheduler(&cluster);

    let mut first = claim(
        "five",
        "{capacity: {requests: {memory: 5Gi}}, tolerations: [{key: x, operator: Exists}]}",
    );
    first["spec"]["devices"]["config"] = json!([{"opaque": opaque("claim")}]);
    cluster.create(&first);
    expect_bound(
        &cluster,
        &cluster.create(&make::pod("five", "windlass", &["five"])),
    );

    let stored = cluster.get(&first);
    let devices = &stored["status"]["allocation"]["devices"];
    assert_eq!(
        stored["metadata"]["finalizers"],
        json!(["resource.kubernetes.io/delete-protection"])
    );
    assert_eq!(
        devices["results"][0]["consumedCapacity"],
        json!({"memory": "5Gi"})
    );
    assert_eq!(devices["results"][0]["tolerations"][0]["key"], "x");
    assert_eq!(
        [
            &devices["config"][0]["source"],
            &devices["config"][1]["source"]
        ],
        ["FromClass", "FromClaim"]
    );

    let (seven, pod) = claiming(&cluster, "seven", "capacity: {requests: {memory: 7Gi}}");
    expect_event(&cluster, "cannot allocate all claims");
    cluster.delete(&rule);
    expect_bound(&cluster, &pod);
    assert_eq!(results(&cluster, &seven)[0]["device"], "b");
}

#[test]
fn an_extended_resource_gets_a_claim_which_goes_if_the_bind_fails() {
    let cluster = cluster_with("[{name: a}, {name: b}]");
    let refusal = cluster.create(&yaml(
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: no-binds}, \
         webhooks: [{name: binds.example.com, sideEffects: None, admissionReviewVersions: [v1], \
         clientConfig: {url: 'https://127.0.0.1:1'}, matchConditions: [{name: fails, expression: object.nothing == 1}], \
         rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}]}]}",
    ));
    let mut pod = make::pod("p", "windlass", &[]);
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {EXTENDED: 2}});
    let pod = cluster.create(&pod);

    let _scheduler = scheduler(&cluster);
    expect_event(&cluster, "running Bind plugin");
    becomes(|| cluster.list(resources::RESOURCE_CLAIMS).len(), 0);

    cluster.delete(&refusal);
    expect_bound(&cluster, &pod);
    let claims = cluster.list(resources::RESOURCE_CLAIMS);
    let mapping = json!({"containerName": "app", "resourceName": EXTENDED, "requestName": "container-0-request-0"});
    assert_eq!(
        cluster.get(&pod)["status"]["extendedResourceClaimStatus"],
        json!({"resourceClaimName": claims[0]["metadata"]["name"], "requestMappings": [mapping]})
    );
    assert_eq!(
        (claims.len(), results(&cluster, &claims[0]).items().len()),
        (1, 2)
    );
}

#[test]
fn a_pod_waits_for_binding_conditions_and_a_failure_frees_the_device() {
    let cluster = cluster_with(
        "[{name: a, bindingConditions: [Attached], bindingFailureConditions: [Broken]}]",
    );
    let _scheduler = scheduler(&cluster);
    let (claim, pod) = claiming(&cluster, "p", "{}");

    let report = |condition: &str| {
        becomes(
            || {
                let status = cluster.get(&claim)["status"].take();
                status["allocation"]["allocationTimestamp"].is_string()
                    && status["devices"].is_null()
            },
            true,
        );
        assert!(cluster.get(&pod)["spec"]["nodeName"].is_null());

        let condition = json!({"type": condition, "status": "True", "reason": "R", "message": "cable", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        cluster.patch_status(&claim, &json!({"devices": [{"driver": "gpu.io", "pool": "n1", "device": "a", "conditions": [condition]}]}));
    };
    report("Broken");
    expect_event(&cluster, "has failed with Broken: cable");
    report("Attached");
    expect_bound(&cluster, &pod);
}

#[test]
fn we_give_way_to_a_scheduler_that_has_taken_the_device_just_before() {
    let cluster = cluster_with("[{name: a}, {name: b}]");
    cluster.create(&claim("rival", "{}"));
    let rival = cluster.create(&make::pod("rival", "other", &["rival"]));
    let (proxy, _process) = scheduler(&cluster);

    // The rival writes after our decision and our finalizer, and before our allocation.
    let mut kubectl = command("kubectl");
    kubectl.arg("--kubeconfig").arg(&cluster.kubeconfig);
    kubectl
        .args("-n shop patch resourceclaim rival --subresource=status --type=merge -p".split(' '));
    kubectl.arg(json!({"status": allocated_to("a", &rival)}).to_string());
    proxy.on_write(move |write| {
        if write.path.ends_with("/resourceclaims/ours") {
            assert!(kubectl.output().unwrap().status.success());
        }
    });

    let (claim, pod) = claiming(&cluster, "ours", "{}");
    expect_bound(&cluster, &pod);
    expect_event(&cluster, "gpu.io/n1/a has been given to another claim too");
    assert_eq!(results(&cluster, &claim)[0]["device"], "b");
}

#[test]
fn what_a_crash_has_left_is_used_or_freed() {
    let cluster = cluster_with("[{name: a}, {name: b}, {name: c}]");
    let (kept, fitting) = claiming(&cluster, "fitting", "{}");
    cluster.patch_status(&kept, &allocated_to("b", &fitting));

    let freed = cluster.create(&claim("stranded", "{}"));
    cluster.patch(
        &freed,
        &yaml("metadata: {finalizers: [resource.kubernetes.io/delete-protection]}"),
    );
    let elsewhere = yaml("spec: {nodeSelector: {gone: 'yes'}}");
    let stranded = cluster.create(&merged(
        make::pod("stranded", "windlass", &["stranded"]),
        &elsewhere,
    ));
    cluster.patch_status(&freed, &allocated_to("a", &stranded));
    let (_, waiting) = claiming(&cluster, "waiting", "{}");

    // No scheduler has allocated this one, so it keeps its device.
    let by_hand = cluster.create(&claim("by-hand", "{}"));
    let absent = cluster.create(&merged(
        make::pod("absent", "windlass", &["by-hand"]),
        &elsewhere,
    ));
    cluster.patch_status(&by_hand, &allocated_to("c", &absent));

    let _scheduler = scheduler(&cluster);
    expect_bound(&cluster, &fitting);
    expect_bound(&cluster, &waiting);
    assert_eq!(results(&cluster, &kept)[0]["device"], "b");
    assert_eq!(cluster.get(&freed)["status"], json!({}));

    becomes(
        || cluster.get(&by_hand)["status"]["reservedFor"].is_null(),
        true,
    );
    assert_eq!(results(&cluster, &by_hand)[0]["device"], "c");
}

#[test]
fn lost_requests_and_replies_give_no_device_twice() {
    const DEVICES: usize = 30;
    let devices = Value::from_iter((0..DEVICES).map(|index| json!({"name": format!("d{index}")})));
    let cluster = cluster_with(&devices.to_string());
    let (proxy, _process) = scheduler(&cluster);
    expect_bound(&cluster, &claiming(&cluster, "first", "{}").1);

    proxy.inject(FaultRates {
        dropped: 10,
        lost: 20,
        ..FaultRates::default()
    });
    cluster.create(&claim("shared", "{}"));
    for index in 0..DEVICES + 10 {
        claiming(&cluster, &format!("p{index}"), "{}");
        if index < 10 {
            cluster.create(&make::pod(&format!("s{index}"), "windlass", &["shared"]));
        }
    }

    let bound = || {
        cluster
            .list(resources::PODS)
            .iter()
            .filter(|pod| pod["spec"]["nodeName"] == "n1")
            .count()
    };
    becomes(bound, DEVICES - 1 + 10);

    let claims = cluster.list(resources::RESOURCE_CLAIMS);
    let given = Vec::from_iter(claims.iter().filter_map(|claim| {
        claim["status"]["allocation"]["devices"]["results"][0]["device"].as_str()
    }));
    assert_eq!(
        (given.len(), BTreeSet::from_iter(&given).len()),
        (DEVICES, DEVICES)
    );
}
