//! Seeded histories in which everything changes around an update.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rayon::prelude::*;
use serde_json::{Value, json};
use windlass_api::v1alpha1::StrategyType;

use super::world::{Selector, World, check};
use crate::rollout::{observed::Revision, samples::Outcome, sizes::Bounds};

const HISTORIES_PER_ROUND: u64 = 500;
const ACTIONS: usize = 100;

fn step(random: &mut Rng) -> Value {
    match random.u8(..8) {
        0 => json!({"pause": {"duration": "5s"}}),
        1 => json!({"pause": {}}),
        2 => json!({"check": {"name": random.choice(["c", "d"])}}),
        3 => json!({"approval": {}}),
        _ => json!({"weight": {"percent": random.u8(..=100)}}),
    }
}

fn steps(random: &mut Rng) -> Vec<Value> {
    (0..random.u8(..5)).map(|_| step(random)).collect()
}

/// Mostly the usual pair, so that updates get somewhere.
fn services(random: &mut Rng) -> [&'static str; 2] {
    match random.u8(..10) {
        0 => ["b", "a"],
        1 => ["a", "c"],
        2 => ["c", "b"],
        _ => ["a", "b"],
    }
}

fn strategy(random: &mut Rng, [active, preview]: [&str; 2]) -> Value {
    let mut strategy = match random.u8(..9) {
        0 => return json!({"type": "Recreate"}),
        1 => json!({}),
        2 | 3 => json!({"type": "BlueGreen", "blueGreen": {
            "activeService": active,
            "previewService": random.bool().then_some(preview),
            "checks": [{"name": "c"}],
            "autoPromote": random.bool(),
        }}),
        kind => {
            let traffic = json!({
                "routes": [{"name": "r"}],
                "stableService": active,
                "canaryService": preview,
            });
            let steps = steps(random);
            let background = (random.u8(..5) == 0).then(|| json!({"name": "d"}));
            json!({"type": "Canary", "canary": {
                "steps": steps,
                "backgroundChecks": Vec::from_iter(background),
                "traffic": (kind > 5).then_some(traffic),
            }})
        }
    };
    let limits = [
        json!({"maxSurge": 0, "maxUnavailable": 1}),
        json!({"maxSurge": 1, "maxUnavailable": 0}),
        json!({"maxSurge": "25%", "maxUnavailable": "25%"}),
        json!({"maxSurge": 0, "maxUnavailable": "5%"}),
    ];
    strategy["rollingUpdate"] = random.choice(limits).unwrap();
    strategy
}

/// Removes, adds or replaces one step.
fn edit_steps(world: &mut World, random: &mut Rng) {
    let Some(canary) = world.rollout.spec.canary() else {
        return;
    };
    let mut steps = Vec::from_iter(canary.steps.iter().map(|step| json!(step)));
    let index = random.usize(..=steps.len());

    if index < steps.len() && random.u8(..3) > 0 {
        steps.remove(index);
    }
    if random.bool() {
        steps.insert(index, step(random));
    }
    world.edit(json!({"strategy": {"canary": {"steps": steps}}}));
}

fn edit_spec(world: &mut World, random: &mut Rng) {
    let patch = match random.u8(..12) {
        0..3 => return edit_steps(world, random),
        3..5 => {
            let services = services(random);
            world.set_strategy(strategy(random, services));
            return;
        }
        5 => {
            let mut edited = check("c");
            edited["successes"] = random.u8(1..4).into();
            json!({"checks": [edited, check("d")]})
        }
        6..9 => json!({"replicas": random.u8(..12)}),
        9 => json!({"paused": random.u8(..3) == 0}),
        10 => json!({"progressDeadlineSeconds": random.u16(60..900)}),
        _ => json!({"revisionHistoryLimit": random.u8(..3)}),
    };
    world.edit(patch);
}

/// What a stock HPA does with pods that are all at one ratio to their target.
fn autoscale(world: &mut World, ratio: f64) {
    let wanted = world.measure(|_| ratio).ceil() as i32;
    if world.has_hpa && wanted > 0 && world.rollout.spec.replicas > 0 {
        world.edit(json!({"replicas": wanted.min(12)}));
    }
}

