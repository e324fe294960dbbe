//! Equality, ordering and arithmetic.

use std::cmp::Ordering;

use cel::common::ast::operators as op;
use jiff::{SignedDuration, civil::DateTime};

use crate::{
    meter::{Meter, Result, failure, no_overload},
    time,
    value::{List, Map, Val},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
}

impl Operator {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            op::EQUALS => Self::Equal,
            op::NOT_EQUALS => Self::NotEqual,
            op::LESS => Self::Less,
            op::LESS_EQUALS => Self::LessOrEqual,
            op::GREATER => Self::Greater,
            op::GREATER_EQUALS => Self::GreaterOrEqual,
            op::IN => Self::In,
            op::ADD => Self::Add,
            op::SUBSTRACT => Self::Subtract,
            op::MULTIPLY => Self::Multiply,
            op::DIVIDE => Self::Divide,
            op::MODULO => Self::Modulo,
            _ => return None,
        })
    }

    pub(crate) fn apply<'a>(
        self,
        meter: &mut Meter,
        left: &Val<'a>,
        right: &Val<'a>,
    ) -> Result<Val<'a>> {
        Ok(Val::Bool(match self {
            Self::Equal => equal(meter, left, right)?,
            Self::NotEqual => !equal(meter, left, right)?,
            Self::Less => compare(meter, left, right)?.is_lt(),
            Self::LessOrEqual => compare(meter, left, right)?.is_le(),
            Self::Greater => compare(meter, left, right)?.is_gt(),
            Self::GreaterOrEqual => compare(meter, left, right)?.is_ge(),
            Self::In => match right {
                Val::List(list) => contains(meter, list, left)?,
                Val::Map(map) => {
                    meter.charge(left.weight())?;
                    map.get(left).is_some()
                }
                _ => return no_overload(),
            },
            _ => return self.arithmetic(meter, left, right),
        }))
    }

    fn arithmetic<'a>(self, meter: &mut Meter, left: &Val<'a>, right: &Val<'a>) -> Result<Val<'a>> {
        meter.charge(left.weight() + right.weight())?;

        Ok(match (left, self, right) {
            (Val::Int(a), _, Val::Int(b)) => Val::Int(narrow(self.integers(*a, *b)?)?),
            (Val::Uint(a), _, Val::Uint(b)) => Val::Uint(narrow(self.integers(*a, *b)?)?),
            (Val::Double(a), Self::Add, Val::Double(b)) => Val::Double(a + b),
            (Val::Double(a), Self::Subtract, Val::Double(b)) => Val::Double(a - b),
            (Val::Double(a), Self::Multiply, Val::Double(b)) => Val::Double(a * b),
            (Val::Double(a), Self::Divide, Val::Double(b)) => Val::Double(a / b),
            (Val::Text(a), Self::Add, Val::Text(b)) => [&**a, &**b].concat().into(),
            (Val::Bytes(a), Self::Add, Val::Bytes(b)) => Val::Bytes([&**a, &**b].concat().into()),
            (Val::List(a), Self::Add, Val::List(b)) if b.len() == 0 => Val::List(a.clone()),
            (Val::List(a), Self::Add, Val::List(b)) => a.iter().chain(b.iter()).collect(),
            (Val::Duration(a), Self::Add | Self::Subtract, Val::Duration(b)) => {
                Val::Duration(narrow(self.integers(*a, *b)?)?)
            }
            (Val::Timestamp(time), Self::Add, Val::Duration(nanos))
            | (Val::Duration(nanos), Self::Add, Val::Timestamp(time)) => {
                shift(*time, (*nanos).into())?
            }
            (Val::Timestamp(time), Self::Subtract, Val::Duration(nanos)) => {
                shift(*time, -i128::from(*nanos))?
            }
            (Val::Timestamp(a), Self::Subtract, Val::Timestamp(b)) => {
                Val::Duration(narrow(a.duration_since(*b).as_nanos())?)
            }
            _ => return no_overload(),
        })
    }

    /// Computes in 128 bits, so that `narrow` can detect overflow for both integer types.
    fn integers<T: Into<i128>>(self, a: T, b: T) -> Result<i128> {
        let a: i128 = a.into();
        let b: i128 = b.into();

        match self {
            Self::Add => Ok(a + b),
            Self::Subtract => Ok(a - b),
            Self::Multiply => Ok(a.saturating_mul(b)),
            Self::Divide => a.checked_div(b).ok_or_else(|| failure("division by zero")),
            _ => a.checked_rem(b).ok_or_else(|| failure("modulus by zero")),
        }
    }
}

fn narrow<T: TryFrom<i128>>(number: i128) -> Result<T> {
    T::try_from(number).map_err(|_| failure("integer overflow"))
}

