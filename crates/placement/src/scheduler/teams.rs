//! Keeps the queue in the teams' order, wakes those who may reclaim, and says how the teams stand.

use std::{sync::Arc, time::Duration};

use serde::Serialize;
use windlass_api::v1alpha1::{QueueStatus, QuotaStatus, Reclaim};

use super::Scheduler;
use crate::{
    Key, Pod,
    cluster::shares::{
        dimension::{Dimension, Milli},
        team::{Charge, Quota, REST, Team, amount_in},
    },
    precedence::headroom,
};

/// The reason of a pod's condition while its Queue's limit holds it. No autoscaler acts on it.
pub(super) const QUEUE_LIMIT: &str = "QueueLimit";

const NO_VICTIMS: &str = "room to be freed, since no eviction that is allowed would make it fit. Pods \
    are safe for their minRuntime, and so is a pod or a gang that its team's guarantee partly holds";

/// Almost any change may let some pod reclaim, so those that might are tried again this often.
const RECLAIM_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Teams {
    /// The numbering of the teams by which the pods are lined up.
    generation: u64,
    /// The counts with which the pods that may reclaim were last woken, and when that was.
    revision: u64,
    woken_at: Duration,
}

/// How one Queue stands.
pub struct QueueReport {
    pub name: Key,
    /// The generation of the spec that the engine has.
    pub generation: i64,
    /// It has no conditions.
    pub status: QueueStatus,
    /// Why the Queue is not in effect.
    pub problem: Option<String>,
    /// It names the guarantees that have been scaled down, if any have.
    pub scaling: Option<String>,
}

/// Where a waiting pod stands, if there are Queues.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueuePlace {
    /// It is `None` for a namespace that is in no Queue.
    pub name: Option<String>,
    /// Its place among the Queue's waiting pods, from 1.
    pub position: usize,
    pub waiting: usize,
    /// How many other Queues with waiting pods get freed room first.
    pub queues_ahead: usize,
    pub waits_for: String,
}

impl Scheduler {
    /// Sets the time, in Unix seconds, by which a pod's age is measured against `minRuntime`.
    pub fn set_time(&mut self, unix_time: i64) {
        self.simulator.set_time(unix_time);
    }

    pub(super) fn update_teams(&mut self, now: Duration) {
        self.line_up_teams();

        if self.next_reclaim().is_some_and(|due| due <= now) {
            let cluster = &mut self.simulator.cluster;
            self.teams.woken_at = now;

            let shares = &cluster.shares;
            let has_matured = shares
                .next_maturity
                .get()
                .is_some_and(|time| time <= shares.now);
            if has_matured || self.teams.revision != shares.revision {
                self.teams.revision = shares.revision;
                shares.next_maturity.set(None);

                cluster.outdate_failures();
                self.queue
                    .wake(|pod, _| cluster.may_reclaim(pod) || cluster.may_be_guaranteed(pod));
            }
        }
    }

    fn line_up_teams(&mut self) {
        self.simulator.cluster.settle_shares();

        let generation = self.simulator.cluster.shares.generation;
        if std::mem::replace(&mut self.teams.generation, generation) != generation {
            self.reclassify_those(|_| true);
            self.queue.wake(|_, _| true);
        }

        let shares = &mut self.simulator.cluster.shares;
        if !shares.changed.is_empty() {
            for team in std::mem::take(&mut shares.changed) {
                self.queue.set_standing(team, shares.standing(team));
            }
        }
    }

    pub(super) fn next_reclaim(&self) -> Option<Duration> {
        let is_of_use = self.simulator.cluster.shares.is_active() && self.queue.has_waiting();
        is_of_use.then_some(self.teams.woken_at + RECLAIM_INTERVAL)
    }

    /// What to tell pods that would pass a limit together, wherever they went.
    pub(super) fn limit_holding(&self, pods: &[Arc<Pod>]) -> Option<String> {
        let headroom = headroom(pods.first()?, &self.simulator.cluster)?;
        let quota = headroom.passed_everywhere(pods.iter().map(Arc::as_ref))?;
        Some(headroom.message(quota))
    }

    /// The name of the preemptor's Queue, if the victim is not in it.
    pub fn reclaiming_queue(&self, preemptor: &Pod, victim: &Pod) -> Option<Key> {
        let shares = &self.simulator.cluster.shares;
        let team = shares.team_of(preemptor);
        if team == shares.team_of(victim) {
            return None;
        }
        shares.teams().get(team)?.name.clone()
    }

    /// How many pods wait in each team.
    fn backlogs(&self) -> Vec<usize> {
        let mut counts = vec![0; self.simulator.cluster.shares.teams().len()];
        for (pod, team, _) in self.queue.tickets() {
            if let Some(count) = counts.get_mut(team) {
                *count += usize::from(self.is_in_line(pod));
            }
        }
        counts
    }

    fn is_in_line(&self, pod: &Pod) -> bool {
        !pod.needs.gated && !self.reservations.contains_key(&pod.key)
    }

    /// One report for each Queue, in the order of their names.
    pub fn queue_reports(&mut self) -> Vec<QueueReport> {
        self.line_up_teams();
        let shares = &self.simulator.cluster.shares;
        if shares.queues.is_empty() {
            return Vec::new();
        }

        let mut valid = shares.teams().iter().zip(self.backlogs()).skip(REST + 1);
        let mut reports = Vec::new();
        for (name, queue) in &shares.queues {
            let mut report = QueueReport {
                name: name.clone(),
                generation: queue.generation,
                status: QueueStatus::default(),
                problem: queue.rules.as_ref().err().map(ToString::to_string),
                scaling: None,
            };
            if queue.rules.is_ok()
                && let Some((team, waiting)) = valid.next()
            {
                report.status = status_of(team, shares.dimensions(), waiting);
                report.scaling = scaling_of(team, shares.dimensions());
                report.problem = team.shadowed_by.map(|earlier| {
                    let name = shares.teams()[earlier].name.as_deref().unwrap_or_default();
                    format!("spec.match: its namespaces are all in Queues that come first by name, such as {name:?}; narrow those")
                });
            }
            reports.push(report);
        }
        reports
    }

