//! Which machines the waiting pods need. Every pool works out the same answer, and takes its share.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use rustc_hash::FxHashSet;
use windlass_client::watch::Key;
use windlass_placement::{GangError, Pod, Seat, Shape};

use super::{
    Pool,
    backoff::is_backing_off,
    forecast::{Forecast, pool_of},
    gangs,
    readiness::is_holding,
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
    seats: Vec<Seat>,
}

/// What one pool's new machines would do for the pods that are left.
struct Offer<'a> {
    pool: &'a Pool,
    waste: f64,
    pods: HashSet<&'a str>,
}

struct Packing<'a> {
    taken: HashSet<&'a str>,
    rest: Vec<&'a Resident>,
}

pub struct Growth<'f, 'a> {
    pub forecast: &'f mut Forecast<'a>,
    pub orders: Vec<Order<'a>>,
    pub unhoused: Vec<Unhoused<'a>>,
}

pub fn plan<'f, 'a>(forecast: &'f mut Forecast<'a>) -> Growth<'f, 'a> {
    let facts = forecast.facts;
    let now = forecast.now;
    let mut waiting = Vec::from_iter(facts.waiting().filter(|pod| pod.is_expected(now)));
    // Pods that a scheduler has yet to try go last. They need no machine, and must not take room
    // that is on its way.
    waiting.sort_by_key(|pod| (!pod.is_unschedulable, Reverse(pod.draft.bulk())));

    let mut members_by_gang = BTreeMap::<Key, Vec<&Resident>>::new();
    let mut singles = Vec::new();
    for pod in waiting {
        if let Some(gang) = pod.draft.group()
            && forecast.trial.gang_needs(&pod.draft).is_some()
        {
            members_by_gang.entry(gang).or_default().push(pod);
        } else {
            singles.push(pod);
        }
    }

    let broken = gangs::broken(facts.pools.values(), now);
    let mut growth = Growth {
        forecast,
        orders: Vec::new(),
        unhoused: Vec::new(),
    };
    for (gang, members) in members_by_gang {
        if !broken.contains(&*gang) {
            singles.extend(growth.start_gang(&gang, members));
        }
    }

    singles.retain(|pod| {
        let is_seated = growth.seat(pod);
        !is_seated && pod.is_unschedulable
    });
    for pod in growth.spread(singles) {
        growth.unhoused.push(Unhoused {
            pods: vec![pod],
            gang: None,
        });
    }
    growth
}

