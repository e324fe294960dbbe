//! The devices that one node can reach, with what is left of each. A search changes its own copy.

use std::sync::Arc;

use windlass_api::{quantity::Quantity, version::Behavior};

use super::inventory::{Draw, Published};
use crate::{
    cluster::Cluster,
    model::{
        Name,
        device::{Access, Amounts, Device, DeviceId, PoolId},
        node::Node,
        resource_claim::{Grant, Holding},
    },
};

pub(crate) struct Slot<'a> {
    pub published: &'a Published,
    /// Its position in its slice.
    pub index: usize,
    pub device: &'a Device,
    pub draws: &'a [Draw],
    /// Where the counters of its pool begin among the stock's.
    pub first_counter: usize,
    /// The other devices of a pool are here for the counters that they draw on.
    pub is_reachable: bool,
    pub exclusive: i32,
    pub shares: i32,
    pub consumed: Amounts,
}

impl<'a> Slot<'a> {
    pub fn pool(&self) -> &'a PoolId {
        &self.published.slice.pool
    }

    pub fn id(&self) -> DeviceId {
        DeviceId {
            pool: self.pool().clone(),
            name: self.device.name.clone(),
        }
    }

    pub fn is(&self, id: &DeviceId) -> bool {
        self.device.name == id.name && *self.pool() == id.pool
    }

    pub fn access(&self) -> Option<&Access> {
        self.published.slice.access_to(self.device)
    }

    pub fn is_in_use(&self) -> bool {
        self.exclusive + self.shares > 0
    }

    pub fn has_as_much_left_as(&self, other: &Self) -> bool {
        let have_same_draws = self.draws == other.draws
            && (self.draws.is_empty() || self.first_counter == other.first_counter);

        have_same_draws
            && (self.exclusive, self.shares, &self.consumed)
                == (other.exclusive, other.shares, &other.consumed)
            && self.device.is_shareable == other.device.is_shareable
            && self.device.capacity == other.device.capacity
    }

    fn has_capacity_for(&self, amounts: &[Quantity]) -> bool {
        let mut each = self.device.capacity.iter().zip(&self.consumed).zip(amounts);
        each.all(|(((_, capacity), consumed), amount)| *consumed + *amount <= capacity.value)
    }

    fn release(&mut self, holding: &Holding) {
        let Some(share) = &holding.share else {
            self.exclusive -= 1;
            return;
        };

        self.shares -= 1;
        for (consumed, amount) in self.consumed.iter_mut().zip(aligned(self.device, share)) {
            *consumed = consumed.minus(amount);
        }
    }
}

fn aligned(device: &Device, by_name: &[(Name, Quantity)]) -> Amounts {
    let amount = |wanted| {
        by_name
            .iter()
            .find(|(name, _)| name == wanted)
            .map(|(_, amount)| *amount)
    };
    device
        .capacity
        .iter()
        .map(|(name, _)| amount(name).unwrap_or_default())
        .collect()
}

pub(crate) struct CounterStock {
    pub total: Quantity,
    pub left: Quantity,
    /// The position of its set's first counter.
    pub set: usize,
}

#[derive(Default)]
pub(crate) struct Stock<'a> {
    pub slots: Vec<Slot<'a>>,
    pub counters: Vec<CounterStock>,
    /// A pool that is invalid, or lacks some of its slices.
    pub unsettled_pool: Option<&'a PoolId>,
}

impl<'a> Stock<'a> {
    /// The devices of the `released` grants count as free.
    pub fn of(node: &Node, cluster: &'a Cluster, released: &[&Arc<Grant>]) -> Self {
        let devices = &cluster.devices;
        let mut stock = Self::default();

        for (id, pool) in devices.inventory.pools_for(node) {
            let layout = pool.layout();
            if !layout.is_valid || !layout.is_complete {
                stock.unsettled_pool = Some(id);
                if !layout.is_valid || cluster.has(Behavior::SkipIncompletePools) {
                    continue;
                }
            }

            let first_counter = stock.counters.len();
            stock
                .counters
                .extend(layout.counters.iter().map(|counter| CounterStock {
                    total: counter.total,
                    left: counter.total,
                    set: first_counter + counter.set,
                }));

            let usage = devices.claims.usage_in(id);
            stock.slots.reserve(layout.devices.len());
            for listed in &layout.devices {
                let published = pool.slice_of(listed);
                let device = pool.device(listed);
                let usage = usage.and_then(|usage| usage.get(&device.name));
                let access = published.slice.access_to(device);

                stock.slots.push(Slot {
                    published,
                    index: listed.index,
                    device,
                    draws: &listed.draws,
                    first_counter,
                    is_reachable: access.is_some_and(|access| access.includes(node)),
                    exclusive: usage.map_or(0, |usage| usage.exclusive),
                    shares: usage.map_or(0, |usage| usage.shares),
                    consumed: aligned(device, usage.map_or(&[], |usage| &usage.consumed)),
                });
            }
        }

        for holding in released.iter().flat_map(|grant| &grant.holdings) {
            if let Some(slot) = stock.slots.iter_mut().find(|slot| slot.is(&holding.device)) {
                slot.release(holding);
            }
        }
        for position in 0..stock.slots.len() {
            if stock.slots[position].is_in_use() {
                stock.draw(position, Quantity::minus);
            }
        }
        stock
    }

