//! Queues. Several of these are the reports of users of Kueue, Volcano and KAI.

use serde_json::{Value, json};
use windlass_placement::Kind;

use crate::world::{NOTHING, World, merged, node, pod};

fn queue(name: &str, quota: &str, changes: &str) -> Value {
    let queue = json!({
        "apiVersion": "windlass.dev/v1alpha1",
        "kind": "Queue",
        "metadata": {"name": name},
        "spec": {"match": {"namespaces": [name]}, "minRuntime": "0s"},
    });
    let with_quota = merged(
        queue,
        &format!("spec: {{quotas: [{{resource: a.io/gpu, {quota}}}]}}"),
    );
    merged(with_quota, changes)
}

fn gpu_node(name: &str, gpus: u32, labels: &str) -> Value {
    node(
        name,
        64,
        &format!(
            "metadata: {{labels: {{{labels}}}}}, status: {{allocatable: {{a.io/gpu: {gpus}}}}}"
        ),
    )
}

/// The first letter of its name is its namespace.
fn wanting(name: &str, gpus: u32, changes: &str) -> Value {
    let mut pod = pod(name, 1, changes);
    pod["metadata"]["namespace"] = name[..1].into();
    pod["spec"]["containers"][0]["resources"]["requests"]["a.io/gpu"] = gpus.into();
    pod
}

fn running(name: &str, gpus: u32, node: &str, changes: &str) -> Value {
    let bound =
        format!("spec: {{nodeName: {node}}}, status: {{startTime: '1970-01-01T00:00:00Z'}}");
    merged(wanting(name, gpus, changes), &bound)
}

fn gang(namespace: &str, size: usize) -> Value {
    let metadata = json!({"name": "g", "namespace": namespace});
    json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": metadata, "spec": {"minMember": size}})
}

const MEMBER: &str = "metadata: {labels: {scheduling.x-k8s.io/pod-group: g}}";

impl World {
    fn end(&mut self, pod: &str) -> &mut Self {
        let key = format!("{}/{pod}", &pod[..1]).into();
        self.engine.apply(Kind::Pod, &key, None).unwrap();
        self
    }

    /// Adds the pods `{prefix}0`, `{prefix}1` and so on, each of which wants one GPU.
    fn backlog(&mut self, prefix: &str, count: usize, changes: &str) -> &mut Self {
        for index in 0..count {
            self.add(wanting(&format!("{prefix}{index}"), 1, changes));
        }
        self
    }

    /// The namespaces of the pods that get room, in the order of the decisions.
    fn winners(&mut self) -> String {
        self.placed().iter().map(|pod| &pod[..1]).collect()
    }

    fn evicted(&mut self) -> Vec<String> {
        let decisions = self.decide();
        let lists = decisions
            .iter()
            .filter_map(|decision| decision.split_once(" evicts "));
        let mut victims =
            Vec::from_iter(lists.flat_map(|(_, names)| names.split(',').map(str::to_owned)));
        victims.sort();
        victims
    }
}

#[test]
fn guarantees_are_filled_first_and_the_rest_goes_by_weight() {
    let mut world = World::with([
        gpu_node("n1", 12, ""),
        queue("a", "guaranteed: 0", "spec: {weight: 3}"),
        queue("b", "guaranteed: 4", ""),
    ]);
    let winners = world.backlog("a", 12, "").backlog("b", 12, "").winners();

    assert!(winners.starts_with("bbbb"), "{winners}");
    assert_eq!(winners.matches('a').count(), 6, "{winners}");
}

#[test]
fn freed_room_goes_to_the_queue_that_is_furthest_below_its_guarantee() {
    let never = "spec: {reclaim: Never}";
    let mut world = World::with([
        gpu_node("n1", 3, ""),
        queue("a", "guaranteed: 1", never),
        queue("b", "guaranteed: 2", never),
    ]);
    assert_eq!(
        world.backlog("a", 9, "spec: {priority: 9}").winners(),
        "aaa"
    );
    assert_eq!(world.backlog("b", 9, "").winners(), "");

    let turns = ["a0", "a1", "a2"].map(|pod| world.end(pod).winners());
    assert_eq!(turns, ["b", "b", "a"]);
}

