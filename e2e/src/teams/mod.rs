//! A simulated cluster of teams and their jobs, around the real placement engine.
//!
//! It plays the API server, the kubelets and the Job controller, and keeps its own books, against
//! which the engine's decisions can be judged.

pub mod histories;
mod objects;
mod rules;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::key::key_of;
use windlass_placement::{
    Config, Decision, Kind, Outcome, Reservation, ReservedPod, Scheduler, Seen, Write,
};

/// How long an evicted pod takes to stop, in seconds.
pub const GRACE: i64 = 10;

#[derive(Clone, Copy, Debug)]
pub enum Amount {
    Gpus(i64),
    Percent(i64),
}

/// A Queue. Its namespace is `team-` and its position.
#[derive(Clone, Debug)]
pub struct Team {
    pub guaranteed: Amount,
    pub limit: Option<i64>,
    pub weight: i64,
    pub min_runtime: i64,
    pub reclaim: &'static str,
}

#[derive(Clone, Debug)]
pub struct Job {
    /// A position past the last team stands for a namespace in no Queue.
    pub team: usize,
    pub pods: usize,
    /// For each pod.
    pub gpus: i64,
    /// It is 1 for pods that do not need each other.
    pub min_member: usize,
    pub priority: i32,
    pub is_evicted_whole: bool,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub job: usize,
    pub node: Option<usize>,
    /// When it was created, and then when it started.
    pub since: i64,
    /// When it will have stopped, if it has been evicted.
    pub gone_at: Option<i64>,
    nominated: Option<String>,
    allocation: Value,
}

pub struct Simulation {
    engine: Scheduler,
    /// Whether GPUs come through claims, and not through a device plugin.
    has_claims: bool,
    pub now: i64,
    pub teams: Vec<Team>,
    /// The GPUs of each node.
    pub nodes: BTreeMap<usize, i64>,
    pub jobs: BTreeMap<usize, Job>,
    pub pods: BTreeMap<usize, Pod>,
    /// It numbers nodes, jobs and pods.
    serial: usize,
    pub evictions: usize,
    /// The jobs for which pods have been evicted, and that have not been given a node since.
    pub debtors: BTreeSet<usize>,
}

fn new_engine(seed: u64) -> Scheduler {
    Scheduler::new(Config::standard().unwrap(), seed)
}

impl Simulation {
    pub fn new(teams: Vec<Team>, has_claims: bool) -> Self {
        let mut simulation = Self {
            engine: new_engine(0),
            has_claims,
            now: 0,
            teams,
            nodes: BTreeMap::new(),
            jobs: BTreeMap::new(),
            pods: BTreeMap::new(),
            serial: 0,
            evictions: 0,
            debtors: BTreeSet::new(),
        };
        simulation.restart();
        simulation
    }

    /// A new scheduler knows only what the API server has.
    pub fn restart(&mut self) {
        self.engine = new_engine(self.serial as u64);
        let mut stored = self.fixed_objects();
        stored.extend(self.nodes.keys().flat_map(|node| self.node_objects(*node)));
        stored.extend(self.pods.keys().flat_map(|pod| self.pod_objects(*pod)));
        stored.extend(self.jobs.keys().filter_map(|job| self.gang_object(*job)));
        self.store(stored);
    }

    fn kind_of(object: &Value) -> Kind {
        let text = |field: &str| object[field].as_str().unwrap();
        Kind::named(text("apiVersion"), text("kind")).unwrap()
    }

