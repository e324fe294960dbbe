//! The tests' vocabulary.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};
use windlass_api::{decode::FieldError, json::Lenient, manifest};
use windlass_placement::{
    Config, Decision, Kind, Outcome, Pod, Report, Reservation, ReservedPod, Scheduler,
};

pub fn merged(mut base: Value, changes: &str) -> Value {
    let wrapped = format!("{{apiVersion: v1, kind: Changes, changes: {{{changes}}}}}");
    json_patch::merge(
        &mut base,
        &manifest::read(wrapped.as_bytes()).unwrap()[0].object["changes"],
    );
    base
}

pub fn config(fields: &str) -> Result<Config, FieldError> {
    let empty = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
    });
    Config::from_json(&merged(empty, fields))
}

pub fn node(name: &str, cpu: u32, changes: &str) -> Value {
    let node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"allocatable": {"cpu": cpu, "pods": 110}},
    });
    merged(node, changes)
}

pub fn pod(name: &str, cpu: impl ToString, changes: &str) -> Value {
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "shop", "uid": name},
        "spec": {
            "schedulerName": "windlass",
            "containers": [{"resources": {"requests": {"cpu": cpu.to_string()}}}],
        },
    });
    merged(pod, changes)
}

pub struct World {
    pub engine: Scheduler,
    pub now: Duration,
    /// The latest reservation of each pod, by the pod's name.
    pub reserved: BTreeMap<String, (Arc<Pod>, Reservation)>,
    pub reports: BTreeMap<String, Report>,
}

impl World {
    pub fn with(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::configured("", objects)
    }

    pub fn configured(fields: &str, objects: impl IntoIterator<Item = Value>) -> Self {
        let engine = Scheduler::new(config(fields).unwrap(), 0);
        let mut world = Self {
            engine,
            now: Duration::ZERO,
            reserved: BTreeMap::new(),
            reports: BTreeMap::new(),
        };
        for object in objects {
            world.add(object);
        }
        world
    }

    pub fn add(&mut self, object: Value) -> &mut Self {
        let kind = Kind::named(object["apiVersion"].text(), object["kind"].text()).unwrap();
        let key = format!(
            "{}/{}",
            object["metadata"]["namespace"].text(),
            object["metadata"]["name"].text()
        );
        self.engine
            .apply(
                kind,
                &key.trim_start_matches('/').into(),
                Some(&object.to_string()),
            )
            .unwrap();
        self
    }

    pub fn delete(&mut self, pod: &str) -> &mut Self {
        self.engine
            .apply(Kind::Pod, &format!("shop/{pod}").into(), None)
            .unwrap();
        self
    }

    pub fn after(&mut self, seconds: u64) -> &mut Self {
        self.now += Duration::from_secs(seconds);
        self.engine.set_time(self.now.as_secs() as i64);
        self
    }

    /// The bind is refused.
    pub fn fail(&mut self, pod: &str) -> &mut Self {
        let (pod, reservation) = &self.reserved[pod];
        self.engine.fail_bind(pod, reservation, self.now);
        self
    }

    /// The names of the pods that get room.
    pub fn placed(&mut self) -> Vec<String> {
        let decisions = self.decide();
        let seats = decisions
            .iter()
            .flat_map(|decision| decision.split(" with "))
            .filter_map(|placement| placement.split_once(" on "));
        seats.map(|(pod, _)| pod.to_owned()).collect()
    }

    /// Every decision that is due, such as "a on n1", "b waits" or "c evicts a,b".
    pub fn decide(&mut self) -> Vec<String> {
        let mut decisions = Vec::new();
        while let Some(decision) = self.engine.next(self.now) {
            decisions.push(self.record(decision));
            assert!(
                decisions.len() < 100_000,
                "it never comes to rest: {:?}",
                &decisions[..20]
            );
        }
        decisions
    }

    /// Keeps a decision's reservations or report, and puts it into words.
    fn record(&mut self, Decision { pod, outcome }: Decision) -> String {
        match outcome {
            Outcome::Bind(reservation) => self.record_reservation(pod, reservation),
            Outcome::BindGang { members, .. } => {
                let mut placements = Vec::new();
                for ReservedPod { pod, reservation } in members {
                    placements.push(self.record_reservation(pod, reservation));
                }
                placements.sort();
                placements.join(" with ")
            }
            Outcome::EvictGang(members) => {
                let mut names = Vec::from_iter(members.iter().map(|member| member.name()));
                names.sort_unstable();
                format!("{} is followed by {}", pod.name(), names.join(","))
            }
            Outcome::Wait {
                report, victims, ..
            } => {
                let name = pod.name();
                self.reports.insert(name.to_owned(), report);

                let victims = Vec::from_iter(victims.iter().map(|victim| victim.name()));
                if victims.is_empty() {
                    format!("{name} waits")
                } else {
                    format!("{name} evicts {}", victims.join(","))
                }
            }
        }
    }

    fn record_reservation(&mut self, pod: Arc<Pod>, reservation: Reservation) -> String {
        let words = format!("{} on {}", pod.name(), reservation.node);
        self.reserved
            .insert(pod.name().to_owned(), (pod, reservation));
        words
    }
}

pub const NOTHING: [&str; 0] = [];
