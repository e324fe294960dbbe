//! Stands between one of our programs and a server, and does to requests what networks and busy
//! servers do.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::body::Body;
use futures::StreamExt;
use http_body_util::BodyExt;
use hyper::{
    Method, Request, Response, body::Incoming, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::Client;
use serde_json::json;
use tokio::{net::TcpListener, sync::watch, task::AbortHandle};

use crate::cluster::Cluster;

/// The chances, in percent, of each fault for a request.
#[derive(Clone, Copy, Default)]
pub struct FaultRates {
    /// The request never arrives.
    pub dropped: u8,
    /// It takes effect, and its reply never arrives.
    pub lost: u8,
    /// Its reply is up to 3 s late.
    pub slow: u8,
    /// 429, with Retry-After.
    pub throttled: u8,
    /// A request about AdmissionPolicies is forbidden.
    pub policies_refused: u8,
    /// A watch is told that its version is too old.
    pub expired: u8,
}

/// A write that reached the server and succeeded.
#[derive(Clone, Debug)]
pub struct Write {
    pub sent: Instant,
    pub path: String,
}

/// Told of each write before the caller is.
type Hook = Box<dyn FnMut(&Write) + Send>;

struct State {
    rates: FaultRates,
    dice: fastrand::Rng,
    requests: usize,
    writes: Vec<Write>,
    hook: Hook,
    holds_pods: watch::Sender<bool>,
    claimed_minor: Option<u32>,
}

/// What goes wrong with one request.
struct Faults {
    is_dropped: bool,
    is_lost: bool,
    is_slow: bool,
    is_throttled: bool,
    is_expired: bool,
    /// How late a slow reply is.
    delay: Duration,
    is_refused: bool,
}

impl State {
    /// Counts a request and decides what goes wrong with it. What a seed gives depends on the order
    /// of the draws.
    fn draw_faults(&mut self, path: &str) -> Faults {
        self.requests += 1;

        let rates = self.rates;
        let dice = &mut self.dice;
        Faults {
            is_dropped: dice.u8(..100) < rates.dropped,
            is_lost: dice.u8(..100) < rates.lost,
            is_slow: dice.u8(..100) < rates.slow,
            is_throttled: dice.u8(..100) < rates.throttled,
            is_expired: dice.u8(..100) < rates.expired,
            delay: Duration::from_millis(dice.u64(..3000)),
            is_refused: path.contains("/admissionpolicies")
                && dice.u8(..100) < rates.policies_refused,
        }
    }
}

pub struct Proxy {
    pub url: String,
    pub kubeconfig: PathBuf,
    state: Arc<Mutex<State>>,
    cuts: watch::Sender<()>,
    task: AbortHandle,
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Proxy {
    /// Callers have the rights of `upstream`.
    pub fn new(cluster: &Cluster, upstream: &Client, seed: u64) -> Self {
        let listener = cluster
            .runtime
            .block_on(TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("http://{address}");
        let kubeconfig = cluster
            .scratch
            .path()
            .join(format!("via-{}", address.port()));
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": url}}],
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        });
        std::fs::write(&kubeconfig, file.to_string()).unwrap();

        let state = State {
            rates: FaultRates::default(),
            dice: fastrand::Rng::with_seed(seed),
            requests: 0,
            writes: Vec::new(),
            hook: Box::new(|_| {}),
            holds_pods: watch::Sender::new(false),
            claimed_minor: None,
        };
        let state = Arc::new(Mutex::new(state));
        let cuts = watch::Sender::new(());
        let shared = Arc::clone(&state);
        let upstream = upstream.clone();
        let cutter = cuts.clone();

        let task = cluster.runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let state = Arc::clone(&shared);
                let upstream = upstream.clone();
                let mut cut = cutter.subscribe();
                let _ = socket.set_nodelay(true);
                // Spawned, so that a request goes on when its caller has died.
                let service = service_fn(move |request| {
                    let task = tokio::spawn(forward(Arc::clone(&state), upstream.clone(), request));
                    async { task.await.ok().flatten().ok_or("no reply") }
                });
                let connection =
                    http1::Builder::new().serve_connection(TokioIo::new(socket), service);
                tokio::spawn(async move {
                    tokio::select! { _ = connection => {}, _ = cut.changed() => {} }
                });
            }
        });

        Self {
            url,
            kubeconfig,
            state,
            cuts,
            task: task.abort_handle(),
        }
    }

    pub fn inject(&self, rates: FaultRates) {
        self.state.lock().unwrap().rates = rates;
    }

    /// Closes every connection, and so every watch.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }

    /// Makes watches of pods fall behind, or lets them catch up.
    pub fn hold_pods(&self, holds: bool) {
        self.state.lock().unwrap().holds_pods.send_replace(holds);
    }

    /// Makes the server seem to be another version of Kubernetes.
    pub fn claim_version(&self, minor: u32) {
        self.state.lock().unwrap().claimed_minor = Some(minor);
    }

    pub fn on_write(&self, hook: impl FnMut(&Write) + Send + 'static) {
        self.state.lock().unwrap().hook = Box::new(hook);
    }

    pub fn writes(&self) -> Vec<Write> {
        self.state.lock().unwrap().writes.clone()
    }

    pub fn requests(&self) -> usize {
        self.state.lock().unwrap().requests
    }
}