#[test]
fn a_limit_counts_other_schedulers_pods_and_tells_autoscalers_to_keep_still() {
    let foreign = running(
        "a-foreign",
        1,
        "n1",
        "spec: {schedulerName: default-scheduler}",
    );
    let mut world = World::with([gpu_node("n1", 8, ""), queue("a", "limit: 2", ""), foreign]);

    assert_eq!(world.backlog("a", 3, "").placed(), ["a0"]);
    assert_eq!(world.reports["a2"].reason, "QueueLimit");
    assert!(world.reports["a2"].message.contains("limit of 2 a.io/gpu"));
    assert_eq!(world.end("a-foreign").placed(), ["a1"]);
}

#[test]
fn at_its_limit_an_urgent_pod_takes_the_place_of_a_teammate() {
    let mut world = World::with([
        gpu_node("n1", 8, ""),
        queue("a", "limit: 1", ""),
        running("a-old", 1, "n1", ""),
    ]);
    assert_eq!(
        world
            .add(wanting("a-urgent", 1, "spec: {priority: 9}"))
            .evicted(),
        ["a-old"]
    );
    assert_eq!(
        world.backlog("a", 1, "").end("a-old").placed(),
        ["a-urgent"]
    );
}

#[test]
fn a_percentage_follows_the_clusters_size() {
    let mut world = World::with([gpu_node("n1", 4, ""), queue("a", "limit: 50%", "")]);
    assert_eq!(world.backlog("a", 9, "").winners(), "aa");
    assert_eq!(world.add(gpu_node("n2", 4, "")).winners(), "aa");
}

#[test]
fn a_quota_by_node_label_leaves_the_other_nodes_open() {
    let mut world = World::with([
        gpu_node("n1", 4, "gpu: h100"),
        gpu_node("n2", 1, "gpu: t4"),
        queue("a", "nodeSelector: {gpu: h100}, limit: 2", ""),
    ]);
    assert_eq!(world.backlog("a", 4, "").winners(), "aaa");
    assert_eq!(world.reports["a3"].reason, "Unschedulable");

    world
        .add(wanting("a-picky", 1, "spec: {nodeSelector: {gpu: h100}}"))
        .decide();
    assert_eq!(world.reports["a-picky"].reason, "QueueLimit");
}

#[test]
fn guarantees_beyond_the_cluster_are_scaled_down() {
    let mut world = World::with([
        gpu_node("n1", 8, ""),
        queue("a", "guaranteed: 12", ""),
        queue("b", "guaranteed: 4", ""),
    ]);
    let reports = world.engine.queue_reports();

    assert_eq!(reports[0].status.guaranteed, "6 a.io/gpu");
    assert!(
        reports[1]
            .scaling
            .as_ref()
            .unwrap()
            .contains("add up to 16, and the nodes have 8")
    );
}

#[test]
fn a_reclaim_takes_the_least_that_will_do_and_keeps_the_place() {
    let mut world = World::with([
        gpu_node("n1", 4, ""),
        gpu_node("n2", 2, ""),
        queue("b", "guaranteed: 2", ""),
        running("a-large", 4, "n1", ""),
        running("a-small", 1, "n2", ""),
        running("b-old", 1, "n2", ""),
    ]);
    assert_eq!(world.backlog("b", 2, "").evicted(), ["a-small"]);

    world.add(wanting("a-again", 1, "spec: {priority: 0}"));
    assert_eq!(world.end("a-small").placed(), ["b0"]);
    assert_eq!(world.after(60).evicted(), NOTHING);
}

#[test]
fn nobody_is_evicted_for_a_pod_that_the_quota_covers_and_no_node_can_take() {
    let mut world = World::with([
        gpu_node("n1", 2, ""),
        gpu_node("n2", 2, ""),
        queue("b", "guaranteed: 4", ""),
    ]);
    world
        .add(running("a0", 2, "n1", ""))
        .add(running("a1", 2, "n2", ""));
    assert_eq!(world.add(wanting("b0", 4, "")).decide(), ["b0 waits"]);
}

