//! What kubelets show the API server, for every node in the cluster.

mod admit;
mod container;
mod devices;
mod lifecycle;
pub mod nodes;
mod pod;
mod simulated;
mod status;

use std::{collections::HashMap, net::Ipv4Addr};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::Client;
use serde_json::Value;
use tokio::sync::watch;
use windlass_api::resources;
use windlass_client::watch::{Changed, Key, Watch, together};

use crate::{credentials::Credentials, process::Places, routes::Routes};

/// 198.18.0.0/15 is set aside for benchmarks. Pods report these addresses; nothing dials them.
const FIRST_POD_IP: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const POD_IP_COUNT: u32 = 1 << 16;

/// What all the kubelets share.
pub struct Site {
    pub client: Client,
    pub places: Places,
    pub credentials: Credentials,
    pub routes: Routes,
}

pub async fn run(site: &Site) {
    tokio::join!(nodes::keep_alive(&site.client), run_pods(site));
}

async fn run_pods(site: &Site) {
    let bound_pods = Watch::new(&site.client, resources::PODS).fields("spec.nodeName!=");
    let mut batches = together([((), bound_pods)]);

    // Dropping a pod's sender tells its task that the object has gone.
    let mut senders: HashMap<Key, watch::Sender<Value>> = HashMap::new();
    let ledger = admit::Ledger::default();
    let mut tasks = FuturesUnordered::new();
    let mut ip_offset = 0;

    loop {
        let batch = tokio::select! {
            Some(batch) = batches.next() => batch,
            Some(()) = tasks.next() => continue,
        };

        for Changed {
            key, object: pod, ..
        } in batch.changes
        {
            let Some(pod) = pod else {
                senders.remove(&key);
                continue;
            };
            if let Some(sender) = senders.get(&key) {
                sender.send_replace(pod);
                continue;
            }

            let (sender, receiver) = watch::channel(pod);
            senders.insert(key, sender);
            ip_offset = (ip_offset + 1) % POD_IP_COUNT;
            let ip = Ipv4Addr::from_bits(FIRST_POD_IP.to_bits() + ip_offset);
            tasks.push(lifecycle::run(site, &ledger, receiver, ip));
        }
    }
}