async fn forward(
    state: Arc<Mutex<State>>,
    upstream: Client,
    request: Request<Incoming>,
) -> Option<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let write = Write {
        sent: Instant::now(),
        path: head.uri.path().to_owned(),
    };

    let Faults {
        is_dropped,
        is_lost,
        is_slow,
        is_throttled,
        is_expired,
        delay,
        is_refused,
    } = state.lock().unwrap().draw_faults(&write.path);
    let status = |code: u16, reason: &str| {
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "status": "Failure",
            "code": code,
            "reason": reason,
            "message": reason,
        })
    };

    if is_dropped {
        return None;
    }

    let claimed_minor = state.lock().unwrap().claimed_minor;
    if let Some(minor) = claimed_minor
        && write.path == "/version"
    {
        let version = format!("v1.{minor}.0");
        let info = json!({"major": "1", "minor": minor.to_string(), "gitVersion": version});
        return Some(Response::new(info.to_string().into()));
    }
    if is_refused {
        return Response::builder()
            .status(403)
            .body(status(403, "Forbidden").to_string().into())
            .ok();
    }
    if is_throttled {
        return Response::builder()
            .status(429)
            .header(header::RETRY_AFTER, 1)
            .body(status(429, "TooManyRequests").to_string().into())
            .ok();
    }

    let is_watch = head
        .uri
        .query()
        .is_some_and(|query| query.contains("watch=true"));
    let held = if is_watch && write.path.ends_with("/pods") {
        Some(state.lock().unwrap().holds_pods.subscribe())
    } else {
        None
    };
    if is_expired && is_watch {
        return Some(Response::new(
            format!(
                "{}\n",
                json!({"type": "ERROR", "object": status(410, "Expired")})
            )
            .into(),
        ));
    }

    head.headers.remove(header::HOST);
    let is_write = head.method != Method::GET
        && head
            .uri
            .query()
            .is_none_or(|query| !query.contains("dryRun"));
    let response = upstream
        .send(Request::from_parts(
            head,
            body.collect().await.ok()?.to_bytes().into(),
        ))
        .await
        .ok()?;

    if is_write && response.status().is_success() {
        let mut state = state.lock().unwrap();
        (state.hook)(&write);
        state.writes.push(write);
    }
    if is_slow {
        tokio::time::sleep(delay).await;
    }
    if is_lost {
        return None;
    }

    let pass = move |chunk| {
        let held = held.clone();
        async move {
            if let Some(mut held) = held {
                let _ = held.wait_for(|holds| !holds).await;
            }
            chunk
        }
    };
    Some(response.map(|body| Body::from_stream(body.into_data_stream().then(pass).boxed())))
}
