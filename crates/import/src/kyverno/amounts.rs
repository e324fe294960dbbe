//! Compares numbers, quantities and durations, which Kyverno also finds inside strings.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Number, Value};
use windlass_api::quantity::Quantity;

use super::values::{Shape, Term};
use crate::cel::{self, Cel, literal};

const DURATION: &str = r"^(0|[-+]?([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$";
static DURATIONS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(DURATION).expect("the pattern is constant"));

/// A constant that can be ordered. `90m` is both a quantity and a duration.
pub(super) struct Amount<'t> {
    text: &'t str,
    quantity: Option<Quantity>,
    is_duration: bool,
}

/// Whether a value can be compared with an amount, and what the comparison then says.
pub(super) struct Comparison {
    pub applies: Cel,
    pub holds: Cel,
}

impl Comparison {
    pub fn or_else(self, otherwise: Cel) -> Cel {
        cel::choose(&self.applies, self.holds, otherwise)
    }
}

pub(super) fn order_holds(operator: &str, order: std::cmp::Ordering) -> bool {
    match operator {
        "==" => order.is_eq(),
        "!=" => order.is_ne(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        _ => order.is_ge(),
    }
}

/// Compares two values that hold quantities.
pub(super) fn quantities(left: &Term<'_>, operator: &'static str, right: &Term<'_>) -> Comparison {
    let is_quantity = |term: &Term<'_>| match term.as_text().text() {
        Some(text) => literal(text.parse::<Quantity>().is_ok()),
        None => cel::call("isQuantity", [term.as_text()]),
    };
    let quantity = |term: &Term<'_>| cel::call("quantity", [term.as_text()]);

    Comparison {
        applies: cel::all([is_quantity(left), is_quantity(right)]),
        holds: quantity(left)
            .method("compareTo", [quantity(right)])
            .binary(operator, literal(0)),
    }
}

/// Beside a duration, a condition takes a number for seconds. `key` must be present.
pub(super) fn seconds(key: &Term<'_>, operator: &'static str, value: &Value) -> Option<Comparison> {
    let in_seconds = |text| cel::call("duration", [text]).method("getSeconds", []);

    match (&key.shape, value) {
        (Shape::Number, Value::String(text)) if Amount::parse(text)?.is_duration => {
            Some(Comparison {
                applies: literal(true),
                holds: key
                    .value
                    .binary(operator, in_seconds(literal(text.as_str()))),
            })
        }
        (Shape::Text, Value::Number(_)) => Some(Comparison {
            applies: key.value.method("matches", [literal(DURATION)]),
            holds: in_seconds(key.value.clone()).binary(operator, literal(value.clone())),
        }),
        _ => None,
    }
}

impl<'t> Amount<'t> {
    pub fn parse(text: &'t str) -> Option<Self> {
        let amount = Self {
            text,
            quantity: text.parse().ok(),
            is_duration: text != "0" && DURATIONS.is_match(text),
        };
        (amount.quantity.is_some() || amount.is_duration).then_some(amount)
    }

    /// What the comparison says of a value that is absent, which a pattern takes for zero.
    pub fn holds_for_zero(&self, operator: &str) -> bool {
        let has_digits = self.text.contains(|c: char| ('1'..='9').contains(&c));
        let order = match self.quantity {
            Some(quantity) => Quantity::ZERO.cmp(&quantity),
            None => false.cmp(&has_digits),
        };
        order_holds(operator, order)
    }

    /// `term` must be present.
    pub fn compare(&self, term: &Term<'_>, operator: &'static str) -> Comparison {
        let never = || Comparison {
            applies: literal(false),
            holds: literal(false),
        };
        if matches!(term.shape, Shape::Bool | Shape::List(_) | Shape::Map(_)) {
            return never();
        }

        if let (Shape::Number, Some(quantity)) = (&term.shape, self.quantity) {
            let number = match quantity.as_integer() {
                Some(integer) => Value::from(integer),
                None => Number::from_f64(quantity.approximate()).into(),
            };
            return Comparison {
                applies: literal(true),
                holds: term.value.binary(operator, literal(number)),
            };
        }

        let constant = Term::constant(self.text.into());
        let as_quantity = self
            .quantity
            .map_or_else(never, |_| quantities(term, operator, &constant));
        // A field that is known to hold a quantity holds no duration.
        if !self.is_duration || (matches!(term.shape, Shape::Scalar) && self.quantity.is_some()) {
            return as_quantity;
        }

        let text = term.as_text();
        let is_duration = match text.text() {
            Some(known) => literal(DURATIONS.is_match(known)),
            None => text.method("matches", [literal(DURATION)]),
        };
        let duration = |text| cel::call("duration", [text]);
        let holds = duration(text).binary(operator, duration(constant.value));
        if as_quantity.applies.is(false) {
            return Comparison {
                applies: is_duration,
                holds,
            };
        }
        Comparison {
            holds: cel::choose(&is_duration, holds, as_quantity.holds),
            applies: cel::any([is_duration, as_quantity.applies]),
        }
    }
}
