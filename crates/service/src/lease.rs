//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap. A leader stops acting `renew_deadline` after it *began* its
//! last successful renewal; a candidate waits nearly all of `lease_duration` from the last renewal
//! that it has itself seen. Both use their own monotonic clock, so clocks need not agree.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, api::PostParams};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Server,
    client::{Lane, describe, refusal},
    metrics::{Gauge, Labelled},
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    pub namespace: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Settings {
    /// In the proportions of Kubernetes' own components, whose Leases last 15 s.
    pub fn new(namespace: &str, name: &str, lease_duration: Duration) -> Self {
        let (renew_deadline, retry_period) = (lease_duration * 2 / 3, lease_duration * 2 / 15);
        Self {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            lease_duration,
            renew_deadline,
            retry_period,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Term {
    Follower,
    Until(Instant),
    Uncontested,
}

/// Whether this process may act.
#[derive(Clone)]
pub struct Leadership(watch::Receiver<Term>);

impl Leadership {
    /// Reads the clock, so it is right even in a process that was frozen a moment ago.
    pub fn is_leader(&self) -> bool {
        match *self.0.borrow() {
            Term::Follower => false,
            Term::Until(deadline) => Instant::now() < deadline,
            Term::Uncontested => true,
        }
    }

    /// Resolves at each renewal, and each loss or gain.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn wait_until(&mut self, leading: bool) {
        while self.is_leader() != leading {
            self.changed().await;
        }
    }
}

/// Lets a replica that is unfit to lead stand aside, and learn whether another has taken its place.
#[derive(Default)]
pub struct Candidacy {
    abstains: AtomicBool,
    is_led_by_another: AtomicBool,
    is_leader_silent: AtomicBool,
}

impl Candidacy {
    pub fn abstain(&self, abstains: bool) {
        self.abstains.store(abstains, Ordering::Relaxed);
    }

    /// Whether this replica is fit to lead, and only waits out a Lease whose holder has stopped renewing it.
    pub fn is_heir(&self) -> bool {
        self.is_leader_silent.load(Ordering::Relaxed) && !self.abstains.load(Ordering::Relaxed)
    }

    /// False while the Lease cannot be read.
    pub fn is_led_by_another(&self) -> bool {
        self.is_led_by_another.load(Ordering::Relaxed)
    }
}

/// A campaign that goes on in the background. A leader that loses its Lease campaigns again.
pub struct Election {
    pub candidacy: Arc<Candidacy>,
    leadership: Leadership,
    stop: CancellationToken,
    campaign: Option<JoinHandle<()>>,
}

impl Election {
    /// Without `settings` there is no election, and this process leads.
    pub fn start(server: &Server, settings: Option<Settings>) -> Self {
        Self::start_after(server, settings, std::future::ready(()))
    }

    /// As `start`, but this process stands only once `is_fit` has resolved.
    pub fn start_after(
        server: &Server,
        settings: Option<Settings>,
        is_fit: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let first = if settings.is_some() {
            Term::Follower
        } else {
            Term::Uncontested
        };
        let ((term, receiver), stop) = (watch::channel(first), CancellationToken::new());
        let leadership = Leadership(receiver);
        let candidacy = Arc::<Candidacy>::default();
        let campaign = settings.map(|settings| {
            let gauges: Labelled<1, Gauge, String> = server.metrics.add(
                "leader_election_master_status",
                "1 while this replica leads",
            );
            let candidate = Candidate {
                api: Api::namespaced(server.connection.client(Lane::Urgent), &settings.namespace),
                identity: server.identity.clone(),
                gauge: gauges.get_or_create_owned(&[("name", settings.name.clone())]),
                leadership: leadership.clone(),
                candidacy: Arc::clone(&candidacy),
                seen: None,
                term,
                settings,
            };
            let stop = stop.clone();
            tokio::spawn(async move {
                stop.run_until_cancelled(is_fit).await;
                candidate.campaign(stop).await;
            })
        });
        Self {
            candidacy,
            leadership,
            stop,
            campaign,
        }
    }

    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Hands the Lease back, so that the next leader need not wait for it to run out.
    pub async fn resign(self) {
        self.stop.cancel();
        if let Some(campaign) = self.campaign {
            let _ = campaign.await;
        }
    }
}

struct Candidate {
    api: Api<Lease>,
    settings: Settings,
    identity: String,
    term: watch::Sender<Term>,
    leadership: Leadership,
    gauge: Gauge,
    candidacy: Arc<Candidacy>,
    /// The Lease as last read, and since when it has been so.
    seen: Option<(Lease, Instant)>,
}

fn holder(lease: &Lease) -> &str {
    lease
        .spec
        .as_ref()
        .and_then(|spec| spec.holder_identity.as_deref())
        .unwrap_or_default()
}

impl Candidate {
    async fn campaign(mut self, stop: CancellationToken) {
        let patience = self.settings.renew_deadline / 2;
        let mut was_leading = false;
        while !stop.is_cancelled() {
            let began = Instant::now();
            let lease = self.settings.name.clone();
            let outcome = timeout(patience, self.claim()).await;
            let is_led_by_another = matches!(outcome, Ok(Ok(false)))
                && self.expiry().is_some_and(|expiry| Instant::now() < expiry);
            self.candidacy
                .is_led_by_another
                .store(is_led_by_another, Ordering::Relaxed);
            let silence = self
                .seen
                .as_ref()
                .map(|(_, since)| since.elapsed())
                .unwrap_or_default();
            let is_silent = is_led_by_another && silence > self.settings.retry_period * 3;
            self.candidacy
                .is_leader_silent
                .store(is_silent, Ordering::Relaxed);
            match outcome {
                Ok(Ok(true)) => drop(
                    self.term
                        .send(Term::Until(began + self.settings.renew_deadline)),
                ),
                Ok(Ok(false)) => drop(self.term.send(Term::Follower)),
                Ok(Err(error)) if refusal(&error) == Some(409) => {}
                Ok(Err(error)) => {
                    tracing::warn!(lease, error = describe(&error), "cannot claim the lease")
                }
                Err(_) => tracing::warn!(lease, "the API server did not answer about the lease"),
            }
            let leading = self.leadership.is_leader();
            if leading != std::mem::replace(&mut was_leading, leading) {
                tracing::info!(
                    lease,
                    "{}",
                    if leading {
                        "leading"
                    } else {
                        "no longer leading"
                    }
                );
                self.gauge.set(leading.into());
                self.term.send_modify(|_| {});
            }
            // Candidates look twice as often, to take over soon after a resignation.
            let next = if leading {
                Instant::now() + self.settings.retry_period
            } else {
                began + self.settings.retry_period / 2
            };
            let expiry = self
                .expiry()
                .filter(|own| !leading && *own > Instant::now());
            stop.run_until_cancelled(sleep_until(expiry.map_or(next, |own| own.min(next))))
                .await;
        }
        let _ = self.term.send(Term::Follower);
        if !matches!(timeout(patience, self.release()).await, Ok(Ok(()))) {
            tracing::warn!("cannot hand the lease back; it will run out");
        }
    }

    /// When the last Lease that we saw runs out, if another holds it.
    fn expiry(&self) -> Option<Instant> {
        let (seen, since) = self
            .seen
            .as_ref()
            .filter(|(own, _)| !["", &self.identity].contains(&holder(own)))?;
        let seconds = seen.spec.as_ref()?.lease_duration_seconds?;
        Some(*since + Duration::from_secs(seconds.try_into().ok()?))
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let stored = self.api.get_opt(&self.settings.name).await?;
        // A deleted Lease may still have a leader who acts on it: the last one seen runs out first.
        if let Some(lease) = &stored
            && self
                .seen
                .as_ref()
                .is_none_or(|(seen, _)| seen.spec != lease.spec)
        {
            // It was renewed some time before we looked. Counting from then keeps a takeover within the
            // Lease, and spends at most half of the margin that the holder leaves.
            let Settings {
                lease_duration,
                renew_deadline,
                retry_period,
                ..
            } = self.settings;
            let (now, credit) = (
                Instant::now(),
                retry_period.min(lease_duration.saturating_sub(renew_deadline) / 2),
            );
            self.seen = Some((lease.clone(), now.checked_sub(credit).unwrap_or(now)));
        }
        if self.expiry().is_some_and(|own| Instant::now() < own) {
            return Ok(false);
        }
        if self.candidacy.abstains.load(Ordering::Relaxed) {
            let _ = self.term.send(Term::Follower);
            if stored.is_some_and(|lease| holder(&lease) == self.identity) {
                self.release().await?;
            }
            return Ok(false);
        }

        let exists = stored.is_some();
        let mut lease = stored.unwrap_or_default();
        let now = Some(MicroTime(Timestamp::now()));
        let taking_over = holder(&lease) != self.identity;
        lease.metadata.name = Some(self.settings.name.clone());
        let spec = lease.spec.get_or_insert_default();
        if taking_over {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        spec.renew_time = now;
        spec.lease_duration_seconds =
            Some(self.settings.lease_duration.as_secs_f64().ceil() as i32);
        let params = PostParams::default();
        if exists {
            self.api
                .replace(&self.settings.name, &params, &lease)
                .await?;
        } else {
            self.api.create(&params, &lease).await?;
        }
        Ok(true)
    }

    async fn release(&self) -> kube::Result<()> {
        let stored = self.api.get_opt(&self.settings.name).await?;
        if let Some(mut lease) = stored.filter(|lease| holder(lease) == self.identity) {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.api
                .replace(&self.settings.name, &PostParams::default(), &lease)
                .await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_term_ends_by_the_clock_even_if_nobody_says_so() {
        let (_term, receiver) =
            watch::channel(Term::Until(Instant::now() + Duration::from_secs(10)));
        let leadership = Leadership(receiver);
        assert!(leadership.is_leader());
        tokio::time::advance(Duration::from_secs(10)).await;
        assert!(!leadership.is_leader());
    }
}
