//! Accelerators that are the devices of one class: a node's cards, and the shapes of pods' claims.

use std::{
    cmp::Reverse,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    SHAPES,
    cards::{Choice, Mix, Room, Shape, WHOLE},
};
use crate::{
    cluster::{
        Cluster, NodeId,
        devices::{selectors::SelectorBudget, stock::Stock},
    },
    model::{
        Name,
        device::DeviceId,
        pod::Pod,
        requests::{CPU, MEMORY},
        resource_claim::{Alternative, ClaimSpec, MAX_RESULTS, Mode},
    },
};

/// The pods are counted afresh after one change for this many of them.
const PODS_PER_CHANGE: usize = 4;
const MAX_SIZES: usize = 16_384;

/// What a pod asks for, whatever the node.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Want {
    specs: Vec<Arc<ClaimSpec>>,
    /// The cards that it asks for as an extended resource.
    whole: i64,
    cpu: i64,
    memory: i64,
}

/// Nodes of one model have cards with the same capacity and common attributes. This is a hash of those.
type Model = u64;

#[derive(Clone)]
struct NodeCards {
    version: u64,
    model: Model,
    /// It is `None` for a node that has no device of the class.
    free: Option<SmallVec<[i64; 8]>>,
}

/// How many cards a claim takes, and how much of each.
#[derive(Clone, Copy, Default)]
struct Size {
    cards: i64,
    share: i64,
}

/// What has been worked out for one class.
#[derive(Default)]
pub(super) struct Memory(Mutex<Known>);

#[derive(Default)]
struct Known {
    class: Name,
    revision: u64,
    nodes: Vec<Option<NodeCards>>,
    wants: Vec<(Want, u32)>,
    /// The cluster's version from which on the wants are out of date.
    wants_until: u64,
    mixes: FxHashMap<Model, Arc<Mix>>,
    /// A size is `None` if the model cannot serve the claim.
    sizes: FxHashMap<(Model, Arc<ClaimSpec>), Option<Size>>,
}

impl Memory {
    fn refreshed(&self, class: &Name, cluster: &Cluster) -> MutexGuard<'_, Known> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.class != *class {
            *known = Known {
                class: class.clone(),
                ..Known::default()
            };
        }
        if known.revision != cluster.devices.revision || known.sizes.len() > MAX_SIZES {
            known.revision = cluster.devices.revision;
            known.sizes.clear();
            known.mixes.clear();
        }
        if cluster.version() >= known.wants_until {
            known.count_wants(cluster);
        }

        known.nodes.resize(cluster.nodes.slots(), None);
        known
    }

    /// Adds to the harm of each node that has devices of the class.
    pub fn add_harms(
        &self,
        class: &Name,
        pod: &Pod,
        cluster: &Cluster,
        nodes: &[NodeId],
        harms: &mut [Option<f64>],
    ) {
        let mut known = self.refreshed(class, cluster);
        let want = Want::of(pod, class, cluster);

        let mut by_room = FxHashMap::default();
        for (harm, node) in harms.iter_mut().zip(nodes) {
            if let Some((model, room)) = known.room(*node, cluster) {
                let entry = by_room.entry((model, room));
                let of_room = |(model, room): &(Model, Room)| {
                    known.choose(&want, *model, room, *node, cluster).harm
                };
                *harm.get_or_insert(0.0) += *entry.or_insert_with_key(of_room);
            }
        }
    }

    pub fn best_devices(
        &self,
        class: &Name,
        pod: &Pod,
        node: NodeId,
        cluster: &Cluster,
    ) -> Vec<DeviceId> {
        let mut known = self.refreshed(class, cluster);
        let Some((model, room)) = known.room(node, cluster) else {
            return Vec::new();
        };
        let card = known
            .choose(&Want::of(pod, class, cluster), model, &room, node, cluster)
            .card;

        let stock = stock_of(node, cluster);
        let is_on_card = |position: &usize| Some(free_of(&stock, *position)) == card;
        let devices = devices_of(class, &stock, cluster)
            .into_iter()
            .filter(is_on_card);
        devices.map(|position| stock.slots[position].id()).collect()
    }
}

