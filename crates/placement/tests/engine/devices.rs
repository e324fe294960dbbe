//! What we do with devices and kube-scheduler does not. `e2e/tests/oracle` has what both do.

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{json::Lenient, version::KubeVersion};
use windlass_placement::{Json, Kind, Seen, Write};

use crate::world::{NOTHING, World, merged, node, pod};

const PACKING: &str = "profiles: [{schedulerName: windlass, \
    plugins: {multiPoint: {enabled: [{name: AcceleratorPacking}]}}, \
    pluginConfig: [{name: AcceleratorPacking, args: {resources: [{deviceClass: gpu}]}}]}]";
const SHARED: &str = "allowMultipleAllocations: true, capacity: {memory: {value: 100}}";

fn object(kind: &str, name: &str, changes: &str) -> Value {
    merged(
        json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}}),
        changes,
    )
}

fn slice(node: &str, count: usize, device: &str) -> Value {
    let device = |index| {
        merged(
            json!({"name": format!("d{index}"), "attributes": {"index": {"int": index}}}),
            device,
        )
    };
    let mut slice = object(
        "ResourceSlice",
        node,
        &format!(
            "spec: {{driver: gpu.io, nodeName: {node}, pool: {{name: {node}, resourceSliceCount: 1}}}}"
        ),
    );
    slice["spec"]["devices"] = (0..count).map(device).collect();
    slice
}

/// Each of the nodes `n1`, `n2` and so on has this many devices.
fn cluster(config: &str, counts: &[usize], device: &str) -> World {
    let mut world = World::configured(
        config,
        [object(
            "DeviceClass",
            "gpu",
            "spec: {extendedResourceName: a.io/gpu}",
        )],
    );
    for (index, count) in counts.iter().enumerate() {
        let name = format!("n{}", index + 1);
        world
            .add(node(&name, 64, ""))
            .add(slice(&name, *count, device));
    }
    world
}

fn claim_of(name: &str, devices: &str) -> Value {
    let metadata =
        "metadata: {namespace: shop, finalizers: [resource.kubernetes.io/delete-protection]}";
    object(
        "ResourceClaim",
        name,
        &format!("{metadata}, spec: {{devices: {{{devices}}}}}"),
    )
}

fn claim(name: &str, exactly: &str) -> Value {
    claim_of(
        name,
        &format!("requests: [{{name: r, exactly: {{deviceClassName: gpu, {exactly}}}}}]"),
    )
}

fn user(name: &str, claim: &str, changes: &str) -> Value {
    merged(
        pod(
            name,
            1,
            &format!("spec: {{resourceClaims: [{{name: c, resourceClaimName: {claim}}}]}}"),
        ),
        changes,
    )
}

fn member(gang: &str, priority: i32) -> String {
    format!(
        "metadata: {{labels: {{scheduling.x-k8s.io/pod-group: {gang}}}}}, spec: {{priority: {priority}}}"
    )
}

fn gang(name: &str, size: usize) -> Value {
    let metadata = json!({"name": name, "namespace": "shop"});
    json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": metadata, "spec": {"minMember": size}})
}

impl World {
    /// Adds a pod with a claim of its own name.
    fn ask(&mut self, name: &str, exactly: &str, changes: &str) -> &mut Self {
        self.add(claim(name, exactly))
            .add(user(name, name, changes))
    }

    /// The first pod gives the claim its name.
    fn run(&mut self, pods: &[&str], node: &str, device: usize, priority: i32) -> &mut Self {
        let result = json!({"driver": "gpu.io", "pool": node, "device": format!("d{device}")});
        let on_node =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let mut claim = claim(pods[0], "");
        claim["status"] = json!({
            "allocation": {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [on_node]}},
            "reservedFor": Value::from_iter(pods.iter().map(|pod| json!({"resource": "pods", "name": pod, "uid": pod}))),
        });

