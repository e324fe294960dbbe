//! Merges an apply configuration into an object, as server-side apply does with no field owners.

use std::mem;

use rustc_hash::FxHashMap;
use serde_json::{Map, Value};
use windlass_api::{
    decode::suggest,
    json::Lenient,
    openapi::{Form, ListKind, Type},
};

use super::Flaw;

const ATOMIC: &str =
    "is atomic, so an ApplyConfiguration would replace all of it and may not; use a JSONPatch";

pub(super) fn apply(
    object: &mut Value,
    configuration: Value,
    schema: Type<'_>,
) -> Result<(), Flaw> {
    if !configuration.is_object() {
        return Err(Flaw::new("the expression must give an Object{...}"));
    }
    refuse_atomic(&configuration, schema)?;
    merge(object, configuration, schema)
}

/// Kubernetes looks for atomic parts only in declared fields, and replaces any others.
fn refuse_atomic(wanted: &Value, schema: Type<'_>) -> Result<(), Flaw> {
    match (wanted, schema.form()) {
        (Value::Object(_), Form::Map) if schema.is_atomic_map() => Err(Flaw::new(ATOMIC)),
        (Value::Object(entries), Form::Map) if !schema.is_dictionary() => entries
            .iter()
            .try_for_each(|(name, child)| match schema.entry(name) {
                Some(schema) => refuse_atomic(child, schema).map_err(|flaw| flaw.under_field(name)),
                None => Ok(()),
            }),
        (Value::Array(_), Form::List) if matches!(schema.list_kind(), ListKind::Atomic) => {
            Err(Flaw::new(ATOMIC))
        }
        (Value::Array(items), Form::List) => (0..).zip(items).try_for_each(|(index, item)| {
            refuse_atomic(item, schema.item()).map_err(|flaw| flaw.under_index(index))
        }),
        _ => Ok(()),
    }
}

fn merge(stored: &mut Value, wanted: Value, schema: Type<'_>) -> Result<(), Flaw> {
    let is_open_map = matches!(schema.form(), Form::Map | Form::Any) && !schema.is_atomic_map();
    let is_open_list = !matches!(schema.list_kind(), ListKind::Atomic);

    match wanted {
        Value::Object(entries) if is_open_map => merge_map(stored, entries, schema)?,
        Value::Array(items) if is_open_list => merge_list(stored.list(), items, schema)?,
        Value::Null if schema.form() != Form::Any => {
            return Err(Flaw::new(
                "is null; leave it out, or remove the field with a JSONPatch",
            ));
        }
        value => *stored = value,
    }
    Ok(())
}

fn merge_map(stored: &mut Value, wanted: Map<String, Value>, schema: Type<'_>) -> Result<(), Flaw> {
    if !stored.is_object() {
        *stored = Map::new().into();
    }

    for (name, child) in wanted {
        let Some(child_schema) = schema.entry(&name) else {
            return Err(unknown_field(&name, schema));
        };
        merge(stored.slot(&name), child, child_schema).map_err(|flaw| flaw.under_field(&name))?;
    }
    Ok(())
}

pub(super) fn unknown_field(name: &str, parent: Type<'_>) -> Flaw {
    let advice = suggest(name, parent.field_names());
    Flaw::new(format!("is no field of this kind; {advice}")).under_field(name)
}

/// The wanted items come in their own order. A stored item that is not among them stays in front
/// of the first one that followed it.
fn merge_list(list: &mut Vec<Value>, wanted: Vec<Value>, schema: Type<'_>) -> Result<(), Flaw> {
    let mut stored = mem::take(list);
    let positions = positions_in(&stored, &wanted, schema)?;
    let mut is_wanted = vec![false; stored.len()];
    for position in positions.iter().flatten() {
        is_wanted[*position] = true;
    }

    let mut shared = positions.iter().flatten().copied().peekable();
    let mut cursor = 0;
    for (index, item) in wanted.into_iter().enumerate() {
        while cursor < stored.len() && shared.peek() != Some(&cursor) {
            if !is_wanted[cursor] {
                list.push(stored[cursor].take());
            }
            cursor += 1;
        }

        let mut merged = Value::Null;
        if let Some(position) = positions[index] {
            shared.next();
            merged = stored[position].take();
        }
        merge(&mut merged, item, schema.item()).map_err(|flaw| flaw.under_index(index))?;
        list.push(merged);
    }

    let rest = stored.into_iter().zip(is_wanted).skip(cursor);
    list.extend(
        rest.filter(|(_, is_wanted)| !is_wanted)
            .map(|(item, _)| item),
    );
    Ok(())
}

/// For each wanted item, the stored item with its key. Of two with one key, as `env` may have, the
/// last is the one that counts.
fn positions_in(
    stored: &[Value],
    wanted: &[Value],
    schema: Type<'_>,
) -> Result<Vec<Option<usize>>, Flaw> {
    let mut by_key = FxHashMap::default();
    for (position, item) in stored.iter().enumerate() {
        if let Ok(key) = key_of(item, schema) {
            by_key.insert(key, position);
        }
    }

    let mut seen = FxHashMap::default();
    let mut positions = Vec::new();
    for (index, item) in wanted.iter().enumerate() {
        let key = key_of(item, schema).map_err(|flaw| flaw.under_index(index))?;
        positions.push(by_key.get(&key).copied());

        if let Some(earlier) = seen.insert(key, index) {
            let problem = format!("has the key of the item {earlier}; give each item once");
            return Err(Flaw::new(problem).under_index(index));
        }
    }
    Ok(positions)
}

fn key_of<'a>(item: &'a Value, list: Type<'a>) -> Result<Vec<&'a Value>, Flaw> {
    let ListKind::Keyed(names) = list.list_kind() else {
        return Ok(vec![item]);
    };

    let value_of = |name: &String| {
        let default = list.item().entry(name).map(Type::default_value);
        match item.get(name).or(default) {
            Some(value) if !value.is_null() => Ok(value),
            _ => {
                Err(Flaw::new("is missing, and it is a key of the list; give it").under_field(name))
            }
        }
    };
    names.iter().map(value_of).collect()
}
