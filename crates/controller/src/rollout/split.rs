//! The weights of one rule of a route. Pure.
//!
//! The two Services divide between them what they had together, so every other backend keeps its
//! share.

/// The Gateway API's limit.
pub const MAX_WEIGHT: i64 = 1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Split {
    /// Of every backend.
    pub weights: Vec<i64>,
    /// The positions of the two Services.
    pub stable: usize,
    pub canary: usize,
    /// The weights to go back to, if they had to be multiplied for a percentage to come out whole.
    pub original: Option<Vec<i64>>,
}

fn has_same_shares(weights: &[i64], others: &[i64]) -> bool {
    let total: i64 = weights.iter().sum();
    let other_total: i64 = others.iter().sum();
    weights.len() == others.len()
        && other_total > 0
        && weights
            .iter()
            .zip(others)
            .all(|(weight, other)| weight * other_total == other * total)
}

impl Split {
    fn pair(&self) -> i64 {
        self.weights[self.stable] + self.weights[self.canary]
    }

    /// The canary Service's part of the pair's traffic, rounded up.
    pub fn percent(&self) -> i64 {
        let pair = self.pair().max(1);
        (100 * self.weights[self.canary] + pair - 1) / pair
    }

    /// `None` if no weights can say that: the pair has no traffic, or too small a part beside huge
    /// weights.
    pub fn at(&self, percent: i64) -> Option<Self> {
        let mut split = self.clone();
        let is_blank = self.weights.iter().all(|weight| *weight == 0);
        split.weights[self.stable] = if is_blank { 100 } else { self.pair() };
        split.weights[self.canary] = 0;

        if percent == 0 {
            let original = split
                .original
                .take()
                .filter(|original| has_same_shares(&split.weights, original));
            split.weights = original.unwrap_or(split.weights);
        } else if split.pair() * percent % 100 != 0 {
            split.refine();
        }

        let canary = split.pair() * percent / 100;
        split.weights[self.canary] = canary;
        split.weights[self.stable] -= canary;
        (split.percent() == percent && split.weights[self.stable] <= MAX_WEIGHT).then_some(split)
    }

    /// Multiplies all weights until the pair's can be divided into hundredths, if the limit allows.
    fn refine(&mut self) {
        let factor = (1..=100)
            .find(|factor| self.pair() * factor % 100 == 0)
            .unwrap_or(100);
        if self
            .weights
            .iter()
            .all(|weight| weight * factor <= MAX_WEIGHT)
        {
            self.original = Some(self.weights.clone());
            for weight in &mut self.weights {
                *weight *= factor;
            }
        }
    }

    /// Whether these are the weights that we would write for a percentage.
    pub fn is_at(&self, percent: i64) -> bool {
        self.at(percent).as_ref() == Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(weights: &[i64]) -> Split {
        Split {
            weights: weights.to_vec(),
            stable: 0,
            canary: 1,
            original: None,
        }
    }

    #[test]
    fn other_backends_keep_their_share_and_the_weights_come_back() {
        let during = split(&[1, 0, 1]).at(10).unwrap();

        assert_eq!(during.weights, [90, 10, 100]);
        assert_eq!(during.at(50).unwrap().weights, [50, 50, 100]);
        assert_eq!(during.at(0).unwrap(), split(&[1, 0, 1]));
    }

    #[test]
    fn weights_that_someone_changed_meanwhile_are_not_put_back() {
        let mut during = split(&[1, 0, 1]).at(10).unwrap();
        during.weights[2] = 300;

        assert_eq!(during.at(0).unwrap(), split(&[100, 0, 300]));
    }

    #[test]
    fn a_share_that_cannot_be_written_is_refused() {
        assert_eq!(split(&[0, 0, 5]).at(10), None);
        assert_eq!(split(&[1, 0, 1_000_000]).at(10), None);
        assert!(split(&[0, 0, 5]).is_at(0));
        assert_eq!(
            split(&[999_999, 0, 3]).at(10).unwrap().weights,
            [900_000, 99_999, 3]
        );
    }

    #[test]
    fn any_percentage_is_exact_and_stays_so() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..2000 {
            let before = split(&[random.i64(1..500), random.i64(0..3), random.i64(0..500)]);
            let percent = random.i64(0..=100);
            let after = before.at(percent).unwrap();

            assert!(
                after.is_at(percent) && after.weights[1] * 100 == after.pair() * percent,
                "{before:?}"
            );
            assert!(has_same_shares(
                &[before.pair(), before.weights[2]],
                &[after.pair(), after.weights[2]]
            ));
        }
    }
}