        for name in pods {
            self.add(user(
                name,
                pods[0],
                &format!("spec: {{nodeName: {node}, priority: {priority}}}"),
            ));
        }
        self.add(claim)
    }

    fn free(&mut self, claim: &str) -> &mut Self {
        self.engine
            .apply(Kind::ResourceClaim, &format!("shop/{claim}").into(), None)
            .unwrap();
        self
    }

    fn first_write(&self, pod: &str, position: usize) -> Value {
        let edits = self.reserved[pod].1.allocations[0].preparation().edits;
        match edits[position]
            .edit
            .next(Seen::Nothing, Timestamp::UNIX_EPOCH)
            .unwrap()
        {
            Some(Write::PatchStatus(value) | Write::Create(value)) => value,
            _ => panic!("another write"),
        }
    }

    fn device_of(&self, pod: &str) -> String {
        let result = &self.first_write(pod, 0)["status"]["allocation"]["devices"]["results"][0];
        format!("{}/{}", result["pool"].text(), result["device"].text())
    }

    #[track_caller]
    fn assert_told(&self, pod: &str, text: &str) {
        let message = &self.reports[pod].message;
        assert!(message.contains(text), "{message}");
    }
}

#[test]
fn a_refusal_names_the_request_the_selector_or_the_constraint() {
    let request = |exactly: &str| {
        format!("requests: [{{name: r, exactly: {{deviceClassName: gpu, {exactly}}}}}]")
    };
    let selecting = |expression: &str| {
        request(&format!(
            "selectors: [{{cel: {{expression: {expression:?}}}}}]"
        ))
    };
    let two = "requests: [{name: r, exactly: {deviceClassName: gpu, count: 9}}, {name: s, exactly: {deviceClassName: gpu, count: 8}}]";

    for (devices, says) in [
        (
            request("count: 17"),
            "closest: n2, request r: wants 17 devices, of 16 that match",
        ),
        (request("count: 33"), "exceeds the claim limit of 32"),
        (two.to_owned(), "want 17 devices together, of 16"),
        (
            selecting("device.driver == 'x'"),
            "no device meets the selector `device.driver == 'x'`",
        ),
        (
            selecting("device.attributes['gpu.io'].model == 'x'"),
            "fails: no such key: model",
        ),
        (
            request("capacity: {requests: {memory: 1}}"),
            "no device can give the capacity",
        ),
        (
            request("capacity: {requests: {memory: -1}}"),
            "the capacity memory is negative",
        ),
        (
            request("count: 2") + ", constraints: [{matchAttribute: gpu.io/index}]",
            "matchAttribute: gpu.io/index",
        ),
        (
            request("").replace("gpu", "tpu"),
            "request r: device class tpu does not exist",
        ),
    ] {
        let mut world = cluster("", &[0, 16], "");
        assert_eq!(
            world
                .add(claim_of("c", &devices))
                .add(user("a", "c", ""))
                .decide(),
            ["a waits"]
        );
        world.assert_told("a", says);
    }
}

#[test]
fn a_search_that_runs_out_says_so_and_the_next_pod_goes_on() {
    // Each device draws on two of 13 counters, so at most 6 go together, which no count shows.
    let mut world = cluster("", &[0], "");
    let mut overlapping = slice("n1", 78, "");
    let counters = |names: &[usize]| {
        Value::from_iter(
            names
                .iter()
                .map(|name| (format!("c{name}"), json!({"value": 1}))),
        )
    };
    let pairs = (0..13).flat_map(|one| (0..one).map(move |other| [one, other]));
    for (device, pair) in overlapping["spec"]["devices"].list().iter_mut().zip(pairs) {
        device["consumesCounters"] = json!([{"counterSet": "s", "counters": counters(&pair)}]);
    }
    overlapping["spec"]["sharedCounters"] =
        json!([{"name": "s", "counters": counters(&Vec::from_iter(0..13))}]);

    world
        .add(overlapping)
        .ask("a", "count: 7", "")
        .ask("b", "count: 6", "");
    assert_eq!(world.decide(), ["a waits", "b on n1"]);
    world.assert_told("a", "1 timed out trying to allocate devices");
}

