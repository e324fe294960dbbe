use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use rayon::prelude::*;
use serde_json::{Value, json};
use windlass_api::v1alpha1::spec_hash;
use windlass_placement::Outcome;

use crate::{
    approvals::approval,
    plugins::with,
    world::{NOTHING, World, merged, node, pod},
};

pub fn group(name: &str, min_member: usize, changes: &str) -> Value {
    let group = json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": "shop"},
        "spec": {"minMember": min_member},
    });
    merged(group, changes)
}

/// The first letter of its name is its gang.
pub fn member(name: &str, cpu: u32, changes: &str) -> Value {
    merged(
        pod(name, cpu, changes),
        &format!(
            "metadata: {{labels: {{scheduling.x-k8s.io/pod-group: {}}}}}",
            &name[..1]
        ),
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
            node(
                &format!("n{index}"),
                cpu,
                &format!("metadata: {{labels: {{rack: r{}}}}}", index / 2),
            )
        })
        .collect()
}

#[test]
fn of_two_interleaved_gangs_one_runs_whole() {
    let pods = ["a0", "b0", "a1", "b1", "a2", "b2"].map(|name| member(name, 1, ""));
    let mut world = World::with(
        [
            nodes(4, 1),
            vec![group("a", 3, ""), group("b", 3, "")],
            pods.to_vec(),
        ]
        .concat(),
    );
    assert_eq!(world.placed(), ["a0", "a1", "a2"]);
    assert_eq!(
        world.delete("a0").delete("a1").delete("a2").placed(),
        ["b0", "b1", "b2"]
    );
}

#[test]
fn a_gang_that_does_not_fit_holds_nothing_and_says_what_is_missing() {
    let mut world =
        World::with([nodes(3, 6), gang("a", 11, 2, ""), vec![pod("plain", 6, "")]].concat());
    assert_eq!(world.placed(), ["plain"]);
    assert!(
        world.reports["a0"]
            .message
            .starts_with("PodGroup \"a\": 9 of 11 fit; short of 4 cpu."),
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
    assert_eq!(
        world.add(member("a2", 1, "")).placed(),
        NOTHING,
        "the first two may yet fail to start"
    );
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
    let pinned = member(
        "a0",
        1,
        "spec: {nodeSelector: {kubernetes.io/hostname: n0}}",
    );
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

    let mut world = World::with(
        [
            nodes(1, 2),
            gang("a", 1, 2, "spec: {minResources: {cpu: 9}}"),
        ]
        .concat(),
    );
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
    assert!(
        world
            .decide()
            .iter()
            .all(|decision| decision.ends_with("waits"))
    );
    assert!(
        world
            .delete("a2")
            .add(group("a", 2, ""))
            .decide()
            .iter()
            .any(|decision| decision.ends_with("evicts low"))
    );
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
        [
            nodes(3, 1),
            running.to_vec(),
            vec![group("a", 2, ""), pod("top", 1, "spec: {priority: 9}")],
        ]
        .concat(),
    );
    assert_eq!(world.decide(), ["top evicts lone"]);
}

#[test]
fn a_lone_driver_waits_for_min_resources() {
    let mut world = World::with(
        [
            nodes(1, 4),
            gang("a", 1, 1, "spec: {minResources: {cpu: '6'}}"),
        ]
        .concat(),
    );
    assert_eq!(world.placed(), NOTHING);
    assert!(
        world.reports["a0"]
            .message
            .contains("minResources is short of 2 cpu")
    );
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
    let running = (0..4).map(|index| {
        pod(
            &format!("x{index}"),
            1,
            &format!("spec: {{nodeName: n{}}}", index / 2),
        )
    });
    let mut world = World::with([nodes(2, 2), running.collect(), gang("a", 1, 2, "")].concat());
    assert_eq!(world.placed(), NOTHING);
    assert_eq!(
        world.delete("x0").add(pod("early", 1, "")).placed(),
        ["early"]
    );
    assert_eq!(world.after(300).placed(), NOTHING);
    assert_eq!(world.add(pod("late", 1, "")).delete("x3").placed(), NOTHING);
    assert_eq!(world.reports["a0"].nominated, None);
    assert_eq!(world.delete("x2").placed(), ["a0"]);
    assert_eq!(world.delete("x1").placed(), ["late"]);
}

#[test]
fn a_gang_lands_within_one_rack_if_it_must_or_can() {
    for (annotation, size, racks) in [
        ("required", 2, 1),
        ("required", 3, 0),
        ("preferred", 2, 1),
        ("preferred", 3, 2),
    ] {
        let annotated = gang(
            "a",
            size,
            1,
            &format!("metadata: {{annotations: {{windlass.dev/{annotation}-topology: rack}}}}"),
        );
        let mut world = World::with(
            [
                nodes(6, 1),
                vec![
                    pod("x", 1, "spec: {nodeName: n0}"),
                    pod("y", 1, "spec: {nodeName: n5}"),
                ],
                annotated,
            ]
            .concat(),
        );
        world.decide();
        let used: BTreeSet<_> = world
            .reserved
            .values()
            .map(|(_, reservation)| reservation.node[1..].parse::<u32>().unwrap() / 2)
            .collect();
        assert_eq!(used.len(), racks, "{annotation} with {size}");
    }
}

