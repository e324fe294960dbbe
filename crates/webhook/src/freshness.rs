//! Takes a replica whose policies may be out of date out of the Service, if another can do its work.
//!
//! Only a replica with working watches stands for the Lease, so a leader is the proof of one.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};
use windlass_service::{health::Gate, lease::Candidacy, outages::Outages};

use crate::peers::Peers;

/// Longer than a watch takes to find an API server that is back.
const PATIENCE: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(2);

/// A replica that led before it had loaded would take the others out of the Service for nothing.
pub async fn loaded(gates: [Gate; 2]) {
    while !gates.iter().all(Gate::is_open) {
        sleep(PERIOD / 100).await;
    }
}

pub async fn run(outages: Outages, candidacy: Arc<Candidacy>, mut peers: Peers, is_needed: Gate) {
    let mut last_contact = Instant::now();
    is_needed.open();

    loop {
        sleep(PERIOD).await;
        // A watch whose packets are dropped takes a minute or more to fail, so this call stands in for it.
        if let Ok(Ok(())) = timeout(PATIENCE / 2, peers.refresh()).await {
            last_contact = Instant::now();
        }
        let is_stale = outages.longest().max(last_contact.elapsed()) >= PATIENCE;
        candidacy.abstain(is_stale);

        let is_relieved = is_stale && (candidacy.is_led_by_another() || peers.any_leads().await);
        if !is_relieved {
            is_needed.open();
        } else if is_needed.is_open() {
            tracing::warn!(
                "this replica's policies are out of date, and another's are not; it turns unready"
            );
            is_needed.close();
        }
    }
}