    pub(super) fn queue_place(&self, pod: &Arc<Pod>) -> Option<QueuePlace> {
        let cluster = &self.simulator.cluster;
        let shares = &cluster.shares;
        let id = shares.team_of(pod);
        let team = shares.teams().get(id)?;

        let (_, _, ticket) = self
            .queue
            .tickets()
            .find(|(other, ..)| other.key == pod.key)?;
        let earlier = self.queue.tickets().filter(|(other, team, other_ticket)| {
            *team == id && *other_ticket < ticket && self.is_in_line(other)
        });
        let backlogs = self.backlogs();
        let is_ahead =
            |other: &usize| backlogs[*other] > 0 && shares.standing(*other) < shares.standing(id);

        Some(QueuePlace {
            name: team.name.as_deref().map(str::to_owned),
            position: earlier.count() + 1,
            waiting: backlogs[id],
            queues_ahead: (0..backlogs.len()).filter(is_ahead).count(),
            waits_for: self.awaited_by(pod, team),
        })
    }

    /// What a pod waits for, as far as its Queue has a say. A gang is judged as a whole.
    fn awaited_by(&self, pod: &Arc<Pod>, team: &Team) -> String {
        let cluster = &self.simulator.cluster;
        let dimensions = cluster.shares.dimensions();
        let pods = match self.incomplete_gang(pod) {
            Some(gang) => self.members(&gang.key).take(gang.needed).collect(),
            None => vec![pod],
        };
        let charge: Charge = pods
            .iter()
            .flat_map(|pod| cluster.charge_on(pod, None))
            .collect();
        let wanted = |quota: &Quota| amount_in(&charge, quota.dimension);
        let quotas = || team.quotas.iter().filter(|quota| wanted(quota) > 0);
        let passes_limit = |quota: &Quota, used: Milli| {
            quota
                .limit(dimensions)
                .is_some_and(|limit| used + wanted(quota) > limit)
        };

        if let Some(quota) = quotas().find(|quota| passes_limit(quota, 0)) {
            return format!(
                "a higher limit of {}, since it asks for more than all of it",
                quota.name
            );
        }
        if cluster.nomination(&pod.key).is_some() {
            return "the room that is being cleared or kept for it".to_owned();
        }
        if let Some(quota) =
            quotas().find(|quota| passes_limit(quota, team.usage[quota.dimension].held()))
        {
            return format!("its Queue's use of {} to fall below the limit", quota.name);
        }
        if team.rules.reclaim == Reclaim::Never || pod.needs.never_preempts {
            return "room to be freed, since it evicts nobody".to_owned();
        }

        let mut guaranteed = quotas().filter(|quota| quota.guarantee > 0).peekable();
        if guaranteed.peek().is_none() {
            return "idle room, which it would borrow".to_owned();
        }
        let is_exceeded = |quota: &&Quota| {
            team.usage[quota.dimension].expected() + wanted(quota) > quota.guarantee
        };
        match guaranteed.find(is_exceeded) {
            Some(quota) => format!(
                "idle room, since it asks for more than is left of the guarantee of {}",
                quota.name
            ),
            None => NO_VICTIMS.to_owned(),
        }
    }
}

fn status_of(team: &Team, dimensions: &[Dimension], waiting: usize) -> QueueStatus {
    let mut quotas = Vec::new();
    for quota in &team.quotas {
        let dimension = &dimensions[quota.dimension];
        let describe = |amount: Milli| dimension.measure.describe(amount);
        let guaranteed = quota.guarantee;
        let used = team.usage[quota.dimension].held();

        quotas.push(QuotaStatus {
            name: quota.name.clone(),
            capacity: describe(dimension.capacity),
            guaranteed: describe(guaranteed),
            limit: quota.limit(dimensions).map(describe),
            used: describe(used),
            borrowed: describe((used - guaranteed).max(0)),
        });
    }

    let column = |of: fn(&QuotaStatus) -> String| Vec::from_iter(quotas.iter().map(of)).join(", ");
    QueueStatus {
        guaranteed: column(|quota| format!("{} {}", quota.guaranteed, quota.name)),
        used: column(|quota| quota.used.clone()),
        borrowed: column(|quota| quota.borrowed.clone()),
        waiting: waiting as i64,
        quotas,
        ..QueueStatus::default()
    }
}

fn scaling_of(team: &Team, dimensions: &[Dimension]) -> Option<String> {
    let is_guaranteed_in = |whole: &Dimension| {
        team.quotas.iter().any(|quota| {
            quota.guaranteed.is_some() && dimensions[quota.dimension].is_part_of(whole)
        })
    };

    let mut sentences = Vec::new();
    for dimension in dimensions {
        if dimension.promised > dimension.capacity && is_guaranteed_in(dimension) {
            sentences.push(format!(
                "the guarantees of {} add up to {}, and the nodes have {}",
                dimension.name,
                dimension.measure.describe(dimension.promised),
                dimension.measure.describe(dimension.capacity),
            ));
        }
    }
    (!sentences.is_empty()).then(|| sentences.join("; "))
}