#[test]
fn a_pod_is_silent_until_its_generated_claim_is_there() {
    let mut world = cluster("", &[1], "");
    let templated = pod(
        "a",
        1,
        "spec: {resourceClaims: [{name: c, resourceClaimTemplateName: t}]}",
    );
    assert_eq!(world.add(templated.clone()).decide(), NOTHING);

    let named = merged(
        templated,
        "status: {resourceClaimStatuses: [{name: c, resourceClaimName: a-c}]}",
    );
    assert_eq!(world.add(named).decide(), NOTHING);

    let owned_by = |uid| {
        merged(
            claim("a-c", ""),
            &format!(
                "metadata: {{ownerReferences: [{{kind: Pod, name: a, uid: {uid}, controller: true}}]}}"
            ),
        )
    };
    assert_eq!(world.add(owned_by("earlier")).decide(), ["a waits"]);
    assert_eq!(world.add(owned_by("a")).decide(), ["a on n1"]);
}

#[test]
fn a_waiting_pod_hears_of_a_class_a_slice_and_a_freed_device() {
    let mut world = World::with([node("n1", 8, "")]);
    assert_eq!(world.ask("a", "", "").decide(), ["a waits"]);
    assert_eq!(
        world.add(object("DeviceClass", "gpu", "")).decide(),
        ["a waits"]
    );
    assert_eq!(world.add(slice("n1", 1, "")).decide(), ["a on n1"]);

    assert_eq!(
        world.ask("b", "", "").ask("c", "", "").decide(),
        ["b waits", "c waits"]
    );
    assert_eq!(world.delete("a").placed(), ["b"]);
    assert_eq!(world.fail("b").placed(), ["c"]);
}

#[test]
fn an_incomplete_pool_is_used_until_1_34() {
    for (minor, decision) in [(34, "a on n1"), (35, "a waits")] {
        let mut world = cluster("", &[1], "");
        world.engine.set_version(KubeVersion::new(minor));
        world.add(merged(
            slice("n1", 1, ""),
            "spec: {pool: {resourceSliceCount: 2}}",
        ));
        assert_eq!(world.ask("a", "", "").decide(), [decision]);
    }
}

#[test]
fn the_node_with_the_earlier_alternative_wins() {
    let mut world = cluster("", &[1, 1, 2, 1], "");
    let either = "requests: [{name: r, firstAvailable: [{name: two, deviceClassName: gpu, count: 2}, {name: one, deviceClassName: gpu}]}]";
    assert_eq!(
        world
            .add(claim_of("c", either))
            .add(user("a", "c", ""))
            .decide(),
        ["a on n3"]
    );
}

#[test]
fn a_profile_without_the_plugin_binds_no_pod_that_needs_devices() {
    let off = "profiles: [{schedulerName: windlass, plugins: {multiPoint: {disabled: [{name: DynamicResources}]}}}]";
    let mut world = cluster(off, &[2], "");
    world.ask("a", "", "").add(pod(
        "b",
        1,
        "spec: {containers: [{resources: {requests: {a.io/gpu: 1}}}]}",
    ));
    assert_eq!(world.decide(), ["a waits", "b waits"]);
}

#[test]
fn from_1_35_an_init_container_gets_the_devices_of_the_others() {
    let container = |name: &str, count| {
        format!("{{name: {name}, resources: {{requests: {{cpu: 1, a.io/gpu: {count}}}}}}}")
    };
    let spec = format!(
        "spec: {{initContainers: [{}], containers: [{}]}}",
        container("init", 3),
        container("app", 2)
    );
    let mut world = cluster("", &[3], "");
    assert_eq!(world.add(pod("a", 1, &spec)).decide(), ["a on n1"]);

    let requests = world.first_write("a", 0)["spec"]["devices"]["requests"].take();
    assert_eq!(
        [
            &requests[0]["exactly"]["count"],
            &requests[1]["exactly"]["count"]
        ],
        [2, 1]
    );
    assert_eq!(
        world.first_write("a", 1)["status"]["extendedResourceClaimStatus"]["requestMappings"]
            .items()
            .len(),
        3
    );

    let mut old = cluster("", &[3], "");
    old.engine.set_version(KubeVersion::new(34));
    assert_eq!(old.add(pod("a", 1, &spec)).decide(), ["a waits"]);
}

