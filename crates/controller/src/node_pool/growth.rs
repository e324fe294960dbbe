//! Which machines the waiting pods need. Every pool works out the same answer, and takes its share.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use windlass_placement::Pod;
use windlass_service::watch::Key;

use super::{
    Pool,
    forecast::{Forecast, pool_of},
    ledger,
    world::Resident,
};

/// A machine to ask for.
pub struct Order<'a> {
    pub pool: &'a Pool,
    pub pod: Key,
    pub gang: Option<Key>,
    node: Key,
}

/// A single pod or a gang that no pool can add machines for.
pub struct Unhoused<'a> {
    pub pods: Vec<&'a Resident>,
    pub gang: Option<Key>,
}

/// New machines, and where a gang's members sit on them.
pub struct Housing {
    pub nodes: Vec<Key>,
    seats: Vec<(Key, Key)>,
}

pub struct Growth<'f, 'a> {
    pub forecast: &'f mut Forecast<'a>,
    pub orders: Vec<Order<'a>>,
    pub unhoused: Vec<Unhoused<'a>>,
}

pub fn plan<'f, 'a>(forecast: &'f mut Forecast<'a>) -> Growth<'f, 'a> {
    let mut waiting = Vec::from_iter(
        forecast
            .facts
            .residents_on("")
            .filter(|own| own.is_expected(forecast.now)),
    );
    // Pods that a scheduler has yet to try need no machine, and must not take room that is on its way.
    waiting.sort_by_key(|own| (!own.is_unschedulable, Reverse(own.draft.bulk())));
    let (mut gangs, mut singles) = (BTreeMap::<Key, Vec<&Resident>>::new(), Vec::new());
    for resident in waiting {
        match resident
            .draft
            .group()
            .filter(|_| forecast.trial.gang_needs(&resident.draft).is_some())
        {
            Some(gang) => gangs.entry(gang).or_default().push(resident),
            None => singles.push(resident),
        }
    }
    let broken = ledger::broken_gangs(forecast.facts.pools.values(), forecast.now);
    let mut growth = Growth {
        forecast,
        orders: Vec::new(),
        unhoused: Vec::new(),
    };
    for (gang, members) in gangs
        .into_iter()
        .filter(|(gang, _)| !broken.contains(&**gang))
    {
        singles.extend(growth.start_gang(&gang, members));
    }
    singles.retain(|own| !growth.seat(own) && own.is_unschedulable);
    let left = growth.spread(singles);
    growth.unhoused.extend(left.into_iter().map(|pod| Unhoused {
        pods: vec![pod],
        gang: None,
    }));
    growth
}

