//! Accepts TLS connections, and drains them on shutdown.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto::Builder, graceful::GracefulShutdown},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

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
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(MAX_HEAD_BYTES);
    http.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_LIMIT).max_concurrent_streams(256);
    let (http, room, open) =
        (Arc::new(http), Arc::new(Semaphore::new(MAX_CONNECTIONS)), GracefulShutdown::new());
    let mut stop = pin!(stop);
    loop {
        let accepted = tokio::select! { accepted = socket.accept() => accepted, () = &mut stop => break };
        let Ok((stream, peer)) =
            accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection"))
        else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(place) = room.clone().try_acquire_owned() else { continue };
        let (terminator, http, watcher) = (terminator.clone(), http.clone(), open.watcher());
        let (routes, is_used) = (TowerToHyperService::new(routes.clone()), Arc::new(AtomicBool::new(false)));
        let flag = Arc::clone(&is_used);
        let service = service_fn(move |request| {
            flag.store(true, Ordering::Relaxed);
            routes.call(request)
        });
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            match timeout(HANDSHAKE_LIMIT, terminator.accept(stream)).await {
                Ok(Ok(stream)) => {
                    let mut connection =
                        pin!(watcher.watch(http.serve_connection(TokioIo::new(stream), service)));
                    // hyper's own limit begins only with the first byte.
                    if timeout(IDLE_LIMIT, &mut connection).await.is_err() && is_used.load(Ordering::Relaxed)
                    {
                        let _ = connection.await;
                    }
                }
                Ok(Err(error)) => tracing::info!(%peer, error = error.to_string(), "a TLS handshake failed"),
                Err(_) => tracing::info!(%peer, "a TLS handshake timed out"),
            }
            drop(place);
        });
    }
    drop(socket);
    let _ = timeout(DRAIN_LIMIT, open.shutdown()).await;
}