#[test]
fn a_pod_preempts_for_a_device_and_waits_until_the_claim_lets_go() {
    let mut world = cluster("", &[2], "");
    world
        .run(&["low"], "n1", 0, 1)
        .run(&["middle"], "n1", 1, 2)
        .add(pod("plain", 1, "spec: {nodeName: n1}"));
    assert_eq!(
        world.ask("high", "", "spec: {priority: 9}").decide(),
        ["high evicts low"]
    );

    assert_eq!(world.delete("low").decide(), ["high waits"]);
    assert_eq!(world.ask("late", "", "").free("low").placed(), ["high"]);
}

#[test]
fn nobody_is_evicted_in_vain() {
    let mut world = cluster("", &[2], "");
    world
        .run(&["low"], "n1", 0, 1)
        .run(&["sharer", "vital"], "n1", 1, 1);
    world.add(user(
        "vital",
        "sharer",
        "spec: {nodeName: n1, priority: 99}",
    ));
    assert_eq!(
        world
            .ask("high", "count: 2", "spec: {priority: 9}")
            .decide(),
        ["high waits"]
    );

    world.delete("high").delete("low");
    assert_eq!(
        world.ask("other", "", "spec: {priority: 9}").decide(),
        ["other waits"]
    );
    assert_eq!(world.free("low").decide(), ["other on n1"]);
}

#[test]
fn all_who_share_a_claim_are_evicted_together() {
    let mut world = cluster("", &[1], "");
    world.run(&["one", "two"], "n1", 0, 1);
    assert_eq!(
        world.ask("high", "", "spec: {priority: 9}").decide(),
        ["high evicts one,two"]
    );
}

#[test]
fn devices_that_are_freed_one_by_one_are_kept_for_the_preemptor() {
    let mut world = cluster("", &[2], "");
    world.run(&["one"], "n1", 0, 1).run(&["two"], "n1", 1, 1);
    assert_eq!(
        world
            .ask("high", "count: 2", "spec: {priority: 9}")
            .decide(),
        ["high evicts one,two"]
    );

    assert_eq!(
        world
            .delete("one")
            .free("one")
            .ask("small", "", "")
            .placed(),
        NOTHING
    );
    assert_eq!(world.delete("two").free("two").placed(), ["high"]);
}

#[test]
fn a_gang_gets_all_its_devices_or_none() {
    let mut world = cluster("", &[3, 3], "");
    world.add(gang("g", 3));
    for name in ["a", "b", "c"] {
        world.ask(name, "count: 2", &member("g", 0));
    }
    assert_eq!(world.placed(), NOTHING);

    assert_eq!(world.add(slice("n2", 4, "")).placed(), ["a", "b", "c"]);
    assert_eq!(world.ask("d", "count: 2", "").decide(), ["d waits"]);
}

#[test]
fn a_gang_finds_the_node_that_has_room_for_all_who_share_a_claim() {
    let mut world = cluster("", &[1, 1], "");
    world
        .add(node("n1", 2, ""))
        .add(node("n2", 64, ""))
        .add(pod("big", 61, "spec: {nodeName: n2}"));
    world.add(gang("g", 3)).add(claim("c", ""));
    for name in ["a", "b", "c"] {
        world.add(user(name, "c", &member("g", 0)));
    }
    assert_eq!(world.decide(), ["a on n2 with b on n2 with c on n2"]);
}