impl Want {
    fn of(pod: &Pod, class: &Name, cluster: &Cluster) -> Self {
        let names_class = |spec: &&Arc<ClaimSpec>| {
            let mut alternatives = spec
                .requests
                .iter()
                .flat_map(|request| &request.alternatives);
            alternatives.any(|wanted| wanted.device_class_name == *class)
        };
        let specs = pod
            .claims()
            .iter()
            .filter_map(|claim| cluster.devices.spec_of(claim));

        let requests = &pod.footprint.requests;
        let extended = requests
            .real()
            .filter(|(name, _)| cluster.class_supplying(name) == Some(class));
        Self {
            specs: specs.filter(names_class).cloned().collect(),
            whole: extended
                .map(|(_, count)| count)
                .fold(0, i64::saturating_add),
            cpu: requests.get(CPU),
            memory: requests.get(MEMORY),
        }
    }
}

impl Known {
    /// The shapes are those of the pods that run or wait now.
    fn count_wants(&mut self, cluster: &Cluster) {
        let waiting = cluster
            .devices
            .waiting
            .values()
            .filter(|pod| cluster.placed(&pod.key).is_none());

        // Hashing a want is slow, so pods are first told apart by what they share.
        let mut alike = FxHashMap::<_, (&Pod, u32)>::default();
        let mut population = 0;
        for pod in cluster.placed_pods().chain(waiting) {
            let specs = pod
                .claims()
                .iter()
                .map(|claim| cluster.devices.spec_of(claim).map(Arc::as_ptr));
            let key = (
                Arc::as_ptr(&pod.footprint),
                SmallVec::<[_; 1]>::from_iter(specs),
            );
            alike.entry(key).or_insert((pod, 0)).1 += 1;
            population += 1;
        }

        let mut counts = FxHashMap::<Want, u32>::default();
        for (pod, count) in alike.into_values() {
            let want = Want::of(pod, &self.class, cluster);
            if want.whole > 0 || !want.specs.is_empty() {
                *counts.entry(want).or_default() += count;
            }
        }

        self.wants = Vec::from_iter(counts);
        self.wants
            .sort_unstable_by_key(|(want, count)| (Reverse(*count), want.cpu, want.memory));
        self.wants.truncate(2 * SHAPES);
        self.wants_until = cluster.version() + (1 + population / PODS_PER_CHANGE) as u64;
        self.mixes.clear();
    }

    fn room(&mut self, node: NodeId, cluster: &Cluster) -> Option<(Model, Room)> {
        let version = cluster.version_of(node);
        let known = &mut self.nodes[node];
        known.take_if(|cards| cards.version != version);
        let cards = known.get_or_insert_with(|| NodeCards::of(&self.class, node, cluster));

        let free = |resource| cluster.ledger.column(resource)[node].free().max(0);
        Some((
            cards.model,
            Room {
                cards: cards.free.clone()?,
                cpu: free(CPU),
                memory: free(MEMORY),
            },
        ))
    }

    fn choose(
        &mut self,
        want: &Want,
        model: Model,
        room: &Room,
        node: NodeId,
        cluster: &Cluster,
    ) -> Choice {
        let shape = self.shape(want, model, node, cluster).unwrap_or_default();
        let mix = match self.mixes.get(&model) {
            Some(mix) => Arc::clone(mix),
            None => self.mix(model, node, cluster),
        };
        room.best_choice(&shape, &mix)
    }

    /// Each shape weighs as much as the cards that its pods ask for.
    fn mix(&mut self, model: Model, node: NodeId, cluster: &Cluster) -> Arc<Mix> {
        let mut mix = Mix::default();
        for (want, count) in self.wants.clone() {
            match self.shape(&want, model, node, cluster) {
                Some(shape) if shape.cards == 0 => {}
                Some(shape) => mix.shapes.push((shape, f64::from(count))),
                None => mix.unserved += f64::from(count),
            }
        }

        let total = mix.shapes.iter().map(|(_, weight)| weight).sum::<f64>() + mix.unserved;
        for weight in mix
            .shapes
            .iter_mut()
            .map(|(_, weight)| weight)
            .chain([&mut mix.unserved])
        {
            *weight /= total.max(1.0);
        }

        let mix = Arc::new(mix);
        self.mixes.insert(model, Arc::clone(&mix));
        mix
    }

