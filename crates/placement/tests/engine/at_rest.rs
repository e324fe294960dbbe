//! Seeded histories on small clusters, judged by a model that shares no code with the engine.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use rayon::prelude::*;
use serde_json::{Value, json};
use windlass_placement::{BlockerReason, Kind, Outcome, POD_GROUP_LABEL, Report, ReservedPod};

use crate::{
    gangs::group,
    world::{World, node},
};

const STEPS: usize = 40;

#[derive(Clone)]
struct Host {
    cpu: u32,
    zone: u8,
}

#[derive(Clone)]
struct Task {
    name: String,
    gang: Option<String>,
    cpu: u32,
    priority: u8,
    zone: Option<u8>,
    colour: u8,
    /// It shares no node with a pod of this colour.
    avoids: Option<u8>,
    host: Option<usize>,
}

impl Task {
    fn object(&self, created: usize) -> Value {
        let mut labels = json!({"colour": self.colour.to_string(), "index": self.name});
        if let Some(gang) = &self.gang {
            labels[POD_GROUP_LABEL] = json!(gang);
        }

        let containers = json!([{"resources": {"requests": {"cpu": self.cpu}}}]);
        let mut spec = json!({
            "schedulerName": "windlass",
            "priority": self.priority,
            "containers": containers,
        });
        if let Some(zone) = self.zone {
            spec["nodeSelector"] = json!({"zone": zone.to_string()});
        }
        if let Some(colour) = self.avoids {
            let selector = json!({"matchLabels": {"colour": colour.to_string()}});
            let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": selector});
            let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
            spec["affinity"] = json!({"podAntiAffinity": terms});
        }
        if let Some(host) = self.host {
            spec["nodeName"] = json!(format!("n{host}"));
        }

        let time = format!("2026-01-01T00:{:02}:{:02}Z", created / 60, created % 60);
        let metadata = json!({
            "name": self.name,
            "namespace": "shop",
            "uid": self.name,
            "labels": labels,
            "creationTimestamp": time,
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }
}

struct History {
    world: World,
    random: Rng,
    hosts: Vec<Host>,
    /// The tasks, by the order of their creation.
    tasks: BTreeMap<usize, Task>,
    created: usize,
    min_members: BTreeMap<String, usize>,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut history = Self {
            world: World::with([]),
            random: Rng::with_seed(seed),
            hosts: Vec::new(),
            tasks: BTreeMap::new(),
            created: 0,
            min_members: BTreeMap::new(),
        };
        history.add_host();
        history.add_host();
        history
    }

    fn host_object(&self, index: usize) -> Value {
        let Host { cpu, zone } = self.hosts[index];
        node(
            &format!("n{index}"),
            cpu,
            &format!("metadata: {{labels: {{zone: '{zone}'}}}}"),
        )
    }

    fn add_host(&mut self) {
        self.hosts.push(Host {
            cpu: self.random.u32(6..=12),
            zone: self.random.u8(..2),
        });
        self.world.add(self.host_object(self.hosts.len() - 1));
    }

    fn add_task(&mut self, gang: Option<String>, priority: u8) {
        let random = &mut self.random;
        let task = Task {
            name: format!("p{}", self.created),
            gang,
            cpu: random.u32(1..=5),
            priority,
            zone: (random.u8(..6) == 0).then(|| random.u8(..2)),
            colour: random.u8(..4),
            avoids: (random.u8(..8) == 0).then(|| random.u8(..4)),
            host: None,
        };
        self.world.add(task.object(self.created));
        self.tasks.insert(self.created, task);
        self.created += 1;
    }

    fn remove(&mut self, is_gone: impl Fn(&Task) -> bool) {
        for (_, task) in self.tasks.extract_if(.., |_, task| is_gone(task)) {
            self.world.delete(&task.name);
        }
    }

    fn change(&mut self) {
        let priority = u8::from(self.random.u8(..5) == 0);
        match self.random.u8(..12) {
            0 if self.hosts.len() < 4 => self.add_host(),
            1..=2 => self.add_task(None, priority),
            3..=4 => {
                let name = format!("g{}", self.created);
                let size = self.random.usize(2..=5);
                let min_member = size - usize::from(self.random.u8(..4) == 0);
                self.world.add(group(&name, min_member, ""));
                for _ in 0..size {
                    self.add_task(Some(name.clone()), priority);
                }
                self.min_members.insert(name, min_member);
            }
            5..=6 => self.world.now += std::time::Duration::from_secs(self.random.u64(..600)),
            kind => {
                let Some(chosen) = self.random.choice(self.tasks.values()).cloned() else {
                    return;
                };
                let takes_gang = kind > 9 && chosen.gang.is_some();
                self.remove(|task| {
                    task.name == chosen.name || takes_gang && task.gang == chosen.gang
                });
            }
        }
    }

    /// Carries out binds and evictions until the scheduler has nothing more to do.
    fn come_to_rest(&mut self, case: &str) {
        for _ in 0..10_000 {
            let Some(decision) = self.world.engine.next(self.world.now) else {
                return;
            };
            let seats = match decision.outcome {
                Outcome::Bind(reservation) => vec![ReservedPod {
                    pod: decision.pod,
                    reservation,
                }],
                Outcome::BindGang { members, .. } => members,
                Outcome::EvictGang(_) => panic!("{case}: no gang has asked for that"),
                Outcome::Wait {
                    report, victims, ..
                } => {
                    self.world
                        .reports
                        .insert(decision.pod.name().to_owned(), report);
                    self.remove(|task| victims.iter().any(|victim| victim.name() == task.name));
                    continue;
                }
            };

            for ReservedPod { pod, reservation } in seats {
                let created = pod.name()[1..].parse().unwrap();
                let host = reservation.node[1..].parse().unwrap();
                assert!(
                    self.fits(&self.tasks[&created], host, &self.running()),
                    "{case}: {} does not fit",
                    pod.name()
                );

                let task = self.tasks.get_mut(&created).unwrap();
                task.host = Some(host);
                self.world.add(task.object(created));
            }
        }
        panic!("{case}: it never comes to rest");
    }

    fn running(&self) -> Vec<Task> {
        self.tasks
            .values()
            .filter(|task| task.host.is_some())
            .cloned()
            .collect()
    }

    fn waiting(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values().filter(|task| task.host.is_none())
    }

    fn fits(&self, task: &Task, host: usize, running: &[Task]) -> bool {
        let neighbours = || running.iter().filter(|other| other.host == Some(host));
        task.zone.is_none_or(|zone| zone == self.hosts[host].zone)
            && neighbours().map(|other| other.cpu).sum::<u32>() + task.cpu <= self.hosts[host].cpu
            && neighbours()
                .all(|other| task.avoids != Some(other.colour) && other.avoids != Some(task.colour))
    }

    /// Tries every way to seat `needed` of the tasks.
    fn can_seat(&self, tasks: &[&Task], needed: usize, running: &mut Vec<Task>) -> bool {
        if needed == 0 {
            return true;
        }
        let Some((task, rest)) = tasks.split_first() else {
            return false;
        };

        for host in 0..self.hosts.len() {
            if self.fits(task, host, running) {
                running.push(Task {
                    host: Some(host),
                    ..(*task).clone()
                });
                let is_enough = self.can_seat(rest, needed - 1, running);
                running.pop();
                if is_enough {
                    return true;
                }
            }
        }
        self.can_seat(rest, needed, running)
    }

    /// Whether the task, with as much of its gang as must go with it, fits the free room.
    fn could_start(&self, task: &Task) -> bool {
        let mut running = self.running();
        let Some(gang) = &task.gang else {
            return self.can_seat(&[task], 1, &mut running);
        };

        let holding = running
            .iter()
            .filter(|other| other.gang == task.gang)
            .count();
        let members: Vec<&Task> = self
            .waiting()
            .filter(|other| other.gang == task.gang)
            .collect();
        match self.min_members[gang].saturating_sub(holding) {
            0 => self.can_seat(&[task], 1, &mut running),
            needed => self.can_seat(&members, needed, &mut running),
        }
    }

    fn report(&self, task: &Task) -> Option<&Report> {
        self.world.reports.get(&task.name)
    }

    /// A member of the gang that says that freed room is kept for it.
    fn holder(&self) -> Option<&Task> {
        self.waiting().find(|task| {
            self.report(task)
                .is_some_and(|report| report.message.contains("being kept"))
        })
    }

    /// A new engine, which knows only what the API server would hold.
    fn snapshot(&self) -> World {
        let mut world = World::with((0..self.hosts.len()).map(|index| self.host_object(index)));
        for (name, min_member) in &self.min_members {
            world.add(group(name, *min_member, ""));
        }

        for (created, task) in &self.tasks {
            let mut object = task.object(*created);
            if task.host.is_none()
                && let Some(report) = self.report(task)
            {
                let condition =
                    json!({"type": "PodScheduled", "status": "False", "message": report.message});
                object["status"] = json!({"conditions": [condition]});
            }
            world
                .engine
                .apply(
                    Kind::Pod,
                    &format!("shop/{}", task.name).into(),
                    Some(&object.to_string()),
                )
                .unwrap();
        }
        world
    }
}

/// Sums what `check` counts, each time that a history has come to rest.
fn at_every_rest(histories: u64, check: impl Fn(&History, &str) -> usize + Sync) -> usize {
    let run = |seed| {
        let mut history = History::new(seed);
        let mut count = 0;
        for step in 0..STEPS {
            let case = format!("seed {seed}, step {step}");
            history.change();
            history.come_to_rest(&case);
            count += check(&history, &case);
        }
        count
    };
    (0..histories).into_par_iter().map(run).sum()
}

#[test]
fn no_waiting_pod_or_gang_fits_unless_the_room_is_held_for_a_gang() {
    let judged = at_every_rest(300, |history, case| {
        let holder = history.holder();
        let has_no_excuse = |task: &&Task| {
            holder.is_none_or(|holder| task.priority > holder.priority || task.gang == holder.gang)
        };

        let mut judged = 0;
        for task in history.waiting().filter(has_no_excuse) {
            assert!(
                !history.could_start(task),
                "{case}: {} fits, and says {:?}",
                task.name,
                history.report(task)
            );
            judged += 1;
        }
        judged
    });
    assert!(judged > 5000, "only {judged} waiting pods were judged");
}

#[test]
fn a_forecast_from_a_snapshot_agrees_with_the_running_scheduler_and_names_the_held_gang() {
    let held = at_every_rest(90, |history, case| {
        let mut forecast = history.snapshot().engine.forecast(0);
        let mut held = BTreeSet::new();

        for task in history.waiting() {
            let outlook = forecast.outlook(&format!("shop/{}", task.name)).unwrap();
            let case = format!("{case}, {}: {outlook:?}", task.name);
            assert!(
                outlook.node.is_none() && outlook.victims.is_empty(),
                "{case}"
            );

            let blocker = outlook
                .blocker
                .map(|blocker| (blocker.reason, blocker.name));
            if history.could_start(task) {
                let gang = history
                    .holder()
                    .and_then(|holder| holder.gang.as_ref())
                    .unwrap();
                assert_eq!(
                    blocker,
                    Some((BlockerReason::HeldGang, format!("shop/{gang}"))),
                    "{case}"
                );
                held.insert(&task.name);
            } else {
                assert_eq!(blocker, None, "{case}");
            }
        }
        held.len()
    });
    assert!(held > 10, "only {held} pods waited for a held gang");
}
