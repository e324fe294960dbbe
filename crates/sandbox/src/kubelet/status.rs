//! A pod's status, as a kubelet would write it.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::{Value, json};
use windlass_api::{condition::whole_seconds, json::Lenient};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// The pod waits for the source of a volume.
    Creating,
    Running {
        is_ready: bool,
    },
    CrashLoop,
    Exited {
        code: i32,
    },
}

impl State {
    fn is_ready(self) -> bool {
        self == Self::Running { is_ready: true }
    }

    fn has_started(self) -> bool {
        matches!(self, Self::Running { .. } | Self::CrashLoop)
    }

    fn phase(self) -> &'static str {
        match self {
            Self::Creating => "Pending",
            Self::Running { .. } | Self::CrashLoop => "Running",
            Self::Exited { code: 0 } => "Succeeded",
            Self::Exited { .. } => "Failed",
        }
    }

    fn container_state(self, now: Timestamp) -> Value {
        match self {
            Self::Creating => json!({"waiting": {"reason": "ContainerCreating"}}),
            Self::Running { .. } => json!({"running": {"startedAt": now}}),
            Self::CrashLoop => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
            Self::Exited { code } => {
                json!({"terminated": {"exitCode": code, "startedAt": now, "finishedAt": now}})
            }
        }
    }
}

pub fn of(pod: &Value, ip: Ipv4Addr, state: State, restarts: u32) -> Value {
    let now = whole_seconds(Timestamp::now());
    let start_time = match pod["status"].get("startTime") {
        Some(time) => time.clone(),
        None => json!(now),
    };

    let container_status = |container: &Value, state: State, is_ready: bool| {
        json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "restartCount": restarts,
            "resources": container["resources"],
            "ready": is_ready,
            "started": state.has_started(),
            "state": state.container_state(now),
        })
    };
    let regular_status = |container: &Value| container_status(container, state, state.is_ready());
    // A sidecar shares the pod's state. Any other init container has already succeeded.
    let init_status = |container: &Value| {
        if container["restartPolicy"] == "Always" {
            regular_status(container)
        } else {
            container_status(container, State::Exited { code: 0 }, true)
        }
    };
    let init_containers = pod["spec"]["initContainers"].items().iter();
    let containers = pod["spec"]["containers"].items().iter();

    json!({
        "phase": state.phase(),
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "startTime": start_time,
        "conditions": [
            condition("PodScheduled", true, now),
            condition("Initialized", true, now),
            condition("ContainersReady", state.is_ready(), now),
            condition("Ready", state.is_ready(), now),
        ],
        "initContainerStatuses": Value::from_iter(init_containers.map(init_status)),
        "containerStatuses": Value::from_iter(containers.map(regular_status)),
    })
}

fn condition(kind: &str, holds: bool, now: Timestamp) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({"type": kind, "status": status, "lastTransitionTime": now})
}