    fn store(&mut self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.engine
                .apply_value(Self::kind_of(&object), &key_of(&object), &object)
                .unwrap();
        }
    }

    fn delete(&mut self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.engine
                .apply(Self::kind_of(&object), &key_of(&object), None)
                .unwrap();
        }
    }

    fn next_serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }

    pub fn add_node(&mut self, gpus: i64) {
        let node = self.next_serial();
        self.nodes.insert(node, gpus);
        self.store(self.node_objects(node));
    }

    pub fn lose_node(&mut self, node: usize) {
        self.delete(self.node_objects(node));
        self.nodes.remove(&node);
        for pod in self.pods_where(|pod| pod.node == Some(node)) {
            self.replace(pod);
        }
    }

    pub fn submit(&mut self, job: Job) -> usize {
        let id = self.next_serial();
        let pods = job.pods;
        self.jobs.insert(id, job);

        self.store(self.gang_object(id));
        (0..pods).for_each(|_| self.create_pod(id));
        id
    }

    pub fn finish(&mut self, job: usize) {
        for pod in self.pods_where(|pod| pod.job == job) {
            self.remove_pod(pod);
        }
        self.delete(self.gang_object(job));
        self.jobs.remove(&job);
        self.debtors.remove(&job);
    }

    pub fn pods_where(&self, is_wanted: impl Fn(&Pod) -> bool) -> Vec<usize> {
        let wanted = self.pods.iter().filter(|(_, pod)| is_wanted(pod));
        wanted.map(|(id, _)| *id).collect()
    }

    fn create_pod(&mut self, job: usize) {
        let id = self.next_serial();
        let pod = Pod {
            job,
            node: None,
            since: self.now,
            gone_at: None,
            nominated: None,
            allocation: Value::Null,
        };
        self.pods.insert(id, pod);
        self.store(self.pod_objects(id));
    }

    fn remove_pod(&mut self, id: usize) {
        self.delete(self.pod_objects(id));
        self.pods.remove(&id);
    }

    fn replace(&mut self, id: usize) {
        let job = self.pods[&id].job;
        self.remove_pod(id);
        self.create_pod(job);
    }

    /// Lets time pass, and then carries out every decision that is due.
    pub fn advance(&mut self, seconds: i64) {
        self.now += seconds;
        for pod in self.pods_where(|pod| pod.gone_at.is_some_and(|time| time <= self.now)) {
            self.replace(pod);
        }

        self.engine.set_time(self.now);
        for _ in 0..100_000 {
            match self.engine.next(Duration::from_secs(self.now as u64)) {
                Some(decision) => self.carry_out(decision),
                None => return,
            }
        }
        panic!("the engine never comes to rest");
    }

    fn carry_out(&mut self, Decision { pod, outcome }: Decision) {
        let id_of = |pod: &windlass_placement::Pod| pod.name().parse::<usize>().unwrap();
        let id = id_of(&pod);

        match outcome {
            Outcome::Bind(reservation) => self.bind(id, &reservation),
            Outcome::BindGang { members, .. } => {
                for ReservedPod { pod, reservation } in members {
                    self.bind(id_of(&pod), &reservation);
                }
            }
            Outcome::EvictGang(members) => members
                .iter()
                .for_each(|member| self.evict(id_of(member), id)),
            Outcome::Wait {
                report,
                victims,
                is_news,
                ..
            } => {
                if is_news || !victims.is_empty() {
                    self.pods.get_mut(&id).unwrap().nominated =
                        report.nominated.as_deref().map(str::to_owned);
                    self.store(self.pod_objects(id));
                }
                victims
                    .iter()
                    .for_each(|victim| self.evict(id_of(victim), id));
            }
        }
    }

    fn bind(&mut self, id: usize, reservation: &Reservation) {
        let pod = self.pods.get_mut(&id).unwrap();
        pod.node = Some(reservation.node.parse().unwrap());
        pod.since = self.now;
        pod.nominated = None;

        let edits = reservation
            .allocations
            .iter()
            .flat_map(|allocated| allocated.preparation().edits);
        for edit in edits {
            let Ok(Some(Write::PatchStatus(mut patch))) =
                edit.edit.next(Seen::Nothing, Timestamp::UNIX_EPOCH)
            else {
                panic!("no allocation for the pod {id}");
            };
            pod.allocation = patch["status"].take();
        }

        // As with kube-scheduler, a more urgent teammate may take the room.
        let placed = pod.job;
        let job = &self.jobs[&placed];
        self.debtors.retain(|debtor| {
            let other = &self.jobs[debtor];
            *debtor != placed && (other.team != job.team || other.priority >= job.priority)
        });
        self.store(self.pod_objects(id));
        self.check_bind(id);
    }

    fn evict(&mut self, victim: usize, preemptor: usize) {
        let pod = self.pods.get_mut(&victim).unwrap();
        if pod.gone_at.is_some() {
            return;
        }
        pod.gone_at = Some(self.now + GRACE);

        self.evictions += 1;
        self.debtors.insert(self.pods[&preemptor].job);
        self.store(self.pod_objects(victim));
        self.check_eviction(victim, preemptor);
    }
}

fn time(seconds: i64) -> Value {
    json!(Timestamp::from_second(seconds).unwrap())
}
