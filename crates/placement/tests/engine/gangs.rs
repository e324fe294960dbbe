use std::collections::BTreeSet;

use fastrand::Rng;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::world::{NOTHING, World, merged, node, pod};

pub fn group(name: &str, min_member: usize, changes: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "shop"});
    merged(
        json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": metadata, "spec": {"minMember": min_member}}),
        changes,
    )
}

/// The first letter of its name is its gang.
pub fn member(name: &str, cpu: u32, changes: &str) -> Value {
    merged(
        pod(name, cpu, changes),
        &format!("metadata: {{labels: {{scheduling.x-k8s.io/pod-group: {}}}}}", &name[..1]),
    )
}

pub fn gang(name: &str, size: usize, cpu: u32, changes: &str) -> Vec<Value> {
    (0..size)
        .map(|index| member(&format!("{name}{index}"), cpu, ""))
        .chain([group(name, size, changes)])
        .collect()
}

pub fn nodes(count: usize, cpu: u32) -> Vec<Value> {
    (0..count)
        .map(|index| {
            node(&format!("n{index}"), cpu, &format!("metadata: {{labels: {{rack: r{}}}}}", index / 2))
        })
        .collect()
}

#[test]
fn of_two_interleaved_gangs_one_runs_whole() {
    let pods = ["a0", "b0", "a1", "b1", "a2", "b2"].map(|name| member(name, 1, ""));
    let mut world =
        World::with([nodes(4, 1), vec![group("a", 3, ""), group("b", 3, "")], pods.to_vec()].concat());
    assert_eq!(world.placed(), ["a0", "a1", "a2"]);
    assert_eq!(world.delete("a0").delete("a1").delete("a2").placed(), ["b0", "b1", "b2"]);
}

#[test]
fn a_gang_that_does_not_fit_holds_nothing_and_says_what_is_missing() {
    let mut world = World::with([nodes(3, 6), gang("a", 11, 2, ""), vec![pod("plain", 6, "")]].concat());
    assert_eq!(world.placed(), ["plain"]);
    assert!(
        world.reports["a0"].message.starts_with("PodGroup \"a\": 9 of 11 fit; short of 4 cpu."),
        "{:?}",
        world.reports["a0"]
    );
    assert_eq!(
        world.after(3600).add(pod("later", 6, "")).placed(),
        ["later"],
        "it can never fit, so no room is kept for it"
    );
}

#[test]
fn a_gang_waits_for_its_pod_group_and_for_its_last_member() {
    let mut world = World::with([node("n", 9, ""), member("a0", 1, "")]);
    assert_eq!(world.placed(), NOTHING);
    assert_eq!(world.add(group("a", 2, "")).placed(), NOTHING);
    assert_eq!(world.add(member("a1", 1, "")).placed(), ["a0", "a1"]);
    assert_eq!(world.add(member("a2", 1, "")).placed(), NOTHING, "the first two may yet fail to start");
    let bound = |name| member(name, 1, "spec: {nodeName: 'n'}");
    assert_eq!(world.add(bound("a0")).add(bound("a1")).placed(), ["a2"]);
}

#[test]
fn a_holder_that_is_no_longer_a_gang_is_reserved_once() {
    let running = [
        pod("x", 2, "spec: {nodeName: n0}"),
        member("a0", 1, "spec: {nodeName: n0}"),
        member("a1", 1, ""),
        group("a", 2, ""),
    ];
    let mut world = World::with([nodes(1, 3), running.to_vec()].concat());
    assert_eq!(world.placed(), NOTHING);
    assert_eq!(world.add(group("a", 1, "")).delete("x").placed(), ["a1"]);
    assert_eq!(world.delete("a1").add(pod("b", 2, "")).placed(), ["b"]);
}

#[test]
fn min_resources_is_met_on_any_node_and_beyond_the_cluster_earns_no_hold() {
    let pinned = member("a0", 1, "spec: {nodeSelector: {kubernetes.io/hostname: n0}}");
    let mut world = World::with(
        [
            nodes(2, 2),
            vec![
                pod("x", 2, "spec: {nodeName: n1}"),
                pinned,
                group("a", 1, "spec: {minResources: {cpu: 4}}"),
            ],
        ]
        .concat(),
    );
    assert_eq!(world.placed(), NOTHING);
    assert_eq!(world.delete("x").placed(), ["a0"]);
    let mut world = World::with([nodes(1, 2), gang("a", 1, 2, "spec: {minResources: {cpu: 9}}")].concat());
    world.decide();
    world.after(300).decide();
    assert_eq!(world.add(pod("small", 1, "")).placed(), ["small"]);
}

#[test]
fn a_small_member_leaves_the_only_large_node_to_the_large_one() {
    let mut world = World::with([
        node("big", 8, ""),
        node("small", 1, ""),
        group("a", 2, ""),
        member("a0", 1, ""),
        member("a1", 8, ""),
    ]);
    assert_eq!(world.decide(), ["a0 on small with a1 on big"]);
}

#[test]
fn free_room_and_victims_are_combined_or_nobody_is_evicted() {
    let important = |name| member(name, 1, "spec: {priority: 9}");
    let mut world = World::with(
        [
            nodes(2, 1),
            vec![pod("low", 1, "spec: {nodeName: n0}"), group("a", 3, "")],
            ["a0", "a1", "a2"].map(important).to_vec(),
        ]
        .concat(),
    );
    assert!(world.decide().iter().all(|own| own.ends_with("waits")));
    assert!(world.delete("a2").add(group("a", 2, "")).decide().iter().any(|own| own.ends_with("evicts low")));
    assert_eq!(world.add(pod("small", 1, "")).placed(), NOTHING);
    assert_eq!(world.delete("low").placed(), ["a0", "a1"]);
}