#[test]
fn whatever_happens_gangs_start_whole_no_node_is_overfilled_and_all_run_in_the_end() {
    (0..200).into_par_iter().for_each(run_gangs_at_random);
}

/// Gangs arrive during the first steps, and pods end at random until all have run.
fn run_gangs_at_random(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut world = World::with(nodes(4, 2));
    let mut sizes = Vec::new();
    let mut running: Vec<String> = Vec::new();
    let mut started = 0;

    for step in 0..120 {
        if step < 20 && random.bool() {
            let name = char::from(b'a' + sizes.len() as u8).to_string();
            let size = random.usize(1..=8);
            let priority = random.u8(..3);
            if sizes.len() < 12 {
                let spec = format!("spec: {{priority: {priority}, preemptionPolicy: Never}}");
                for index in 0..size {
                    world.add(member(&format!("{name}{index}"), 1, &spec));
                }
                world.add(group(&name, size, ""));
                sizes.push(size);
            }
        } else if !running.is_empty() {
            world.delete(&running.swap_remove(random.usize(..running.len())));
        }

        let placed = world.after(random.u64(..200)).placed();
        for name in &placed {
            let together = placed
                .iter()
                .filter(|other| other[..1] == name[..1])
                .count();
            let size = sizes[usize::from(name.as_bytes()[0] - b'a')];
            assert_eq!(together, size, "seed {seed}");
        }
        started += placed.len();
        running.extend(placed);

        for node in ["n0", "n1", "n2", "n3"] {
            let pods = running
                .iter()
                .filter(|name| *world.reserved[*name].1.node == *node);
            assert!(pods.count() <= 2, "seed {seed}");
        }
    }

    assert_eq!(started, sizes.iter().sum::<usize>(), "seed {seed}");
}

fn owned_by(job: &str, member: Value) -> Value {
    let owner = format!("{{kind: Job, name: {job}, uid: {job}, controller: true}}");
    merged(member, &format!("metadata: {{ownerReferences: [{owner}]}}"))
}

#[test]
fn a_gang_that_has_started_waits_for_no_member_that_has_ended() {
    for (status, running) in [
        ("succeeded: 4, occupiedBy: first", 0),
        ("succeeded: 3, failed: 1, occupiedBy: first", 0),
        ("succeeded: 1, failed: 3, occupiedBy: 'other,first'", 0),
        ("succeeded: 0, occupiedBy: first", 0),
        ("succeeded: 3", 0),
        ("failed: 2, occupiedBy: ''", 2),
    ] {
        let mut world = World::with([
            node("n1", 9, ""),
            group("a", 4, &format!("status: {{{status}}}")),
        ]);
        for index in 0..running {
            world.add(member(&format!("a{index}"), 1, "spec: {nodeName: n1}"));
        }
        assert_eq!(
            world.add(owned_by("first", member("a4", 1, ""))).placed(),
            ["a4"],
            "{status}"
        );
    }
}

#[test]
fn a_later_job_in_the_same_pod_group_starts_whole() {
    let mut world = World::with([
        node("n1", 9, ""),
        group("a", 2, "status: {succeeded: 2, occupiedBy: first}"),
    ]);
    assert_eq!(
        world.add(owned_by("second", member("a0", 1, ""))).placed(),
        NOTHING
    );
    assert_eq!(
        world.add(owned_by("second", member("a1", 1, ""))).placed(),
        ["a0", "a1"]
    );
}

#[test]
fn gangs_that_have_started_go_before_older_pods_and_after_more_important_ones() {
    let mut world = World::with(nodes(3, 1));
    for index in 0..3 {
        world.add(pod(
            &format!("x{index}"),
            1,
            &format!("spec: {{nodeName: n{index}, priority: 9}}"),
        ));
    }
    world
        .add(pod("older", 1, ""))
        .add(pod("important", 1, "spec: {priority: 5}"));
    world
        .add(group("a", 4, ""))
        .add(member("a4", 1, ""))
        .add(group("b", 4, ""))
        .add(member("b4", 1, ""));
    assert_eq!(world.placed(), NOTHING);

    world
        .add(group("a", 4, "status: {succeeded: 4}"))
        .add(group("b", 4, "status: {succeeded: 4}"))
        .decide();
    assert_eq!(
        world.delete("x0").delete("x1").delete("x2").placed(),
        ["important", "a4", "b4"]
    );
}

