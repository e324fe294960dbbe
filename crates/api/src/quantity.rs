//! Kubernetes quantities (`250m`, `1.5Gi`, `1e3`), exact and free of overflow.

use std::{fmt, iter::Sum, ops::Add, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::Value;

const NANO: i128 = 1_000_000_000;
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// An amount in billionths. Finer input rounds away from zero; arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a quantity; write a number with an optional suffix, such as 250m, 2 or 512Mi"
)]
pub struct InvalidQuantity(String);

impl Quantity {
    pub const ZERO: Self = Self(0);

    pub fn from_units(units: i64) -> Self {
        Self(i128::from(units) * NANO)
    }

    pub fn from_milli(milli: i64) -> Self {
        Self(i128::from(milli) * 1_000_000)
    }

    /// Reads a JSON string or number.
    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => text.trim().parse().ok(),
            Value::Number(number) => number.to_string().parse().ok(),
            _ => None,
        }
    }

    /// Whole units, rounded up.
    pub fn units(self) -> i64 {
        self.scaled(NANO)
    }

    /// Thousandths, rounded up.
    pub fn milli(self) -> i64 {
        self.scaled(1_000_000)
    }

    /// The amount, if it is a whole number that fits.
    pub fn as_integer(self) -> Option<i64> {
        (self.0 % NANO == 0)
            .then(|| i64::try_from(self.0 / NANO).ok())
            .flatten()
    }

    pub fn approximate(self) -> f64 {
        self.0 as f64 / NANO as f64
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    fn scaled(self, step: i128) -> i64 {
        let rounded = self.0 / step + (self.0 % step).signum();
        rounded.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

/// The powers of ten and of 1024 that a suffix stands for.
fn exponents(suffix: &str) -> Option<(i64, usize)> {
    if let Some(index) = BINARY.iter().position(|known| *known == suffix) {
        return Some((0, index + 1));
    }
    if let Some(index) = DECIMAL.iter().position(|known| *known == suffix) {
        return Some((index as i64 * 3 - 9, 0));
    }
    Some((
        suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
        0,
    ))
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let invalid = || InvalidQuantity(text.chars().take(64).collect());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(invalid());
        }
        let (tens, kibis) = exponents(suffix).ok_or_else(invalid)?;

        // Long multiplication on the digits, least significant first, keeps any input exact.
        let mut digits: smallvec::SmallVec<[u8; 64]> = whole
            .bytes()
            .chain(fraction.bytes())
            .rev()
            .map(|digit| digit - b'0')
            .collect();
        for _ in 0..kibis {
            digits.extend([0; 4]);
            let mut carry = 0;
            for digit in &mut digits {
                carry += u32::from(*digit) * 1024;
                (*digit, carry) = ((carry % 10) as u8, carry / 10);
            }
        }
        let shift = tens + 9 - fraction.len() as i64;
        let (dropped, kept) = digits.split_at((-shift).clamp(0, digits.len() as i64) as usize);
        let nanos = (kept.iter().rev())
            .fold(0_i128, |sum, digit| {
                sum.saturating_mul(10).saturating_add((*digit).into())
            })
            .saturating_mul(10_i128.saturating_pow(shift.clamp(0, 64) as u32))
            .saturating_add(dropped.iter().any(|digit| *digit != 0).into());
        // Kubernetes caps binary amounts at the largest 64-bit integer.
        let nanos = if kibis > 0 {
            nanos.min(i128::from(i64::MAX) * NANO)
        } else {
            nanos
        };
        Ok(Self(if text.starts_with('-') { -nanos } else { nanos }))
    }
}

impl fmt::Display for Quantity {
    /// The shortest exact form.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0");
        }
        let decimal = DECIMAL
            .iter()
            .zip(0..)
            .map(|(suffix, power)| (1000_i128.pow(power), suffix));
        let binary = BINARY
            .iter()
            .zip(1..)
            .map(|(suffix, power)| (NANO * 1024_i128.pow(power), suffix));
        let exact = decimal.chain(binary).filter(|(step, _)| self.0 % step == 0);
        let (step, suffix) = exact.max().unwrap_or((1, &"n"));
        write!(f, "{}{suffix}", self.0 / step)
    }
}