impl<'a> Growth<'_, 'a> {
    pub fn is_stranded(&self, pool: &Pool, resident: &Resident) -> bool {
        pool.status
            .stranded
            .iter()
            .any(|own| own.owner == *resident.owner && self.forecast.now < own.until)
    }

    pub fn room(&self, pool: &Pool) -> usize {
        if ledger::is_holding(&pool.status)
            || ledger::is_backing_off(&pool.status, self.forecast.now)
        {
            return 0;
        }
        let ordered = self
            .orders
            .iter()
            .filter(|own| own.pool.metadata.name == pool.metadata.name)
            .count();
        (pool.spec.max_nodes as usize).saturating_sub(pool.status.machines.len() + ordered)
    }

    /// On the first node with room. A stranded pod has shown that it does not land where we think it fits.
    fn seat(&mut self, resident: &Resident) -> bool {
        let pools = self.forecast.facts.pools.iter();
        let barred = Vec::from_iter(
            pools
                .filter(|(_, pool)| self.is_stranded(pool, resident))
                .map(|(name, _)| &**name),
        );
        let is_open =
            |node: &Key| pool_of(node).map_or(barred.is_empty(), |pool| !barred.contains(&pool));
        let node = self
            .forecast
            .trial
            .seat_by(&resident.draft, |node| is_open(node).then(|| node.clone()));
        node.map(|node| self.forecast.needed.insert(node)).is_some()
    }

    /// Runs `grow`, which may order machines of one pool, for the pool where they waste least.
    fn best_of<T>(&mut self, grow: impl Fn(&mut Self, &'a Pool) -> T) -> Option<T> {
        let (mark, before, mut best) = (
            self.forecast.trial.mark(),
            self.orders.len(),
            None::<(f64, &Pool)>,
        );
        for pool in self.forecast.facts.pools.values() {
            grow(self, pool);
            let (new, trial) = (self.orders.split_off(before), &mut self.forecast.trial);
            let unused: f64 = new
                .iter()
                .flat_map(|own| trial.shares(&own.node))
                .map(|share| 1.0 - share)
                .sum();
            let waste = unused / new.len() as f64;
            trial.rewind(mark);
            if !new.is_empty() && best.is_none_or(|(least, _)| waste < least) {
                best = Some((waste, pool));
            }
        }
        best.map(|(_, pool)| grow(self, pool))
    }

    /// Returns the pods that no pool takes.
    fn spread(&mut self, mut left: Vec<&'a Resident>) -> Vec<&'a Resident> {
        while let Some(rest) = self.best_of(|growth, pool| growth.pack(pool, &left)) {
            left = rest;
        }
        left
    }

    /// First fit, largest first. Returns the pods that are left.
    fn pack(&mut self, pool: &'a Pool, pods: &[&'a Resident]) -> Vec<&'a Resident> {
        let (mut hopeless, mut left, mut room) = (HashSet::new(), Vec::new(), self.room(pool));
        if room == 0 {
            return pods.to_vec();
        }
        let is_own =
            |node: &Key| (pool_of(node) == Some(&pool.metadata.name)).then(|| node.clone());
        for resident in pods {
            let (pod, mark) = (&resident.draft, self.forecast.trial.mark());
            if self.is_stranded(pool, resident) || hopeless.contains(&pod.shape()) {
                left.push(*resident);
                continue;
            }
            if self.forecast.trial.seat_by(pod, is_own).is_some() {
                continue;
            }
            let new = (room > 0).then(|| self.forecast.add(pool));
            match new.and_then(|new| self.forecast.trial.seat_on(pod, &new)) {
                Some(node) => {
                    self.orders.push(Order {
                        pool,
                        pod: pod.key.clone(),
                        gang: None,
                        node,
                    });
                    room -= 1;
                }
                None => {
                    self.forecast.trial.rewind(mark);
                    hopeless.insert(pod.shape());
                    left.push(*resident);
                }
            }
        }
        left
    }

    /// Orders all the machines that a gang needs to start, or none. Returns the members that it starts without.
    fn start_gang(&mut self, gang: &Key, mut members: Vec<&'a Resident>) -> Vec<&'a Resident> {
        let pods = Vec::from_iter(members.iter().map(|own| Arc::clone(&own.draft)));
        let (facts, before) = (self.forecast.facts, self.orders.len());
        if facts
            .pools
            .values()
            .any(|pool| members.iter().any(|own| self.is_stranded(pool, own)))
        {
            return Vec::new();
        }
        let mut seats = self.forecast.trial.seat_gang(&pods).ok();
        if seats.is_none() && members.iter().any(|own| own.is_unschedulable) {
            seats = self
                .best_of(|growth, pool| growth.house(pool, &pods))
                .flatten()
                .or_else(|| self.house_apart(&members, &pods));
        }
        let Some(seats) = seats else {
            if members.iter().any(|member| member.is_unschedulable) {
                self.unhoused.push(Unhoused {
                    pods: members,
                    gang: Some(gang.clone()),
                });
            }
            return Vec::new();
        };
        self.orders[before..]
            .iter_mut()
            .for_each(|order| order.gang = Some(gang.clone()));
        let (seated, nodes): (HashSet<Key>, Vec<Key>) = seats.into_iter().unzip();
        self.forecast.needed.extend(nodes);
        members.retain(|own| !seated.contains(&own.draft.key));
        members
    }

    /// Adds the fewest machines of one pool with which the scheduler would start the gang. The error
    /// says what is missing with `most` of them.
    pub fn fewest_machines(
        &mut self,
        pool: &Pool,
        pods: &[Arc<Pod>],
        most: usize,
    ) -> Result<Housing, String> {
        let mark = self.forecast.trial.mark();
        let most = most.min(pods.len());
        let mut attempt = |count: usize| {
            self.forecast.trial.rewind(mark);
            let nodes = Vec::from_iter((0..count).map(|_| self.forecast.add(pool)));
            let seats = self.forecast.trial.seat_gang(pods);
            if seats.is_err() {
                self.forecast.trial.rewind(mark);
            }
            seats.map(|seats| Housing { nodes, seats })
        };

        attempt(most)?;
        let too_few = Vec::from_iter(1..most).partition_point(|count| attempt(*count).is_err());
        attempt(too_few + 1)
    }

    fn house(&mut self, pool: &'a Pool, pods: &[Arc<Pod>]) -> Option<Vec<(Key, Key)>> {
        let room = Some(self.room(pool)).filter(|room| *room > 0)?;
        let Housing { nodes, seats } = self.fewest_machines(pool, pods, room).ok()?;
        self.orders.extend(nodes.into_iter().map(|node| Order {
            pool,
            pod: pods[0].key.clone(),
            gang: None,
            node,
        }));
        Some(seats)
    }

    /// For a gang whose members need different pools.
    fn house_apart(
        &mut self,
        members: &[&'a Resident],
        pods: &[Arc<Pod>],
    ) -> Option<Vec<(Key, Key)>> {
        let (mark, before) = (self.forecast.trial.mark(), self.orders.len());
        let homeless = members
            .iter()
            .copied()
            .filter(|own| self.forecast.trial.seat(&own.draft).is_none())
            .collect();
        self.spread(homeless);
        pods.iter()
            .for_each(|pod| self.forecast.trial.lift(&pod.key));
        let seats = self.forecast.trial.seat_gang(pods).ok();
        if seats.is_none() {
            self.forecast.trial.rewind(mark);
            self.orders.truncate(before);
        }
        seats
    }
}
