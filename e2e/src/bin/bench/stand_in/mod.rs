//! A stand-in for an API server, for clusters that a real one on the same two cores cannot hold.
//!
//! It lists, watches and stores JSON, and validates nothing. It is also a provider of machines that
//! never start. Only benchmarks of our own CPU time and memory use it.

mod requests;
mod store;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::Router;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpListener, runtime::Runtime};
use windlass_e2e::{cluster::Cluster, generate::real, within};

use self::store::Store;

pub struct StandIn {
    pub cluster: Cluster,
    pub url: String,
    store: Arc<Mutex<Store>>,
    _runtime: Runtime,
    _folder: TempDir,
}

impl StandIn {
    pub fn with(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut store = Store::default();
        for object in objects {
            store.seed(real::stored(object));
        }
        let store = Arc::new(Mutex::new(store));

        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = Router::new()
            .fallback(requests::answer)
            .with_state(Arc::clone(&store));
        runtime.spawn(axum::serve(listener, router).into_future());

        let kubeconfig = json!({
            "clusters": [{"name": "a", "cluster": {"server": url}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "current-context": "a",
        });
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("kubeconfig");
        std::fs::write(&path, kubeconfig.to_string()).unwrap();
        Self {
            cluster: Cluster::given(path),
            url,
            store,
            _runtime: runtime,
            _folder: folder,
        }
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap()
    }

    /// How many requests of one kind it has had, such as `POST pods/binding`. The last page of a
    /// list counts as `LIST pods`.
    pub fn count(&self, request: &str) -> usize {
        self.store().counts.get(request).copied().unwrap_or(0)
    }

    #[track_caller]
    pub fn await_count(&self, request: &str, least: usize) {
        within(Duration::from_mins(5), || match self.count(request) {
            count if count >= least => Ok(()),
            count => Err(format!("{count} of {least} {request}")),
        });
    }

    /// Ends every watch with 410, so that its program lists again.
    pub fn expire_watches(&self) {
        self.store().expire();
    }
}
