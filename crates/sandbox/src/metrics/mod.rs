//! The metrics APIs, behind real APIServices. Annotations under `sandbox.windlass.dev/` give the
//! values:
//!
//! - `cpu` and `memory` on a pod apply to each container, and `cpu.NAME` to one of them.
//! - `metric.NAME` on any object is its custom metric. On a namespace it is also an external
//!   metric, with commas between series.

mod api;

use std::{net::Ipv4Addr, sync::Arc};

use axum::{Router, serve::Listener};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use kube::Client;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use windlass_api::resources;
use windlass_client::rest::Url;

use self::api::{APIS, Api};
use crate::{
    process::Places,
    routes::{Route, Routes},
    wait::until,
};

/// Only the egress proxy knows this name, so no resolver is asked for it.
const HOST: &str = "metrics.sandbox.invalid";

pub async fn start(client: &Client, places: &Places, routes: &Routes) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(serve(listener, tls_acceptor(places)?, api::router(client)));

    let route = Route::new(Value::Null, Ipv4Addr::LOCALHOST);
    routes.borrow_mut().insert(HOST.to_owned(), route);

    create_service(client).await?;
    for api in &APIS {
        register(client, api, port).await?;
    }
    Ok(())
}

fn tls_acceptor(places: &Places) -> anyhow::Result<TlsAcceptor> {
    let certificate = CertificateDer::from_pem_file(places.home.join("server.crt"))?;
    let key = PrivateKeyDer::from_pem_file(places.home.join("server.key"))?;

    #[expect(deprecated, reason = "ring is the only provider that we build")]
    let mut config = ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Serves HTTP/2 too, and lets no handshake hold up another. The API server's probe would otherwise
/// time out behind a burst of new connections, and it would refuse all metrics for a while.
async fn serve(mut listener: TcpListener, acceptor: TlsAcceptor, router: Router) {
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        let _ = stream.set_nodelay(true);

        let handshake = acceptor.accept(stream);
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(handshake.await?), service)
                .await
        });
    }
}

/// Retries, because the API server creates `kube-system` a moment after it is ready.
async fn create_service(client: &Client) -> anyhow::Result<()> {
    let service = json!({
        "metadata": {"name": "metrics"},
        "spec": {"type": "ExternalName", "externalName": HOST},
    });

    let create = async || {
        let url = Url::within(resources::SERVICES, "kube-system");
        url.post::<Value>(client, &service).await.is_ok()
    };
    until("kube-system", create).await
}

/// Creates an APIService, and waits until the API server answers for it.
async fn register(client: &Client, api: &Api, port: u16) -> anyhow::Result<()> {
    let Api { group, version, .. } = *api;
    let api_service = json!({
        "metadata": {"name": format!("{version}.{group}")},
        "spec": {
            "group": group,
            "version": version,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "insecureSkipTLSVerify": true,
            "service": {"namespace": "kube-system", "name": "metrics", "port": port},
        },
    });
    Url::all(resources::API_SERVICES)
        .post::<Value>(client, &api_service)
        .await?;

    let is_served = async || {
        let url = Url::raw("/apis").join(group).join(version);
        url.require::<Value>(client).await.is_ok()
    };
    until(group, is_served).await
}