#[test]
fn a_running_gang_is_spared_if_another_victim_will_do() {
    let running = [
        member("a0", 1, "spec: {nodeName: n0}"),
        member("a1", 1, "spec: {nodeName: n1}"),
        pod("lone", 1, "spec: {nodeName: n2, priority: 5}"),
    ];
    let mut world = World::with(
        [nodes(3, 1), running.to_vec(), vec![group("a", 2, ""), pod("top", 1, "spec: {priority: 9}")]]
            .concat(),
    );
    assert_eq!(world.decide(), ["top evicts lone"]);
}

#[test]
fn a_lone_driver_waits_for_min_resources() {
    let mut world = World::with([nodes(1, 4), gang("a", 1, 1, "spec: {minResources: {cpu: '6'}}")].concat());
    assert_eq!(world.placed(), NOTHING);
    assert!(world.reports["a0"].message.contains("minResources is short of 2 cpu"));
    assert_eq!(world.add(node("more", 2, "")).placed(), ["a0"]);
}

#[test]
fn the_rest_of_a_half_bound_gang_goes_first() {
    let mut world = World::with(
        [
            nodes(2, 1),
            vec![
                pod("older", 1, ""),
                member("a1", 1, ""),
                member("a0", 1, "spec: {nodeName: n0}"),
                group("a", 2, ""),
            ],
        ]
        .concat(),
    );
    assert_eq!(world.placed(), ["a1"]);
    assert_eq!(world.fail("a1").placed(), NOTHING);
    assert_eq!(world.after(1).placed(), ["a1"]);
}

#[test]
fn after_hold_after_small_pods_cannot_starve_a_gang() {
    let running =
        (0..4).map(|index| pod(&format!("x{index}"), 1, &format!("spec: {{nodeName: n{}}}", index / 2)));
    let mut world = World::with([nodes(2, 2), running.collect(), gang("a", 1, 2, "")].concat());
    assert_eq!(world.placed(), NOTHING);
    assert_eq!(world.delete("x0").add(pod("early", 1, "")).placed(), ["early"]);
    assert_eq!(world.after(300).placed(), NOTHING);
    assert_eq!(world.add(pod("late", 1, "")).delete("x3").placed(), NOTHING);
    assert_eq!(world.reports["a0"].nominated, None);
    assert_eq!(world.delete("x2").placed(), ["a0"]);
    assert_eq!(world.delete("x1").placed(), ["late"]);
}

#[test]
fn a_gang_lands_within_one_rack_if_it_must_or_can() {
    for (annotation, size, racks) in
        [("required", 2, 1), ("required", 3, 0), ("preferred", 2, 1), ("preferred", 3, 2)]
    {
        let annotated = gang(
            "a",
            size,
            1,
            &format!("metadata: {{annotations: {{windlass.dev/{annotation}-topology: rack}}}}"),
        );
        let mut world = World::with(
            [
                nodes(6, 1),
                vec![pod("x", 1, "spec: {nodeName: n0}"), pod("y", 1, "spec: {nodeName: n5}")],
                annotated,
            ]
            .concat(),
        );
        world.decide();
        let used: BTreeSet<_> =
            world.reserved.values().map(|(_, own)| own.node[1..].parse::<u32>().unwrap() / 2).collect();
        assert_eq!(used.len(), racks, "{annotation} with {size}");
    }
}

#[test]
fn whatever_happens_gangs_start_whole_no_node_is_overfilled_and_all_run_in_the_end() {
    (0..200).into_par_iter().for_each(|seed| {
        let (mut random, mut world) = (Rng::with_seed(seed), World::with(nodes(4, 2)));
        let (mut sizes, mut running, mut started) = (Vec::new(), Vec::<String>::new(), 0);
        for step in 0..120 {
            if step < 20 && random.bool() {
                let (name, size) = (char::from(b'a' + sizes.len() as u8).to_string(), random.usize(1..=8));
                let priority = format!("spec: {{priority: {}, preemptionPolicy: Never}}", random.u8(..3));
                if sizes.len() < 12 {
                    gang(&name, size, 1, "").into_iter().for_each(|own| {
                        _ = world.add(if own["kind"] == "Pod" { merged(own, &priority) } else { own })
                    });
                    sizes.push(size);
                }
            } else if !running.is_empty() {
                world.delete(&running.swap_remove(random.usize(..running.len())));
            }
            let placed = world.after(random.u64(..200)).placed();
            for name in &placed {
                assert_eq!(
                    placed.iter().filter(|other| other[..1] == name[..1]).count(),
                    sizes[usize::from(name.as_bytes()[0] - b'a')],
                    "seed {seed}"
                );
            }
            started += placed.len();
            running.extend(placed);
            let load =
                |node: &str| running.iter().filter(|own| *world.reserved[*own].1.node == *node).count();
            assert!(["n0", "n1", "n2", "n3"].iter().all(|node| load(node) <= 2), "seed {seed}");
        }
        assert_eq!(started, sizes.iter().sum::<usize>(), "seed {seed}");
    });
}
