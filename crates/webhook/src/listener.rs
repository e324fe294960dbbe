//! Accepts TLS connections, and drains them on shutdown.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::{conn::auto::Builder, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::{Instant, sleep_until, timeout},
};

use crate::tls::Terminator;

const MAX_CONNECTIONS: usize = 2048;
const MAX_HEAD_BYTES: usize = 32 << 10;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// Longer than the 90 s for which the API server keeps an idle connection, so that it closes first.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const DRAIN_LIMIT: Duration = Duration::from_secs(10);

pub async fn serve(
    socket: TcpListener,
    terminator: Terminator,
    routes: Router,
    stop: impl Future<Output = ()>,
) {
    let mut http = Builder::new(TokioExecutor::new());
    http.http1()
        .header_read_timeout(None)
        .max_buf_size(MAX_HEAD_BYTES);
    http.http2().max_concurrent_streams(256);
    let (http, room, open) = (
        Arc::new(http),
        Arc::new(Semaphore::new(MAX_CONNECTIONS)),
        GracefulShutdown::new(),
    );
    let mut stop = pin!(stop);
    loop {
        let accepted =
            tokio::select! { accepted = socket.accept() => accepted, () = &mut stop => break };
        let Ok((stream, peer)) =
            accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection"))
        else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(place) = room.clone().try_acquire_owned() else {
            continue;
        };
        let (terminator, http, watcher) = (terminator.clone(), http.clone(), open.watcher());
        let (routes, (note_use, last_use)) = (
            TowerToHyperService::new(routes.clone()),
            watch::channel(Instant::now()),
        );
        let service = service_fn(move |request| {
            note_use.send_replace(Instant::now());
            routes.call(request)
        });
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            match timeout(HANDSHAKE_LIMIT, terminator.accept(stream)).await {
                Ok(Ok(stream)) => tokio::select! {
                    _ = watcher.watch(http.serve_connection(TokioIo::new(stream), service)) => {}
                    () = idleness(last_use) => {}
                },
                Ok(Err(error)) => {
                    tracing::info!(%peer, error = error.to_string(), "a TLS handshake failed")
                }
                Err(_) => tracing::info!(%peer, "a TLS handshake timed out"),
            }
            drop(place);
        });
    }
    drop(socket);
    let _ = timeout(DRAIN_LIMIT, open.shutdown()).await;
}

/// Resolves once no request has begun for the limit. hyper has no such limit for HTTP/2, or before the first byte.
async fn idleness(last_use: watch::Receiver<Instant>) {
    let end = || *last_use.borrow() + IDLE_LIMIT;
    while Instant::now() < end() {
        sleep_until(end()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idleness_counts_from_the_last_request() {
        let start = Instant::now();
        let (note_use, last_use) = watch::channel(start);
        let request = async {
            tokio::time::sleep(IDLE_LIMIT / 2).await;
            note_use.send_replace(Instant::now());
        };
        tokio::join!(idleness(last_use), request);
        assert_eq!(start.elapsed(), IDLE_LIMIT * 3 / 2);
    }
}
