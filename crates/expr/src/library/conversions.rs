//! CEL's standard conversions, `size` and the unary operators.

use cel::common::ast::operators as op;

use super::{Declaration, global, method, scan};
use crate::{
    meter::{Meter, Result, failure, no_overload},
    time,
    value::{Opaque, Val},
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    global(op::LOGICAL_NOT, 1..=1, |_, args| {
        Ok((!args[0].bool()?).into())
    }),
    global(op::NEGATE, 1..=1, |_, args| match args[0] {
        Val::Int(number) => number
            .checked_neg()
            .map(Val::Int)
            .ok_or_else(|| failure("integer overflow")),
        Val::Double(number) => Ok(Val::Double(-number)),
        _ => no_overload(),
    }),
    global("size", 1..=1, size),
    method("size", 1..=1, size),
    global("dyn", 1..=1, |_, args| Ok(args[0].clone())),
    global("type", 1..=1, |_, args| Ok(Val::Type(args[0].type_name()))),
    global("string", 1..=1, |meter, args| match &args[0] {
        text @ Val::Text(_) => Ok(text.clone()),
        other => {
            meter.charge(other.weight())?;
            Ok(to_text(other)?.into())
        }
    }),
    global("int", 1..=1, |meter, args| match &args[0] {
        Val::Timestamp(time) => Ok(Val::Int(time::unix_seconds(*time))),
        Val::Duration(nanos) => Ok(Val::Int(*nanos)),
        other => integer(meter, other)?
            .try_into()
            .map(Val::Int)
            .map_err(|_| failure("integer overflow")),
    }),
    global("uint", 1..=1, |meter, args| {
        integer(meter, &args[0])?
            .try_into()
            .map(Val::Uint)
            .map_err(|_| failure("unsigned integer overflow"))
    }),
    global("double", 1..=1, |meter, args| match &args[0] {
        Val::Int(number) => Ok(Val::Double(*number as f64)),
        Val::Uint(number) => Ok(Val::Double(*number as f64)),
        Val::Double(number) => Ok(Val::Double(*number)),
        other => scan(meter, other)?
            .parse()
            .map(Val::Double)
            .or_else(|_| unconvertible("double")),
    }),
    global("bool", 1..=1, |_, args| match &args[0] {
        Val::Bool(flag) => Ok(Val::Bool(*flag)),
        other => match other.text()? {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(Val::Bool(true)),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(Val::Bool(false)),
            _ => unconvertible("bool"),
        },
    }),
    global("bytes", 1..=1, |meter, args| match &args[0] {
        bytes @ Val::Bytes(_) => Ok(bytes.clone()),
        other => Ok(Val::Bytes(scan(meter, other)?.as_bytes().into())),
    }),
];

fn unconvertible<T>(to: &str) -> Result<T> {
    Err(failure(format_args!(
        "type conversion error from 'string' to '{to}'"
    )))
}

fn size<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let size = match &args[0] {
        Val::Text(text) => {
            meter.charge(text.len() / 100)?;
            text.chars().count()
        }
        Val::Bytes(bytes) => bytes.len(),
        Val::List(list) => list.len(),
        Val::Map(map) => map.len(),
        _ => return no_overload(),
    };

    Ok(Val::Int(size as i64))
}

fn integer(meter: &mut Meter, value: &Val<'_>) -> Result<i128> {
    match value {
        Val::Int(number) => Ok((*number).into()),
        Val::Uint(number) => Ok((*number).into()),
        Val::Double(number) if number.is_nan() => Err(failure("integer overflow")),
        Val::Double(number) => Ok(*number as i128),
        other => scan(meter, other)?
            .parse()
            .or_else(|_| unconvertible("int")),
    }
}

pub(super) fn to_text(value: &Val<'_>) -> Result<String> {
    Ok(match value {
        Val::Text(text) => (**text).to_owned(),
        Val::Bool(flag) => flag.to_string(),
        Val::Int(number) => number.to_string(),
        Val::Uint(number) => number.to_string(),
        Val::Double(number) => shortest(*number),
        Val::Bytes(bytes) => std::str::from_utf8(bytes)
            .map_err(|_| failure("invalid UTF-8 in bytes"))?
            .to_owned(),
        Val::Timestamp(time) => format!("{time}Z"),
        Val::Duration(nanos) => format!("{}s", time::seconds(*nanos)),
        other => match other.opaque()? {
            Opaque::Ip(address) => address.to_string(),
            Opaque::Cidr(network) => network.to_string(),
            _ => return no_overload(),
        },
    })
}

/// Rewrites an exponent as Go writes it, so that Rust's `1e6` becomes `1e+06`.
pub(super) fn go_exponent(scientific: &str) -> String {
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific.to_owned();
    };

    let exponent: i32 = exponent.parse().unwrap_or_default();
    format!("{mantissa}e{exponent:+03}")
}

/// Prints the fewest digits as Go's `%g` does, which turns to an exponent from a million on.
fn shortest(number: f64) -> String {
    if number == f64::INFINITY {
        "+Inf".to_owned()
    } else if number == f64::NEG_INFINITY {
        "-Inf".to_owned()
    } else if number == 0.0 || (1e-4..1e6).contains(&number.abs()) {
        number.to_string()
    } else {
        go_exponent(&format!("{number:e}"))
    }
}