#[test]
fn a_queue_that_is_one_above_its_guarantee_loses_one_pod_or_none() {
    let cluster = |changes: &str| {
        let mut world = World::with([
            gpu_node("n1", 8, ""),
            queue("a", "guaranteed: 3", ""),
            queue("b", "guaranteed: 5", ""),
            gang("a", 4),
        ]);
        for name in ["a0", "a1", "a2", "a3"] {
            world.add(running(name, 1, "n1", changes));
        }
        world
            .add(running("b0", 1, "n1", ""))
            .add(wanting("b1", 4, ""));
        world
    };

    assert_eq!(cluster("").evicted().len(), 1);
    assert_eq!(cluster(MEMBER).evicted(), NOTHING);
}

#[test]
fn a_guarantee_of_cpu_does_not_shield_borrowed_gpus() {
    let cpu_too = "spec: {quotas: [{resource: cpu, guaranteed: 32}]}";
    let mut world = World::with([
        gpu_node("n1", 1, ""),
        queue("a", "limit: 9", cpu_too),
        queue("b", "guaranteed: 1", ""),
    ]);
    assert_eq!(
        world
            .add(running("a0", 1, "n1", ""))
            .backlog("b", 1, "")
            .evicted(),
        ["a0"]
    );

    assert_eq!(world.end("a0").add(wanting("a1", 1, "")).placed(), ["b0"]);
    assert_eq!(world.after(60).evicted(), NOTHING);
}

#[test]
fn a_young_pod_is_reclaimed_once_it_has_had_its_time() {
    let patient = queue("a", "guaranteed: 0", "spec: {minRuntime: 10m}");
    let mut world = World::with([
        gpu_node("n1", 1, ""),
        patient,
        queue("b", "guaranteed: 1", ""),
        running("a0", 1, "n1", ""),
    ]);

    assert_eq!(world.backlog("b", 1, "").evicted(), NOTHING);
    assert_eq!(world.after(590).evicted(), NOTHING);
    assert_eq!(world.after(10).evicted(), ["a0"]);
}

#[test]
fn priority_takes_what_another_queue_borrows_and_no_more() {
    let mut world = World::with([gpu_node("n1", 2, ""), queue("a", "guaranteed: 1", "")]);
    world
        .add(running("a0", 1, "n1", ""))
        .add(running("a1", 1, "n1", ""));
    assert_eq!(
        world.backlog("x", 2, "spec: {priority: 9}").evicted().len(),
        1
    );
}

#[test]
fn a_reclaim_spares_a_pod_with_a_disruption_budget_if_it_can() {
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "b", "namespace": "a"},
        "spec": {"selector": {"matchLabels": {"vital": "yes"}}},
    });
    let mut world = World::with([
        gpu_node("n1", 1, ""),
        gpu_node("n2", 2, ""),
        queue("b", "guaranteed: 1", ""),
        budget,
    ]);
    world
        .add(running("a0", 1, "n1", "metadata: {labels: {vital: 'yes'}}"))
        .add(running("a1", 2, "n2", ""));

    assert_eq!(world.backlog("b", 1, "").evicted(), ["a1"]);
}

#[test]
fn a_gang_loses_its_spare_pods_first_and_then_all() {
    let reclaiming = |gpus| {
        let mut world = World::with([
            gpu_node("n1", 2, ""),
            gpu_node("n2", 1, ""),
            queue("b", "guaranteed: 3", ""),
            gang("a", 2),
        ]);
        for (name, node) in [("a0", "n1"), ("a1", "n1"), ("a2", "n2")] {
            world.add(running(name, 1, node, MEMBER));
        }
        world.add(wanting("b0", gpus, "")).evicted()
    };

    assert_eq!(reclaiming(1).len(), 1);
    assert_eq!(reclaiming(2), ["a0", "a1", "a2"]);
}

#[test]
fn a_gang_reclaims_for_all_its_members_or_for_none() {
    let reclaiming = |guaranteed: &str| {
        let mut world = World::with([
            gpu_node("n1", 1, ""),
            gpu_node("n2", 1, ""),
            queue("b", guaranteed, ""),
            gang("b", 2),
        ]);
        world
            .add(running("a0", 1, "n1", ""))
            .add(running("a1", 1, "n2", ""));
        world.backlog("b", 2, MEMBER).evicted()
    };

    assert_eq!(reclaiming("guaranteed: 2"), ["a0", "a1"]);
    assert_eq!(reclaiming("guaranteed: 1"), NOTHING);
}

