//! Reports a pod as if its containers ran, and runs nothing.
//!
//! A command of `false` fails, one that mentions `sleep` goes on for ever, and any other succeeds
//! at once. The same manifests therefore behave alike on a real cluster.

use std::{future::pending, time::Duration};

use serde_json::{Value, json};
use tokio::time::sleep;
use windlass_api::{duration, json::Lenient, pod::containers};

use super::{pod::Pod, status::State};
use crate::script;

/// A container that fails at once is seen running, and so without a probe ready, for this long.
const BRIEF_RUN: Duration = Duration::from_millis(300);
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// How long a pod takes to stop, within its grace period.
const STOP_DELAY: Duration = Duration::from_secs(2);
const EXIT_ON_SIGTERM: i32 = 143;

enum Behaviour {
    Exits {
        code: i32,
    },
    KeepsRunning,
    /// The pod is in a crash loop, and is never ready.
    Crashes,
    /// The pod is in a crash loop, and with no probe it is ready for a moment after each restart.
    Flaps,
}

/// Returns the exit code, once the pod has run to completion or is deleted.
pub async fn run(pod: &Pod<'_>, object: &Value) -> i32 {
    let work = async {
        sleep(scripted_delay(object, "start-after").unwrap_or_default()).await;
        match behaviour(object) {
            Behaviour::Exits { code } => return code,
            Behaviour::KeepsRunning => pod.report(State::Running { is_ready: true }, 0).await,
            Behaviour::Crashes => pod.report(State::CrashLoop, 1).await,
            Behaviour::Flaps => flap(pod).await,
        }
        pending().await
    };

    tokio::select! {
        code = work => code,
        grace = pod.deletion() => {
            let delay = scripted_delay(object, "stop-after").unwrap_or(STOP_DELAY);
            sleep(delay.min(grace)).await;
            EXIT_ON_SIGTERM
        }
    }
}

fn scripted_delay(pod: &Value, name: &str) -> Option<Duration> {
    duration::parse(script::get(pod, name)?).ok()
}

fn behaviour(pod: &Value) -> Behaviour {
    let spec = &pod["spec"];
    let restart_policy = spec["restartPolicy"].text();
    let failing: Vec<&Value> = containers(spec)
        .map(|container| container.value)
        .filter(|container| container["command"] == json!(["false"]))
        .collect();

    let fails = !failing.is_empty() || script::get(pod, "crash") == Some("true");
    if !fails {
        if restart_policy == "Always" || spec["containers"].items().iter().any(sleeps) {
            return Behaviour::KeepsRunning;
        }
        return Behaviour::Exits { code: 0 };
    }

    if !matches!(restart_policy, "Always" | "OnFailure") {
        Behaviour::Exits { code: 1 }
    } else if failing.is_empty() || failing.into_iter().any(has_probe) {
        Behaviour::Crashes
    } else {
        Behaviour::Flaps
    }
}

fn sleeps(container: &Value) -> bool {
    let mentions_sleep = |field: &str| container[field].to_string().contains("sleep");
    mentions_sleep("command") || mentions_sleep("args")
}

fn has_probe(container: &Value) -> bool {
    !container["readinessProbe"].is_null() || !container["startupProbe"].is_null()
}

/// Reports restarts for ever, with a kubelet's backoff.
async fn flap(pod: &Pod<'_>) {
    let mut backoff = FIRST_BACKOFF;
    for restarts in 0.. {
        pod.report(State::Running { is_ready: true }, restarts)
            .await;
        sleep(BRIEF_RUN).await;

        pod.report(State::CrashLoop, restarts).await;
        sleep(backoff).await;
        backoff = (backoff * 2).min(LONGEST_BACKOFF);
    }
}
