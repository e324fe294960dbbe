//! Makes the teams and their counts afresh.

use std::{collections::BTreeSet, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use windlass_api::v1alpha1::{Portion, QueueQuota};

use super::{
    Tables,
    dimension::{Dimension, Measure},
    promises::Promises,
    team::{Quota, REST, Team, TeamId, Usage},
};
use crate::{
    cluster::{Cluster, NodeId, census::Namespaces},
    model::{
        Key, Name,
        labels::Labels,
        node::Node,
        pod::Pod,
        requests::{CPU, MEMORY},
        team::TeamRules,
    },
};

impl Tables {
    pub(super) fn first_match(&self, namespace: &str, labels: &Labels) -> TeamId {
        let is_match = |team: &TeamId| {
            self.teams[*team]
                .rules
                .namespaces
                .covers_namespace(namespace, labels)
        };
        (REST + 1..self.teams.len()).find(is_match).unwrap_or(REST)
    }

    fn mark_shadowed(&mut self, namespaces: &Namespaces) {
        let inhabited: FxHashSet<TeamId> = self.team_by_namespace.values().copied().collect();

        for (id, team) in self.teams.iter_mut().enumerate() {
            if id == REST || inhabited.contains(&id) {
                continue;
            }
            let matching = namespaces
                .iter()
                .filter(|(name, labels)| team.rules.namespaces.covers_namespace(name, *labels));
            team.shadowed_by = matching.map(|(name, _)| self.team_by_namespace[name]).min();

            if team.shadowed_by.is_some() {
                for quota in &mut team.quotas {
                    quota.guaranteed = None;
                }
            }
        }
    }

    /// Whether a change of this namespace may make a team shadowed, or end that.
    pub(super) fn may_change_shadows(&self, name: &str, versions: [Option<&Labels>; 2]) -> bool {
        let queues = || self.teams.iter().skip(REST + 1);
        versions.into_iter().flatten().any(|labels| {
            let mut matching =
                queues().filter(|team| team.rules.namespaces.covers_namespace(name, labels));
            let first = matching.next();
            first.is_some_and(|team| team.shadowed_by.is_some()) || matching.next().is_some()
        })
    }
}

/// The resources by which teams are compared if no quota names any.
fn shared_resources(node: &Node) -> impl Iterator<Item = &str> {
    let names = node.allocatable.iter().map(|(name, _)| &**name);
    names.filter(|name| [CPU, MEMORY].contains(name) || name.contains('/'))
}

fn on_resource(name: &str) -> QueueQuota {
    QueueQuota {
        resource: Some(name.to_owned()),
        ..QueueQuota::default()
    }
}

impl Cluster {
    /// Brings the counts up to date after a change of the rules.
    pub fn settle_shares(&mut self) {
        if !std::mem::take(&mut self.shares.is_stale) {
            return;
        }

        self.shares.tables = self.empty_tables();
        self.shares.generation += 1;
        self.shares.revision += 1;
        self.shares.changed = (0..self.shares.teams().len()).collect();
        self.version += 1;
        if !self.shares.is_active() {
            return;
        }

        for node in Vec::from_iter(self.nodes.present().ones()) {
            self.recount_capacity(node);
        }
        self.shares.tables.work_out_guarantees();

        let placed: Vec<Arc<Pod>> = self.placed_pods().cloned().collect();
        for pod in &placed {
            self.charge_placed(pod);
        }
        let nominees: Vec<Key> = self.nominees.keys().cloned().collect();
        for key in &nominees {
            self.recharge_nominee(key);
        }
    }

    fn empty_tables(&self) -> Tables {
        let mut tables = Tables::default();
        let stored = self.shares.queues.iter();
        let valid = stored
            .filter_map(|(name, queue)| Some((Some(name.clone()), queue.rules.clone().ok()?)));
        let all: Vec<(Option<Name>, TeamRules)> = [(None, TeamRules::of_the_rest())]
            .into_iter()
            .chain(valid)
            .collect();
        if all.len() == 1 {
            return tables;
        }

        let mut positions = FxHashMap::default();
        let mut position_of = |quota: &QueueQuota, dimensions: &mut Vec<Dimension>| {
            let key = (Measure::of(quota, self), quota.node_selector.clone());
            *positions.entry(key).or_insert_with_key(|(measure, _)| {
                dimensions.push(Dimension::new(quota, measure.clone()));
                dimensions.len() - 1
            })
        };

        for (name, rules) in all {
            let mut quotas = Vec::new();
            for written in &rules.quotas {
                let quota = Quota {
                    dimension: position_of(written, &mut tables.dimensions),
                    name: written.name(),
                    guaranteed: written.guaranteed.as_ref().and_then(Portion::of),
                    limit: written.limit.as_ref().and_then(Portion::of),
                    guarantee: 0,
                };
                quotas.push(quota);
            }
            tables.teams.push(Team {
                name,
                rules,
                quotas,
                usage: Vec::new(),
                shadowed_by: None,
            });
        }

        let namespaces = self.census.namespaces.iter();
        tables.team_by_namespace = namespaces
            .map(|(name, labels)| (name.clone(), tables.first_match(name, labels)))
            .collect();
        tables.mark_shadowed(&self.census.namespaces);
        tables.promises = Promises::of(&tables.teams, &tables.dimensions);

        tables.has_implied_dimensions = tables.dimensions.is_empty();
        if tables.has_implied_dimensions {
            for quota in self.implied_quotas() {
                position_of(&quota, &mut tables.dimensions);
            }
        }
        for team in &mut tables.teams {
            team.usage = vec![Usage::default(); tables.dimensions.len()];
        }
        tables
    }

    fn implied_quotas(&self) -> Vec<QueueQuota> {
        let nodes = self
            .nodes
            .present()
            .ones()
            .filter_map(|id| self.nodes.get(id));
        let resources: BTreeSet<&str> = nodes.flat_map(shared_resources).collect();
        let on_class = |name: &Key| QueueQuota {
            device_class: Some(name.to_string()),
            ..QueueQuota::default()
        };

        let classes = self.devices.classes.keys().map(on_class);
        resources
            .into_iter()
            .map(on_resource)
            .chain(classes)
            .collect()
    }

    pub(super) fn offers_new_resource(&self, node: NodeId) -> bool {
        let is_known = |name: &str| {
            let measure = Measure::of(&on_resource(name), self);
            self.shares
                .dimensions()
                .iter()
                .any(|dimension| dimension.measure == measure)
        };
        self.nodes
            .get(node)
            .is_some_and(|node| !shared_resources(node).all(is_known))
    }
}
