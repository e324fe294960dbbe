//! What must hold of every decision, and of a cluster at rest, by the simulation's own books.

use std::{collections::BTreeMap, fmt};

use super::{Amount, Job, Pod, Simulation, Team};

/// Every set of victims is tried, up to this many candidates.
const MAX_CANDIDATES: usize = 14;

fn is_staying(pod: &Pod) -> bool {
    pod.node.is_some() && pod.gone_at.is_none()
}

impl Simulation {
    fn job_of(&self, pod: &Pod) -> &Job {
        &self.jobs[&pod.job]
    }

    /// The GPUs of these pods.
    pub fn gpus_of(&self, is_counted: impl Fn(&Pod) -> bool) -> i64 {
        let counted = self.pods.values().filter(|pod| is_counted(pod));
        counted.map(|pod| self.job_of(pod).gpus).sum()
    }

    fn used_by(&self, team: usize) -> i64 {
        self.gpus_of(|pod| is_staying(pod) && self.job_of(pod).team == team)
    }

    fn guarantee(&self, team: usize) -> i64 {
        let Some(rules) = self.teams.get(team) else {
            return 0;
        };
        let capacity: i64 = self.nodes.values().sum();
        let hundredths = |team: &Team| match (team.guaranteed, team.limit) {
            (Amount::Gpus(count), _) => 100 * count,
            (Amount::Percent(percent), None) => percent * capacity,
            (Amount::Percent(percent), Some(limit)) => 100 * limit.min(percent * capacity / 100),
        };

        let total: i64 = self.teams.iter().map(hundredths).sum();
        let own = hundredths(rules) / 100;
        if total > 100 * capacity {
            own * 100 * capacity / total
        } else {
            own
        }
    }

    pub(super) fn check_bind(&self, id: usize) {
        let pod = &self.pods[&id];
        let on_node = self.gpus_of(|other| other.node == pod.node);
        assert!(
            on_node <= self.nodes[&pod.node.unwrap()],
            "the pod {id} overfills its node\n{self}"
        );

        let team = self.job_of(pod).team;
        if let Some(limit) = self.teams.get(team).and_then(|team| team.limit) {
            let held =
                self.gpus_of(|other| other.node.is_some() && self.job_of(other).team == team);
            assert!(held <= limit, "the pod {id} passes its limit");
        }
    }

    pub(super) fn check_eviction(&self, victim: usize, preemptor: usize) {
        let pod = &self.pods[&victim];
        let loser = self.job_of(pod);
        let winner = self.job_of(&self.pods[&preemptor]);
        let is_outranked = loser.priority < winner.priority;
        if loser.team == winner.team {
            return assert!(
                is_outranked,
                "the pod {victim} goes for a teammate that is no more urgent"
            );
        }

        assert!(
            self.used_by(loser.team) >= self.guarantee(loser.team),
            "the eviction of {victim} takes its team below the guarantee"
        );
        assert!(
            is_outranked || self.is_old_enough(pod, winner.team),
            "the pod {victim} is too young"
        );
    }

    fn is_old_enough(&self, pod: &Pod, reclaimer: usize) -> bool {
        let team = self
            .teams
            .get(self.job_of(pod).team)
            .or(self.teams.get(reclaimer));
        team.is_some_and(|team| self.now - pod.since >= team.min_runtime)
    }

    /// A job that waits within its guarantee, and that some set of borrowers could make room for.
    pub(super) fn job_with_unmet_guarantee(&self) -> Option<usize> {
        self.jobs.iter().find_map(|(id, job)| {
            let running = self
                .pods_where(|pod| pod.job == *id && pod.node.is_some())
                .len();
            let needed = job.min_member.saturating_sub(running).max(1);
            let is_due = running < job.pods
                && !self.is_behind_gang(*id)
                && self.used_by(job.team) + needed as i64 * job.gpus <= self.guarantee(job.team);

            (is_due && self.could_make_room(job, needed)).then_some(*id)
        })
    }

    /// Room is kept for a teammate's gang that the guarantee can hold once other pods have ended.
    fn is_behind_gang(&self, id: usize) -> bool {
        let team = self.jobs[&id].team;
        self.jobs.iter().any(|(other, gang)| {
            let running = self
                .pods_where(|pod| pod.job == *other && pod.node.is_some())
                .len();
            let lacking = gang.min_member.saturating_sub(running) as i64 * gang.gpus;
            *other != id
                && gang.team == team
                && gang.min_member > 1
                && (1..=self.guarantee(team)).contains(&lacking)
        })
    }

    fn could_make_room(&self, job: &Job, needed: usize) -> bool {
        let may_reclaim = self.teams[job.team].reclaim != "Never";
        let mut candidates = self.pods_where(|pod| {
            let team = self.job_of(pod).team;
            may_reclaim
                && is_staying(pod)
                && team != job.team
                && self.used_by(team) > self.guarantee(team)
        });
        candidates.truncate(MAX_CANDIDATES);

        (0..1_usize << candidates.len()).any(|bits| {
            let chosen = candidates
                .iter()
                .enumerate()
                .filter(|(bit, _)| bits >> bit & 1 == 1);
            let victims = Vec::from_iter(chosen.map(|(_, id)| &self.pods[id]));
            self.room_without(&victims, job.gpus) >= needed && self.may_all_go(&victims)
        })
    }

    /// How many pods of this size would fit.
    fn room_without(&self, victims: &[&Pod], gpus: i64) -> usize {
        let mut free = self.nodes.clone();
        for pod in self.pods.values() {
            if let Some(node) = pod.node
                && !victims.iter().any(|victim| std::ptr::eq(*victim, pod))
            {
                *free.get_mut(&node).unwrap() -= self.job_of(pod).gpus;
            }
        }
        free.values().map(|free| (free / gpus) as usize).sum()
    }

    fn may_all_go(&self, victims: &[&Pod]) -> bool {
        let mut by_team = BTreeMap::<usize, i64>::new();
        let mut by_job = BTreeMap::<usize, usize>::new();
        for victim in victims {
            *by_team.entry(self.job_of(victim).team).or_default() += self.job_of(victim).gpus;
            *by_job.entry(victim.job).or_default() += 1;
        }

        let keeps_gang_whole = |(id, lost): (&usize, &usize)| {
            let left = self
                .pods_where(|pod| pod.job == *id && is_staying(pod))
                .len()
                - lost;
            let job = &self.jobs[id];
            left == 0 || (left >= job.min_member && !job.is_evicted_whole)
        };
        by_team
            .iter()
            .all(|(team, lost)| self.used_by(*team) - lost >= self.guarantee(*team))
            && by_job.iter().all(keeps_gang_whole)
    }
}

/// The books, for the message of a rule that is broken.
impl fmt::Display for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "GPUs by node: {:?}", self.nodes)?;
        for (id, team) in self.teams.iter().enumerate() {
            let used = self.used_by(id);
            let guaranteed = self.guarantee(id);
            writeln!(f, "team {id} uses {used} of {guaranteed}: {team:?}")?;
        }

        for (id, job) in &self.jobs {
            let pods = self.pods.values().filter(|pod| pod.job == *id);
            let nodes = Vec::from_iter(pods.map(|pod| pod.node));
            writeln!(f, "job {id} is on {nodes:?}: {job:?}")?;
        }
        Ok(())
    }
}
