//! Connections to the API server. kube's own do not notice a peer that has gone without a word.

use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use tower::{BoxError, ServiceBuilder, util::BoxCloneSyncService};

/// A connection that is silent for this long is probed, and closed if it stays so for as long
/// again.
const SILENCE: Duration = Duration::from_secs(10);
const PROBES: u32 = 5;
/// This is longer than a watch lasts, so that only a server that hangs meets it.
const READ_TIMEOUT: Duration = Duration::from_secs(310);

pub(crate) type Transport = BoxCloneSyncService<Request<Body>, Response<Incoming>, BoxError>;

#[derive(Clone, Copy)]
pub(crate) enum Sharing {
    /// HTTP/1.1: a connection for each request that is under way.
    Exclusive,
    /// HTTP/2, if the server offers it: one connection and one handshake for all. The API server
    /// allows 100 streams on it and further requests wait, so it does not suit watches or a Lease.
    Multiplexed,
}

pub(crate) fn open(config: &Config, sharing: Sharing) -> anyhow::Result<Transport> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(SILENCE));
    tcp.set_keepalive_interval(Some(SILENCE / PROBES));
    tcp.set_keepalive_retries(Some(PROBES));

    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }

    let mut pool = legacy::Client::builder(TokioExecutor::new());
    pool.timer(TokioTimer::new()).pool_timer(TokioTimer::new());
    let mut connector = TimeoutConnector::new(match sharing {
        Sharing::Exclusive => tls.enable_http1().wrap_connector(tcp),
        Sharing::Multiplexed => {
            pool.pool_idle_timeout(None)
                .http2_keep_alive_while_idle(true);
            pool.http2_keep_alive_interval(SILENCE)
                .http2_keep_alive_timeout(SILENCE);
            tls.enable_all_versions().wrap_connector(tcp)
        }
    });
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(Some(READ_TIMEOUT));
    connector.set_reset_reader_on_write(true);

    let layers = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from);
    Ok(BoxCloneSyncService::new(
        layers.service(pool.build(connector)),
    ))
}
