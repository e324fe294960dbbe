//! The API server's way to Services and pods: an HTTP CONNECT proxy on a Unix socket.
//!
//! It dials nothing but the loopback addresses of the sandbox's own processes.

use std::{
    cell::RefCell,
    collections::HashMap,
    net::Ipv4Addr,
    rc::Rc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::Client;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpStream, UnixListener, UnixStream},
};
use windlass_api::json::{Lenient, contains};
use windlass_service::watch::{Key, Watch, resource, together};

use crate::process::Places;

/// As with kube-proxy, a Service follows its pods' readiness a moment later.
const SERVICE_LAG: Duration = Duration::from_millis(500);

/// A pod that runs as a process.
pub struct Route {
    pub pod: Value,
    pub address: Ipv4Addr,
    pub is_ready: bool,
    pub changed_at: Option<Instant>,
}

impl Route {
    pub fn set_ready(&mut self, is_ready: bool) {
        if std::mem::replace(&mut self.is_ready, is_ready) != is_ready {
            self.changed_at = Some(Instant::now());
        }
    }

    fn is_in_service(&self) -> bool {
        let is_news = self
            .changed_at
            .is_some_and(|time| time.elapsed() < SERVICE_LAG);
        self.is_ready != is_news
    }
}

/// By the IP that the pod's status gives.
pub type Routes = Rc<RefCell<HashMap<String, Route>>>;

pub struct Egress {
    listener: UnixListener,
    routes: Routes,
}

/// A port, which may be the name of one of the pod's.
pub fn port_number(pod: &Value, port: &Value) -> Option<u16> {
    let mut ports = pod["spec"]["containers"]
        .items()
        .iter()
        .flat_map(|own| own["ports"].items());
    port.as_u64()
        .or_else(|| ports.find(|own| own["name"] == *port)?["containerPort"].as_u64())?
        .try_into()
        .ok()
}

impl Egress {
    pub fn bind(places: &Places) -> anyhow::Result<Self> {
        let socket = places.home.join("egress.sock");
        let connection =
            json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}});
        let config = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        });
        std::fs::write(places.home.join("egress.json"), config.to_string())?;
        Ok(Self {
            listener: UnixListener::bind(socket)?,
            routes: Routes::default(),
        })
    }

    pub fn routes(&self) -> Routes {
        Rc::clone(&self.routes)
    }

    pub async fn serve(&self, client: &Client) -> anyhow::Result<()> {
        let services: RefCell<HashMap<Key, Value>> = RefCell::default();
        let mut batches = together([(
            (),
            Watch::new(client, resource("v1", "Service", "services")),
        )]);
        let mut tunnels = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => tunnels.push(self.tunnel(accepted?.0, &services)),
                Some(batch) = batches.next() => for ((), key, service) in batch.changes {
                    services.borrow_mut().insert(key, service.unwrap_or_default());
                },
                Some(_) = tunnels.next() => {}
            }
        }
    }

    async fn tunnel(
        &self,
        caller: UnixStream,
        services: &RefCell<HashMap<Key, Value>>,
    ) -> std::io::Result<()> {
        let (mut caller, mut head) = (BufReader::new(caller), String::new());
        while !head.ends_with("\r\n\r\n") && caller.read_line(&mut head).await? > 0 {}
        let target = head
            .split(' ')
            .nth(1)
            .and_then(|target| self.resolve(target, &services.borrow()));
        let Some(target) = target else {
            return caller.write_all(b"HTTP/1.1 503 No ready pod\r\n\r\n").await;
        };
        let mut callee = TcpStream::connect(target).await?;
        callee.set_nodelay(true)?;
        caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        copy_bidirectional(&mut caller, &mut callee).await.map(drop)
    }

    fn resolve(&self, target: &str, services: &HashMap<Key, Value>) -> Option<(Ipv4Addr, u16)> {
        let ((host, port), routes) = (target.rsplit_once(':')?, self.routes.borrow());
        let port: u16 = port.parse().ok()?;
        if let Some(route) = routes.get(host) {
            return Some((route.address, port));
        }
        let service = services
            .values()
            .find(|own| own["spec"]["clusterIP"] == host)?;
        let serves = |route: &&Route| {
            let metadata = &route.pod["metadata"];
            route.is_in_service()
                && metadata["namespace"] == service["metadata"]["namespace"]
                && contains(&metadata["labels"], &service["spec"]["selector"])
        };
        let route = fastrand::choice(Vec::from_iter(routes.values().filter(serves)))?;
        let port = service["spec"]["ports"]
            .items()
            .iter()
            .find(|own| own["port"] == port)?;
        Some((route.address, port_number(&route.pod, &port["targetPort"])?))
    }
}
