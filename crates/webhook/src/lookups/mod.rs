//! Keeps a watch for each source that a policy looks up, for as long as one does.

mod source;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use futures::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use kube::Client;
use tokio::sync::watch;
use windlass_admission::{Lookups, PolicySet};
use windlass_expr::lookup::{Projection, Source};
use windlass_server::health::Gate;

use crate::catalog::Snapshots;

/// A review holds the value that it began with. A change then copies the list, but no object.
pub type LookupStates = watch::Receiver<Arc<Lookups>>;
type Publisher = watch::Sender<Arc<Lookups>>;

/// The fields of one source that policies read.
#[derive(Clone, PartialEq)]
struct Fields {
    all: Projection,
    /// A policy on trial must not take the source past its limit for those that are enforced.
    enforced: Option<Projection>,
}

struct Running {
    fields: Fields,
    stop: AbortHandle,
}

fn fields_by_source(set: &PolicySet) -> BTreeMap<Source, Fields> {
    let with_fields = |(source, all): (&Source, &Projection)| {
        let enforced = set.enforced_lookups.0.get(source).cloned();
        (
            source.clone(),
            Fields {
                all: all.clone(),
                enforced,
            },
        )
    };
    set.lookups.0.iter().map(with_fields).collect()
}

/// Opens `settled` once each source of the first policies is loaded, or is known to fail.
pub async fn follow(client: Client, mut snapshots: Snapshots, publisher: Publisher, settled: Gate) {
    let mut running: BTreeMap<Source, Running> = BTreeMap::new();
    let mut watches = FuturesUnordered::new();
    let mut states = publisher.subscribe();

    loop {
        tokio::select! {
            Ok(()) = snapshots.changed() => {}
            Ok(()) = states.changed(), if !settled.is_open() => {}
            Some(_) = watches.next() => {}
            else => return,
        }
        let Some(snapshot) = snapshots.borrow().clone() else {
            continue;
        };

        let wanted = fields_by_source(&snapshot.set);
        stop_unwanted(&mut running, &wanted, &publisher);
        for (source, fields) in wanted {
            if let Entry::Vacant(vacant) = running.entry(source.clone()) {
                let (watch, stop) =
                    abortable(source::follow(&client, source, fields.clone(), &publisher));
                watches.push(watch);
                vacant.insert(Running { fields, stop });
            }
        }

        if !states.borrow().is_loading(&snapshot.set.lookups) {
            settled.open();
        }
    }
}

/// A source that is now read for other fields keeps its objects until it has been read again.
fn stop_unwanted(
    running: &mut BTreeMap<Source, Running>,
    wanted: &BTreeMap<Source, Fields>,
    publisher: &Publisher,
) {
    running.retain(|source, Running { fields, stop }| {
        let still_read = wanted.get(source);
        if still_read == Some(fields) {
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
