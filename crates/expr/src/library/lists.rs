//! Lists, and lists as sets.

use std::cmp::Ordering;

use super::{Declaration, global, method};
use crate::{
    meter::{Meter, Result, failure},
    operators::{Operator, compare, contains, position},
    value::{List, Val},
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    method("isSorted", 1..=1, |meter, args| {
        let list = read(meter, &args[0])?;
        let mut orders = list
            .iter()
            .zip(list.iter().skip(1))
            .map(|(a, b)| compare(meter, &a, &b));
        Ok(orders
            .find(|order| !matches!(order, Ok(Ordering::Less | Ordering::Equal)))
            .transpose()?
            .is_none()
            .into())
    }),
    method("sum", 1..=1, |meter, args| {
        let mut items = read(meter, &args[0])?.iter();
        let first = items.next().unwrap_or(Val::Int(0));
        items.try_fold(first, |sum, item| Operator::Add.apply(meter, &sum, &item))
    }),
    method("min", 1..=1, |meter, args| {
        extreme(meter, &args[0], Ordering::Less)
    }),
    method("max", 1..=1, |meter, args| {
        extreme(meter, &args[0], Ordering::Greater)
    }),
    method("reverse", 1..=1, |meter, args| {
        Ok(read(meter, &args[0])?.iter().rev().collect())
    }),
    method("sort", 1..=1, |meter, args| {
        let keyed = read(meter, &args[0])?
            .iter()
            .map(|item| (item.clone(), item))
            .collect();
        sort_by_keys(meter, keyed)
    }),
    method("slice", 3..=3, |meter, args| {
        let (list, start, end) = (read(meter, &args[0])?, args[1].int()?, args[2].int()?);
        if start < 0 || start > end || end > list.len() as i64 {
            return Err(failure(format_args!(
                "cannot slice({start}, {end}) a list of length {}",
                list.len()
            )));
        }
        Ok(list
            .iter()
            .take(end as usize)
            .skip(start as usize)
            .collect())
    }),
    method("distinct", 1..=1, |meter, args| {
        let mut seen: Vec<Val<'_>> = Vec::new();
        for item in args[0].list()?.iter() {
            if position(meter, seen.iter().cloned(), &item)?.is_none() {
                seen.push(item);
            }
        }
        Ok(seen.into_iter().collect())
    }),
    method("flatten", 1..=2, |meter, args| {
        let depth = args.get(1).map_or(Ok(1), Val::int)?;
        let mut flat = Vec::new();
        flatten(
            meter,
            &args[0],
            depth
                .try_into()
                .map_err(|_| failure("level must be non-negative"))?,
            &mut flat,
        )?;
        Ok(flat.into_iter().collect())
    }),
    global("lists.range", 1..=1, |meter, args| {
        let end = args[0].int()?;
        meter
            .charge(end.try_into().unwrap_or(0))
            .map(|()| (0..end).collect())
    }),
    global("sets.contains", 2..=2, |meter, args| {
        Ok((!any(meter, &args[1], &args[0], false)?).into())
    }),
    global("sets.intersects", 2..=2, |meter, args| {
        Ok(any(meter, &args[0], &args[1], true)?.into())
    }),
    global("sets.equivalent", 2..=2, |meter, args| {
        Ok(
            (!any(meter, &args[0], &args[1], false)? && !any(meter, &args[1], &args[0], false)?)
                .into(),
        )
    }),
];

fn read<'v, 'a>(meter: &mut Meter, value: &'v Val<'a>) -> Result<&'v List<'a>> {
    meter.charge(value.weight())?;
    value.list()
}

/// Whether any of `items` is in `set`, or with `present` false, is not.
fn any<'a>(meter: &mut Meter, items: &Val<'a>, set: &Val<'a>, present: bool) -> Result<bool> {
    let set = set.list()?;
    for item in read(meter, items)?.iter() {
        if contains(meter, set, &item)? == present {
            return Ok(true);
        }
    }
    Ok(false)
}

fn extreme<'a>(meter: &mut Meter, list: &Val<'a>, wanted: Ordering) -> Result<Val<'a>> {
    let mut items = read(meter, list)?.iter();
    let first = items
        .next()
        .ok_or_else(|| failure("an empty list has no min or max"))?;
    items.try_fold(first, |best, item| {
        Ok(if compare(meter, &item, &best)? == wanted {
            item
        } else {
            best
        })
    })
}

fn flatten<'a>(
    meter: &mut Meter,
    list: &Val<'a>,
    depth: u64,
    into: &mut Vec<Val<'a>>,
) -> Result<()> {
    for item in read(meter, list)?.iter() {
        match item {
            Val::List(_) if depth > 0 => flatten(meter, &item, depth - 1, into)?,
            _ => into.push(item),
        }
    }
    Ok(())
}

pub(super) fn index_of<'a>(
    meter: &mut Meter,
    list: &List<'a>,
    wanted: &Val<'a>,
    last: bool,
) -> Result<Val<'a>> {
    let found = if last {
        position(meter, list.iter().rev(), wanted)?.map(|from_end| list.len() - 1 - from_end)
    } else {
        position(meter, list.iter(), wanted)?
    };
    Ok(found.map_or(-1, |index| index as i64).into())
}

/// Sorts `(key, item)` pairs, and returns the items.
pub(crate) fn sort_by_keys<'a>(
    meter: &mut Meter,
    mut keyed: Vec<(Val<'a>, Val<'a>)>,
) -> Result<Val<'a>> {
    // Keys of one type that can each be ordered have a total order, which the sort relies on.
    for (key, _) in &keyed {
        meter.charge((1 + key.weight()) * keyed.len().ilog2() as usize)?;
        compare(meter, key, &keyed[0].0)?;
        if key.type_name() != keyed[0].0.type_name() {
            return Err(failure("list elements must have the same type"));
        }
    }
    let paid = &mut Meter { left: u64::MAX };
    keyed.sort_by(|(a, _), (b, _)| compare(paid, a, b).unwrap_or(Ordering::Equal));
    Ok(keyed.into_iter().map(|(_, item)| item).collect())
}