fn shift<'a>(timestamp: DateTime, nanos: i128) -> Result<Val<'a>> {
    let by = SignedDuration::from_nanos(narrow(nanos)?);
    time::shifted(timestamp, by).map(Val::Timestamp)
}

enum NumericOrder {
    Ordered(Ordering),
    HasNan,
    NotNumbers,
}

/// Numbers compare across their three types.
fn compare_numbers(left: &Val<'_>, right: &Val<'_>) -> NumericOrder {
    if let (Some(a), Some(b)) = (as_integer(left), as_integer(right)) {
        return NumericOrder::Ordered(a.cmp(&b));
    }

    let (Some(a), Some(b)) = (as_double(left), as_double(right)) else {
        return NumericOrder::NotNumbers;
    };
    a.partial_cmp(&b)
        .map_or(NumericOrder::HasNan, NumericOrder::Ordered)
}

fn as_integer(value: &Val<'_>) -> Option<i128> {
    match value {
        Val::Int(number) => Some(i128::from(*number)),
        Val::Uint(number) => Some(i128::from(*number)),
        _ => None,
    }
}

fn as_double(value: &Val<'_>) -> Option<f64> {
    match value {
        Val::Double(number) => Some(*number),
        other => as_integer(other).map(|number| number as f64),
    }
}

pub(crate) fn compare(meter: &mut Meter, left: &Val<'_>, right: &Val<'_>) -> Result<Ordering> {
    meter.charge(left.weight().min(right.weight()))?;

    Ok(match (left, right) {
        (Val::Bool(a), Val::Bool(b)) => a.cmp(b),
        (Val::Text(a), Val::Text(b)) => (**a).cmp(b),
        (Val::Bytes(a), Val::Bytes(b)) => a.cmp(b),
        (Val::Duration(a), Val::Duration(b)) => a.cmp(b),
        (Val::Timestamp(a), Val::Timestamp(b)) => a.cmp(b),
        _ => match compare_numbers(left, right) {
            NumericOrder::Ordered(order) => order,
            NumericOrder::HasNan => return Err(failure("NaN values cannot be ordered")),
            NumericOrder::NotNumbers => return no_overload(),
        },
    })
}

pub(crate) fn equal<'a>(meter: &mut Meter, left: &Val<'a>, right: &Val<'a>) -> Result<bool> {
    meter.charge(left.weight().min(right.weight()))?;

    Ok(match (left, right) {
        (Val::Text(a), Val::Text(b)) => a == b,
        (Val::Bool(a), Val::Bool(b)) => a == b,
        (Val::Null, Val::Null) | (Val::Optional(None), Val::Optional(None)) => true,
        (Val::Bytes(a), Val::Bytes(b)) => a == b,
        (Val::Duration(a), Val::Duration(b)) => a == b,
        (Val::Timestamp(a), Val::Timestamp(b)) => a == b,
        (Val::Type(a), Val::Type(b)) => a == b,
        (Val::Opaque(a), Val::Opaque(b)) => a == b,
        (Val::Optional(Some(a)), Val::Optional(Some(b))) => equal(meter, a, b)?,
        (Val::List(a), Val::List(b)) => lists_equal(meter, a, b)?,
        (Val::Map(a), Val::Map(b)) => maps_equal(meter, a, b)?,
        _ => matches!(
            compare_numbers(left, right),
            NumericOrder::Ordered(Ordering::Equal)
        ),
    })
}

fn lists_equal<'a>(meter: &mut Meter, left: &List<'a>, right: &List<'a>) -> Result<bool> {
    if left.len() != right.len() {
        return Ok(false);
    }

    for (a, b) in left.iter().zip(right.iter()) {
        if !equal(meter, &a, &b)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn maps_equal<'a>(meter: &mut Meter, left: &Map<'a>, right: &Map<'a>) -> Result<bool> {
    if left.len() != right.len() {
        return Ok(false);
    }

    for (key, a) in left.iter() {
        let Some(b) = right.get(&key) else {
            return Ok(false);
        };
        if !equal(meter, &a, &b)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The position of the first of `items` that equals `wanted`.
pub(crate) fn position<'a>(
    meter: &mut Meter,
    items: impl Iterator<Item = Val<'a>>,
    wanted: &Val<'a>,
) -> Result<Option<usize>> {
    for (index, item) in items.enumerate() {
        meter.charge(1)?;
        if equal(meter, &item, wanted)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

pub(crate) fn contains<'a>(meter: &mut Meter, list: &List<'a>, wanted: &Val<'a>) -> Result<bool> {
    Ok(position(meter, list.iter(), wanted)?.is_some())
}