/// A quantity as the API server writes it: in the shortest form of the notation that it came in.
pub fn canonical(written: &Value) -> Option<String> {
    let Quantity(nanos) = Quantity::from_json(written)?;
    let text = written.as_str().unwrap_or_default();
    if nanos == 0 {
        return Some("0".to_owned());
    }

    // Its parser keeps a text that it takes for short enough, although it would print another.
    let fraction = text
        .split_once('.')
        .map_or("", |(_, rest)| rest.trim_end_matches(char::is_alphabetic));
    let is_kept = !fraction.is_empty()
        && fraction.len().is_multiple_of(3)
        && !fraction.ends_with("000")
        && fraction.bytes().all(|digit| digit.is_ascii_digit());
    if is_kept && !text.starts_with(['0', '.']) && !text.ends_with('i') {
        return Some(text.to_owned());
    }

    if text.ends_with('i') && nanos % NANO == 0 && nanos.abs() >= 1024 * NANO {
        let steps = BINARY
            .into_iter()
            .zip(1..)
            .map(|(suffix, power)| (NANO * 1024_i128.pow(power), suffix));
        let (step, suffix) = steps
            .filter(|(step, _)| nanos % step == 0)
            .max()
            .unwrap_or((NANO, ""));
        return Some(format!("{}{suffix}", nanos / step));
    }
    let power = (0..DECIMAL.len()).rfind(|power| nanos % 1000_i128.pow(*power as u32) == 0)?;
    let mantissa = nanos / 1000_i128.pow(power as u32);
    let has_exponent =
        text.contains(['e', 'E']) && text.ends_with(|last: char| last.is_ascii_digit());
    Some(match 3 * power as i32 - 9 {
        exponent if has_exponent && exponent != 0 => format!("{mantissa}e{exponent}"),
        _ => format!("{mantissa}{}", DECIMAL[power]),
    })
}

impl From<Quantity> for Value {
    fn from(quantity: Quantity) -> Self {
        Value::String(quantity.to_string())
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.trim().parse(),
            other => other.to_string().parse(),
        }
        .map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn q(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn reads_every_notation() {
        for (text, milli) in [
            ("250m", 250),
            ("0.1", 100),
            (".5", 500),
            ("2.", 2000),
            ("1.5Ki", 1_536_000),
            ("1e3", 1_000_000),
            ("12E-1", 1200),
            ("+1k", 1_000_000),
            ("-1500m", -1500),
            ("1n", 1),
            ("1e-999999", 1),
            ("0e999999", 0),
        ] {
            assert_eq!(q(text).milli(), milli, "{text}");
        }
    }

    #[test]
    fn is_exact_where_a_float_is_not_and_saturates() {
        assert_eq!(q("9007199254740993").units(), 9_007_199_254_740_993);
        assert_eq!(q("100Ei").units(), i64::MAX);
        assert_eq!((q("1e999") + q("1e999")).milli(), i64::MAX);
    }

    #[test]
    fn refuses_what_is_no_quantity() {
        for text in ["", "m", "1.2.3", "1GB", "1 Gi", "1e", "--1", "1K", "é"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn prints_the_shortest_form() {
        let printed = ["0.25", "1024Mi", "2000M", "1.0"].map(|text| q(text).to_string());
        assert_eq!(printed, ["250m", "1Gi", "2G", "1"]);
    }

    #[test]
    fn what_is_printed_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text = format!(
                "{}.{}{}",
                random.i16(..),
                random.u8(..),
                ["", "m", "Ki", "Gi", "e4"][random.usize(..5)]
            );
            assert_eq!(q(&q(&text).to_string()), q(&text), "{text}");
        }
    }
}
