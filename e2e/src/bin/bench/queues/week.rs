//! Four teams submit jobs for a week to 32 nodes of 8 GPUs. One floods the cluster, and the others
//! come in bursts. An evicted job goes on from where it was.

use std::collections::BTreeMap;

use windlass_e2e::{
    generate::Dice,
    teams::{Amount, Job, Simulation, Team},
};

const MINUTES: i64 = 7 * 24 * 60;
const NODES: i64 = 32;
const GPUS: i64 = 8 * NODES;
const TEAMS: usize = 4;
const FAIR: i64 = GPUS / TEAMS as i64;

struct Submission {
    minute: i64,
    job: Job,
    minutes: i64,
}

struct Progress {
    submitted_at: i64,
    minutes_left: i64,
    has_started: bool,
}

/// In how many of a thousand minutes the team submits a job at this hour.
fn eagerness(team: usize, hour: i64) -> u32 {
    match team {
        0 => 150,
        1 if (9..18).contains(&(hour % 24)) => 110,
        2 if hour / 24 % 3 == 1 => 100,
        3 => 25,
        _ => 5,
    }
}

fn generate() -> Vec<Submission> {
    let mut dice = Dice::new(0);
    let mut submissions = Vec::new();

    for minute in 0..MINUTES {
        for team in 0..TEAMS {
            if dice.0.u32(..1000) >= eagerness(team, minute / 60) {
                continue;
            }
            let (pods, gpus) = dice.pick(&[
                (1, 1),
                (1, 1),
                (1, 1),
                (1, 2),
                (1, 2),
                (1, 4),
                (1, 8),
                (2, 8),
                (4, 4),
            ]);
            let job = Job {
                team,
                pods,
                gpus,
                min_member: pods,
                priority: 0,
                is_evicted_whole: false,
            };
            submissions.push(Submission {
                minute,
                job,
                minutes: dice.pick(&[20, 60, 120, 240, 480]),
            });
        }
    }
    submissions
}

/// Returns the cells of the policy's row.
fn play(teams: Vec<Team>, submissions: &[Submission]) -> String {
    let mut simulation = Simulation::new(teams, false);
    (0..NODES).for_each(|_| simulation.add_node(8));
    let mut coming = submissions.iter().peekable();
    let mut jobs = BTreeMap::<usize, Progress>::new();
    let mut waits = [const { Vec::<i64>::new() }; TEAMS];
    let mut gpu_minutes = 0;

    for minute in 0..MINUTES {
        while let Some(next) = coming.next_if(|next| next.minute == minute) {
            let progress = Progress {
                submitted_at: minute,
                minutes_left: next.minutes,
                has_started: false,
            };
            jobs.insert(simulation.submit(next.job.clone()), progress);
        }
        simulation.advance(30);
        simulation.advance(30);

        let mut running = BTreeMap::<usize, usize>::new();
        for pod in simulation
            .pods
            .values()
            .filter(|pod| pod.node.is_some() && pod.gone_at.is_none())
        {
            *running.entry(pod.job).or_default() += 1;
        }
        running.retain(|id, pods| *pods == simulation.jobs[id].pods);

        for id in running.into_keys() {
            let job = &simulation.jobs[&id];
            let progress = jobs.get_mut(&id).unwrap();
            if !std::mem::replace(&mut progress.has_started, true) {
                waits[job.team].push(minute - progress.submitted_at);
            }
            gpu_minutes += job.pods as i64 * job.gpus;

            progress.minutes_left -= 1;
            if progress.minutes_left == 0 {
                simulation.finish(id);
                jobs.remove(&id);
            }
        }
    }

    // A job that has not started by the end has waited until then.
    for (id, progress) in jobs.iter().filter(|(_, progress)| !progress.has_started) {
        waits[simulation.jobs[id].team].push(MINUTES - progress.submitted_at);
    }
    let means = waits.map(|waits| (waits.iter().sum::<i64>() / waits.len() as i64).to_string());
    let used = 100.0 * gpu_minutes as f64 / (GPUS * MINUTES) as f64;
    format!(
        "{used:.1}% | {} | {}",
        means.join(" / "),
        simulation.evictions
    )
}

pub fn run() {
    let submissions = generate();
    let teams = |limit, reclaim| {
        let team = Team {
            guaranteed: Amount::Gpus(FAIR),
            limit,
            weight: 1,
            min_runtime: 600,
            reclaim,
        };
        vec![team; TEAMS]
    };

    println!(
        "\n| {} jobs | GPU use | Each team's mean wait, minutes | Pods evicted |\n|---|---|---|---|",
        submissions.len()
    );
    for (name, teams) in [
        ("First come, first served", Vec::new()),
        ("Fixed quotas", teams(Some(FAIR), "Never")),
        ("Queues, with `reclaim: Never`", teams(None, "Never")),
        ("Queues", teams(None, "Guarantee")),
    ] {
        println!("| {name} | {} |", play(teams, &submissions));
    }
}
