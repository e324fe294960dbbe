//! From a CEL value to JSON, for a mutation's result.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::{
    meter::{Meter, Result, failure},
    value::Val,
};

/// The API server's decoder, and ours, stop at about this depth.
const MAX_DEPTH: usize = 100;

/// A value may hold one list many times over, so each part is charged as it is copied.
pub(crate) fn to_json(meter: &mut Meter, value: &Val<'_>, depth: usize) -> Result<Value> {
    meter.charge(1 + value.weight())?;
    if depth > MAX_DEPTH {
        return Err(failure(format_args!(
            "the result is nested more than {MAX_DEPTH} deep"
        )));
    }

    match value {
        Val::Null => Ok(Value::Null),
        Val::Bool(flag) => Ok((*flag).into()),
        Val::Int(number) => Ok((*number).into()),
        Val::Uint(number) => Ok((*number).into()),
        Val::Double(number) if number.is_finite() => Ok((*number).into()),
        Val::Text(text) => Ok((**text).into()),
        Val::Bytes(bytes) => Ok(STANDARD.encode(bytes).into()),
        Val::List(list) => list
            .iter()
            .map(|item| to_json(meter, &item, depth + 1))
            .collect(),
        Val::Map(map) => {
            let mut object = serde_json::Map::new();
            for (key, child) in map.iter() {
                let Some(name) = key.as_str() else {
                    return Err(failure("the keys of a map in a patch must be strings"));
                };
                meter.charge(key.weight())?;
                object.insert(name.to_owned(), to_json(meter, &child, depth + 1)?);
            }
            Ok(object.into())
        }
        other => Err(failure(format_args!(
            "a {} cannot be put into an object; convert it, as with string() or orValue()",
            other.type_name()
        ))),
    }
}
