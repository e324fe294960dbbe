//! The cost budget, and the errors of evaluation.

use crate::pattern_cache::PatternCache;

/// The most that one expression may cost. Each step costs 1, and so does each item or every ten
/// bytes that the step touches.
pub const EXPRESSION_BUDGET: u64 = 1_000_000;
/// The most that all the expressions of one activation may cost together.
pub const ACTIVATION_BUDGET: u64 = 10_000_000;

const MAX_MESSAGE_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Unlike other errors, this one is never absorbed by `||`, `&&` or a macro.
    #[error("the cost budget was exceeded; loop over fewer items")]
    Budget,
    #[error("{0}")]
    Failed(Box<str>),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub fn failure(message: impl ToString) -> Error {
    let mut message = message.to_string();
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    Error::Failed(message.into())
}

pub(crate) fn no_overload<T>() -> Result<T> {
    Err(failure("no such overload"))
}

pub(crate) struct Meter {
    pub(crate) remaining: u64,
    /// The computed patterns that this meter has been charged for compiling.
    pub(crate) paid_patterns: PatternCache,
}

impl Meter {
    pub(crate) fn new(budget: u64) -> Self {
        Self {
            remaining: budget,
            paid_patterns: PatternCache::default(),
        }
    }

    #[inline]
    pub(crate) fn charge(&mut self, cost: usize) -> Result<()> {
        let Some(remaining) = self.remaining.checked_sub(cost as u64) else {
            self.remaining = 0;
            return Err(Error::Budget);
        };

        self.remaining = remaining;
        Ok(())
    }

    pub(crate) fn charge_bytes(&mut self, bytes: usize) -> Result<()> {
        self.charge(bytes / 10)
    }
}
