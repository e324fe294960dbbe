//! The hold: freed room is kept for the one gang that has started, or has waited too long.

use std::{sync::Arc, time::Duration};

use crate::{
    cluster::shares::Hold,
    gang::{Gang, Means, Plan},
    model::{Key, Name, pod::Pod},
    precedence::{HoldTicket, outranks},
    scheduler::Scheduler,
};

pub(super) struct Holder {
    pub key: Key,
    ticket: HoldTicket,
}

impl Scheduler {
    /// For a gang that no scheduler has answered, the age of its pods says how long it has waited.
    pub(in crate::scheduler) fn recall_long_waits(&mut self, unix_time: i64) {
        for pod in self.waiting() {
            let Some((key, settings)) = self.simulator.gang_of(&pod) else {
                continue;
            };

            let is_old =
                unix_time.saturating_sub(pod.since) >= settings.value.hold_after.as_secs() as i64;
            if is_old && self.last_report(&pod.key).is_none() {
                self.gangs.waiting.entry(key).or_default().is_overdue = true;
            }
        }
    }

    /// A member of the gang that room is kept for, which goes before older pods of its priority.
    pub(in crate::scheduler) fn urgent_member(&mut self, now: Duration) -> Option<Arc<Pod>> {
        while self.gangs.next_alarm().is_some_and(|at| at <= now)
            && let Some((_, key)) = self.gangs.alarms.pop_first()
        {
            self.wake_gang(&key);
        }

        let mut outranked = Vec::new();
        let mut chosen = None;
        while let Some(key) = self.gangs.urgent.pop_first() {
            let first = self.members(&key).next().cloned();
            let Some(member) = first.filter(|pod| self.incomplete_gang(pod).is_some()) else {
                self.end_hold(&key);
                continue;
            };
            if !self.may_jump_queue(&key) {
                continue;
            }

            if !self.is_outranked(&member) {
                chosen = Some(member);
                break;
            }
            outranked.push(key);
        }

        self.gangs.urgent.extend(outranked);
        chosen
    }

    fn may_jump_queue(&self, key: &Key) -> bool {
        match self.gangs.holder() {
            Some(holder) => holder == key,
            None => self
                .gangs
                .waiting
                .get(key)
                .is_some_and(|gang| gang.is_overdue),
        }
    }

    /// Only a more important pod, or a gang that has started, may take the room from the holder.
    fn is_outranked(&self, member: &Pod) -> bool {
        self.queue.outranking(&member.key).is_some_and(|rival| {
            outranks(rival, member, &self.simulator.cluster)
                || self.incomplete_gang(rival).is_some()
        })
    }

    /// Gives the gang the hold if it is due and first in line. Returns the room to keep for it.
    pub(super) fn try_hold(&mut self, gang: &Gang, profile: usize, now: Duration) -> Option<Plan> {
        let hold_after = self
            .simulator
            .gang_of(&gang.members[0])
            .map_or(Duration::ZERO, |(_, settings)| settings.value.hold_after);
        let waiting = self.gangs.waiting.entry(gang.key.clone()).or_default();
        let due = *waiting.failing_since.get_or_insert(now) + hold_after;
        if now < due && !gang.has_started && !waiting.is_overdue {
            self.gangs.alarms.insert((due, gang.key.clone()));
            return None;
        }

        let ticket = HoldTicket::new(&gang.members, gang.has_started)?;
        let rival = self
            .gangs
            .holder
            .as_ref()
            .filter(|holder| holder.key != gang.key);
        let displaced = match rival {
            Some(rival) if rival.ticket <= ticket => return None,
            Some(rival) => self.withdraw_members(&rival.key.clone()),
            None => Vec::new(),
        };

        let Ok(plan) = self.simulator.planner(profile).plan(gang, Means::Waiting) else {
            // Waiting would not help this gang, so the rival keeps its room.
            for (member, node) in displaced {
                self.simulator.cluster.nominate(&member, Some(node));
            }
            self.end_hold(&gang.key);
            return None;
        };

        for (member, node) in &displaced {
            self.vacated(member, self.simulator.cluster.nodes.id(node));
        }
        self.gangs.holder = Some(Holder {
            key: gang.key.clone(),
            ticket,
        });

        let cluster = &mut self.simulator.cluster;
        let seats = plan
            .placements
            .iter()
            .filter_map(|member| Some((&*member.pod, cluster.nodes.id(&member.node)?)));
        cluster.shares.hold = Some(Hold {
            gang: gang.key.clone(),
            exceeds_guarantee: !cluster.fit_guarantee_alone(&Vec::from_iter(seats)),
        });
        Some(plan)
    }

    /// Takes back the nominations of a gang's members, and wakes nobody for the room.
    fn withdraw_members(&mut self, key: &str) -> Vec<(Arc<Pod>, Name)> {
        let members: Vec<Arc<Pod>> = self.members(key).cloned().collect();
        members
            .iter()
            .filter_map(|member| self.simulator.cluster.withdraw(&member.key))
            .collect()
    }

    /// If this gang has the hold, it gives it up, and the other failing gangs may ask for it.
    pub(super) fn end_hold(&mut self, key: &Key) {
        if self.gangs.holder() != Some(key) {
            return;
        }
        self.gangs.holder = None;
        self.simulator.cluster.shares.hold = None;

        let failing: Vec<Key> = self
            .gangs
            .waiting
            .iter()
            .filter(|(other, gang)| gang.failing_since.is_some() && *other != key)
            .map(|(other, _)| other.clone())
            .collect();
        for other in &failing {
            self.wake_gang(other);
        }
    }
}
