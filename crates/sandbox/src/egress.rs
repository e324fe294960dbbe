//! The API server's way to Services and pods: an HTTP CONNECT proxy on a Unix socket.
//!
//! It dials nothing but the loopback addresses of the sandbox's own processes.

use std::{cell::RefCell, collections::HashMap, net::SocketAddrV4, rc::Rc};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::Client;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpStream, UnixListener, UnixStream},
};
use windlass_api::{json::Lenient, resources};
use windlass_client::watch::{Changed, Key, Watch, together};

use crate::{
    process::Places,
    routes::{Route, Routes, port_number},
};

type Services = HashMap<Key, Value>;

pub struct Egress {
    listener: UnixListener,
    routes: Routes,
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
        let services = RefCell::new(Services::new());
        let watch = Watch::new(client, resources::SERVICES);
        let mut batches = together([((), watch)]);
        let mut tunnels = FuturesUnordered::new();

        loop {
            tokio::select! {
                accepted = self.listener.accept() => {
                    let (caller, _) = accepted?;
                    tunnels.push(self.tunnel(caller, &services));
                }
                Some(batch) = batches.next() => {
                    for Changed { key, object: service, .. } in batch.changes {
                        services.borrow_mut().insert(key, service.unwrap_or_default());
                    }
                }
                Some(_) = tunnels.next() => {}
            }
        }
    }

    async fn tunnel(
        &self,
        caller: UnixStream,
        services: &RefCell<Services>,
    ) -> std::io::Result<()> {
        let mut caller = BufReader::new(caller);
        let head = read_head(&mut caller).await?;

        // The request line is `CONNECT host:port HTTP/1.1`.
        let target = head.split(' ').nth(1);
        let address = target.and_then(|target| self.resolve(target, &services.borrow()));
        let Some(address) = address else {
            return caller.write_all(b"HTTP/1.1 503 No ready pod\r\n\r\n").await;
        };

        let mut callee = TcpStream::connect(address).await?;
        callee.set_nodelay(true)?;
        caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        copy_bidirectional(&mut caller, &mut callee).await?;
        Ok(())
    }

    /// The target is `host:port`, where the host has a route or is the cluster IP of a Service.
    fn resolve(&self, target: &str, services: &Services) -> Option<SocketAddrV4> {
        let (host, port) = target.rsplit_once(':')?;
        let port: u16 = port.parse().ok()?;

        let routes = self.routes.borrow();
        if let Some(route) = routes.get(host) {
            return Some(SocketAddrV4::new(route.address, port));
        }

        let service = services
            .values()
            .find(|service| service["spec"]["clusterIP"] == host)?;
        let endpoints: Vec<&Route> = routes
            .values()
            .filter(|route| route.is_endpoint_of(service))
            .collect();
        let endpoint = fastrand::choice(endpoints)?;

        let service_port = service["spec"]["ports"]
            .items()
            .iter()
            .find(|service_port| service_port["port"] == port)?;
        let target_port = port_number(&endpoint.pod, &service_port["targetPort"])?;
        Some(SocketAddrV4::new(endpoint.address, target_port))
    }
}

/// Reads a request up to the blank line after its headers, or until the caller hangs up.
async fn read_head(caller: &mut BufReader<UnixStream>) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if caller.read_line(&mut head).await? == 0 {
            break;
        }
    }
    Ok(head)
}
