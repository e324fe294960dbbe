//! A pod's status, as a kubelet would write it.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{condition::whole_seconds, json::Lenient};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// It waits for the source of a volume.
    Creating,
    Running {
        is_ready: bool,
    },
    CrashLoop,
    Exited {
        code: i32,
    },
}

pub fn of(pod: &Value, ip: Ipv4Addr, state: State, restarts: u32) -> Value {
    let (now, is_ready) = (
        whole_seconds(Timestamp::now()),
        state == State::Running { is_ready: true },
    );
    let ended =
        |code: i32| json!({"terminated": {"exitCode": code, "startedAt": now, "finishedAt": now}});
    let (phase, shown) = match state {
        State::Running { .. } => ("Running", json!({"running": {"startedAt": now}})),
        State::Creating => (
            "Pending",
            json!({"waiting": {"reason": "ContainerCreating"}}),
        ),
        State::CrashLoop => (
            "Running",
            json!({"waiting": {"reason": "CrashLoopBackOff"}}),
        ),
        State::Exited { code } => (if code == 0 { "Succeeded" } else { "Failed" }, ended(code)),
    };
    let statuses = |list: &str| {
        let status = |own: &Value| {
            let is_setup = list == "initContainers" && own["restartPolicy"] != "Always";
            json!({
                "name": own["name"], "image": own["image"], "imageID": "", "restartCount": restarts, "resources": own["resources"],
                "ready": is_ready || is_setup, "started": phase == "Running" && !is_setup,
                "state": if is_setup { ended(0) } else { shown.clone() },
            })
        };
        Value::from_iter(pod["spec"][list].items().iter().map(status))
    };
    let condition = |(kind, holds): (&str, bool)| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});
    let conditions = [
        ("PodScheduled", true),
        ("Initialized", true),
        ("ContainersReady", is_ready),
        ("Ready", is_ready),
    ];
    json!({
        "phase": phase,
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "startTime": pod["status"].get("startTime").cloned().unwrap_or_else(|| json!(now)),
        "conditions": conditions.map(condition),
        "initContainerStatuses": statuses("initContainers"),
        "containerStatuses": statuses("containers"),
    })
}
