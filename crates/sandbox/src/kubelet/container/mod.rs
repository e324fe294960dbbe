//! Runs a pod of Windlass's image as a local process, as the pod's spec describes it.

mod launch;
mod probe;
mod volumes;

use std::{fs, net::Ipv4Addr, path::PathBuf, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    process::Child,
    time::{sleep, timeout},
};
use windlass_api::{image::Image, json::Lenient};
use windlass_client::rest::Url;

use super::{Site, pod::Pod, status::State};
use crate::routes::Route;

const RESTART_DELAY: Duration = Duration::from_secs(1);
const EXIT_NEVER_STARTED: i32 = 1;
const EXIT_ON_SIGKILL: i32 = 137;

pub fn is_windlass(pod: &Value) -> bool {
    let image = Image::parse(pod["spec"]["containers"][0]["image"].text());
    image.name.rsplit('/').next() == Some("windlass")
}

/// Restarts the process until the pod is deleted, or has run to completion. Returns the exit code.
pub async fn run(pod: &Pod<'_>) -> i32 {
    let container = Container::new(pod);

    let mut latest_child = None;
    let grace = tokio::select! {
        () = container.keep_running(pod, &mut latest_child) => Duration::ZERO,
        grace = pod.deletion() => grace,
    };
    container.set_ready(false);

    match latest_child {
        Some(child) => stop(child, grace).await,
        None => EXIT_NEVER_STARTED,
    }
}

/// Returns the exit code. A process that outlasts its grace period is killed as `child` is dropped.
async fn stop(mut child: Child, grace: Duration) -> i32 {
    let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    if let Some(pid) = pid
        && !grace.is_zero()
    {
        let _ = kill_process(pid, Signal::TERM);
    }

    // A process that has ended answers at once, however short the grace.
    match timeout(grace, child.wait()).await {
        Ok(Ok(status)) => status.code().unwrap_or(EXIT_ON_SIGKILL),
        _ => EXIT_ON_SIGKILL,
    }
}

/// A pod's first container. The pod has a route for as long as this exists.
struct Container<'a> {
    site: &'a Site,
    pod: Value,
    /// The IP in the pod's status, which leads nowhere.
    pod_ip: String,
    /// The loopback address on which the process listens.
    address: Ipv4Addr,
    /// The folder that stands for the container's `/`.
    root: PathBuf,
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        self.site.routes.borrow_mut().remove(&self.pod_ip);
    }
}

impl<'a> Container<'a> {
    fn new(pod: &Pod<'a>) -> Self {
        let site = pod.site;
        let object = pod.object.borrow().clone();
        let pod_ip = pod.ip.to_string();
        let address = Ipv4Addr::new(
            127,
            fastrand::u8(100..255),
            fastrand::u8(..),
            fastrand::u8(1..255),
        );
        let root = site.places.home.join(object["metadata"]["uid"].text());

        let route = Route::new(object.clone(), address);
        site.routes.borrow_mut().insert(pod_ip.clone(), route);

        Self {
            site,
            pod: object,
            pod_ip,
            address,
            root,
        }
    }

    fn spec(&self) -> &Value {
        &self.pod["spec"]["containers"][0]
    }

    fn pod_name(&self) -> &str {
        self.pod["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self.pod["metadata"]["namespace"].text()
    }

    fn url(&self, resource: &str, name: &Value) -> Url {
        Url::discovered("v1", resource, self.namespace()).join(name.text())
    }

    fn set_ready(&self, is_ready: bool) {
        if let Some(route) = self.site.routes.borrow_mut().get_mut(&self.pod_ip) {
            route.set_ready(is_ready);
        }
    }

    /// Returns only when a pod that is never restarted has ended. The caller holds the process, so
    /// that it can cancel this and still stop the process gracefully.
    async fn keep_running(&self, pod: &Pod<'_>, latest_child: &mut Option<Child>) {
        while self.mount().await.is_err() {
            pod.report(State::Creating, 0).await;
            sleep(RESTART_DELAY).await;
        }

        for restarts in 0.. {
            match self.start().await {
                Ok(child) => {
                    let child = latest_child.insert(child);
                    tokio::select! {
                        _ = child.wait() => {}
                        () = self.probe(pod, restarts) => {}
                    }

                    let _ = child.kill().await;
                    if self.pod["spec"]["restartPolicy"] == "Never" {
                        return;
                    }
                }
                Err(error) => {
                    let log = self.site.places.log(self.pod_name());
                    let _ = fs::write(log, format!("cannot start: {error:#}\n"));
                }
            }

            self.set_ready(false);
            pod.report(State::CrashLoop, restarts + 1).await;
            sleep(RESTART_DELAY).await;
        }
    }
}