#[test]
fn a_gang_preempts_once_for_its_devices() {
    let mut world = cluster("", &[2, 1], "");
    world
        .run(&["x"], "n1", 0, 1)
        .run(&["w"], "n1", 1, 1)
        .run(&["z"], "n2", 0, 2)
        .add(gang("g", 2));
    world
        .ask("a", "", &member("g", 9))
        .ask("b", "", &member("g", 9));
    assert_eq!(world.decide(), ["a evicts x,w", "b waits"]);

    let meanwhile = world.delete("x").delete("w").decide();
    assert!(
        meanwhile.iter().all(|decision| decision.ends_with("waits")),
        "{meanwhile:?}"
    );
    assert_eq!(world.free("x").free("w").placed(), ["a", "b"]);
}

#[test]
fn packing_keeps_whole_nodes_free() {
    let mut world = cluster(PACKING, &[8, 8, 8, 8], "");
    for name in ["a", "b", "c", "d"] {
        world.ask(name, "", "");
    }
    world.decide();

    for name in ["x", "w", "z"] {
        assert_eq!(world.ask(name, "count: 8", "").placed(), [name]);
    }
}

#[test]
fn packing_keeps_whole_cards_free_and_leaves_pieces_that_pods_can_use() {
    let mut world = cluster(PACKING, &[2, 2], SHARED);
    let share = |amount| format!("capacity: {{requests: {{memory: {amount}}}}}");
    for (name, amount) in [("a", 60), ("b", 50), ("c", 50), ("d", 40)] {
        assert_eq!(world.ask(name, &share(amount), "").placed(), [name]);
    }

    assert_eq!(world.device_of("a"), world.device_of("d"));
    assert_eq!(world.device_of("b"), world.device_of("c"));
    assert_eq!(world.ask("whole", "count: 2", "").placed(), ["whole"]);
}

#[test]
fn a_search_that_never_goes_back_has_a_budget_too() {
    let mut world = cluster("", &[128], SHARED);
    let exactly = "exactly: {deviceClassName: gpu, capacity: {requests: {memory: 1}}}";
    let requests = Vec::from_iter((0..32).map(|index| format!("{{name: r{index}, {exactly}}}")));
    let constraints = ["{distinctAttribute: gpu.io/index}"; 32].join(", ");
    let devices = format!(
        "requests: [{}], constraints: [{constraints}]",
        requests.join(", ")
    );

    let mut greedy = pod("a", 1, "");
    for index in 0..64 {
        let name = format!("c{index}");
        world.add(claim_of(&name, &devices));
        greedy["spec"]
            .slot("resourceClaims")
            .list()
            .push(json!({"name": name, "resourceClaimName": name}));
    }
    assert_eq!(world.add(greedy).decide(), ["a waits"]);
    world.assert_told("a", "timed out trying to allocate devices");
}

/// A claim that has `d0` of `n1`, allocated an hour before the epoch, and waits for `Attached`.
fn attaching(name: &str, status: &str) -> Value {
    let result = "driver: gpu.io, pool: n1, device: d0, bindingConditions: [Attached], \
        bindingFailureConditions: [Broken]";
    let allocation = format!(
        "allocationTimestamp: '1969-12-31T23:00:00Z', devices: {{results: [{{{result}}}]}}"
    );
    merged(
        claim(name, ""),
        &format!("status: {{allocation: {{{allocation}}}, {status}}}"),
    )
}

#[test]
fn no_pod_joins_a_claim_whose_binding_has_failed_or_run_out_of_time() {
    let broken = "devices: [{driver: gpu.io, pool: n1, device: d0, \
        conditions: [{type: Broken, status: 'True', message: cable}]}]";
    let mut world = cluster("", &[1], "");
    world.add(attaching("c", broken)).add(user("a", "c", ""));
    assert_eq!(world.decide(), ["a waits"]);
    world.assert_told("a", "has failed with Broken: cable");

    assert_eq!(world.add(attaching("c", "")).decide(), ["a on n1"]);
    let edits = world.reserved["a"].1.allocations[0].preparation().edits;
    let refusal = edits[0]
        .edit
        .next(Seen::Nothing, Timestamp::UNIX_EPOCH)
        .err()
        .unwrap();
    assert!(
        refusal
            .to_string()
            .contains("not ready for binding in time")
    );
}

