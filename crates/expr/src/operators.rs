//! Equality, ordering and arithmetic.

use std::cmp::Ordering;

use cel::common::ast::operators as op;
use jiff::{SignedDuration, civil::DateTime};

use crate::{
    library::time,
    meter::{Meter, Result, failure, no_overload},
    value::{List, Val},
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
                Val::Map(map) => meter
                    .charge(left.weight())
                    .map(|()| map.get(left).is_some())?,
                _ => return no_overload(),
            },
            _ => return self.arithmetic(meter, left, right),
        }))
    }

    fn arithmetic<'a>(self, meter: &mut Meter, left: &Val<'a>, right: &Val<'a>) -> Result<Val<'a>> {
        meter.charge(left.weight() + right.weight())?;
        let overflow = || failure("integer overflow");
        let narrow = |number: i128| i64::try_from(number).map_err(|_| overflow());
        let shift = |time: &DateTime, nanos: i128| {
            time::shifted(*time, SignedDuration::from_nanos(narrow(nanos)?))
        };
        Ok(match (left, self, right) {
            (Val::Int(a), _, Val::Int(b)) => {
                Val::Int(narrow(self.integers((*a).into(), (*b).into())?)?)
            }
            (Val::Uint(a), _, Val::Uint(b)) => Val::Uint(
                self.integers((*a).into(), (*b).into())?
                    .try_into()
                    .map_err(|_| overflow())?,
            ),
            (Val::Double(a), Self::Add, Val::Double(b)) => Val::Double(a + b),
            (Val::Double(a), Self::Subtract, Val::Double(b)) => Val::Double(a - b),
            (Val::Double(a), Self::Multiply, Val::Double(b)) => Val::Double(a * b),
            (Val::Double(a), Self::Divide, Val::Double(b)) => Val::Double(a / b),
            (Val::Text(a), Self::Add, Val::Text(b)) => [&**a, &**b].concat().into(),
            (Val::Bytes(a), Self::Add, Val::Bytes(b)) => Val::Bytes([&**a, &**b].concat().into()),
            (Val::List(a), Self::Add, Val::List(b)) if b.len() == 0 => Val::List(a.clone()),
            (Val::List(a), Self::Add, Val::List(b)) => a.iter().chain(b.iter()).collect(),
            (Val::Duration(a), Self::Add | Self::Subtract, Val::Duration(b)) => {
                Val::Duration(narrow(self.integers((*a).into(), (*b).into())?)?)
            }
            (Val::Timestamp(time), Self::Add, Val::Duration(nanos))
            | (Val::Duration(nanos), Self::Add, Val::Timestamp(time)) => {
                shift(time, (*nanos).into())?
            }
            (Val::Timestamp(time), Self::Subtract, Val::Duration(nanos)) => {
                shift(time, -i128::from(*nanos))?
            }
            (Val::Timestamp(a), Self::Subtract, Val::Timestamp(b)) => {
                Val::Duration(narrow(a.duration_since(*b).as_nanos())?)
            }
            _ => return no_overload(),
        })
    }

    fn integers(self, a: i128, b: i128) -> Result<i128> {
        match self {
            Self::Add => Ok(a + b),
            Self::Subtract => Ok(a - b),
            Self::Multiply => Ok(a.saturating_mul(b)),
            Self::Divide => a.checked_div(b).ok_or_else(|| failure("division by zero")),
            _ => a.checked_rem(b).ok_or_else(|| failure("modulus by zero")),
        }
    }
}

/// Numbers compare across their three types. The outer `None` means that they are not numbers.
fn compare_numbers(left: &Val<'_>, right: &Val<'_>) -> Option<Option<Ordering>> {
    let integer = |value: &Val<'_>| match value {
        Val::Int(number) => Some(i128::from(*number)),
        Val::Uint(number) => Some(i128::from(*number)),
        _ => None,
    };
    let real = |value: &Val<'_>| match value {
        Val::Double(number) => Some(*number),
        other => integer(other).map(|number| number as f64),
    };
    match (integer(left), integer(right)) {
        (Some(a), Some(b)) => Some(Some(a.cmp(&b))),
        _ => Some(real(left)?.partial_cmp(&real(right)?)),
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
            Some(order) => order.ok_or_else(|| failure("NaN values cannot be ordered"))?,
            None => return no_overload(),
        },
    })
}

pub(crate) fn equal<'a>(meter: &mut Meter, left: &Val<'a>, right: &Val<'a>) -> Result<bool> {
    meter.charge(left.weight().min(right.weight()))?;
    let mut all_equal = |pairs: &mut dyn Iterator<Item = (Val<'a>, Option<Val<'a>>)>| {
        for (a, b) in pairs {
            if !b.map_or(Ok(false), |b| equal(meter, &a, &b))? {
                return Ok(false);
            }
        }
        Ok(true)
    };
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
        (Val::List(a), Val::List(b)) => {
            a.len() == b.len() && all_equal(&mut a.iter().zip(b.iter().map(Some)))?
        }
        (Val::Map(a), Val::Map(b)) => {
            a.len() == b.len() && all_equal(&mut a.iter().map(|(key, value)| (value, b.get(&key))))?
        }
        _ => compare_numbers(left, right) == Some(Some(Ordering::Equal)),
    })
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
