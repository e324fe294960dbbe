//! Takes a replica whose watches fail out of the Service, if another can do its work.
//!
//! Only a replica with working watches stands for the Lease, so a leader is the proof of one.

use std::{sync::Arc, time::Duration};

use windlass_service::{health::Gate, lease::Candidacy, outages::Outages};

/// Longer than a watch takes to find an API server that is back.
const PATIENCE: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(1);

pub async fn run(outages: Outages, candidacy: Arc<Candidacy>, is_needed: Gate) {
    let mut ticks = tokio::time::interval(PERIOD);
    loop {
        ticks.tick().await;
        let is_stale = outages.longest() >= PATIENCE;
        candidacy.abstain(is_stale);

        if !is_stale || !candidacy.is_led_by_another() {
            is_needed.open();
        } else if is_needed.is_open() {
            tracing::warn!(
                "this replica's policies are out of date, and another's are not; it turns unready"
            );
            is_needed.close();
        }
    }
}
