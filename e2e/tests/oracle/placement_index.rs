//! Here the oracle is an engine that has just been given the same objects. No cluster is needed.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use windlass_e2e::{
    generate::{
        Dice,
        placement::{self as make, NAMESPACES},
    },
    merged,
};
use windlass_placement::{Decision, Explanation, Key, Outcome, Scheduler};

use crate::{feed, key_of, kind};

const NODES: usize = 10;

struct World {
    config: Value,
    engine: Scheduler,
    objects: BTreeMap<(String, Key), Value>,
}

impl World {
    fn store(&mut self, object: Value) {
        feed(&mut self.engine, &object);
        self.objects
            .insert((object["kind"].to_string(), key_of(&object)), object);
    }

    fn rebuilt(&self) -> Scheduler {
        let mut fresh = crate::engine(&self.config, 0);
        for object in self.objects.values().rev() {
            feed(&mut fresh, object);
        }
        fresh
    }

    fn disturb(&mut self, dice: &mut Dice, step: usize) {
        let object = match dice.0.u8(..20) {
            0..5 if !self.objects.is_empty() => {
                let chosen = self
                    .objects
                    .keys()
                    .nth(dice.0.usize(..self.objects.len()))
                    .cloned()
                    .unwrap();
                let gone = self.objects.remove(&chosen).unwrap();
                return self
                    .engine
                    .apply(kind(&gone), &key_of(&gone), None)
                    .unwrap();
            }
            0..9 => {
                let index = dice.0.usize(..NODES);
                make::node(dice, index)
            }
            9 => {
                json!({
                    "apiVersion": "v1",
                    "kind": "Namespace",
                    "metadata": {
                        "name": dice.pick(&NAMESPACES),
                        "labels": make::namespace_labels(dice),
                    },
                })
            }
            10 => {
                let peers = make::peers(dice);
                dice.pick(&peers)
            }
            11..15 => {
                let name = format!("p{}", dice.0.u8(..12));
                let pod = make::running_pod(dice, &name, NODES);
                merged(
                    pod,
                    &dice.pick_yaml(&[
                        "{}",
                        "{}",
                        "status: {phase: Succeeded}",
                        "metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}",
                    ]),
                )
            }
            // Few seeds, so that shapes repeat.
            _ => make::pod(
                &mut Dice::new(dice.0.u64(..14)),
                &format!("p{}", dice.0.u8(..60)),
            ),
        };
        self.store(merged(
            object,
            &json!({"metadata": {"uid": step.to_string()}}),
        ));
    }
}

fn explain(engine: &mut Scheduler, pod: &Value) -> Explanation {
    engine.explain(&key_of(pod), pod).unwrap()
}

#[test]
fn after_any_events_the_index_the_memos_and_the_queue_agree_with_a_fresh_engine() {
    let mut binds = 0;
    let mut waits = 0;
    for seed in 0..30 {
        let mut dice = Dice::new(seed);
        let config = make::config(seed);
        let mut world = World {
            engine: crate::engine(&config, seed),
            config,
            objects: BTreeMap::new(),
        };
        for step in 0..150 {
            world.disturb(&mut dice, step);
            if dice.chance(80) {
                continue;
            }

            let mut fresh = world.rebuilt();
            let probe = make::pod(&mut dice, "probe");
            assert_eq!(
                explain(&mut world.engine, &probe),
                explain(&mut fresh, &probe),
                "seed {seed}, step {step}"
            );

            while let Some(Decision { pod, outcome }) = world.engine.next(Duration::ZERO) {
                let Outcome::Bind(reservation) = outcome else {
                    continue;
                };
                let pod = world.objects[&("\"Pod\"".to_owned(), pod.key.clone())].clone();
                let nodes = explain(&mut fresh, &pod).nodes;
                let chosen = nodes
                    .iter()
                    .find(|node| *node.name == *reservation.node)
                    .unwrap()
                    .total;
                let best = nodes.iter().filter_map(|node| node.total).max();
                assert!(
                    chosen.is_some() && chosen == best,
                    "seed {seed}, step {step}: {} is not the best",
                    reservation.node
                );

                let bound = merged(pod, &json!({"spec": {"nodeName": reservation.node}}));
                feed(&mut fresh, &bound);
                world.store(bound);
                binds += 1;
            }

            for pod in world
                .objects
                .values()
                .filter(|object| object["kind"] == "Pod" && object["spec"]["nodeName"].is_null())
            {
                assert_eq!(
                    explain(&mut fresh, pod).node,
                    None,
                    "seed {seed}, step {step}: {} was not woken",
                    key_of(pod)
                );
                waits += 1;
            }
        }
    }

    assert!(
        binds > 300 && waits > 300,
        "{binds} binds and {waits} waits prove little"
    );
}
