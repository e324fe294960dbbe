//! What the scheduler will do with the pods that wait, found by letting it decide for all of them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Scheduler,
    blocker::{Blocker, BlockerReason},
    teams::{QUEUE_LIMIT, QueuePlace},
};
use crate::{
    Decision, Key, Outcome, Pod, Report,
    condition::node_with_room_kept,
    filters::Filters,
    gang::Means,
    model::{Name, split_key},
    precedence::displaces,
};

/// A message names at most this many pods or gangs.
const NAMED: usize = 3;

/// The scheduler's decision for one pod, after those for all that go before it.
#[derive(Clone, Debug, Default)]
pub struct Outlook {
    /// The node that it gets now. It is bound there unless there is a blocker.
    pub node: Option<String>,
    /// What its condition says, if it gets no node.
    pub report: Option<Report>,
    /// The pods that are evicted for it, or for its gang.
    pub victims: Vec<Key>,
    pub blocker: Option<Blocker>,
    pub queue: Option<QueuePlace>,
}

/// A cluster whose waiting pods have all been decided for.
pub struct Forecast {
    scheduler: Scheduler,
    reports: BTreeMap<Key, Report>,
    victims_of_pods: BTreeMap<Key, Vec<Key>>,
    victims_of_gangs: BTreeMap<Key, Vec<Key>>,
}

/// Room that a waiting pod has been given or promised.
struct HeldRoom {
    pod: Arc<Pod>,
    node: Name,
    is_reserved: bool,
}

impl Scheduler {
    /// Decides for every waiting pod, and binds none. `unix_time` says how long gangs have waited.
    pub fn forecast(mut self, unix_time: i64) -> Forecast {
        self.set_time(unix_time);
        self.recall_room_kept_for_approval();
        self.recall_long_waits(unix_time);

        let mut reports = BTreeMap::new();
        let mut victims_of_pods: BTreeMap<Key, Vec<Key>> = BTreeMap::new();
        let mut victims_of_gangs: BTreeMap<Key, Vec<Key>> = BTreeMap::new();
        while let Some(Decision { pod, outcome }) = self.next(Duration::ZERO) {
            match outcome {
                Outcome::Bind(_) | Outcome::EvictGang(_) => {}
                Outcome::BindGang { members, .. } => {
                    if !members
                        .iter()
                        .any(|member| self.simulator.awaits_approval(&member.pod))
                    {
                        for member in &members {
                            self.settle(&member.pod);
                        }
                    }
                }
                Outcome::Wait {
                    report, victims, ..
                } => {
                    let evicted = match pod.group() {
                        Some(group) => victims_of_gangs.entry(group).or_default(),
                        None => victims_of_pods.entry(pod.key.clone()).or_default(),
                    };
                    evicted.extend(victims.iter().map(|victim| victim.key.clone()));
                    reports.insert(pod.key.clone(), report);
                }
            }
        }

        Forecast {
            scheduler: self,
            reports,
            victims_of_pods,
            victims_of_gangs,
        }
    }

    /// Holds the room that the running scheduler holds for a gang, unless one of `rivals` waits
    /// too. Returns that gang.
    pub fn hold_room(&mut self, unix_time: i64, rivals: &[String]) -> Option<Key> {
        let has_waiting_rival = rivals
            .iter()
            .any(|gang| self.gangs.pods_of(gang).next().is_some());
        if self.gangs.is_empty() || has_waiting_rival {
            return None;
        }

        self.recall_long_waits(unix_time);
        while self.next(Duration::ZERO).is_some() {}
        self.start_over();
        self.gangs.holder().cloned()
    }

    /// The running scheduler keeps such room in memory, and says so only in the pod's condition.
    fn recall_room_kept_for_approval(&mut self) {
        for pod in self.waiting() {
            if let Some(report) = self.last_report(&pod.key)
                && let Some(node) = node_with_room_kept(&report.message)
            {
                self.nominate(&pod, Some(Name::from(node)));
            }
        }
    }
}