/// One reconcile, held to the surge and to the least availability by what the controller could
/// know.
fn reconcile_within_bounds(world: &mut World, writes: usize) {
    let spec = world.rollout.spec.clone();
    let bounds = Bounds::of(&spec);
    let total = |world: &World| world.sizes().iter().sum::<i64>();
    let available = |world: &World| world.seen.iter().map(Revision::serving).sum::<i64>();
    let is_resized = |revision: &Revision| {
        revision.replicas > 0
            && revision
                .sized_for
                .is_some_and(|(replicas, _)| replicas != bounds.desired)
    };
    let is_scaling = spec.canary().is_none() && (spec.paused || world.seen.iter().any(is_resized));
    let has_services = world
        .services
        .values()
        .any(|selector| matches!(selector, Selector::Revision(_)));
    let is_bounded = spec.active_service().is_none()
        && !has_services
        && spec.strategy.r#type != StrategyType::Recreate;
    let total_before = total(world);
    let available_before = available(world);

    world.reconcile(writes);

    // A single replica surges to two, so that both revisions run.
    let most = bounds.most.max(total_before).max(2);
    let least = bounds.least_available.min(available_before);
    if is_bounded {
        world
            .audit
            .require(total(world) <= most, "bounds: the surge is passed");
        let has_enough = is_scaling || available(world) >= least;
        world
            .audit
            .require(has_enough, "bounds: too few pods are available");
    }
}

fn act(world: &mut World, random: &mut Rng) {
    let revision = random.usize(..world.revisions.len().max(1));
    match random.u8(..100) {
        0..4 => _ = world.push(random.u32(..5)),
        4..11 => edit_spec(world, random),
        11..14 => _ = world.promote(),
        14 if random.bool() => _ = world.abort(),
        14 => _ = world.retry(),
        15 | 16 => _ = world.lose_status(),
        17 => {
            world.check_outcome = random
                .choice([Outcome::Unknown, Outcome::Bad, Outcome::Good, Outcome::Good])
                .unwrap()
        }
        18 => world.is_out_of_quota = random.u8(..3) == 0,
        19 => world.is_gateway_refusing = random.u8(..3) == 0,
        20 => _ = world.reapply_route(),
        21 => autoscale(world, random.choice([0.5, 0.85, 2.0]).unwrap()),
        22..25 => world.second += random.i64(0..200),
        25..28 => world.follow(revision, -random.i64(1..12)),
        28..31 => _ = world.settle(),
        31 => _ = world.settle_with(|_| 0),
        32..48 => world.follow(revision, random.i64(0..12)),
        48..54 => world.program_gateway(),
        54..66 => world.catch_up(),
        _ => reconcile_within_bounds(world, random.usize(1..4)),
    }
}

/// Once nothing is in its way, a new revision must get everything, and the route be as it was.
fn finish(world: &mut World, random: &mut Rng) {
    world.check_outcome = Outcome::Good;
    world.is_out_of_quota = false;
    world.is_gateway_refusing = false;
    world.edit(json!({"paused": false, "replicas": random.u8(1..12), "revisionHistoryLimit": 2}));
    world
        .set_strategy(strategy(random, ["a", "b"]))
        .settle()
        .reapply_route()
        .settle()
        .push(9)
        .settle();
    for _ in 0..5 {
        world.promote().settle();
    }
    world.second += 600;
    world.settle();

    let has_its_pods = world.sizes().iter().sum::<i64>() == i64::from(world.rollout.spec.replicas);
    let has_ended = world.reason() == "Complete" && has_its_pods && world.revisions.len() <= 3;
    world
        .audit
        .require(has_ended, "the last update does not end");

    let is_restored = world.route.written == world.route.manifest;
    world.audit.require(
        is_restored,
        "traffic: the route is not left as it was found",
    );
}

fn faults_of(seed: u64) -> BTreeSet<&'static str> {
    let mut random = Rng::with_seed(seed);
    let weights = random
        .choice([vec![100, 0, 0, 0], vec![1, 0, 0, 1], vec![7, 0, 0, 93]])
        .unwrap();
    let mut world = World::behind_route(
        random.i32(0..12),
        strategy(&mut random, ["a", "b"]),
        weights,
    );
    world.has_hpa = random.u8(..3) == 0;
    if random.bool() {
        world.push(2).settle();
    }

    for _ in 0..ACTIONS {
        act(&mut world, &mut random);
    }
    finish(&mut world, &mut random);
    std::mem::take(&mut world.audit.faults)
}

#[test]
fn every_history_keeps_the_rules_and_ends_complete_and_quiet() {
    let rounds = std::env::var("WINDLASS_ROUNDS").map_or(4, |text| text.parse().unwrap());
    let all_seeds = 0..rounds * HISTORIES_PER_ROUND;
    let histories: Vec<_> = all_seeds.into_par_iter().map(faults_of).collect();

    let mut seeds = BTreeMap::<&str, Vec<usize>>::new();
    for (seed, faults) in histories.iter().enumerate() {
        for fault in faults.iter() {
            seeds.entry(fault).or_default().push(seed);
        }
    }
    let report = seeds.iter().map(|(fault, seeds)| {
        format!(
            "{fault}: {} histories, first seed {}",
            seeds.len(),
            seeds[0]
        )
    });
    assert!(seeds.is_empty(), "\n{}", Vec::from_iter(report).join("\n"));
}
