//! Kubernetes quantities (`250m`, `1.5Gi`, `1e3`), exact and free of overflow.

use std::{fmt, iter::Sum, ops::Add, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::Value;
use smallvec::SmallVec;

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
        if self.0 % NANO != 0 {
            return None;
        }
        i64::try_from(self.0 / NANO).ok()
    }

    pub fn approximate(self) -> f64 {
        self.0 as f64 / NANO as f64
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// The least multiple of a positive `step` that is not below it.
    pub fn round_up_to(self, step: Self) -> Self {
        match self.0.checked_rem_euclid(step.0) {
            None | Some(0) => self,
            Some(rest) => Self((self.0 - rest).saturating_add(step.0)),
        }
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

/// What a suffix multiplies its number by.
struct Multiplier {
    power_of_ten: i64,
    power_of_1024: usize,
}

impl Multiplier {
    fn of_suffix(suffix: &str) -> Option<Self> {
        if let Some(index) = BINARY.iter().position(|known| *known == suffix) {
            return Some(Self {
                power_of_ten: 0,
                power_of_1024: index + 1,
            });
        }

        let power_of_ten = match DECIMAL.iter().position(|known| *known == suffix) {
            Some(index) => index as i64 * 3 - 9,
            None => suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
        };
        Some(Self {
            power_of_ten,
            power_of_1024: 0,
        })
    }
}

/// Decimal digits, the least significant first. Long multiplication on them keeps any input exact.
struct Digits(SmallVec<[u8; 64]>);

impl Digits {
    /// Reads the digits on both sides of the decimal point as one integer.
    fn new(whole: &str, fraction: &str) -> Self {
        let characters = whole.bytes().chain(fraction.bytes());
        Self(characters.rev().map(|digit| digit - b'0').collect())
    }

    fn multiply_by_1024(&mut self) {
        self.0.extend([0; 4]);

        let mut carry = 0;
        for digit in &mut self.0 {
            let product = u32::from(*digit) * 1024 + carry;
            *digit = (product % 10) as u8;
            carry = product / 10;
        }
    }

    /// The result is rounded up to an integer, and saturates.
    fn times_power_of_ten(&self, power: i64) -> i128 {
        let below_point = (-power).clamp(0, self.0.len() as i64) as usize;
        let (dropped, kept) = self.0.split_at(below_point);

        let mut integer = 0_i128;
        for digit in kept.iter().rev() {
            integer = integer.saturating_mul(10).saturating_add((*digit).into());
        }
        integer = integer.saturating_mul(10_i128.saturating_pow(power.clamp(0, 64) as u32));

        if dropped.iter().any(|digit| *digit != 0) {
            integer = integer.saturating_add(1);
        }
        integer
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let invalid = || InvalidQuantity(text.chars().take(64).collect());

        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_end = unsigned
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(number_end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
            return Err(invalid());
        }
        let multiplier = Multiplier::of_suffix(suffix).ok_or_else(invalid)?;

        let mut digits = Digits::new(whole, fraction);
        for _ in 0..multiplier.power_of_1024 {
            digits.multiply_by_1024();
        }
        let power_in_nanos = multiplier.power_of_ten + 9 - fraction.len() as i64;
        let mut nanos = digits.times_power_of_ten(power_in_nanos);

        // Kubernetes caps binary amounts at the largest 64-bit integer.
        if multiplier.power_of_1024 > 0 {
            nanos = nanos.min(i128::from(i64::MAX) * NANO);
        }
        Ok(Self(if text.starts_with('-') { -nanos } else { nanos }))
    }
}

/// A suffix, and the billionths that one of it stands for.
struct Unit {
    suffix: &'static str,
    nanos: i128,
}

impl Unit {
    /// Finds the largest decimal unit of which `nanos` is a whole multiple.
    fn largest_decimal(nanos: i128) -> Self {
        let units = DECIMAL.into_iter().zip(0..).map(|(suffix, power)| Self {
            suffix,
            nanos: 1000_i128.pow(power),
        });
        Self::largest(units, nanos).unwrap_or(Self {
            suffix: "n",
            nanos: 1,
        })
    }

    /// Finds the largest binary unit of which `nanos` is a whole multiple.
    fn largest_binary(nanos: i128) -> Option<Self> {
        let units = BINARY.into_iter().zip(1..).map(|(suffix, power)| Self {
            suffix,
            nanos: NANO * 1024_i128.pow(power),
        });
        Self::largest(units, nanos)
    }

    fn largest(units: impl Iterator<Item = Self>, nanos: i128) -> Option<Self> {
        units
            .filter(|unit| nanos % unit.nanos == 0)
            .max_by_key(|unit| unit.nanos)
    }
}

impl fmt::Display for Quantity {
    /// Writes the shortest exact form.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0");
        }

        let decimal = Unit::largest_decimal(self.0);
        let unit = match Unit::largest_binary(self.0) {
            Some(binary) if binary.nanos > decimal.nanos => binary,
            _ => decimal,
        };
        write!(f, "{}{}", self.0 / unit.nanos, unit.suffix)
    }
}