impl<'a> Growth<'_, 'a> {
    pub fn is_stranded(&self, pool: &Pool, resident: &Resident) -> bool {
        pool.status
            .stranded
            .iter()
            .any(|entry| entry.owner == *resident.owner && self.forecast.now < entry.until)
    }

    /// How many more machines may be ordered from the pool.
    pub fn room(&self, pool: &Pool) -> usize {
        if is_holding(&pool.status) || is_backing_off(&pool.status, self.forecast.now) {
            return 0;
        }

        let ordered = self
            .orders
            .iter()
            .filter(|order| order.pool.metadata.name == pool.metadata.name)
            .count();
        (pool.spec.max_nodes as usize).saturating_sub(pool.status.machines.len() + ordered)
    }

    /// Seats a pod on the first node with room, and returns whether there was one. A stranded pod
    /// has shown that it does not land where we think that it fits, so it may use only the coming
    /// machines of other pools.
    fn seat(&mut self, resident: &Resident) -> bool {
        let pools = self.forecast.facts.pools.iter();
        let barred: Vec<&str> = pools
            .filter(|(_, pool)| self.is_stranded(pool, resident))
            .map(|(name, _)| &**name)
            .collect();
        let is_open = |node: &Key| match pool_of(node) {
            Some(pool) => !barred.contains(&pool),
            None => barred.is_empty(),
        };

        let rank = |node: &Key| is_open(node).then(|| node.clone());
        let Some(node) = self.forecast.trial.seat_by(&resident.draft, rank) else {
            return false;
        };
        self.forecast.needed.insert(node);
        true
    }

    /// Runs `grow`, which may order machines of one pool, and undoes that. Returns the share of
    /// those machines that is unused, if there are any.
    fn waste_of(&mut self, grow: impl FnOnce(&mut Self)) -> Option<f64> {
        let mark = self.forecast.trial.mark();
        let earlier_orders = self.orders.len();
        grow(self);

        let orders = self.orders.split_off(earlier_orders);
        let trial = &mut self.forecast.trial;
        let shares = orders.iter().flat_map(|order| trial.shares(&order.node));
        let unused: f64 = shares.map(|share| 1.0 - share).sum();
        trial.rewind(mark);

        (!orders.is_empty()).then(|| unused / orders.len() as f64)
    }

    /// Orders machines for a whole gang, of the pool where they waste least.
    fn house_in_best_pool(&mut self, pods: &[Arc<Pod>]) -> Option<Vec<Seat>> {
        let pools = self.forecast.facts.pools.values();
        let trials = pools.filter_map(|pool| {
            Some((
                self.waste_of(|growth| drop(growth.house(pool, pods)))?,
                pool,
            ))
        });

        let (_, pool) = trials.min_by(|(one, _), (other, _)| one.total_cmp(other))?;
        self.house(pool, pods)
    }

    /// Orders machines from one pool after another, the least wasteful first. Returns the pods that
    /// no pool takes.
    fn spread(&mut self, mut left: Vec<&'a Resident>) -> Vec<&'a Resident> {
        let mut offers = Vec::new();
        while !left.is_empty() {
            if offers.is_empty() {
                let pools = self.forecast.facts.pools.values();
                offers.extend(pools.filter_map(|pool| self.offer(pool, &left)));
            }
            let Some(best) = offers
                .iter()
                .min_by(|one, other| one.waste.total_cmp(&other.waste))
            else {
                break;
            };

            let winner = best.pool;
            let Packing { taken, rest } = self.pack(winner, &left);
            left = rest;

            if left.iter().any(|pod| pod.draft.may_follow_others()) {
                offers.clear();
            }

            // Otherwise only the offers that counted on those pods are worked out again.
            let mut renewed = Vec::new();
            for offer in offers {
                if std::ptr::eq(offer.pool, winner) || !offer.pods.is_disjoint(&taken) {
                    renewed.extend(self.offer(offer.pool, &left));
                } else {
                    renewed.push(offer);
                }
            }
            offers = renewed;
        }
        left
    }

    fn offer(&mut self, pool: &'a Pool, pods: &[&'a Resident]) -> Option<Offer<'a>> {
        let mut taken = HashSet::new();
        let waste = self.waste_of(|growth| taken = growth.pack(pool, pods).taken)?;
        Some(Offer {
            pool,
            waste,
            pods: taken,
        })
    }

    /// Packs pods onto the pool's new machines by first fit.
    fn pack(&mut self, pool: &'a Pool, pods: &[&'a Resident]) -> Packing<'a> {
        let mut room = self.room(pool);
        let mut taken = HashSet::new();
        if room == 0 {
            return Packing {
                taken,
                rest: pods.to_vec(),
            };
        }

        let rank_in_pool =
            |node: &Key| (pool_of(node) == Some(&pool.metadata.name)).then(|| node.clone());
        let mut unschedulable_shapes = FxHashSet::default();
        let mut rest = Vec::new();
        for resident in pods {
            let pod = &resident.draft;
            let is_unschedulable = unschedulable_shapes.contains(&pod.unlabelled_shape())
                || unschedulable_shapes.contains(&pod.shape());
            if is_unschedulable || self.is_stranded(pool, resident) {
                rest.push(*resident);
                continue;
            }
            if self.forecast.trial.seat_by(pod, rank_in_pool).is_some() {
                taken.insert(&*pod.key);
                continue;
            }

            let outcome = if room > 0 {
                self.order_for(pod, pool)
            } else {
                Err(pod.shape())
            };
            match outcome {
                Ok(()) => {
                    room -= 1;
                    taken.insert(&*pod.key);
                }
                Err(shape) => {
                    unschedulable_shapes.insert(shape);
                    rest.push(*resident);
                }
            }
        }
        Packing { taken, rest }
    }

    /// Orders a machine, if the pod fits it. The error is the shape of the pods that fit none.
    fn order_for(&mut self, pod: &Arc<Pod>, pool: &'a Pool) -> Result<(), Shape> {
        let mark = self.forecast.trial.mark();
        let new_node = self.forecast.add(pool);
        let trial = &mut self.forecast.trial;

        if let Some(node) = trial.seat_on(pod, &new_node) {
            self.orders.push(Order {
                pool,
                pod: pod.key.clone(),
                gang: None,
                node,
            });
            return Ok(());
        }

        let shape = if trial.refuses_whatever_its_labels(pod, &new_node) {
            pod.unlabelled_shape()
        } else {
            pod.shape()
        };
        trial.rewind(mark);
        Err(shape)
    }

    /// Orders all the machines that a gang needs to start, or none. Returns the members that it
    /// starts without.
    fn start_gang(&mut self, gang: &Key, mut members: Vec<&'a Resident>) -> Vec<&'a Resident> {
        for pool in self.forecast.facts.pools.values() {
            if members.iter().any(|member| self.is_stranded(pool, member)) {
                return Vec::new();
            }
        }

        let pods = Vec::from_iter(members.iter().map(|member| Arc::clone(&member.draft)));
        let is_unschedulable = members.iter().any(|member| member.is_unschedulable);
        let earlier_orders = self.orders.len();

        let mut seats = self.forecast.trial.seat_gang(&pods).ok();
        if seats.is_none() && is_unschedulable {
            seats = self
                .house_in_best_pool(&pods)
                .or_else(|| self.house_apart(&members, &pods));
        }
        let Some(seats) = seats else {
            if is_unschedulable {
                self.unhoused.push(Unhoused {
                    pods: members,
                    gang: Some(gang.clone()),
                });
            }
            return Vec::new();
        };

        for order in &mut self.orders[earlier_orders..] {
            order.gang = Some(gang.clone());
        }
        let (seated, nodes): (HashSet<Key>, Vec<Key>) =
            seats.into_iter().map(|seat| (seat.pod, seat.node)).unzip();
        self.forecast.needed.extend(nodes);
        members.retain(|member| !seated.contains(&member.draft.key));
        members
    }

    /// Adds the fewest machines of one pool with which the scheduler would start the gang. The
    /// error says what is missing with `most` of them.
    pub fn fewest_machines(
        &mut self,
        pool: &Pool,
        pods: &[Arc<Pod>],
        most: usize,
    ) -> Result<Housing, GangError> {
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

    /// Orders machines of one pool for a whole gang.
    fn house(&mut self, pool: &'a Pool, pods: &[Arc<Pod>]) -> Option<Vec<Seat>> {
        let room = self.room(pool);
        if room == 0 {
            return None;
        }

        let Housing { nodes, seats } = self.fewest_machines(pool, pods, room).ok()?;
        self.orders.extend(nodes.into_iter().map(|node| Order {
            pool,
            pod: pods[0].key.clone(),
            gang: None,
            node,
        }));
        Some(seats)
    }

    /// Orders machines for a gang whose members need different pools.
    fn house_apart(&mut self, members: &[&'a Resident], pods: &[Arc<Pod>]) -> Option<Vec<Seat>> {
        let mark = self.forecast.trial.mark();
        let earlier_orders = self.orders.len();

        let mut homeless = Vec::new();
        for member in members {
            if self.forecast.trial.seat(&member.draft).is_none() {
                homeless.push(*member);
            }
        }
        self.spread(homeless);

        // The members were seated one by one, and the scheduler will seat them together.
        for pod in pods {
            self.forecast.trial.lift(&pod.key);
        }
        let seats = self.forecast.trial.seat_gang(pods).ok();
        if seats.is_none() {
            self.forecast.trial.rewind(mark);
            self.orders.truncate(earlier_orders);
        }
        seats
    }
}