    fn draw(&mut self, position: usize, apply: fn(Quantity, Quantity) -> Quantity) {
        let slot = &self.slots[position];
        for Draw { counter, amount } in slot.draws {
            let left = &mut self.counters[slot.first_counter + counter].left;
            *left = apply(*left, *amount);
        }
    }

    /// Whether one more allocation that consumes `amounts` can have the device.
    pub fn can_take(&self, position: usize, amounts: &[Quantity], is_admin: bool) -> bool {
        let slot = &self.slots[position];
        let is_open = if slot.device.is_shareable {
            (is_admin || slot.exclusive == 0) && slot.has_capacity_for(amounts)
        } else {
            is_admin || !slot.is_in_use()
        };

        // A device draws on its counters once, however many have it.
        let is_covered =
            |draw: &Draw| draw.amount <= self.counters[slot.first_counter + draw.counter].left;
        is_open && (slot.is_in_use() || slot.draws.iter().all(is_covered))
    }

    pub fn take(&mut self, position: usize, amounts: &[Quantity]) {
        if !self.slots[position].is_in_use() {
            self.draw(position, Quantity::minus);
        }

        let slot = &mut self.slots[position];
        if !slot.device.is_shareable {
            slot.exclusive += 1;
            return;
        }
        slot.shares += 1;
        for (consumed, amount) in slot.consumed.iter_mut().zip(amounts) {
            *consumed = *consumed + *amount;
        }
    }

    /// Keeps the device from all but admin access, whatever is left of it.
    pub fn withhold(&mut self, position: usize) {
        if !self.slots[position].is_in_use() {
            self.draw(position, Quantity::minus);
        }
        self.slots[position].exclusive += 1;
    }

    pub fn put_back(&mut self, position: usize, amounts: &[Quantity]) {
        let slot = &mut self.slots[position];
        if slot.device.is_shareable {
            slot.shares -= 1;
            for (consumed, amount) in slot.consumed.iter_mut().zip(amounts) {
                *consumed = consumed.minus(*amount);
            }
        } else {
            slot.exclusive -= 1;
        }

        if !slot.is_in_use() {
            self.draw(position, std::ops::Add::add);
        }
    }

    /// Whether more of the device has been given out than there is.
    pub fn is_overdrawn(&self, position: usize) -> bool {
        let slot = &self.slots[position];
        let lacks =
            |draw: &Draw| self.counters[slot.first_counter + draw.counter].left < Quantity::ZERO;
        let nothing_more = Amounts::from_elem(Quantity::ZERO, slot.consumed.len());

        (slot.exclusive > 0 && slot.exclusive + slot.shares > 1)
            || !slot.has_capacity_for(&nothing_more)
            || slot.draws.iter().any(lacks)
    }

    /// The first counter of the set of which the device is a partition.
    pub fn counter_set(&self, position: usize) -> Option<usize> {
        let slot = &self.slots[position];
        Some(self.counters[slot.first_counter + slot.draws.first()?.counter].set)
    }

    /// How much of the device's card is free, from 0 to 1. The scarcest capacity or counter decides.
    pub fn free_share(&self, position: usize) -> f64 {
        if let Some(set) = self.counter_set(position) {
            let counters = self.counters[set..]
                .iter()
                .take_while(|counter| counter.set == set);
            // A partition has some counters to itself, so the scarcest would always be gone.
            let (sum, count) = counters.fold((0.0, 0.0), |(sum, count), counter| {
                (sum + ratio(counter.left, counter.total), count + 1.0)
            });
            return sum / count;
        }

        let slot = &self.slots[position];
        if slot.exclusive > 0 || (slot.shares > 0 && !slot.device.is_shareable) {
            return 0.0;
        }
        let each = slot.device.capacity.iter().zip(&slot.consumed);
        1.0 - each
            .map(|((_, capacity), consumed)| ratio(*consumed, capacity.value))
            .fold(0.0, f64::max)
    }

    /// How much of its card an allocation that consumes `amounts` takes, as `free_share` counts it.
    pub fn share_taken(&self, position: usize, amounts: &[Quantity]) -> f64 {
        let slot = &self.slots[position];
        if let Some(set) = self.counter_set(position) {
            let size = self.counters[set..]
                .iter()
                .take_while(|counter| counter.set == set)
                .count();
            let drawn = slot.draws.iter().map(|draw| {
                ratio(
                    draw.amount,
                    self.counters[slot.first_counter + draw.counter].total,
                )
            });
            return (drawn.sum::<f64>() / size as f64).min(1.0);
        }

        if !slot.device.is_shareable {
            return 1.0;
        }
        let each = slot.device.capacity.iter().zip(amounts);
        each.map(|((_, capacity), amount)| ratio(*amount, capacity.value))
            .fold(0.0, f64::max)
    }
}

fn ratio(part: Quantity, whole: Quantity) -> f64 {
    if whole <= Quantity::ZERO {
        return 0.0;
    }
    (part.approximate() / whole.approximate()).clamp(0.0, 1.0)
}