#[test]
fn a_negative_share_of_another_claim_gives_nobody_more() {
    let mut world = cluster("", &[1], SHARED);
    let result =
        "driver: gpu.io, pool: n1, device: d0, shareID: s, consumedCapacity: {memory: -100}";
    let status = format!("status: {{allocation: {{devices: {{results: [{{{result}}}]}}}}}}");
    world.add(merged(claim("odd", ""), &status));

    assert_eq!(
        world
            .ask("a", "capacity: {requests: {memory: 100}}", "")
            .decide(),
        ["a waits"]
    );
}

#[test]
fn a_pod_whose_status_names_a_claim_keeps_off_device_plugins() {
    let mut world = cluster("", &[0, 1], "");
    world.add(node("n1", 640, "status: {allocatable: {a.io/gpu: 8}}"));
    let spec = "spec: {containers: [{resources: {requests: {cpu: 8, a.io/gpu: 1}}}]}";
    let status = "status: {extendedResourceClaimStatus: {resourceClaimName: earlier}}";

    world
        .add(pod("a", 1, spec))
        .add(merged(pod("b", 1, spec), status));
    assert_eq!(world.decide(), ["a on n1", "b on n2"]);
}

#[test]
fn a_pool_that_is_being_published_anew_delays_the_bind_and_does_not_end_it() {
    let mut world = cluster("", &[1], "");
    assert_eq!(world.ask("a", "", "").decide(), ["a on n1"]);
    let is_ready = |world: &World| {
        world
            .engine
            .is_ready(&world.reserved["a"].1.allocations[0])
            .unwrap()
    };

    let mut written = merged(claim("a", ""), "metadata: {resourceVersion: '7'}");
    written["status"] = world.first_write("a", 0)["status"].take();
    let edits = world.reserved["a"].1.allocations[0].preparation().edits;
    let answer = written.to_string();
    let next = edits[0]
        .edit
        .next(Seen::Written(Json::Text(&answer)), Timestamp::UNIX_EPOCH);
    assert!(next.unwrap().is_none());

    let half = "spec: {pool: {generation: 2, resourceSliceCount: 2}}";
    world.add(written).add(merged(slice("n1", 1, ""), half));
    assert!(!is_ready(&world));

    world.add(merged(
        merged(slice("n1", 0, ""), half),
        "metadata: {name: rest}",
    ));
    assert!(is_ready(&world));
}

#[test]
fn a_preemptor_hears_that_a_claim_has_lost_the_consumer_that_it_cannot_evict() {
    let mut world = cluster("", &[1], "");
    world.run(&["low", "unknown"], "n1", 0, 1);
    world.add(user(
        "unknown",
        "low",
        "spec: {nodeName: elsewhere, priority: 99}",
    ));
    assert_eq!(
        world.ask("high", "", "spec: {priority: 9}").decide(),
        ["high waits"]
    );

    assert_eq!(
        world.run(&["low"], "n1", 0, 1).decide(),
        ["high evicts low"]
    );
}

#[test]
fn a_broken_pool_of_another_driver_hides_no_mistake_in_a_selector() {
    let mut world = cluster("", &[1], "");
    let broken = "metadata: {name: nic}, spec: {driver: nic.io, pool: {resourceSliceCount: 2}}";
    world.add(merged(slice("n1", 1, ""), broken));

    world
        .ask("a", "selectors: [{cel: {expression: 'false'}}]", "")
        .decide();
    world.assert_told("a", "no device meets the selector");
}