fn unlike_gang(cpus: &[u32], changes: &str) -> Vec<Value> {
    let members = cpus
        .iter()
        .enumerate()
        .map(|(index, cpu)| member(&format!("a{index}"), *cpu, changes));
    members.chain([group("a", cpus.len(), "")]).collect()
}

#[test]
fn unlike_members_are_packed_tightly_into_free_room_or_that_of_victims() {
    let mut world = World::with([nodes(2, 10), unlike_gang(&[5, 5, 4, 3, 3], "")].concat());
    assert_eq!(world.placed().len(), 5);

    let low = vec![
        pod("x", 10, "spec: {nodeName: n0}"),
        pod("y", 1, "spec: {nodeName: n1}"),
    ];
    let mut world = World::with(
        [
            nodes(2, 10),
            low,
            unlike_gang(&[5, 5, 4, 3, 3], "spec: {priority: 9}"),
        ]
        .concat(),
    );
    assert_eq!(victims(&mut world), ["x", "y"]);
    assert_eq!(world.delete("x").delete("y").placed().len(), 5);
}

#[test]
fn a_search_says_that_it_gave_up_only_if_it_did() {
    let mut world = World::with([nodes(2, 10), unlike_gang(&[6, 7, 6], "")].concat());
    assert_eq!(world.placed(), NOTHING);
    assert!(
        world.reports["a0"]
            .message
            .contains("2 of 3 fit; short of 6 cpu"),
        "{:?}",
        world.reports["a0"]
    );

    // No node holds three of them, which the sums do not show.
    let cpus = Vec::from_iter(340..357);
    let mut world = World::with([nodes(8, 1000), unlike_gang(&cpus, "")].concat());
    assert_eq!(world.placed(), NOTHING);
    assert!(
        world.reports["a0"].message.contains("gave up"),
        "{:?}",
        world.reports["a0"]
    );
}

fn victims(world: &mut World) -> Vec<String> {
    let decisions = world.decide();
    let lists = decisions
        .iter()
        .filter_map(|decision| decision.split_once(" evicts "));
    let mut names: Vec<String> = lists
        .flat_map(|(_, names)| names.split(','))
        .map(str::to_owned)
        .collect();
    names.sort();
    names
}

#[test]
fn an_urgent_gang_breaks_as_few_gangs_as_can_be() {
    (0..60).into_par_iter().for_each(|seed| {
        let mut random = Rng::with_seed(seed);
        let mut sizes: Vec<usize> = (0..4).map(|_| random.usize(2..=5)).collect();
        let total = sizes.iter().sum();
        let mut free_nodes = Vec::from_iter(0..total);
        random.shuffle(&mut free_nodes);

        let mut world = World::with(nodes(total, 1));
        for (name, size) in ["a", "b", "c", "d"].into_iter().zip(&sizes) {
            world.add(group(name, *size, ""));
            let priority = random.u8(..3);
            for (index, node) in free_nodes.drain(..size).enumerate() {
                world.add(member(
                    &format!("{name}{index}"),
                    1,
                    &format!("spec: {{nodeName: n{node}, priority: {priority}}}"),
                ));
            }
        }

        let needed = random.usize(2..=8);
        world.add(group("u", needed, ""));
        for index in 0..needed {
            world.add(member(&format!("u{index}"), 1, "spec: {priority: 9}"));
        }

        sizes.sort_by(|one, other| other.cmp(one));
        let fewest = (1..=4)
            .find(|count| sizes[..*count].iter().sum::<usize>() >= needed)
            .unwrap();
        let evicted = victims(&mut world);
        let broken: BTreeSet<&str> = evicted.iter().map(|name| &name[..1]).collect();
        assert_eq!(
            (evicted.len(), broken.len()),
            (needed, fewest),
            "seed {seed}: {evicted:?}"
        );
    });
}

#[test]
fn a_smaller_gang_is_broken_if_only_its_nodes_are_enough() {
    let mut world = World::with(nodes(8, 1));
    for (name, hosts) in [("a", &[0, 4, 5, 6][..]), ("b", &[1, 7]), ("c", &[2, 3])] {
        world.add(group(name, hosts.len(), ""));
        for host in hosts {
            world.add(member(
                &format!("{name}{host}"),
                1,
                &format!("spec: {{nodeName: n{host}}}"),
            ));
        }
    }
    for host in 4..8 {
        world.add(node(&format!("n{host}"), 1, "spec: {unschedulable: true}"));
    }

    world
        .add(group("u", 2, ""))
        .add(member("u0", 1, "spec: {priority: 9}"))
        .add(member("u1", 1, "spec: {priority: 9}"));
    assert_eq!(victims(&mut world), ["c2", "c3"]);
}

