//! The cost budget, and the errors of evaluation.

/// What one expression may cost. A step costs 1; so do ten bytes or one item that it touches.
pub const EXPRESSION_BUDGET: u64 = 1_000_000;
/// What all the expressions of one activation may cost together.
pub const ACTIVATION_BUDGET: u64 = 10_000_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Never absorbed by `||`, `&&` or a macro.
    #[error("the cost budget was exceeded; loop over fewer items")]
    Budget,
    #[error("{0}")]
    Failed(Box<str>),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) fn failure(message: impl ToString) -> Error {
    let mut message = message.to_string();
    message.truncate(message.floor_char_boundary(256));
    Error::Failed(message.into())
}

pub(crate) fn no_overload<T>() -> Result<T> {
    Err(failure("no such overload"))
}

pub(crate) struct Meter {
    pub(crate) left: u64,
}

impl Meter {
    #[inline]
    pub(crate) fn charge(&mut self, cost: usize) -> Result<()> {
        match self.left.checked_sub(cost as u64) {
            Some(left) => self.left = left,
            None => {
                self.left = 0;
                return Err(Error::Budget);
            }
        }
        Ok(())
    }

    pub(crate) fn charge_bytes(&mut self, bytes: usize) -> Result<()> {
        self.charge(bytes / 10)
    }
}