#[test]
fn small_pods_of_its_own_queue_do_not_keep_a_gang_at_the_limit_for_ever() {
    let mut world = World::with([
        gpu_node("n1", 8, ""),
        queue("a", "limit: 2", ""),
        gang("a", 2),
    ]);
    world
        .add(running("a-one", 1, "n1", ""))
        .add(running("a-two", 1, "n1", ""));
    assert_eq!(world.backlog("a-member", 2, MEMBER).placed(), NOTHING);
    assert_eq!(world.reports["a-member0"].reason, "QueueLimit");

    assert_eq!(world.after(301).backlog("a", 9, "").placed(), NOTHING);
    assert_eq!(world.end("a-one").placed(), NOTHING);
    assert_eq!(world.end("a-two").placed(), ["a-member0", "a-member1"]);
}

#[test]
fn a_guaranteed_pod_takes_the_room_of_another_teams_gang_only_if_it_has_no_other() {
    let never = "spec: {reclaim: Never}";
    let mut world = World::with([
        gpu_node("n1", 2, ""),
        gpu_node("n2", 2, ""),
        gpu_node("n3", 1, ""),
        queue("a", "guaranteed: 4", never),
        queue("b", "guaranteed: 1", never),
        running("c-small", 1, "n2", ""),
        running("c-without-gpu", 0, "n3", ""),
        gang("a", 2),
        wanting("a0", 2, MEMBER),
        wanting("a1", 2, MEMBER),
    ]);
    assert_eq!(world.placed(), NOTHING);
    assert_eq!(world.after(600).placed(), NOTHING);

    assert_eq!(world.backlog("b", 1, "").decide()[0], "b0 on n3");
    assert_eq!(world.end("b0").backlog("c", 2, "").placed(), ["c0"]);
    assert_eq!(world.add(wanting("b1", 1, "")).placed(), ["b1"]);
}

#[test]
fn a_shortage_does_not_count_the_room_that_changes_hands_twice() {
    let mut world = World::with([
        gpu_node("n1", 8, ""),
        queue("b", "guaranteed: 8", ""),
        gang("a", 2),
        running("a0", 4, "n1", MEMBER),
        running("a1", 4, "n1", MEMBER),
        wanting("b0", 8, ""),
    ]);
    assert_eq!(world.evicted(), ["a0", "a1"]);

    let stopping = "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}";
    for (old, new) in [("a0", "a2"), ("a1", "a3")] {
        world.add(merged(running(old, 4, "n1", MEMBER), stopping));
        world.add(wanting(new, 4, MEMBER));
    }
    world.add(wanting("c0", 2, "")).decide();

    let message = |pod: &str| world.reports[pod].message.to_string();
    assert!(message("c0").ends_with("short of 2 a.io/gpu"));
    assert!(message("a2").contains("0 of 2 fit while earlier members are still stopping"));
}

#[test]
fn fair_share_evens_out_what_is_borrowed_and_then_rests() {
    let evening = "spec: {reclaim: FairShare}";
    let mut world = World::with([
        gpu_node("n1", 5, ""),
        queue("a", "guaranteed: 0", evening),
        queue("b", "guaranteed: 0", evening),
    ]);
    assert_eq!(world.backlog("a", 9, "").winners(), "aaaaa");

    let victims = world.backlog("b", 9, "").evicted();
    assert_eq!(victims.len(), 2);
    for victim in &victims {
        world.end(victim);
    }
    assert_eq!(world.winners(), "bb");
    assert_eq!(world.after(60).evicted(), NOTHING);
}

#[test]
fn creating_or_deleting_a_queue_evicts_nothing_and_a_bad_one_stops_nothing() {
    let mut world = World::with([gpu_node("n1", 4, ""), running("a0", 3, "n1", "")]);
    assert_eq!(
        world.add(queue("a", "limit: 1", "")).after(60).decide(),
        NOTHING
    );
    assert_eq!(world.add(wanting("a1", 1, "")).decide(), ["a1 waits"]);

    assert_eq!(
        world.add(queue("a", "limit: lots", "")).decide(),
        ["a1 on n1"]
    );
    let problem = world.engine.queue_reports().remove(0).problem.unwrap();
    assert!(
        problem.starts_with("spec.quotas[0].limit: use a quantity"),
        "{problem}"
    );

    world.engine.apply(Kind::Queue, &"a".into(), None).unwrap();
    assert_eq!(world.after(60).decide(), NOTHING);
}