/// A quantity as the API server writes it: in the shortest form of the notation that it came in.
pub(crate) fn canonical(written: &Value) -> Option<String> {
    let Quantity(nanos) = Quantity::from_json(written)?;
    let text = written.as_str().unwrap_or_default();
    if nanos == 0 {
        return Some("0".to_owned());
    }
    if is_kept_as_written(text) {
        return Some(text.to_owned());
    }

    let is_binary = text.ends_with('i');
    if is_binary && nanos % NANO == 0 && nanos.abs() >= 1024 * NANO {
        return Some(match Unit::largest_binary(nanos) {
            Some(unit) => format!("{}{}", nanos / unit.nanos, unit.suffix),
            None => (nanos / NANO).to_string(),
        });
    }

    let unit = Unit::largest_decimal(nanos);
    let mantissa = nanos / unit.nanos;
    let exponent = i64::from(unit.nanos.ilog10()) - 9;
    let has_exponent =
        text.contains(['e', 'E']) && text.ends_with(|last: char| last.is_ascii_digit());
    if has_exponent && exponent != 0 {
        Some(format!("{mantissa}e{exponent}"))
    } else {
        Some(format!("{mantissa}{}", unit.suffix))
    }
}

/// The API server's parser keeps a text that it takes for short enough, such as `1.250`, although
/// it would print the same amount in another form.
fn is_kept_as_written(text: &str) -> bool {
    if text.starts_with(['0', '.']) || text.ends_with('i') {
        return false;
    }
    let Some((_, after_point)) = text.split_once('.') else {
        return false;
    };

    let fraction = after_point.trim_end_matches(char::is_alphabetic);
    !fraction.is_empty()
        && fraction.len().is_multiple_of(3)
        && !fraction.ends_with("000")
        && fraction.bytes().all(|digit| digit.is_ascii_digit())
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
        let parsed = match Value::deserialize(deserializer)? {
            Value::String(text) => text.trim().parse(),
            other => other.to_string().parse(),
        };
        parsed.map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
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
            assert_eq!(quantity(text).milli(), milli, "{text}");
        }
    }

    #[test]
    fn is_exact_where_a_float_is_not_and_saturates() {
        assert_eq!(quantity("9007199254740993").units(), 9_007_199_254_740_993);
        assert_eq!(quantity("100Ei").units(), i64::MAX);
        assert_eq!((quantity("1e999") + quantity("1e999")).milli(), i64::MAX);
    }

    #[test]
    fn refuses_what_is_no_quantity() {
        for text in ["", "m", "1.2.3", "1GB", "1 Gi", "1e", "--1", "1K", "é"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn prints_the_shortest_form() {
        let printed = ["0.25", "1024Mi", "2000M", "1.0"].map(|text| quantity(text).to_string());
        assert_eq!(printed, ["250m", "1Gi", "2G", "1"]);
    }

    #[test]
    fn what_is_printed_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let whole = random.i16(..);
            let fraction = random.u8(..);
            let suffix = ["", "m", "Ki", "Gi", "e4"][random.usize(..5)];
            let text = format!("{whole}.{fraction}{suffix}");

            let amount = quantity(&text);
            assert_eq!(quantity(&amount.to_string()), amount, "{text}");
        }
    }
}