fn quota(spec: &str, used: &str) -> Value {
    let metadata = json!({"name": "team", "namespace": "shop"});
    merged(
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata}),
        &format!("spec: {{{spec}}}, status: {{used: {{{used}}}}}"),
    )
}

#[test]
fn gangs_that_share_too_small_a_quota_name_it_and_the_way_out() {
    let mut world = World::with([node("n1", 99, ""), group("a", 4, ""), group("b", 4, "")]);
    for name in ["a0", "a1", "a2", "b0", "b1"] {
        world.add(member(name, 2, "")).decide();
    }

    world
        .add(quota("hard: {requests.cpu: 11}", "requests.cpu: 10"))
        .decide();
    for (name, enough, rival) in [("a0", 12, "b"), ("a2", 12, "b"), ("b1", 14, "a")] {
        let message = &world.reports[name].message;
        let way_out = format!(
            "raise its requests.cpu to {enough} cpu, \
             or delete or suspend the workload of the PodGroup {rival:?}"
        );
        assert!(
            message.contains("ResourceQuota \"team\" allows 11 cpu") && message.contains(&way_out),
            "{message}"
        );
    }

    for (spec, used, is_named) in [
        ("hard: {pods: 5}", "pods: 5", true),
        ("hard: {cpu: 10}, scopes: [NotTerminating]", "cpu: 10", true),
        ("hard: {cpu: 10}, scopes: [Terminating]", "cpu: 10", false),
        ("hard: {cpu: 12}", "cpu: 10", false),
        ("hard: {memory: 1Gi}", "memory: 1Gi", false),
    ] {
        world.add(quota(spec, used)).decide();
        assert_eq!(
            world.reports["a1"].message.contains("ResourceQuota"),
            is_named,
            "{spec}"
        );
    }
}

#[test]
fn a_gang_evicts_nobody_until_all_of_it_is_approved() {
    let members = ["a0", "a1"].map(|name| member(name, 1, "spec: {priority: 9}"));
    let objects = [
        nodes(2, 1),
        vec![pod("low", 1, "spec: {nodeName: n0}"), group("a", 2, "")],
        members.to_vec(),
    ];
    let mut world = World::configured(&with("Approval", ""), objects.concat());

    for member in &members {
        assert_eq!(victims(&mut world), NOTHING);
        assert_eq!(world.reports["a1"].reason, "WaitingForApproval");
        world.add(approval(member, &spec_hash(member)));
    }
    assert_eq!(victims(&mut world), ["low"]);
}

#[test]
fn a_tight_fit_within_one_rack_is_found_before_a_gang_spreads() {
    for annotation in ["required", "preferred"] {
        let mut world = World::with([nodes(4, 10), unlike_gang(&[5, 5, 4, 3, 3], "")].concat());
        world.add(group(
            "a",
            5,
            &format!("metadata: {{annotations: {{windlass.dev/{annotation}-topology: rack}}}}"),
        ));

        assert_eq!(world.placed().len(), 5);
        let used = BTreeSet::from_iter(
            world
                .reserved
                .values()
                .map(|(_, reservation)| &reservation.node),
        );
        assert_eq!(used.len(), 2, "{annotation}");
    }
}

#[test]
fn equal_members_that_need_each_other_find_the_rack_that_holds_them_all() {
    let term =
        "{topologyKey: rack, labelSelector: {matchLabels: {scheduling.x-k8s.io/pod-group: a}}}";
    let terms = format!("{{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}");
    let together = format!("spec: {{affinity: {{podAffinity: {terms}}}}}");
    let tempting = node("large", 3, "metadata: {labels: {rack: lone}}");

    let mut world =
        World::with([nodes(2, 2), vec![tempting], unlike_gang(&[2, 2], &together)].concat());
    assert_eq!(world.placed(), ["a0", "a1"]);
}

#[test]
fn a_large_gang_s_new_counts_reach_one_member_at_once_and_the_others_later() {
    let group = json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "g", "namespace": "shop"}, "spec": {"minMember": 40}});
    let member = |index| {
        pod(
            &format!("m{index}"),
            1,
            "metadata: {labels: {scheduling.x-k8s.io/pod-group: g}}",
        )
    };
    let mut world = World::with((0..40).map(member).chain([group, node("x", 1, "")]));
    let news_at = |world: &mut World, seconds: u64| {
        let decisions = std::iter::from_fn(|| world.engine.next(Duration::from_secs(seconds)));
        decisions
            .filter(|decision| matches!(decision.outcome, Outcome::Wait { is_news: true, .. }))
            .count()
    };
    assert_eq!(news_at(&mut world, 0), 40);

    assert_eq!(news_at(world.add(node("y", 1, "")), 1), 1);
    assert_eq!(news_at(&mut world, 39), 0);
    assert_eq!(news_at(&mut world, 40), 39);
    assert_eq!(news_at(&mut world, 120), 0);
}
