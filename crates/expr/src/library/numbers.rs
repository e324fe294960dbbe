//! Quantities and semantic versions, which share their comparison methods.

use std::cmp::Ordering;

use semver::{BuildMetadata, Version};
use windlass_api::quantity::Quantity;

use super::{Declaration, global, method, scan};
use crate::{
    meter::{Meter, Result, failure, no_overload},
    value::{Opaque, Val},
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    global("quantity", 1..=1, |meter, args| {
        Ok(Opaque::Quantity(scan(meter, &args[0])?.parse().map_err(failure)?).into())
    }),
    global("isQuantity", 1..=1, |meter, args| {
        Ok(scan(meter, &args[0])?.parse::<Quantity>().is_ok().into())
    }),
    global("sign", 1..=1, sign),
    method("sign", 1..=1, sign),
    method("isInteger", 1..=1, |_, args| {
        Ok(quantity(&args[0])?.as_integer().is_some().into())
    }),
    method("asInteger", 1..=1, |_, args| {
        quantity(&args[0])?
            .as_integer()
            .map(Val::Int)
            .ok_or_else(|| failure("cannot convert value to integer"))
    }),
    method("asApproximateFloat", 1..=1, |_, args| {
        Ok(Val::Double(quantity(&args[0])?.approximate()))
    }),
    method("add", 2..=2, |_, args| {
        Ok(Opaque::Quantity(quantity(&args[0])? + operand(&args[1])?).into())
    }),
    method("sub", 2..=2, |_, args| {
        Ok(Opaque::Quantity(quantity(&args[0])?.minus(operand(&args[1])?)).into())
    }),
    method("isLessThan", 2..=2, |_, args| {
        Ok(order(args)?.is_lt().into())
    }),
    method("isGreaterThan", 2..=2, |_, args| {
        Ok(order(args)?.is_gt().into())
    }),
    method("compareTo", 2..=2, |_, args| {
        Ok((order(args)? as i64).into())
    }),
    global("semver", 1..=2, |meter, args| {
        let version = parse_version(scan(meter, &args[0])?, args.get(1))?;
        Ok(Opaque::Semver(version.ok_or_else(|| failure("not a semantic version"))?).into())
    }),
    global("isSemver", 1..=2, |meter, args| {
        Ok(parse_version(scan(meter, &args[0])?, args.get(1))?
            .is_some()
            .into())
    }),
    method("major", 1..=1, |_, args| {
        Ok((version(&args[0])?.major as i64).into())
    }),
    method("minor", 1..=1, |_, args| {
        Ok((version(&args[0])?.minor as i64).into())
    }),
    method("patch", 1..=1, |_, args| {
        Ok((version(&args[0])?.patch as i64).into())
    }),
];

fn quantity(value: &Val<'_>) -> Result<Quantity> {
    if let Opaque::Quantity(quantity) = value.opaque()? {
        Ok(*quantity)
    } else {
        no_overload()
    }
}

fn sign<'a>(_: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let order = quantity(&args[0])?.cmp(&Quantity::ZERO);
    Ok(Val::Int(order as i64))
}

fn operand(value: &Val<'_>) -> Result<Quantity> {
    if let Val::Int(units) = value {
        Ok(Quantity::from_units(*units))
    } else {
        quantity(value)
    }
}

fn version<'v>(value: &'v Val<'_>) -> Result<&'v Version> {
    if let Opaque::Semver(version) = value.opaque()? {
        Ok(version)
    } else {
        no_overload()
    }
}

fn order(args: &[Val<'_>]) -> Result<Ordering> {
    match (args[0].opaque()?, args[1].opaque()?) {
        (Opaque::Quantity(a), Opaque::Quantity(b)) => Ok(a.cmp(b)),
        (Opaque::Semver(a), Opaque::Semver(b)) => Ok(a.cmp(b)),
        _ => no_overload(),
    }
}

fn parse_version(text: &str, normalize: Option<&Val<'_>>) -> Result<Option<Version>> {
    let should_normalize = normalize.map_or(Ok(false), Val::bool)?;
    let parsed = if should_normalize {
        normalized(text).and_then(|text| Version::parse(&text).ok())
    } else {
        Version::parse(text).ok()
    };

    // Build metadata has no part in equality or order.
    Ok(parsed.map(|version| Version {
        build: BuildMetadata::EMPTY,
        ..version
    }))
}

/// Drops a leading `v` and leading zeros, and fills in a missing minor or patch number.
fn normalized(text: &str) -> Option<String> {
    let bare = text.strip_prefix('v').unwrap_or(text);
    let mut parts: Vec<String> = bare.splitn(3, '.').map(without_leading_zeros).collect();

    // A short version may have neither a pre-release nor build metadata.
    if parts.len() < 3 && text.contains(['+', '-']) {
        return None;
    }

    parts.resize(3, "0".to_owned());
    Some(parts.join("."))
}

fn without_leading_zeros(part: &str) -> String {
    let rest = part.trim_start_matches('0');
    let is_zero = part.starts_with('0') && !rest.starts_with(|c: char| c.is_ascii_digit());
    if is_zero {
        format!("0{rest}")
    } else {
        rest.to_owned()
    }
}
