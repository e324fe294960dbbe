//! Readiness and liveness probes.

use std::{
    io,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};
use windlass_api::json::Lenient;

use super::Container;
use crate::{
    kubelet::{pod::Pod, status::State},
    routes::port_number,
};

/// Probes run much more often than a kubelet's, so that tests need not wait.
const PROBE_PERIOD: Duration = Duration::from_millis(200);
/// Volumes are refreshed about every ten seconds, where a kubelet takes a minute or more.
const PROBES_PER_MOUNT: u64 = 50;

impl Container<'_> {
    /// Reports readiness and refreshes the volumes. Returns when the liveness probe has failed for
    /// as long as it may.
    pub(super) async fn probe(&self, pod: &Pod<'_>, restarts: u32) {
        let readiness = &self.spec()["readinessProbe"];
        let liveness = &self.spec()["livenessProbe"];
        let tolerated_seconds =
            setting(liveness, "periodSeconds") * setting(liveness, "failureThreshold");
        let mut reported = None;
        let mut alive_at = Instant::now();

        for round in 1_u64.. {
            let is_ready = self.passes(readiness).await;
            self.set_ready(is_ready);
            if reported != Some(is_ready) {
                reported = Some(is_ready);
                pod.report(State::Running { is_ready }, restarts).await;
            }

            if is_ready || self.passes(liveness).await {
                alive_at = Instant::now();
            } else if alive_at.elapsed().as_secs() > tolerated_seconds {
                return;
            }

            if round % PROBES_PER_MOUNT == 0 {
                let _ = self.mount().await;
            }
            sleep(PROBE_PERIOD).await;
        }
    }

    /// A probe that is absent, or is not an HTTP request, always passes.
    async fn passes(&self, probe: &Value) -> bool {
        let Some(port) = port_number(&self.pod, &probe["httpGet"]["port"]) else {
            return true;
        };

        let limit = Duration::from_secs(setting(probe, "timeoutSeconds"));
        let request = self.http_get(port, probe["httpGet"]["path"].text());
        match timeout(limit, request).await {
            Ok(Ok(response)) => response.split(' ').nth(1) == Some("200"),
            _ => false,
        }
    }

    async fn http_get(&self, port: u16, path: &str) -> io::Result<String> {
        let mut stream = TcpStream::connect((self.address, port)).await?;
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).await?;

        let mut response = String::new();
        stream.read_to_string(&mut response).await?;
        Ok(response)
    }
}

fn setting(probe: &Value, name: &str) -> u64 {
    probe[name].as_u64().unwrap_or(1)
}
