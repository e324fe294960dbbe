//! What kubelets show the API server, for every node in the cluster.

mod admit;
mod container;
pub mod nodes;
mod pod;
mod status;

use std::{collections::HashMap, net::Ipv4Addr};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::Client;
use serde_json::Value;
use tokio::sync::watch;
use windlass_api::json::Lenient;
use windlass_service::watch::{Key, Watch, resource, together};

use crate::{credentials::Credentials, egress::Routes, process::Places};

/// 198.18.0.0/15 is set aside for benchmarks. Pods report these addresses; nothing dials them.
const FIRST_POD_IP: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

pub struct Site {
    pub client: Client,
    pub places: Places,
    pub credentials: Credentials,
    pub routes: Routes,
}

/// The value of one of the annotations that script the simulation.
pub fn script<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"]["annotations"][format!("sandbox.windlass.dev/{name}")].text()
}

pub async fn run(site: &Site) {
    tokio::join!(nodes::keep_alive(&site.client), run_pods(site));
}

async fn run_pods(site: &Site) {
    let mut batches = together([(
        (),
        Watch::new(&site.client, resource("v1", "Pod", "pods")).fields("spec.nodeName!="),
    )]);
    // Dropping a pod's sender tells its task that the object has gone.
    let mut pods: HashMap<Key, watch::Sender<Value>> = HashMap::new();
    let ledger = admit::Ledger::default();
    let (mut tasks, mut started) = (FuturesUnordered::new(), 0);
    loop {
        tokio::select! {
            Some(batch) = batches.next() => for ((), key, pod) in batch.changes {
                match (pod, pods.get(&key)) {
                    (None, _) => drop(pods.remove(&key)),
                    (Some(pod), Some(known)) => drop(known.send_replace(pod)),
                    (Some(pod), None) => {
                        let (sender, receiver) = watch::channel(pod);
                        pods.insert(key, sender);
                        started = (started + 1) % (1 << 16);
                        tasks.push(pod::run(site, &ledger, receiver, Ipv4Addr::from_bits(FIRST_POD_IP.to_bits() + started)));
                    }
                }
            },
            Some(()) = tasks.next() => {}
        }
    }
}
