//! Keeps a watch for each source that a policy looks up, for as long as one does.

mod source;

use std::{collections::BTreeMap, sync::Arc};

use futures::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use kube::Client;
use tokio::sync::watch;
use windlass_admission::Lookups;
use windlass_expr::lookup::{Projection, Source, Wanted};
use windlass_server::health::Gate;

use crate::catalog::Snapshots;

/// A review holds the value that it began with. A change then copies the list, but no object.
pub type LookupStates = watch::Receiver<Arc<Lookups>>;
type Publisher = watch::Sender<Arc<Lookups>>;

struct Running {
    projection: Projection,
    stop: AbortHandle,
}

/// Opens `settled` once each source of the first policies is loaded, or is known to fail.
pub async fn follow(client: Client, mut snapshots: Snapshots, publisher: Publisher, settled: Gate) {
    let mut running: BTreeMap<Source, Running> = BTreeMap::new();
    let mut watches = FuturesUnordered::new();
    let mut states = publisher.subscribe();
    let mut wanted: Option<Wanted> = None;

    loop {
        tokio::select! {
            Ok(()) = snapshots.changed() => {
                let snapshot = snapshots.borrow().clone();
                wanted = snapshot.map(|snapshot| snapshot.set.lookups.clone());
            }
            Ok(()) = states.changed(), if !settled.is_open() => {}
            Some(_) = watches.next() => {}
            else => return,
        }
        let Some(wanted) = &wanted else { continue };

        stop_unwanted(&mut running, wanted, &publisher);
        for (source, projection) in &wanted.0 {
            if !running.contains_key(source) {
                let watch = source::follow(&client, source.clone(), projection.clone(), &publisher);
                let (watch, stop) = abortable(watch);
                watches.push(watch);

                let projection = projection.clone();
                running.insert(source.clone(), Running { projection, stop });
            }
        }

        if !states.borrow().is_loading(wanted) {
            settled.open();
        }
    }
}

/// A source that is now read for other fields keeps its objects until it has been read again.
fn stop_unwanted(running: &mut BTreeMap<Source, Running>, wanted: &Wanted, publisher: &Publisher) {
    running.retain(|source, Running { projection, stop }| {
        let still_read = wanted.0.get(source);
        if still_read == Some(projection) {
            return true;
        }

        stop.abort();
        if still_read.is_none() {
            publisher.send_modify(|lookups| {
                Arc::make_mut(lookups).0.remove(source);
            });
        }
        false
    });
}
