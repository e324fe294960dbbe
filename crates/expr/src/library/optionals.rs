//! Optional values. The lazy ones (`or`, `orValue`, `optMap`, `optFlatMap`) are in the evaluator.

use super::{Declaration, Function, global, method};
use crate::{
    meter::{Meter, Result, failure},
    value::Val,
};

pub(crate) const OF: Function = |_, args| Ok(Val::optional(Some(args[0].clone())));

pub(super) const FUNCTIONS: &[Declaration] = &[
    global("optional.of", 1..=1, OF),
    global("optional.none", 0..=0, |_, _| Ok(Val::Optional(None))),
    global("optional.ofNonZeroValue", 1..=1, |_, args| {
        if is_zero(&args[0]) {
            return Ok(Val::Optional(None));
        }
        Ok(Val::optional(Some(args[0].clone())))
    }),
    global("optional.unwrap", 1..=1, unwrap),
    method("unwrapOpt", 1..=1, unwrap),
    method("hasValue", 1..=1, |_, args| {
        Ok(args[0].inner()?.is_some().into())
    }),
    method("value", 1..=1, |_, args| {
        args[0]
            .inner()?
            .ok_or_else(|| failure("optional.none() dereference"))
    }),
    method("first", 1..=1, |_, args| {
        Ok(Val::optional(args[0].list()?.iter().next()))
    }),
    method("last", 1..=1, |_, args| {
        Ok(Val::optional(args[0].list()?.iter().next_back()))
    }),
];

fn unwrap<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    meter.charge(args[0].weight())?;
    args[0]
        .list()?
        .iter()
        .filter_map(|item| item.inner().transpose())
        .collect()
}

fn is_zero(value: &Val<'_>) -> bool {
    match value {
        Val::Null
        | Val::Bool(false)
        | Val::Int(0)
        | Val::Uint(0)
        | Val::Duration(0)
        | Val::Double(0.0) => true,
        Val::Text(text) => text.is_empty(),
        Val::Bytes(bytes) => bytes.is_empty(),
        Val::List(_) | Val::Map(_) => value.weight() == 0,
        _ => false,
    }
}
