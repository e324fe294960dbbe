//! Sets up the cluster's state, and asks it about some of its pods.

use jiff::Timestamp;
use serde_json::Value;
use windlass_api::{json::Lenient, key::key_of};
use windlass_preview::{Cluster, Found, State};

use super::{answer::Answer, approvals, node_pools};
use crate::{
    connection, files,
    source::{self, Source, live},
};

/// A cluster that can be asked about its pods once, since the forecast uses up its scheduler.
pub struct Inquiry {
    pub state: State,
    pools: Vec<Value>,
}

pub fn is_unscheduled(pod: &Value) -> bool {
    pod["spec"]["nodeName"].text().is_empty()
}

impl Inquiry {
    pub fn open(
        source: &Source,
        connection: &connection::Flags,
        cluster: Cluster,
        pods: &[Found],
    ) -> anyhow::Result<Self> {
        let namespace = cluster.namespace.clone();
        let any_waits = pods.iter().any(|pod| is_unscheduled(&pod.object));
        let pools = if source.is_live() && any_waits && !cluster.hidden.placement {
            connection.connected(async |session| node_pools::read(&session).await)?
        } else {
            files::of_kind(&cluster.objects, "NodePool", &namespace)
        };
        let approved_pods = if source.is_live() {
            Vec::new()
        } else {
            approvals::in_effect(&cluster.objects, &namespace)
        };

        let mut state = source.build(cluster, connection.kube_version)?;
        state.ensure_namespace(&namespace)?;
        if source.is_live() {
            connection
                .connected(async |session| live::read_lookups(&session.client, &mut state).await)?;
        }
        source::report_empty_sources(&state);

        for approved in approved_pods {
            approved.store(&mut state)?;
        }
        Ok(Self { state, pools })
    }

    pub fn answer(mut self, pods: &[&Found]) -> anyhow::Result<Vec<Answer>> {
        let mut answers = Vec::new();
        for Found {
            place, object: pod, ..
        } in pods
        {
            let is_live = !place.is_file();
            let answer = Answer::new(&mut self.state, pod, is_live);
            answers.push(answer.map_err(|error| place.fault(&error))?);
        }
        if answers.iter().all(|answer| answer.placement.is_none()) {
            return Ok(answers);
        }

        let mut forecast = self.state.scheduler.forecast(Timestamp::now().as_second());
        for (answer, Found { object: pod, .. }) in answers.iter_mut().zip(pods) {
            if answer.placement.is_some() {
                answer.node_pools = node_pools::declines(&self.pools, pod);
            }
            if let Some(outlook) = forecast.outlook(&key_of(pod)) {
                answer.apply_outlook(outlook);
            }
        }
        Ok(answers)
    }
}