impl Forecast {
    /// It is `None` for another scheduler's pod, and for one with a scheduling gate.
    pub fn outlook(&mut self, key: &str) -> Option<Outlook> {
        let pod = Arc::clone(self.scheduler.queue.get(key)?);
        if pod.needs.gated {
            return None;
        }

        if let Some(reservation) = self.scheduler.reservations.get(key) {
            let node = Some(reservation.node.to_string());
            return Some(Outlook {
                node,
                blocker: self.approval_blocker(&pod),
                ..Outlook::default()
            });
        }

        let queue = self.scheduler.queue_place(&pod);
        let Some(report) = self.reports.get(key).cloned() else {
            // It follows once its gang has started.
            return Some(Outlook {
                blocker: self.approval_blocker(&pod),
                ..Outlook::default()
            });
        };
        let victims = match pod.group() {
            Some(group) => self.victims_of_gangs.get(&group),
            None => self.victims_of_pods.get(key),
        };
        let victims = victims.cloned().unwrap_or_default();

        let blocker = if report.reason == QUEUE_LIMIT {
            Some(Blocker {
                reason: BlockerReason::QueueLimit,
                name: queue.iter().flat_map(|place| place.name.clone()).collect(),
                message: report.message.to_string(),
            })
        } else if report.reason != "Unschedulable" {
            self.approval_blocker(&pod)
        } else if report.nominated.is_some() {
            None
        } else {
            let by_quota = pod
                .group()
                .and_then(|group| self.scheduler.gang_quota_blocker(&group));
            by_quota.or_else(|| self.rival_blocker(&pod))
        };
        Some(Outlook {
            node: None,
            report: Some(report),
            victims,
            blocker,
            queue,
        })
    }

    fn approval_blocker(&self, pod: &Arc<Pod>) -> Option<Blocker> {
        let scheduler = &self.scheduler;
        let blocker = |name: &str, message| Blocker {
            reason: BlockerReason::Approval,
            name: name.to_owned(),
            message,
        };
        let approve = format!("kubectl windlass approve -n {}", pod.namespace());

        if let Some(denial) = scheduler.denial(pod) {
            return Some(blocker(
                &pod.key,
                format!("it is {denial}; an approver can delete or change that"),
            ));
        }
        if scheduler.simulator.awaits_approval(pod) && pod.group().is_none() {
            let message = format!(
                "it needs approval; an approver can run `{approve} pod/{}`",
                pod.name()
            );
            return Some(blocker(&pod.key, message));
        }

        // A gang is held up only by the members that it would start with.
        let group = pod.group()?;
        let is_reserved = |member: &Pod| scheduler.reservations.contains_key(&member.key);
        let members = scheduler
            .gangs
            .pods_of(&group)
            .filter_map(|key| scheduler.queue.get(key));
        let has_room = members.clone().any(|member| is_reserved(member));
        let unapproved = members.filter(|member| {
            (member.key == pod.key || !has_room || is_reserved(member))
                && scheduler.simulator.awaits_approval(member)
        });
        let names: Vec<&str> = unapproved.map(|member| member.name()).collect();
        if names.is_empty() {
            return None;
        }

        let message = format!(
            "its gang needs approval for {}; an approver can run `{approve} podgroup/{}`",
            listed(&names),
            split_key(&group).1
        );
        Some(blocker(&group, message))
    }

    /// Who has the room that the pod, or its gang, would get if nobody else were waiting.
    fn rival_blocker(&mut self, pod: &Arc<Pod>) -> Option<Blocker> {
        let rooms = self.room_held_against(pod);
        if rooms.is_empty() {
            return None;
        }

        let cluster = &mut self.scheduler.simulator.cluster;
        for room in &rooms {
            cluster.remove(&room.pod.key);
            cluster.withdraw(&room.pod.key);
        }

        let nodes = self.free_nodes_for(pod);

        let cluster = &mut self.scheduler.simulator.cluster;
        for room in &rooms {
            if room.is_reserved {
                cluster.place(Arc::clone(&room.pod), &room.node);
            } else {
                cluster.nominate(&room.pod, Some(room.node.clone()));
            }
        }

        // A rival on another node can be in the way too, by an affinity or a spread constraint.
        let mut rivals: Vec<&HeldRoom> = rooms
            .iter()
            .filter(|room| nodes.contains(&room.node))
            .collect();
        if rivals.is_empty() && !nodes.is_empty() {
            rivals.extend(&rooms);
        }
        self.describe_rivals(&rivals)
    }

