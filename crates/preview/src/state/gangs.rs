//! Judges the gangs among the manifests, whose members cannot be judged alone.

use std::collections::HashMap;

use windlass_api::workload::Workload;
use windlass_placement::{Key, POD_GROUP_LABEL};

use super::State;
use crate::{Found, Outcome, Replicas};

impl State {
    /// Room that is held for a gang is not there for the manifests, unless they are that gang.
    /// Returns the gang that holds room, if any does.
    pub(super) fn hold_room(&mut self, manifests: &[Found]) -> Option<Key> {
        let mut gangs = Vec::new();
        for Found { object, .. } in manifests {
            let pod = Workload::of(object).map_or(object, |workload| workload.template(object));
            if let Some(name) = pod["metadata"]["labels"][POD_GROUP_LABEL].as_str() {
                let written = object["metadata"]["namespace"].as_str();
                gangs.push(format!("{}/{name}", written.unwrap_or(&self.namespace)));
            }
        }
        self.scheduler
            .hold_room(self.namespaces.now.as_second(), &gangs)
    }

    /// Tries each PodGroup with the members that all the manifests together give it.
    pub(super) fn place_gangs(&mut self, outcomes: &mut [Outcome]) {
        let mut members_by_gang: HashMap<_, Vec<_>> = HashMap::new();
        for member in outcomes.iter().flat_map(|outcome| &outcome.members) {
            members_by_gang
                .entry(member.group())
                .or_default()
                .push(member.clone());
        }

        for outcome in outcomes.iter_mut() {
            if outcome.object.kind != "PodGroup" {
                continue;
            }
            let key = format!("{}/{}", outcome.object.namespace, outcome.object.name).into();
            if let Some(members) = members_by_gang.get(&Some(key)) {
                outcome.gang = self.fit_gang(members);
            }
        }

        correct_members(outcomes);
    }
}

/// Alone, a member was tried beside copies of itself. Where its real gang fits, that answer counts.
fn correct_members(outcomes: &mut [Outcome]) {
    let mut node_by_member = HashMap::new();
    for gang in outcomes.iter_mut().flat_map(|outcome| &mut outcome.gang) {
        node_by_member.extend(gang.seats.drain(..).map(|seat| (seat.pod, seat.node)));
    }

    for outcome in outcomes {
        let nodes: Vec<_> = outcome
            .members
            .iter()
            .filter_map(|member| node_by_member.get(&member.key))
            .collect();

        if let Some(placement) = &mut outcome.placement
            && placement.node.is_none()
            && let Some(node) = nodes.first()
        {
            placement.node = Some(node.to_string());
            placement.message = None;
            if let Some(replicas) = &mut outcome.replicas {
                *replicas = Replicas::counted(replicas.wanted, nodes.len());
            }
        }
    }
}

pub fn warn_of_held_room(outcomes: &mut [Outcome], holder: &Key) {
    for outcome in outcomes {
        if outcome.placement.is_some() && !outcome.fits() {
            outcome.admission.warn(format!(
                "some room is held for the PodGroup {holder}, and counts as taken"
            ));
        }
    }
}
