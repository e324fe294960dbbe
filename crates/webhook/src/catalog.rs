//! Turns the watches of our admission kinds into snapshots.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::Client;
use serde_json::Value;
use tokio::sync::watch;
use windlass_admission::{Catalog, PolicySet};
use windlass_api::API_VERSION;
use windlass_service::{
    health::Gate,
    watch::{Change, Watch, resource},
};

pub struct Snapshot {
    pub catalog: Catalog,
    pub set: PolicySet,
}

/// `None` until every kind is loaded.
pub type Snapshots = watch::Receiver<Option<Arc<Snapshot>>>;

pub async fn follow(client: Client, publish: watch::Sender<Option<Arc<Snapshot>>>, loaded: Gate) {
    let watches = Catalog::KINDS.map(|(kind, plural)| {
        let changes = Watch::new(&client, resource(API_VERSION, kind, plural)).changes::<Value>();
        changes.map(move |change| (kind, change)).boxed()
    });
    let mut batches = stream::select_all(watches).ready_chunks(64);
    let (mut catalog, mut lists) = (Catalog::default(), 0);
    while let Some(batch) = batches.next().await {
        for (kind, change) in batch {
            match change {
                Change::Apply(name, object) => {
                    if let Some(error) = catalog.apply(kind, object) {
                        tracing::warn!(
                            kind,
                            name = &*name,
                            error = error.to_string(),
                            "an object is broken, and has no effect"
                        );
                    }
                }
                Change::Delete(name) => catalog.delete(kind, &name),
                Change::Loaded => lists += 1,
            }
        }
        if lists == Catalog::KINDS.len() {
            publish.send_replace(Some(Arc::new(Snapshot { set: catalog.set(), catalog: catalog.clone() })));
            loaded.open();
        }
    }
}
