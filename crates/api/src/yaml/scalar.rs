//! What a scalar means to kubectl, which follows YAML 1.1.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{ScalarStyle, Tag};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a value is not what its tag says")]
    WrongTag,
    #[error("!!binary needs base64")]
    NotBase64,
    #[error("JSON has no infinity and no NaN; put it in quotes")]
    NotFinite,
}

pub fn read(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, Error> {
    match tag {
        Some(tag) => tagged(text, tag),
        None if matches!(style, ScalarStyle::Plain { .. }) => plain(text),
        None => Ok(text.into()),
    }
}

fn tagged(text: &str, tag: &Tag) -> Result<Value, Error> {
    let tag_name = tag.suffix_in_namespace("tag:yaml.org,2002:");
    let fits_tag: fn(&Value) -> bool = match tag_name.as_deref() {
        Some("int" | "float") => Value::is_number,
        Some("bool") => Value::is_boolean,
        Some("null") => Value::is_null,
        Some("binary") => return binary(text),
        _ => return Ok(text.into()),
    };

    let value = plain(text)?;
    if !fits_tag(&value) {
        return Err(Error::WrongTag);
    }
    Ok(value)
}

fn binary(text: &str) -> Result<Value, Error> {
    let encoded: String = text.split_whitespace().collect();
    let bytes = STANDARD.decode(encoded).map_err(|_| Error::NotBase64)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Reads a scalar that has no quotes, and so may be null, a boolean or a number.
fn plain(text: &str) -> Result<Value, Error> {
    let unsigned = text.trim_start_matches(['+', '-']);
    if [".inf", ".Inf", ".INF", ".nan", ".NaN", ".NAN"].contains(&unsigned) {
        return Err(Error::NotFinite);
    }

    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }

    let text = text.replace('_', "");
    if let Some(integer) = integer(&text).and_then(Number::from_i128) {
        return Some(integer);
    }

    from_float(text.parse().ok()?)
}

/// kubectl sends a whole number as an integer, even if it is written as `1.0`, or as `1.000001e+06`
/// by Helm.
pub fn from_float(float: f64) -> Option<Number> {
    if float.fract() == 0.0 && float.abs() < 9e18 {
        Some((float as i64).into())
    } else {
        Number::from_f64(float)
    }
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    // `from_str_radix` would accept a second sign, as in `0x+1`.
    if digits.starts_with('+') {
        return None;
    }

    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    if text.starts_with('-') {
        Some(-magnitude)
    } else {
        Some(magnitude)
    }
}
