//! Progress, plan and status together, against a cluster in memory.

mod audit;
mod controller;
mod gates;
mod histories;
mod rules;
mod strategies;
mod traffic;
mod world;

use serde_json::{Value, json};

use self::world::{ALL_CRASH, ALL_START, World};
use super::observed::Revision;

fn careful() -> Value {
    json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})
}

/// Steps in short: a number is a weight, `ok` an approval, `5s` a pause, and a letter a check.
fn steps(words: &str) -> Value {
    let step = |word: &str| match word.parse::<u8>() {
        Ok(percent) => json!({"weight": {"percent": percent}}),
        Err(_) if word == "ok" => json!({"approval": {}}),
        Err(_) if word.len() == 1 => json!({"check": {"name": word}}),
        Err(_) => json!({"pause": {"duration": word}}),
    };
    words.split_whitespace().map(step).collect()
}

fn by_count(words: &str) -> Value {
    json!({
        "type": "Canary",
        "rollingUpdate": careful()["rollingUpdate"],
        "canary": {"steps": steps(words)},
    })
}

fn routed(words: &str) -> Value {
    let mut strategy = by_count(words);
    strategy["canary"]["traffic"] =
        json!({"routes": [{"name": "r"}], "stableService": "a", "canaryService": "b"});
    strategy
}

fn blue_green(active: &str, preview: &str) -> Value {
    json!({
        "type": "BlueGreen",
        "blueGreen": {"activeService": active, "previewService": preview, "autoPromote": false},
    })
}

/// Four replicas, with a second revision that has gone as far as it can.
fn updating(strategy: Value) -> World {
    let mut world = World::new(4, strategy);
    world.push(2).settle();
    world
}

/// The pods of one revision all crash, and the others' start.
fn crashing(name: &str) -> impl Fn(&Revision) -> i64 {
    move |revision| {
        if revision.metadata.name == name {
            ALL_CRASH
        } else {
            ALL_START
        }
    }
}

/// Every test is held to the rules too.
impl Drop for World {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.audit.faults.is_empty(),
            "{:?}",
            self.audit.faults
        );
    }
}
