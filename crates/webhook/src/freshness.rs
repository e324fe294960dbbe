//! Takes a replica whose policies may be out of date out of the Service, if another can do its
//! work.
//!
//! Only a replica with working watches stands for the Lease, so a leader is the proof of one.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};
use windlass_client::outages::Outages;
use windlass_server::{health::Gate, lease::Candidacy};

use crate::peers::Peers;

/// This is longer than a watch takes to find an API server that is back.
const STALE_AFTER: Duration = Duration::from_secs(10);
const CONTACT_TIMEOUT: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const LOAD_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Resolves once the gates are open. A replica that led before it had loaded would take the others
/// out of the Service for nothing.
pub async fn loaded(gates: [Gate; 2]) {
    while !gates.iter().all(Gate::is_open) {
        sleep(LOAD_POLL_INTERVAL).await;
    }
}

pub async fn run(outages: Outages, candidacy: Arc<Candidacy>, mut peers: Peers, in_service: Gate) {
    let mut last_contact = Instant::now();
    in_service.open();

    loop {
        sleep(CHECK_INTERVAL).await;

        // A watch whose packets are dropped takes a minute or more to fail, so this call stands in
        // for it.
        if let Ok(Ok(())) = timeout(CONTACT_TIMEOUT, peers.refresh()).await {
            last_contact = Instant::now();
        }
        let is_stale = outages.longest().max(last_contact.elapsed()) >= STALE_AFTER;
        candidacy.abstain(is_stale);

        let should_leave = is_stale && (candidacy.is_led_by_another() || peers.any_leads().await);
        if !should_leave {
            in_service.open();
        } else if in_service.is_open() {
            tracing::warn!(
                "this replica's policies are out of date, and another's are not; it turns unready"
            );
            in_service.close();
        }
    }
}
