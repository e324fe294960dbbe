//! Accepts TLS connections, and drains them on shutdown.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::{
        conn::auto::Builder,
        graceful::{GracefulShutdown, Watcher},
    },
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::{Instant, sleep_until, timeout},
};

use crate::tls::Terminator;

const MAX_CONNECTIONS: usize = 2048;
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_STREAMS: u32 = 256;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server keeps an idle connection for 90 s. Ours is longer, so that it closes first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(
    socket: TcpListener,
    terminator: Terminator,
    routes: Router,
    stop: impl Future<Output = ()>,
) {
    let http = Arc::new(http_builder());
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop);

    loop {
        let accepted = tokio::select! {
            accepted = socket.accept() => accepted,
            () = &mut stop => break,
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        let Ok(permit) = permits.clone().try_acquire_owned() else {
            continue;
        };

        let connection = Connection {
            terminator: terminator.clone(),
            http: http.clone(),
            shutdown: connections.watcher(),
            routes: routes.clone(),
        };
        tokio::spawn(async move {
            connection.serve(stream, peer).await;
            drop(permit);
        });
    }

    drop(socket);
    let _ = timeout(DRAIN_TIMEOUT, connections.shutdown()).await;
}

fn http_builder() -> Builder<TokioExecutor> {
    let mut http = Builder::new(TokioExecutor::new());
    http.http1()
        .header_read_timeout(None)
        .max_buf_size(MAX_HEAD_BYTES);
    http.http2().max_concurrent_streams(MAX_STREAMS);
    http
}

struct Connection {
    terminator: Terminator,
    http: Arc<Builder<TokioExecutor>>,
    shutdown: Watcher,
    routes: Router,
}

impl Connection {
    async fn serve(self, stream: TcpStream, peer: SocketAddr) {
        let routes = TowerToHyperService::new(self.routes);
        let (request_times, last_request) = watch::channel(Instant::now());
        let service = service_fn(move |request| {
            request_times.send_replace(Instant::now());
            routes.call(request)
        });

        let _ = stream.set_nodelay(true);
        let stream = match timeout(HANDSHAKE_TIMEOUT, self.terminator.accept(stream)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) => {
                tracing::info!(%peer, error = error.to_string(), "a TLS handshake failed");
                return;
            }
            Err(_) => {
                tracing::info!(%peer, "a TLS handshake timed out");
                return;
            }
        };

        let requests = self.http.serve_connection(TokioIo::new(stream), service);
        tokio::select! {
            _ = self.shutdown.watch(requests) => {}
            () = idle_timeout(last_request) => {}
        }
    }
}

/// Resolves once no request has begun for [`IDLE_TIMEOUT`]. hyper has no such limit for HTTP/2, or
/// before the first byte.
async fn idle_timeout(last_request: watch::Receiver<Instant>) {
    let deadline = || *last_request.borrow() + IDLE_TIMEOUT;
    while Instant::now() < deadline() {
        sleep_until(deadline()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idleness_counts_from_the_last_request() {
        let start = Instant::now();
        let (request_times, last_request) = watch::channel(start);
        let request = async {
            tokio::time::sleep(IDLE_TIMEOUT / 2).await;
            request_times.send_replace(Instant::now());
        };

        tokio::join!(idle_timeout(last_request), request);

        assert_eq!(start.elapsed(), IDLE_TIMEOUT * 3 / 2);
    }
}