    fn room_held_against(&self, pod: &Pod) -> Vec<HeldRoom> {
        let cluster = &self.scheduler.simulator.cluster;
        let mut rooms = Vec::new();
        for (key, reservation) in &self.scheduler.reservations {
            if let Some((reserved, _)) = cluster.placed(key) {
                rooms.push(HeldRoom {
                    pod: Arc::clone(reserved),
                    node: reservation.node.clone(),
                    is_reserved: true,
                });
            }
        }
        for (nominee, node) in cluster.nominees().filter(|(nominee, node)| {
            !cluster
                .nodes
                .id(node)
                .is_some_and(|node| displaces(pod, nominee, node, cluster))
        }) {
            rooms.push(HeldRoom {
                pod: Arc::clone(nominee),
                node: node.clone(),
                is_reserved: false,
            });
        }

        rooms.sort_by(|one, other| one.pod.key.cmp(&other.pod.key));
        rooms.retain(|room| room.pod.key != pod.key);
        if self.scheduler.incomplete_gang(pod).is_some() {
            rooms.retain(|room| room.pod.group() != pod.group());
        }
        rooms
    }

    fn free_nodes_for(&mut self, pod: &Arc<Pod>) -> Vec<Name> {
        let scheduler = &mut self.scheduler;
        let Some(profile) = scheduler.simulator.config.profile(pod.scheduler()) else {
            return Vec::new();
        };

        if let Some(mut gang) = scheduler.incomplete_gang(pod) {
            gang.members = scheduler.members(&gang.key).cloned().collect();
            let plan = scheduler
                .simulator
                .planner(profile)
                .plan(&gang, Means::FreeRoom)
                .unwrap_or_default();
            return plan
                .placements
                .into_iter()
                .map(|member| member.node)
                .collect();
        }

        let profile = &scheduler.simulator.config.profiles[profile];
        let Ok(filters) = Filters::prepare(profile, pod, &scheduler.simulator.cluster) else {
            return Vec::new();
        };
        let nodes = scheduler.simulator.cycle.feasible(profile, &filters, None);
        nodes
            .into_iter()
            .map(|node| scheduler.simulator.cluster.nodes.name(node).clone())
            .collect()
    }

    fn describe_rivals(&self, rivals: &[&HeldRoom]) -> Option<Blocker> {
        let holder = self.scheduler.gangs.holder();
        if let Some(holder) = holder
            && let Some(room) = rivals
                .iter()
                .find(|room| room.pod.group().as_ref() == Some(holder))
        {
            let message = format!(
                "the room on {} is held for the PodGroup {holder}, which is first in line; it is \
                 free again once that gang starts or is deleted, and a pod of higher priority \
                 may take it",
                room.node
            );
            return Some(Blocker {
                reason: BlockerReason::HeldGang,
                name: holder.to_string(),
                message,
            });
        }

        let first = rivals.first()?;
        let (kind, name) = match first.pod.group() {
            Some(group) => ("PodGroup", group),
            None => ("pod", first.pod.key.clone()),
        };
        let waiting = self.scheduler.queue.get(&first.pod.key);
        let why = if !first.is_reserved {
            "for which that node is being cleared"
        } else if waiting.is_some_and(|pod| self.scheduler.simulator.awaits_approval(pod)) {
            "which waits for approval"
        } else {
            "which is ahead of it in the queue"
        };
        let message = format!(
            "the room on {} is kept for the {kind} {name}, {why}",
            first.node
        );
        Some(Blocker {
            reason: BlockerReason::EarlierPod,
            name: name.to_string(),
            message,
        })
    }
}

fn listed(names: &[&str]) -> String {
    match names.split_at_checked(NAMED) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