#[test]
fn a_namespace_follows_its_labels_and_the_first_queue_by_name_wins() {
    let by_label =
        "spec: {match: {namespaces: null, namespaceSelector: {matchLabels: {frozen: 'yes'}}}}";
    let namespace = |labels: Value| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "b", "labels": labels}});
    let mut world = World::with([
        gpu_node("n1", 4, ""),
        queue("a", "limit: 0", by_label),
        queue("b", "limit: 4", ""),
    ]);

    assert_eq!(
        world
            .add(namespace(json!({"frozen": "yes"})))
            .backlog("b", 1, "")
            .placed(),
        NOTHING
    );
    assert_eq!(world.add(namespace(json!({}))).placed(), ["b0"]);
}

#[test]
fn a_gang_does_not_reclaim_more_than_its_guarantee_by_way_of_one_large_victim() {
    let mut world = World::with([
        gpu_node("n1", 4, ""),
        queue("b", "guaranteed: 1", ""),
        gang("b", 4),
    ]);
    assert_eq!(
        world
            .add(running("a0", 4, "n1", ""))
            .backlog("b", 4, MEMBER)
            .evicted(),
        NOTHING
    );
}

#[test]
fn borrowing_cpu_forfeits_no_guaranteed_gpu() {
    let both =
        "spec: {quotas: [{resource: cpu, guaranteed: 1}, {resource: a.io/gpu, guaranteed: 1}]}";
    let mut world = World::with([gpu_node("n1", 1, ""), queue("a", "limit: 9", both)]);
    world
        .add(running("a-gpu", 1, "n1", ""))
        .add(running("a-cpu", 0, "n1", ""));

    assert_eq!(
        world.backlog("x", 1, "spec: {priority: 9}").evicted(),
        NOTHING
    );
}

#[test]
fn a_shared_claim_counts_once_and_keeps_all_its_pods_safe() {
    let dra = |kind: &str, changes: &str| {
        merged(
            json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "gpu"}}),
            changes,
        )
    };
    let sharing = "spec: {resourceClaims: [{name: c, resourceClaimName: gpu}]}";
    let mut world = World::with([
        node("n1", 2, ""),
        dra("DeviceClass", ""),
        dra(
            "ResourceSlice",
            "spec: {nodeName: n1, pool: {name: p, resourceSliceCount: 1}, devices: [{name: d}]}",
        ),
        queue(
            "a",
            "limit: 9",
            "spec: {quotas: [{deviceClass: gpu, guaranteed: 1}]}",
        ),
        running("a0", 0, "n1", sharing),
        running("a1", 0, "n1", sharing),
    ]);
    assert_eq!(world.engine.queue_reports()[0].status.used, "0");

    let requests = "spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}}";
    world.add(dra(
        "ResourceClaim",
        &format!("metadata: {{namespace: a}}, {requests}"),
    ));
    assert_eq!(world.engine.queue_reports()[0].status.used, "1");
    assert_eq!(
        world.add(wanting("x0", 0, "spec: {priority: 9}")).evicted(),
        NOTHING
    );
}

#[test]
fn no_room_is_held_for_a_gang_that_is_larger_than_its_limit() {
    let low = running(
        "a-low",
        2,
        "n1",
        "spec: {priority: -1, preemptionPolicy: Never}",
    );
    let mut world = World::with([
        gpu_node("n1", 8, ""),
        queue("a", "limit: 2", ""),
        gang("a", 3),
        low,
    ]);
    world.backlog("a-member", 3, MEMBER).decide();
    world.after(301).decide();

    assert_eq!(world.backlog("x", 6, "").placed().len(), 6);
}

fn guarantees(world: &mut World) -> Vec<String> {
    let reports = world.engine.queue_reports().into_iter();
    reports
        .map(|report| report.status.quotas[0].guaranteed.clone())
        .collect()
}

#[test]
fn a_guarantee_that_its_limit_cuts_scales_no_other_down() {
    let mut world = World::with([
        gpu_node("x", 32, ""),
        queue("a", "guaranteed: 24", ""),
        queue("b", "guaranteed: 50%, limit: 4", ""),
    ]);
    assert_eq!(guarantees(&mut world), ["24", "4"]);
}

