//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap. A leader stops acting `renew_deadline` after it *began* its
//! last successful renewal; a candidate waits nearly all of `lease_duration` from the last renewal
//! that it has itself seen. Both use their own monotonic clock, so clocks need not agree.

mod candidate;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use self::candidate::Candidate;
pub use crate::leadership::Leadership;

use crate::{Server, leadership::Term};

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: String,
    pub namespace: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Settings {
    /// Uses the proportions of Kubernetes' own components, whose Leases last 15 s.
    pub fn new(namespace: &str, name: &str, lease_duration: Duration) -> Self {
        Self {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            lease_duration,
            renew_deadline: lease_duration * 2 / 3,
            retry_period: lease_duration * 2 / 15,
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

    /// Whether this replica is fit to lead, and only waits out a Lease whose holder has
    /// stopped renewing it.
    pub fn is_heir(&self) -> bool {
        self.is_leader_silent.load(Ordering::Relaxed) && !self.abstains.load(Ordering::Relaxed)
    }

    /// This is false while the Lease cannot be read.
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
        let first_term = if settings.is_some() {
            Term::Follower
        } else {
            Term::Uncontested
        };
        let (term, receiver) = watch::channel(first_term);
        let leadership = Leadership::new(receiver);
        let stop = CancellationToken::new();
        let candidacy = Arc::<Candidacy>::default();

        let campaign = settings.map(|settings| {
            let candidate = Candidate::new(
                server,
                settings,
                term,
                leadership.clone(),
                Arc::clone(&candidacy),
            );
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
