//! Lists, and lists as sets.

use std::cmp::Ordering;

use super::{Declaration, Occurrence, global, method};
use crate::{
    meter::{Meter, Result, failure},
    operators::{Operator, compare, contains, position},
    value::{List, Val},
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    method("isSorted", 1..=1, is_sorted),
    method("sum", 1..=1, sum),
    method("min", 1..=1, |meter, args| {
        extreme(meter, &args[0], Ordering::Less)
    }),
    method("max", 1..=1, |meter, args| {
        extreme(meter, &args[0], Ordering::Greater)
    }),
    method("reverse", 1..=1, |meter, args| {
        Ok(scan_list(meter, &args[0])?.iter().rev().collect())
    }),
    method("sort", 1..=1, sort),
    method("slice", 3..=3, slice),
    method("distinct", 1..=1, distinct),
    method("flatten", 1..=2, flatten),
    global("lists.range", 1..=1, |meter, args| {
        let end = args[0].int()?;
        meter.charge(end.try_into().unwrap_or(0))?;
        Ok((0..end).collect())
    }),
    global("sets.contains", 2..=2, |meter, args| {
        Ok(is_subset(meter, &args[1], &args[0])?.into())
    }),
    global("sets.intersects", 2..=2, |meter, args| {
        Ok(intersects(meter, &args[0], &args[1])?.into())
    }),
    global("sets.equivalent", 2..=2, |meter, args| {
        let is_equivalent =
            is_subset(meter, &args[0], &args[1])? && is_subset(meter, &args[1], &args[0])?;
        Ok(is_equivalent.into())
    }),
];

/// Returns a list argument, after charging for one pass over it.
fn scan_list<'v, 'a>(meter: &mut Meter, value: &'v Val<'a>) -> Result<&'v List<'a>> {
    meter.charge(value.weight())?;
    value.list()
}

fn is_sorted<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let list = scan_list(meter, &args[0])?;
    for (item, next) in list.iter().zip(list.iter().skip(1)) {
        if compare(meter, &item, &next)?.is_gt() {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}

fn sum<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let mut items = scan_list(meter, &args[0])?.iter();
    let first = items.next().unwrap_or(Val::Int(0));
    items.try_fold(first, |sum, item| Operator::Add.apply(meter, &sum, &item))
}

fn extreme<'a>(meter: &mut Meter, list: &Val<'a>, wanted: Ordering) -> Result<Val<'a>> {
    let mut items = scan_list(meter, list)?.iter();
    let Some(mut best) = items.next() else {
        return Err(failure("an empty list has no min or max"));
    };

    for item in items {
        if compare(meter, &item, &best)? == wanted {
            best = item;
        }
    }
    Ok(best)
}

fn slice<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let list = scan_list(meter, &args[0])?;
    let start = args[1].int()?;
    let end = args[2].int()?;
    if start < 0 || start > end || end > list.len() as i64 {
        return Err(failure(format_args!(
            "cannot slice({start}, {end}) a list of length {}",
            list.len()
        )));
    }

    let items = list.iter().take(end as usize).skip(start as usize);
    Ok(items.collect())
}

fn distinct<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let mut seen: Vec<Val<'a>> = Vec::new();
    for item in args[0].list()?.iter() {
        if position(meter, seen.iter().cloned(), &item)?.is_none() {
            seen.push(item);
        }
    }
    Ok(seen.into_iter().collect())
}

fn flatten<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let depth = args.get(1).map_or(Ok(1), Val::int)?;
    let depth = u64::try_from(depth).map_err(|_| failure("level must be non-negative"))?;

    let mut flat = Vec::new();
    flatten_into(meter, &args[0], depth, &mut flat)?;
    Ok(flat.into_iter().collect())
}

fn flatten_into<'a>(
    meter: &mut Meter,
    list: &Val<'a>,
    depth: u64,
    flat: &mut Vec<Val<'a>>,
) -> Result<()> {
    for item in scan_list(meter, list)?.iter() {
        match item {
            Val::List(_) if depth > 0 => flatten_into(meter, &item, depth - 1, flat)?,
            _ => flat.push(item),
        }
    }
    Ok(())
}

fn is_subset<'a>(meter: &mut Meter, items: &Val<'a>, set: &Val<'a>) -> Result<bool> {
    let set = set.list()?;
    for item in scan_list(meter, items)?.iter() {
        if !contains(meter, set, &item)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn intersects<'a>(meter: &mut Meter, items: &Val<'a>, set: &Val<'a>) -> Result<bool> {
    let set = set.list()?;
    for item in scan_list(meter, items)?.iter() {
        if contains(meter, set, &item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn index_of<'a>(
    meter: &mut Meter,
    list: &List<'a>,
    wanted: &Val<'a>,
    occurrence: Occurrence,
) -> Result<Option<usize>> {
    match occurrence {
        Occurrence::First => position(meter, list.iter(), wanted),
        Occurrence::Last => {
            let from_end = position(meter, list.iter().rev(), wanted)?;
            Ok(from_end.map(|from_end| list.len() - 1 - from_end))
        }
    }
}

/// An item, with the key by which it is sorted.
pub(crate) struct Keyed<'a> {
    pub(crate) key: Val<'a>,
    pub(crate) item: Val<'a>,
}

fn sort<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let list = scan_list(meter, &args[0])?;
    let keyed = list.iter().map(|item| Keyed {
        key: item.clone(),
        item,
    });
    sort_by_keys(meter, keyed.collect())
}

pub(crate) fn sort_by_keys<'a>(meter: &mut Meter, mut keyed: Vec<Keyed<'a>>) -> Result<Val<'a>> {
    // Keys of one type that can each be ordered have a total order, which the sort relies on.
    for Keyed { key, .. } in &keyed {
        let first_key = &keyed[0].key;
        meter.charge((1 + key.weight()) * keyed.len().ilog2() as usize)?;
        compare(meter, key, first_key)?;
        if key.type_name() != first_key.type_name() {
            return Err(failure("list elements must have the same type"));
        }
    }

    // The comparisons were charged above, because the sort cannot stop halfway.
    let mut unlimited = Meter::new(u64::MAX);
    keyed.sort_by(|a, b| compare(&mut unlimited, &a.key, &b.key).unwrap_or(Ordering::Equal));
    Ok(keyed.into_iter().map(|keyed| keyed.item).collect())
}
