//! Turns the watches of our admission kinds into snapshots.

use std::sync::Arc;

use futures::StreamExt;
use kube::Client;
use tokio::sync::watch;
use windlass_admission::{Catalog, PolicySet};
use windlass_api::{API_VERSION, resources};
use windlass_client::{
    outages::Outages,
    watch::{Changed, Watch, together},
};
use windlass_server::health::Gate;

pub struct Snapshot {
    pub catalog: Catalog,
    pub set: PolicySet,
}

/// The value is `None` until every kind is loaded.
pub type Snapshots = watch::Receiver<Option<Arc<Snapshot>>>;

pub async fn follow(
    client: Client,
    sender: watch::Sender<Option<Arc<Snapshot>>>,
    loaded: Gate,
    outages: Outages,
) {
    let watches = Catalog::KINDS.map(|(kind, plural)| {
        let watch = Watch::new(&client, resources::discovered(API_VERSION, kind, plural));
        (kind, watch.reporting_to(&outages))
    });
    let mut batches = together(watches);
    let mut catalog = Catalog::default();

    while let Some(batch) = batches.next().await {
        for Changed {
            tag: kind,
            key: name,
            object,
        } in batch.changes
        {
            if let Some(error) = catalog.store(kind, &name, object) {
                tracing::warn!(
                    kind,
                    name = &*name,
                    error = error.to_string(),
                    "an object is broken; of a policy, the parts that compile stay in force"
                );
            }
        }

        if batch.is_loaded {
            sender.send_replace(Some(Arc::new(Snapshot {
                set: catalog.set(),
                catalog: catalog.clone(),
            })));
            loaded.open();
        }
    }
}