#[test]
fn a_guarantee_on_some_nodes_adds_to_other_teams_guarantees_on_all() {
    let h100 = "resource: a.io/gpu, nodeSelector: {gpu: h100}";
    let mut world = World::with([
        gpu_node("n1", 8, "gpu: h100"),
        gpu_node("n2", 8, "gpu: t4"),
        queue("a", "nodeSelector: {gpu: h100}, guaranteed: 8", ""),
        queue("b", "guaranteed: 24", ""),
    ]);
    assert_eq!(guarantees(&mut world), ["4", "12"]);
    for report in world.engine.queue_reports() {
        let scaling = report.scaling.unwrap();
        assert!(scaling.ends_with("add up to 32, and the nodes have 16"));
    }

    // A team's own H100s are among the GPUs that it is guaranteed.
    let both = format!("[{{{h100}, guaranteed: 8}}, {{resource: a.io/gpu, guaranteed: 8}}]");
    world.add(queue("a", "", &format!("spec: {{quotas: {both}}}")));
    world.add(queue("b", "guaranteed: 8", ""));
    let reports = world.engine.queue_reports();
    assert!(reports.iter().all(|report| report.scaling.is_none()));

    // They stay whole while they fit into what is left of those.
    let both = both.replace("gpu, guaranteed: 8", "gpu, guaranteed: 24");
    world.add(queue("a", "", &format!("spec: {{quotas: {both}}}")));
    assert_eq!(guarantees(&mut world), ["8", "4"]);
}

#[test]
fn a_queue_whose_namespaces_are_all_taken_says_so_and_scales_no_other_down() {
    let namespace =
        |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let mut world = World::with([
        gpu_node("x", 8, ""),
        queue("a", "guaranteed: 8", ""),
        queue("b", "guaranteed: 8", "spec: {match: {namespaces: [a, b]}}"),
    ]);
    assert_eq!(guarantees(&mut world), ["4", "4"]);

    assert_eq!(guarantees(world.add(namespace("a"))), ["8", "0"]);
    let problem = world.engine.queue_reports().remove(1).problem.unwrap();
    assert!(problem.contains("such as \"a\""), "{problem}");

    assert_eq!(guarantees(world.add(namespace("b"))), ["4", "4"]);
}

#[test]
fn a_queue_that_would_capture_every_namespace_or_count_nothing_by_a_slip_is_not_in_effect() {
    for (changes, field) in [
        ("spec: {match: {namespaces: []}}", "spec.match.namespaces"),
        (
            "spec: {quotas: [{resource: requests.a.io/gpu, limit: 1}]}",
            "spec.quotas[0].resource",
        ),
        (
            "spec: {quotas: [{resource: cpu, limit: 1, nodeSelector: {a b: c}}]}",
            "spec.quotas[0].nodeSelector",
        ),
    ] {
        let mut world = World::with([queue("a", "limit: 0", changes)]);
        let problem = world.engine.queue_reports().remove(0).problem.unwrap();
        assert!(problem.starts_with(field), "{problem}");
    }
}

#[test]
fn a_waiting_pod_is_told_which_quota_is_in_its_way() {
    let with_cpu =
        "spec: {quotas: [{resource: a.io/gpu, guaranteed: 4}, {resource: cpu, guaranteed: 1}]}";
    for (quota, changes, says) in [
        ("guaranteed: 1, limit: 1", "", "a higher limit of a.io/gpu"),
        (
            "nodeSelector: {m: h}, limit: 2",
            "",
            "use of a.io/gpu on m=h to fall",
        ),
        ("guaranteed: 4", with_cpu, "left of the guarantee of cpu"),
        ("limit: 9", "", "which it would borrow"),
    ] {
        let world = World::with([
            gpu_node("x", 4, "m: h"),
            queue("a", quota, changes),
            running("a0", 1, "x", ""),
            running("b0", 3, "x", ""),
            wanting("a1", 2, ""),
        ]);
        let place = world
            .engine
            .forecast(1)
            .outlook("a/a1")
            .unwrap()
            .queue
            .unwrap();
        assert!(
            place.waits_for.contains(says),
            "{quota}: {}",
            place.waits_for
        );
    }
}
