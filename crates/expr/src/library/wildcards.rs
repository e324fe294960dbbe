//! `wildcard.matches` and `wildcard.among`, where `*` is any text and `?` is one byte.

use std::borrow::Cow;

use windlass_api::matching::glob;

use super::{Declaration, global};
use crate::{
    meter::{Meter, Result},
    value::Val,
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    global("wildcard.matches", 2..=2, |meter, args| {
        Ok(matches(meter, &args[0], &args[1])?.into())
    }),
    global("wildcard.among", 2..=2, among),
];

/// Whether some item matches the value, with either of the two as the pattern.
fn among<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    for item in args[1].list()?.iter() {
        if matches(meter, &item, &args[0])? || matches(meter, &args[0], &item)? {
            return Ok(true.into());
        }
    }
    Ok(false.into())
}

/// Numbers and booleans count as their text. Nothing else matches.
fn matches(meter: &mut Meter, pattern: &Val<'_>, value: &Val<'_>) -> Result<bool> {
    meter.charge(1)?;
    let (Some(pattern), Some(text)) = (text_of(pattern), text_of(value)) else {
        return Ok(false);
    };

    // After a star, each position of the text may be tried against the rest of the pattern.
    let tries = if pattern.contains('*') { text.len() } else { 1 };
    meter.charge(tries.saturating_mul(pattern.len()) / 64 + pattern.len() / 16)?;
    Ok(glob(&pattern, &text))
}

fn text_of<'v>(value: &'v Val<'_>) -> Option<Cow<'v, str>> {
    match value {
        Val::Text(text) => Some(Cow::Borrowed(&**text)),
        Val::Bool(flag) => Some(flag.to_string().into()),
        Val::Int(number) => Some(number.to_string().into()),
        Val::Double(number) => Some(number.to_string().into()),
        _ => None,
    }
}
