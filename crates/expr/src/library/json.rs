//! `json.unmarshal`.

use serde_json::Value;

use super::{Declaration, global};
use crate::{
    meter::{Meter, Result, failure},
    value::{Entries, Val},
};

pub(super) const FUNCTIONS: &[Declaration] = &[global("json.unmarshal", 1..=1, unmarshal)];

fn unmarshal<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let text = args[0].text()?;
    // Every few bytes can be a list or a map of their own.
    meter.charge(text.len().saturating_mul(2))?;
    owned(serde_json::from_str(text).map_err(failure)?)
}

fn owned<'a>(value: Value) -> Result<Val<'a>> {
    Ok(match value {
        Value::Null => Val::Null,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => (&number).into(),
        Value::String(text) => text.into(),
        Value::Array(items) => items.into_iter().map(owned).collect::<Result<_>>()?,
        Value::Object(fields) => {
            let mut entries = Entries::default();
            for (name, child) in fields {
                entries.insert(Val::from(name).key()?, owned(child)?);
            }
            entries.into()
        }
    })
}