    /// `node` is any node of the model.
    fn shape(
        &mut self,
        want: &Want,
        model: Model,
        node: NodeId,
        cluster: &Cluster,
    ) -> Option<Shape> {
        let mut shape = Shape {
            cards: want.whole.min(WHOLE),
            share: 1,
            cpu: want.cpu,
            memory: want.memory,
        };
        if want.whole > 0 {
            shape.share = WHOLE;
        }

        for spec in &want.specs {
            let size = self.sizes.entry((model, Arc::clone(spec)));
            let Size { cards, share } =
                (*size.or_insert_with(|| size_of(spec, &self.class, node, cluster)))?;
            shape.cards += cards;
            shape.share = shape.share.max(share);
        }
        Some(shape)
    }
}

impl NodeCards {
    fn of(class: &Name, node: NodeId, cluster: &Cluster) -> Self {
        let stock = stock_of(node, cluster);
        let devices = devices_of(class, &stock, cluster);

        // The partitions of one card draw on one set of counters.
        let mut sets = Vec::new();
        let mut free = SmallVec::new();
        for &position in &devices {
            match stock.counter_set(position) {
                Some(set) if sets.contains(&set) => continue,
                set => sets.extend(set),
            }
            free.push(free_of(&stock, position));
        }
        free.retain(|free| *free > 0);
        free.sort_unstable();

        let mut model = DefaultHasher::new();
        if let Some(first) = devices
            .first()
            .map(|position| stock.slots[*position].device)
        {
            let is_common = |attribute: &&_| {
                devices
                    .iter()
                    .all(|position| stock.slots[*position].device.attributes.contains(attribute))
            };
            (&first.capacity, first.is_shareable, &first.taints).hash(&mut model);
            first
                .attributes
                .iter()
                .filter(is_common)
                .for_each(|attribute| attribute.hash(&mut model));
        }
        Self {
            version: cluster.version_of(node),
            model: model.finish(),
            free: (!devices.is_empty()).then_some(free),
        }
    }
}

fn stock_of(node: NodeId, cluster: &Cluster) -> Stock<'_> {
    cluster
        .nodes
        .get(node)
        .map(|node| Stock::of(node, cluster, &[]))
        .unwrap_or_default()
}

/// It is rounded up, and a claim's share down, so that rounding never makes a piece seem too small.
fn free_of(stock: &Stock<'_>, position: usize) -> i64 {
    (stock.free_share(position) * WHOLE as f64 - 1e-6).ceil() as i64
}

/// The positions of the class's devices that have no taint.
fn devices_of(class: &Name, stock: &Stock<'_>, cluster: &Cluster) -> Vec<usize> {
    let any = Alternative {
        device_class_name: class.clone(),
        ..Alternative::default()
    };
    let matches = cluster
        .devices
        .matches(&any, stock, &SelectorBudget::default())
        .unwrap_or_default();
    matches
        .candidates
        .iter()
        .map(|candidate| candidate.slot)
        .collect()
}

fn size_of(spec: &ClaimSpec, class: &Name, node: NodeId, cluster: &Cluster) -> Option<Size> {
    let stock = stock_of(node, cluster);
    let size = |wanted: &Alternative| {
        if wanted.device_class_name != *class || wanted.admin_access {
            return Some(Size::default());
        }

        let candidates = cluster
            .devices
            .matches(wanted, &stock, &SelectorBudget::default())
            .ok()?
            .candidates;
        let shares = candidates
            .iter()
            .map(|candidate| stock.share_taken(candidate.slot, &candidate.amounts));
        let count = match wanted.allocation_mode {
            Mode::All => candidates.len(),
            _ => wanted.count.unwrap_or(1).min(MAX_RESULTS),
        };
        let share = shares.reduce(f64::min)? * WHOLE as f64 + 1e-6;
        Some(Size {
            cards: count as i64,
            share: share as i64,
        })
    };

    let mut total = Size::default();
    for request in &spec.requests {
        let Size { cards, share } = request.alternatives.iter().find_map(size)?;
        total.cards += cards;
        total.share = total.share.max(share);
    }
    Some(total)
}
