//! Seeded histories of a small cluster, in which jobs come and go, nodes are lost and the scheduler
//! restarts.

use super::{Amount, GRACE, Job, Simulation, Team};
use crate::generate::Dice;

const EVENTS: usize = 14;
/// No wait for a `minRuntime` or for a gang's hold is longer than this, in seconds.
const LONGEST_WAIT: i64 = 400;
const MAX_WAITS: usize = 30;

fn team(dice: &mut Dice) -> Team {
    let guaranteed = match dice.pick(&[0, 2, 3, 4, 4, 6, 8]) {
        count if dice.chance(25) => Amount::Percent(8 * count),
        count => Amount::Gpus(count),
    };
    Team {
        guaranteed,
        limit: dice.chance(25).then(|| dice.pick(&[8, 10])),
        weight: dice.pick(&[1, 1, 3]),
        min_runtime: dice.pick(&[0, 60]),
        reclaim: dice.pick(&[
            "Guarantee",
            "Guarantee",
            "Guarantee",
            "FairShare",
            "FairShare",
            "Never",
        ]),
    }
}

fn job(dice: &mut Dice) -> Job {
    let pods = dice.pick(&[1, 1, 2, 3, 4]);
    let min_member = dice.pick(&[1, 1, 2, pods]).min(pods);
    Job {
        team: dice.pick(&[0, 0, 1, 1, 2, 2, 3]),
        pods,
        gpus: dice.pick(&[1, 1, 2, 2, 4]),
        min_member,
        priority: dice.pick(&[0, 0, 0, 0, 5, 9]),
        is_evicted_whole: min_member > 1 && dice.chance(30),
    }
}

fn happen(simulation: &mut Simulation, dice: &mut Dice) {
    let jobs = Vec::from_iter(simulation.jobs.keys().copied());
    let nodes = Vec::from_iter(simulation.nodes.keys().copied());

    match dice.0.u8(..20) {
        0..3 if !jobs.is_empty() => simulation.finish(dice.pick(&jobs)),
        3 if nodes.len() > 1 => simulation.lose_node(dice.pick(&nodes)),
        4 => simulation.add_node(4),
        _ => drop(simulation.submit(job(dice))),
    }
}

/// Goes on until a long wait brings no eviction.
fn come_to_rest(simulation: &mut Simulation, dice: &mut Dice) {
    for _ in 0..MAX_WAITS {
        let before = simulation.evictions;
        for seconds in [0, GRACE, GRACE, LONGEST_WAIT, GRACE, GRACE] {
            if dice.chance(4) {
                simulation.restart();
            }
            simulation.advance(seconds);
        }
        if simulation.evictions == before {
            return;
        }
    }
    panic!("evictions go on under a steady load");
}

/// Panics if a rule is broken. Returns how many pods were evicted.
pub fn run(seed: u64) -> usize {
    let mut dice = Dice::new(seed);
    let teams = Vec::from_iter((0..3).map(|_| team(&mut dice)));
    let mut simulation = Simulation::new(teams, dice.chance(25));
    for _ in 0..dice.pick(&[2, 3, 4]) {
        simulation.add_node(dice.pick(&[2, 4, 4]));
    }

    for _ in 0..EVENTS {
        happen(&mut simulation, &mut dice);

        // What happens while victims are leaving may make their eviction useless.
        let is_hurried = dice.chance(30);
        if is_hurried {
            simulation.advance(dice.pick(&[0, 5]));
            happen(&mut simulation, &mut dice);
            simulation.debtors.clear();
        }

        come_to_rest(&mut simulation, &mut dice);
        assert_eq!(
            simulation.debtors.first(),
            None,
            "pods were evicted in vain"
        );
        assert_eq!(
            simulation.job_with_unmet_guarantee(),
            None,
            "a guarantee is not met\n{simulation}"
        );
    }
    simulation.evictions
}
