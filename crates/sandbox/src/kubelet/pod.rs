//! One pod's life on a simulated node.

use std::{net::Ipv4Addr, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};
use windlass_api::{json::Lenient, pod::containers};
use windlass_service::{
    client::refusal,
    rest::{Patch, Url},
};

use super::{
    Site,
    admit::Ledger,
    container, script,
    status::{self, State},
};

/// A container that fails at once is seen running, and so without a probe ready, for this long.
const MOMENT: Duration = Duration::from_millis(300);
const FIRST_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// How long a pod takes to stop, within its grace period.
const STOPPING: Duration = Duration::from_secs(2);

pub struct Pod<'a> {
    pub site: &'a Site,
    pub object: watch::Receiver<Value>,
    pub ip: Ipv4Addr,
}

pub async fn run(site: &Site, ledger: &Ledger, object: watch::Receiver<Value>, ip: Ipv4Addr) {
    let (pod, first) = (
        Pod {
            site,
            object: object.clone(),
            ip,
        },
        object.borrow().clone(),
    );
    let life = async {
        let node = Url::new("v1", "nodes", "").join(first["spec"]["nodeName"].text());
        let node = insist(async || node.clone().get::<Value>(&site.client).await)
            .await
            .flatten();
        if let Some(node) = node.filter(|_| !windlass_api::pod::has_finished(&first)) {
            match ledger.admit(&first, &node) {
                Err(resource) => {
                    let message =
                        format!("Pod was rejected: Node didn't have enough resource: {resource}");
                    pod.write(
                        json!({"phase": "Failed", "reason": format!("OutOf{resource}"), "message": message}),
                    )
                    .await;
                }
                Ok(room) => {
                    let code = if container::is_windlass(&first) {
                        container::run(&pod).await
                    } else {
                        pod.pretend(&first).await
                    };
                    drop(room);
                    pod.report(State::Exited { code }, 0).await;
                }
            }
        }
        pod.deletion().await;
        let options =
            json!({"gracePeriodSeconds": 0, "preconditions": {"uid": first["metadata"]["uid"]}});
        insist(async || pod.url().delete_with(&site.client, &options).await).await;
    };
    let mut object = object;
    tokio::select! {
        () = life => {}
        () = async { while object.changed().await.is_ok() {} } => {}
    }
}

/// Repeats a request until the API server has a verdict on it.
async fn insist<T>(request: impl AsyncFn() -> kube::Result<T>) -> Option<T> {
    loop {
        match request().await {
            Err(error) if refusal(&error).is_none_or(|code| code == 429 || code >= 500) => {
                sleep(Duration::from_millis(250)).await
            }
            outcome => return outcome.ok(),
        }
    }
}

impl Pod<'_> {
    fn url(&self) -> Url {
        let metadata = &self.object.borrow()["metadata"];
        Url::new("v1", "pods", metadata["namespace"].text()).join(metadata["name"].text())
    }

    async fn write(&self, status: Value) {
        let patch =
            json!({"metadata": {"uid": self.object.borrow()["metadata"]["uid"]}, "status": status});
        insist(async || {
            self.url()
                .join("status")
                .patch::<Value>(&self.site.client, Patch::Strategic, &patch)
                .await
        })
        .await;
    }

    pub async fn report(&self, state: State, restarts: u32) {
        let status = status::of(&self.object.borrow(), self.ip, state, restarts);
        self.write(status).await;
    }

    /// Resolves, with the grace period, once the pod is to stop.
    pub async fn deletion(&self) -> Duration {
        let mut object = self.object.clone();
        let deleted = object
            .wait_for(|own| !own["metadata"]["deletionTimestamp"].is_null())
            .await;
        Duration::from_secs(deleted.map_or(0, |own| {
            own["metadata"]["deletionGracePeriodSeconds"]
                .as_u64()
                .unwrap_or(0)
        }))
    }

    /// Goes on for ever.
    async fn flicker(&self) {
        let mut backoff = FIRST_BACKOFF;
        for restarts in 0.. {
            self.report(State::Running { is_ready: true }, restarts)
                .await;
            sleep(MOMENT).await;
            self.report(State::CrashLoop, restarts).await;
            sleep(backoff).await;
            backoff = (backoff * 2).min(LONGEST_BACKOFF);
        }
    }

    /// Runs no container. A command of `false` fails, one that mentions `sleep` goes on for ever, and
    /// any other succeeds at once; so the same manifests behave alike on a real cluster.
    async fn pretend(&self, pod: &Value) -> i32 {
        let spec = &pod["spec"];
        let delay = |name: &str| windlass_api::duration::parse(script(pod, name)).ok();
        let failing = Vec::from_iter(
            containers(spec).filter(|container| container.value["command"] == json!(["false"])),
        );
        let fails = script(pod, "crash") == "true" || !failing.is_empty();
        let flickers = !failing.is_empty()
            && failing.iter().all(|container| {
                container.value["readinessProbe"].is_null()
                    && container.value["startupProbe"].is_null()
            });
        let lingers = |own: &Value| {
            [&own["command"], &own["args"]]
                .iter()
                .any(|words| words.to_string().contains("sleep"))
        };
        let restarts =
            spec["restartPolicy"] == "Always" || fails && spec["restartPolicy"] == "OnFailure";
        let work = async {
            sleep(delay("start-after").unwrap_or_default()).await;
            if !restarts && (fails || !spec["containers"].items().iter().any(lingers)) {
                return i32::from(fails);
            }
            if flickers {
                self.flicker().await;
            }
            self.report(
                if fails {
                    State::CrashLoop
                } else {
                    State::Running { is_ready: true }
                },
                fails.into(),
            )
            .await;
            std::future::pending().await
        };
        tokio::select! {
            code = work => code,
            grace = self.deletion() => {
                sleep(delay("stop-after").unwrap_or(STOPPING).min(grace)).await;
                143
            }
        }
    }
}
