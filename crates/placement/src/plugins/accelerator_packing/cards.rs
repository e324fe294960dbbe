//! Stranding on a node whose cards may be partly used.

use smallvec::SmallVec;

/// The share of a card that is all of it.
pub(super) const WHOLE: i64 = 1_000_000;

/// What is stranded for a run of pods of one shape counts for this much, and what the next such pod
/// could not use for the rest. The run sees a shortage of CPU coming, but overrates it, since pods
/// of other shapes come between.
const RUN_WEIGHT: f64 = 0.25;
/// What one card left free on the chosen node counts for. It only breaks ties.
const SLACK: f64 = 0.002;
/// Harms differ by parts of a card here, and must still outweigh the plugins that spread pods.
const MAGNIFICATION: f64 = 64.0;

/// What a pod takes of one node.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub cards: i64,
    /// How much of each card.
    pub share: i64,
    pub cpu: i64,
    pub memory: i64,
}

/// The shapes that nodes of one model may be asked for, each with its weight.
#[derive(Default)]
pub(super) struct Mix {
    pub shapes: Vec<(Shape, f64)>,
    /// The weight of the shapes that this model cannot serve at all.
    pub unserved: f64,
}

/// What is free on a node.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Room {
    /// The cards that have anything left, the fullest first.
    pub cards: SmallVec<[i64; 8]>,
    pub cpu: i64,
    pub memory: i64,
}

pub(super) struct Choice {
    /// What it adds to the node's stranding, magnified.
    pub harm: f64,
    /// How much is free of the card that the pod had best get.
    pub card: Option<i64>,
}

impl Room {
    fn free(&self) -> i64 {
        self.cards.iter().sum()
    }

    fn stranded(&self, mix: &Mix) -> f64 {
        let free = self.free();
        if free == 0 {
            return 0.0;
        }

        let of_shape = |(shape, weight): &(Shape, f64)| {
            let for_run = free - self.usable_by(shape);
            let too_small = self.cards.iter().filter(|piece| **piece < shape.share);
            let for_next = if for_run == free {
                free
            } else {
                too_small.sum()
            };

            weight * (RUN_WEIGHT * for_run as f64 + (1.0 - RUN_WEIGHT) * for_next as f64)
        };
        (mix.shapes.iter().map(of_shape).sum::<f64>() + mix.unserved * free as f64) / WHOLE as f64
    }

    /// How much of the cards a run of pods of one shape could use.
    fn usable_by(&self, shape: &Shape) -> i64 {
        let pieces: i64 = self.cards.iter().map(|free| free / shape.share).sum();
        let by_cpu = self.cpu.checked_div(shape.cpu).unwrap_or(i64::MAX);
        let by_memory = self.memory.checked_div(shape.memory).unwrap_or(i64::MAX);

        (pieces / shape.cards).min(by_cpu).min(by_memory) * shape.cards * shape.share
    }

    /// The pod takes its cards from this position on.
    fn after(&self, pod: &Shape, first: usize) -> Self {
        let mut cards = self.cards.clone();
        for free in cards.iter_mut().skip(first).take(pod.cards as usize) {
            *free = (*free - pod.share).max(0);
        }
        cards.retain(|free| *free > 0);
        cards.sort_unstable();

        Self {
            cards,
            cpu: (self.cpu - pod.cpu).max(0),
            memory: (self.memory - pod.memory).max(0),
        }
    }

    pub fn best_choice(&self, pod: &Shape, mix: &Mix) -> Choice {
        let before = self.stranded(mix);
        let from = |first: usize| {
            let after = self.after(pod, first);
            let slack = SLACK * after.free() as f64 / WHOLE as f64;
            Choice {
                harm: MAGNIFICATION * (after.stranded(mix) - before + slack),
                card: self.cards.get(first).copied(),
            }
        };

        let fullest = self.cards.partition_point(|free| *free < pod.share);
        let mut best = from(fullest);
        if pod.cards == 1 {
            for position in fullest + 1..self.cards.len() {
                if self.cards[position] != self.cards[position - 1]
                    && let other = from(position)
                    && other.harm < best.harm
                {
                    best = other;
                }
            }
        }
        best
    }
}
