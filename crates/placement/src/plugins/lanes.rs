//! Amounts of a few nodes at a time, as arrays of floats, on which the compiler uses vector
//! instructions. A pod of a new shape is scored on every node, so this is most of its cost.

use crate::cluster::{NodeId, ledger::Stock};

pub(super) const WIDTH: usize = 32;
pub(super) type Lanes = [f64; WIDTH];

/// Up to this amount, a whole percentage comes out the same in floats as in integers.
const MAX_EXACT: i64 = 1 << 45;
/// Adding this leaves no bits for a fraction.
const ROUNDING: f64 = (1_u64 << 52) as f64;

/// One resource on up to [`WIDTH`] nodes. The lanes beyond the nodes are zero.
pub(super) struct Stocks {
    pub allocatable: Lanes,
    pub requested: Lanes,
}

impl Stocks {
    /// Returns `None` if an amount is too large.
    #[inline]
    pub fn gather(column: &[Stock], nodes: &[NodeId]) -> Option<Self> {
        let mut stocks = Self {
            allocatable: [0.0; WIDTH],
            requested: [0.0; WIDTH],
        };
        let mut bits = 0;
        for (lane, node) in (0..WIDTH).zip(nodes) {
            let Stock {
                allocatable,
                requested,
            } = column[*node];
            bits |= allocatable | requested;
            stocks.allocatable[lane] = allocatable as f64;
            stocks.requested[lane] = requested as f64;
        }
        (0..MAX_EXACT).contains(&bits).then_some(stocks)
    }
}

/// As `f64::min`, but one vector instruction. If `one` is NaN, the result is `other`.
#[inline]
pub(super) fn min(one: f64, other: f64) -> f64 {
    if one < other { one } else { other }
}

#[inline]
pub(super) fn max(one: f64, other: f64) -> f64 {
    if one > other { one } else { other }
}

/// As `f64::floor` for a small number that is not negative. That one is a library call on x86-64.
#[inline]
pub(super) fn floor(number: f64) -> f64 {
    let nearest = (number + ROUNDING) - ROUNDING;
    nearest - if nearest > number { 1.0 } else { 0.0 }
}

/// Appends the first `count` lanes, which hold small whole numbers.
#[inline]
pub(super) fn extend(scores: &mut Vec<i64>, lanes: &Lanes, count: usize) {
    let whole = |number: &f64| ((number + ROUNDING).to_bits() - ROUNDING.to_bits()) as i64;
    scores.extend(lanes[..count].iter().map(whole));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugins::curve::percent;

    #[test]
    fn a_percentage_is_the_same_as_in_integers_even_next_to_a_whole_one() {
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let most = MAX_EXACT >> dice.u32(..40);
            let whole = dice.i64(1..most);
            let part = (whole * dice.i64(0..=100) / 100 + dice.i64(-1..=1)).clamp(0, whole);

            let mut scores = Vec::new();
            extend(
                &mut scores,
                &[floor(100.0 * part as f64 / whole as f64); WIDTH],
                1,
            );
            assert_eq!(scores, [percent(part, whole)], "{part} of {whole}");
        }
    }
}
