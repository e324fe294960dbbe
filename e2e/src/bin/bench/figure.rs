//! One measurement over several runs.

use std::fmt;

/// It prints as the median, with the least and the most in brackets.
pub struct Figure(Vec<f64>);

impl Figure {
    pub fn of<T>(runs: &[T], measure: impl Fn(&T) -> f64) -> Self {
        let mut values = Vec::from_iter(runs.iter().map(measure));
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(0);
        let least = self.0[0];
        let most = self.0[self.0.len() - 1];
        write!(
            f,
            "{:.digits$} ({least:.digits$}–{most:.digits$})",
            self.median()
        )
    }
}
