//! The loop that acquires, renews and releases the Lease.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, api::PostParams};
use tokio::{
    sync::watch,
    time::{Instant, error::Elapsed, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Candidacy, Settings};
use windlass_client::{ApiError, ApiResult};

use crate::{
    Server,
    connection::Lane,
    leadership::{Leadership, Term},
    metrics::{Gauge, Labelled},
};

pub(super) struct Candidate {
    api: Api<Lease>,
    settings: Settings,
    identity: String,
    term: watch::Sender<Term>,
    leadership: Leadership,
    gauge: Gauge,
    candidacy: Arc<Candidacy>,
    observed: Option<ObservedLease>,
}

/// The Lease as last read, and since when it has been so.
struct ObservedLease {
    lease: Lease,
    since: Instant,
}

enum Claim {
    /// This replica acquired or renewed the Lease.
    Held,
    /// Another replica holds the Lease, or this one abstains.
    NotHeld,
}

impl Candidate {
    pub(super) fn new(
        server: &Server,
        settings: Settings,
        term: watch::Sender<Term>,
        leadership: Leadership,
        candidacy: Arc<Candidacy>,
    ) -> Self {
        let gauges: Labelled<1, Gauge, String> = server.metrics.add(
            "leader_election_master_status",
            "1 while this replica leads",
        );

        Self {
            api: Api::namespaced(server.connection.client(Lane::Urgent), &settings.namespace),
            identity: server.identity.clone(),
            gauge: gauges.get_or_create_owned(&[("name", settings.name.clone())]),
            leadership,
            candidacy,
            observed: None,
            term,
            settings,
        }
    }

    pub(super) async fn campaign(mut self, stop: CancellationToken) {
        let attempt_timeout = self.settings.renew_deadline / 2;
        let mut was_leading = false;

        while !stop.is_cancelled() {
            let began = Instant::now();
            let outcome = timeout(attempt_timeout, self.claim()).await;
            self.update_candidacy(matches!(outcome, Ok(Ok(Claim::NotHeld))));
            self.update_term(outcome, began);

            let is_leading = self.leadership.is_leader();
            if is_leading != was_leading {
                was_leading = is_leading;
                self.announce(is_leading);
            }

            let next_attempt = self.next_attempt(is_leading, began);
            stop.run_until_cancelled(sleep_until(next_attempt)).await;
        }

        let _ = self.term.send(Term::Follower);
        let released = timeout(attempt_timeout, self.release()).await;
        if !matches!(released, Ok(Ok(()))) {
            tracing::warn!("cannot hand the lease back; it will run out");
        }
    }

    fn update_candidacy(&self, is_known_follower: bool) {
        let is_led_by_another = is_known_follower && self.is_held_by_another();
        self.candidacy
            .is_led_by_another
            .store(is_led_by_another, Ordering::Relaxed);

        let silence = match &self.observed {
            Some(observed) => observed.since.elapsed(),
            None => Duration::ZERO,
        };
        let is_leader_silent = is_led_by_another && silence > self.settings.retry_period * 3;
        self.candidacy
            .is_leader_silent
            .store(is_leader_silent, Ordering::Relaxed);
    }

    /// A failed attempt leaves the term as it is, to run out by the clock.
    fn update_term(&self, outcome: Result<ApiResult<Claim>, Elapsed>, began: Instant) {
        let lease = &self.settings.name;
        match outcome {
            Ok(Ok(Claim::Held)) => {
                let deadline = began + self.settings.renew_deadline;
                let _ = self.term.send(Term::Until(deadline));
            }
            Ok(Ok(Claim::NotHeld)) => {
                let _ = self.term.send(Term::Follower);
            }
            // Another write came first, and the next attempt will read it.
            Ok(Err(ApiError::Conflict(_))) => {}
            Ok(Err(error)) => {
                tracing::warn!(lease, %error, "cannot claim the lease");
            }
            Err(_) => tracing::warn!(lease, "the API server did not answer about the lease"),
        }
    }

    fn announce(&self, is_leading: bool) {
        let lease = &self.settings.name;
        if is_leading {
            tracing::info!(lease, "leading");
        } else {
            tracing::info!(lease, "no longer leading");
        }
        self.gauge.set(is_leading.into());

        // A term that ran out by the clock has woken none of those who wait for a change.
        self.term.send_modify(|_| {});
    }

    fn next_attempt(&self, is_leading: bool, began: Instant) -> Instant {
        if is_leading {
            return Instant::now() + self.settings.retry_period;
        }

        // Candidates look twice as often, to take over soon after a resignation.
        let next_poll = began + self.settings.retry_period / 2;
        match self.rival_expiry() {
            Some(expiry) if expiry > Instant::now() => expiry.min(next_poll),
            _ => next_poll,
        }
    }

    /// Returns when the last Lease that we saw runs out, if another replica holds it.
    fn rival_expiry(&self) -> Option<Instant> {
        let observed = self.observed.as_ref()?;
        if holder(&observed.lease)? == self.identity {
            return None;
        }

        let seconds = observed.lease.spec.as_ref()?.lease_duration_seconds?;
        Some(observed.since + Duration::from_secs(seconds.try_into().ok()?))
    }

    fn is_held_by_another(&self) -> bool {
        self.rival_expiry()
            .is_some_and(|expiry| Instant::now() < expiry)
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        holder(lease) == Some(self.identity.as_str())
    }

    async fn claim(&mut self) -> ApiResult<Claim> {
        let stored = self.api.get_opt(&self.settings.name).await?;

        // A deleted Lease may still have a leader who acts on it, so the last one seen is kept
        // and must run out first.
        if let Some(lease) = &stored {
            self.observe(lease);
        }
        if self.is_held_by_another() {
            return Ok(Claim::NotHeld);
        }

        if self.candidacy.abstains.load(Ordering::Relaxed) {
            let _ = self.term.send(Term::Follower);
            if stored.is_some_and(|lease| self.is_ours(&lease)) {
                self.release().await?;
            }
            return Ok(Claim::NotHeld);
        }

        let exists = stored.is_some();
        let lease = self.renewed(stored.unwrap_or_default());
        let params = PostParams::default();
        if exists {
            self.api
                .replace(&self.settings.name, &params, &lease)
                .await?;
        } else {
            self.api.create(&params, &lease).await?;
        }
        Ok(Claim::Held)
    }

    fn observe(&mut self, lease: &Lease) {
        if let Some(observed) = &self.observed
            && observed.lease.spec == lease.spec
        {
            return;
        }

        // The Lease was renewed some time before we looked. Counting from then keeps a takeover
        // within the Lease, and spends at most half of the margin that the holder leaves.
        let now = Instant::now();
        let settings = &self.settings;
        let margin = settings
            .lease_duration
            .saturating_sub(settings.renew_deadline);
        let assumed_age = settings.retry_period.min(margin / 2);
        self.observed = Some(ObservedLease {
            lease: lease.clone(),
            since: now.checked_sub(assumed_age).unwrap_or(now),
        });
    }

    /// Returns the Lease as this replica would write it to hold it from now.
    fn renewed(&self, mut lease: Lease) -> Lease {
        let now = Some(MicroTime(Timestamp::now()));
        let is_takeover = !self.is_ours(&lease);
        lease.metadata.name = Some(self.settings.name.clone());

        let spec = lease.spec.get_or_insert_default();
        if is_takeover {
            let transitions = spec
                .lease_transitions
                .map_or(0, |count| count.saturating_add(1));
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(transitions);
        }
        spec.renew_time = now;
        spec.lease_duration_seconds =
            Some(self.settings.lease_duration.as_secs_f64().ceil() as i32);
        lease
    }

    async fn release(&self) -> ApiResult<()> {
        let stored = self.api.get_opt(&self.settings.name).await?;
        if let Some(mut lease) = stored
            && self.is_ours(&lease)
        {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.api
                .replace(&self.settings.name, &PostParams::default(), &lease)
                .await?;
        }
        Ok(())
    }
}

/// An empty `holderIdentity` means that nobody holds the Lease.
fn holder(lease: &Lease) -> Option<&str> {
    let identity = lease.spec.as_ref()?.holder_identity.as_deref();
    identity.filter(|identity| !identity.is_empty())
}
