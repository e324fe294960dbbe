use fastrand::Rng;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::{canary, world::World};
use crate::rollout::{
    observed::{Revision, position},
    sizes::Bounds,
};

fn strategy(random: &mut Rng) -> Value {
    let step = |random: &mut Rng| match random.u8(..6) {
        0 => json!({"pause": {"duration": "5s"}}),
        1 => json!({"check": {"name": "c"}}),
        2 => json!({"approval": {}}),
        _ => json!({"weight": {"percent": random.u8(..=100)}}),
    };
    let steps: Value = (0..random.u8(..5)).map(|_| step(random)).collect();
    let preview = random.bool().then_some("b");
    let mut strategy = match random.u8(..8) {
        0 => return json!({"type": "Recreate"}),
        1 | 2 => json!({}),
        3 => {
            json!({"type": "BlueGreen", "blueGreen": {"activeService": "a", "previewService": preview, "checks": [{"name": "c"}], "autoPromote": random.bool()}})
        }
        kind => canary(&steps, kind > 5),
    };
    let (surge, unavailable) = random
        .choice([
            (json!(0), json!(1)),
            (json!(1), json!(0)),
            (json!("25%"), json!("25%")),
            (json!(0), json!("5%")),
        ])
        .unwrap();
    strategy["rollingUpdate"] = json!({"maxSurge": surge, "maxUnavailable": unavailable});
    strategy
}

/// One reconcile, held to the bounds by what the controller could know.
fn reconcile_within_bounds(world: &mut World, limit: usize) -> Result<(), &'static str> {
    let (bounds, spec) = (Bounds::of(&world.rollout.spec), world.rollout.spec.clone());
    let totals = |world: &World| {
        (world.sizes().iter().sum::<i64>(), world.seen.iter().map(Revision::serving).sum::<i64>())
    };
    let is_scaling = !world.rollout.has_steps()
        && (spec.paused
            || world.seen.iter().any(|own| own.replicas > 0 && own.sized_for.unwrap().0 != bounds.desired));
    let (before, services, weight, sizes) =
        (totals(world), world.services.clone(), world.weight, world.seen.clone());
    world.reconcile(limit);
    let (after, require) = (totals(world), |holds: bool, what| if holds { Ok(()) } else { Err(what) });
    if spec.strategy.r#type == windlass_api::v1alpha1::StrategyType::Recreate {
        return require(world.sizes().iter().filter(|size| **size > 0).count() <= 1, "two revisions run");
    }
    require(
        is_scaling || after.1 >= bounds.least_available.min(before.1) || spec.services()[0].is_some(),
        "too few are available",
    )?;
    if spec.services()[0].is_none() {
        return require(after.0 <= bounds.most.max(before.0), "the surge is passed");
    }
    let of = |list: &[Revision], service: usize| {
        world.services[service].as_ref().map(|name| list[position(list, name).unwrap()].clone())
    };
    require(
        world.seen.iter().zip(&sizes).all(|(now, then)| now.replicas <= bounds.desired.max(then.replicas)),
        "a revision is larger than the whole",
    )?;
    for (service, gains) in
        [(0, world.weight < weight), (1, world.weight > weight)].into_iter().filter(|_| bounds.desired > 0)
    {
        let Some((now, then)) = of(&world.seen, service).zip(of(&sizes, service)) else {
            require(!gains, "traffic goes to a Service that selects nothing")?;
            continue;
        };
        require(now.replicas > 0 || then.replicas == 0, "a selected revision is emptied")?;
        require(
            now.serving() > 0 || !gains && world.services[service] == services[service],
            "traffic goes to an empty revision",
        )?;
        require(
            service == 1 || now.serving() >= then.serving().min(bounds.desired),
            "the revision that users reach loses pods",
        )?;
    }
    require(
        world.weight <= weight
            || of(&world.seen, 1).is_none_or(|own| own.serving() * 100 >= world.weight * bounds.desired),
        "traffic comes before capacity",
    )
}

#[test]
fn every_history_keeps_the_bounds_and_ends_complete_and_quiet() {
    (0..10_000).into_par_iter().for_each(|seed| {
        let mut random = Rng::with_seed(seed);
        let mut world = World::new(random.i32(0..12), strategy(&mut random));
        for _ in 0..100 {
            match random.u8(..40) {
                0 | 1 => _ = world.push(random.u32(..5)),
                2 => world.rollout.spec.replicas = random.i32(0..12),
                3 => world.rollout.spec.paused = random.u8(..3) == 0,
                4 => _ = if random.u8(..4) == 0 { world.abort() } else { world.promote() },
                5 => world.verdict = random.choice([None, Some(false), Some(true), Some(true)]).unwrap(),
                6 | 7 => world.second += random.i64(0..200),
                8..18 => world.follow(random.usize(..world.revisions.len()), random.i64(-2..9)),
                18..24 => world.catch_up(),
                _ => {
                    assert_eq!(reconcile_within_bounds(&mut world, random.usize(1..4)), Ok(()), "seed {seed}")
                }
            }
        }
        (world.rollout.spec.paused, world.verdict) = (false, Some(true));
        world.settle().push(9).settle();
        while world.reason() == "AwaitingPromotion" {
            world.promote().settle();
        }
        assert_eq!((world.reason(), world.weight), ("Complete", 0), "seed {seed}");
        assert_eq!(world.sizes().iter().sum::<i64>(), i64::from(world.rollout.spec.replicas), "seed {seed}");
        assert!(world.revisions.len() <= 3, "seed {seed}: the history is too long");
    });
}
