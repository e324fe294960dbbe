//! The published devices, by pool and by node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::OnceLock,
};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use windlass_api::quantity::Quantity;

use crate::model::{
    Key, Name,
    device::{Access, Device, PoolId, Slice},
    node::Node,
};

pub(crate) struct Published {
    pub slice: Slice,
    /// No other slice, and no other state of this one, has this number.
    pub serial: u64,
}

#[derive(Default)]
pub(crate) struct Pool {
    /// They are sorted by name, and may be of several generations.
    slices: Vec<(Key, Published)>,
    layout: OnceLock<Layout>,
}

/// The newest generation of a pool, with its counters numbered.
#[derive(Default)]
pub(crate) struct Layout {
    pub devices: Vec<Listed>,
    pub counters: Vec<Counter>,
    pub is_complete: bool,
    /// No name is used twice, and every counter that a device draws on exists.
    pub is_valid: bool,
}

pub(crate) struct Counter {
    pub total: Quantity,
    /// The number of its set's first counter, which stands for the physical card.
    pub set: usize,
}

pub(crate) struct Listed {
    slice: usize,
    /// Its position in its slice.
    pub index: usize,
    pub draws: Box<[Draw]>,
}

#[derive(PartialEq)]
pub(crate) struct Draw {
    pub counter: usize,
    pub amount: Quantity,
}

impl Pool {
    pub fn slice_of(&self, listed: &Listed) -> &Published {
        &self.slices[listed.slice].1
    }

    pub fn device(&self, listed: &Listed) -> &Device {
        &self.slice_of(listed).slice.devices[listed.index]
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.slices
            .iter()
            .flat_map(|(_, published)| published.slice.accesses())
    }

    pub fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| self.lay_out())
    }

    fn lay_out(&self) -> Layout {
        let all = self.slices.iter().map(|(_, published)| &published.slice);
        let newest = all.clone().map(|slice| slice.generation).max();
        let current = Vec::from_iter(
            all.enumerate()
                .filter(|(_, slice)| Some(slice.generation) == newest),
        );

        let mut layout = Layout {
            is_complete: current
                .iter()
                .all(|(_, slice)| slice.slice_count == current.len()),
            is_valid: true,
            ..Layout::default()
        };

        // Until 1.34 a counter belongs to the slice of its devices, and later to the pool.
        let mut numbers = FxHashMap::default();
        for (position, slice) in &current {
            let scope = (!slice.devices.is_empty()).then_some(*position);
            for set in &slice.counter_sets {
                let first = layout.counters.len();
                for (name, counter) in &set.counters {
                    let earlier = numbers.insert((scope, &set.name, name), layout.counters.len());
                    layout.is_valid &= earlier.is_none();
                    layout.counters.push(Counter {
                        total: counter.value,
                        set: first,
                    });
                }
            }
        }

        let mut names = FxHashSet::default();
        for (position, slice) in current {
            for (index, device) in slice.devices.iter().enumerate() {
                let mut draws = Vec::new();
                for set in &device.draws {
                    for (name, counter) in &set.counters {
                        let number = |scope| numbers.get(&(scope, &set.name, name));
                        match number(Some(position)).or_else(|| number(None)) {
                            Some(number) => draws.push(Draw {
                                counter: *number,
                                amount: counter.value,
                            }),
                            None => layout.is_valid = false,
                        }
                    }
                }

                layout.is_valid &= names.insert(&device.name);
                layout.devices.push(Listed {
                    slice: position,
                    index,
                    draws: draws.into(),
                });
            }
        }
        layout
    }

    /// The nodes that it names, and whether it has devices that others may reach too.
    fn reach(&self) -> (BTreeSet<Name>, bool) {
        let mut names = BTreeSet::new();
        let mut is_wide = false;
        for access in self.accesses() {
            match access {
                Access::Node(name) => drop(names.insert(name.clone())),
                Access::Selected(_) | Access::All => is_wide = true,
            }
        }
        (names, is_wide)
    }
}

#[derive(Default)]
pub(crate) struct Inventory {
    pools: FxHashMap<PoolId, Pool>,
    pool_of_slice: FxHashMap<Key, PoolId>,
    by_node: FxHashMap<Name, SmallVec<[PoolId; 1]>>,
    /// The pools that have devices for more nodes than they name.
    wide: BTreeSet<PoolId>,
    serial: u64,
}

impl Inventory {
    pub fn slice_count(&self) -> usize {
        self.pool_of_slice.len()
    }

    pub fn pool(&self, id: &PoolId) -> Option<&Pool> {
        self.pools.get(id)
    }

    pub fn slice(&self, key: &str) -> Option<&Slice> {
        let slices = &self.pools.get(self.pool_of_slice.get(key)?)?.slices;
        let position = slices
            .binary_search_by(|(name, _)| (**name).cmp(key))
            .ok()?;
        Some(&slices[position].1.slice)
    }

    /// The pools that have anything for the node, in the order of their names.
    pub fn pools_for<'a>(&'a self, node: &Node) -> BTreeMap<&'a PoolId, &'a Pool> {
        let with_pool = |id| Some((id, self.pools.get(id)?));
        let named = self
            .by_node
            .get(&node.name)
            .into_iter()
            .flatten()
            .filter_map(with_pool);
        let wide = self.wide.iter().filter_map(with_pool);

        let reaches = |(_, pool): &(_, &Pool)| pool.accesses().any(|access| access.includes(node));
        named.chain(wide.filter(reaches)).collect()
    }

    pub fn insert(&mut self, key: &Key, slice: Slice) {
        let id = slice.pool.clone();
        self.serial += 1;
        let published = Published {
            slice,
            serial: self.serial,
        };

        self.pool_of_slice.insert(key.clone(), id.clone());
        self.change(&id, |slices| {
            let position = slices.partition_point(|(name, _)| name < key);
            slices.reserve_exact(1);
            slices.insert(position, (key.clone(), published));
        });
    }

    pub fn remove(&mut self, key: &str) -> Option<Slice> {
        let id = self.pool_of_slice.remove(key)?;
        self.change(&id, |slices| {
            let position = slices.iter().position(|(name, _)| **name == *key)?;
            Some(slices.remove(position).1.slice)
        })
    }

    fn change<T>(
        &mut self,
        id: &PoolId,
        change: impl FnOnce(&mut Vec<(Key, Published)>) -> T,
    ) -> T {
        let mut pool = self.pools.remove(id).unwrap_or_default();
        self.wide.remove(id);
        for name in pool.reach().0 {
            if let Some(mut pools) = self.by_node.remove(&name) {
                pools.retain(|other| other != id);
                if !pools.is_empty() {
                    self.by_node.insert(name, pools);
                }
            }
        }

        let result = change(&mut pool.slices);
        pool.layout.take();

        let (names, is_wide) = pool.reach();
        for name in names {
            self.by_node.entry(name).or_default().push(id.clone());
        }
        if is_wide {
            self.wide.insert(id.clone());
        }
        if !pool.slices.is_empty() {
            self.pools.insert(id.clone(), pool);
        }
        result
    }
}
