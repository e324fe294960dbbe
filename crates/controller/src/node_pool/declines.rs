//! Why a pool adds no machine for pods that no pool is helping.

use std::sync::Arc;

use windlass_api::v1alpha1::DeclinedPods;
use windlass_placement::GangError;

use super::{
    Pool, backoff,
    forecast::HOSTNAME,
    growth::{Growth, Unhoused},
    readiness,
};

/// Each entry costs trials in every pass.
const MAX_DECLINED: usize = 20;
/// The most machines that a pool can have.
const MAX_NODES: usize = 2000;

/// Why no number of a pool's machines would help.
#[derive(Debug, thiserror::Error)]
enum Misfit {
    #[error("it does not fit an empty machine of spec.template: {0}")]
    Pod(String),
    #[error(
        "its gang must be within one {label}, which the machines lack; \
         add it to spec.template.labels"
    )]
    Topology { label: String },
    #[error("no number of machines of spec.template would start its gang: {0}")]
    Gang(#[from] GangError),
}

impl<'a> Growth<'_, 'a> {
    /// One entry for each gang, and for each controller's single pods.
    pub fn declined_by(&mut self, pool: &'a Pool) -> Vec<DeclinedPods> {
        let mut unhoused = std::mem::take(&mut self.unhoused);
        unhoused.sort_by_key(|group| {
            (
                group.gang.is_none(),
                &group.pods[0].owner,
                &group.pods[0].draft.key,
            )
        });
        unhoused.dedup_by(|a, b| a.gang == b.gang && a.pods[0].owner == b.pods[0].owner);

        let mut declined = Vec::new();
        for group in unhoused.iter().take(MAX_DECLINED) {
            let mark = self.forecast.trial.mark();
            let message = self.explain(pool, group);
            self.forecast.trial.rewind(mark);

            declined.push(DeclinedPods {
                pod: group.pods[0].draft.key.to_string(),
                owner: group.pods[0].owner.to_string(),
                gang: group.gang.as_deref().map(str::to_owned),
                message: format!("{message:.500}"),
            });
        }
        declined
    }

    fn explain(&mut self, pool: &'a Pool, group: &Unhoused<'a>) -> String {
        if group.pods.iter().any(|pod| self.is_stranded(pool, pod)) {
            return "an earlier machine was added for it in vain; see status.stranded".to_owned();
        }
        let needed = match self.machines_for(pool, group) {
            Ok(needed) => needed,
            Err(misfit) => return misfit.to_string(),
        };

        if let Some(backoff) = backoff::active(&pool.status, self.forecast.now) {
            return format!("the pool is backing off: {}", backoff.message);
        }
        if readiness::is_holding(&pool.status) {
            return "the pool holds, since many of its machines are failing".to_owned();
        }
        let machines = if needed == 1 { "machine" } else { "machines" };
        format!(
            "it needs {needed} more {machines}, and maxNodes of {} leaves room for {}; \
             raise spec.maxNodes",
            pool.spec.max_nodes,
            self.room(pool)
        )
    }

    /// How many machines would do, if the pool had no limit.
    fn machines_for(&mut self, pool: &'a Pool, group: &Unhoused<'a>) -> Result<usize, Misfit> {
        let first = &group.pods[0].draft;
        if group.gang.is_none() {
            let node = self.forecast.add(pool);
            return match self.forecast.trial.misfit(first, &node) {
                Some(why) => Err(Misfit::Pod(why)),
                None => Ok(1),
            };
        }

        if let Some(label) = self.forecast.trial.required_topology(first)
            && label != HOSTNAME
            && self.forecast.labels(pool).get(&label).is_none()
        {
            return Err(Misfit::Topology { label });
        }

        let pods = Vec::from_iter(group.pods.iter().map(|pod| Arc::clone(&pod.draft)));
        Ok(self.fewest_machines(pool, &pods, MAX_NODES)?.nodes.len())
    }
}
