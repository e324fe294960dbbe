//! A classic rule's `mutate`, as the patches of a mutation.

mod json_patch;
mod merge;
mod operations;

use serde_json::{Value, json};
use windlass_api::json::Lenient;

use super::{
    anchor::Anchor,
    conditions::operand,
    foreach::with_loop,
    values::{Scope, Shape},
};
use crate::{
    cel::{self, Cel, is_identifier},
    constraints::source,
    node::{Node, Result},
};

const FORMS: &str = "patchStrategicMerge patchesJson6902 foreach";

pub(super) fn translate(mutate: &Node<'_>, scope: &Scope<'_>) -> Result<Vec<Value>> {
    mutate.get("targets").refuse_if_set(
        "Windlass changes no object but the one that is being written; use a Job or a controller",
    )?;
    mutate.only(FORMS)?;

    let merge = mutate.get("patchStrategicMerge");
    if merge.is_set()
        && let Some(configuration) = configuration(&merge, &scope.object().shape, "Object", scope)?
    {
        let expression = source(&configuration, &merge)?;
        return Ok(vec![
            json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}),
        ]);
    }

    // Each loop sees what the one before has done.
    let mut parts = mutate.get("foreach").items()?;
    let patches = if parts.is_empty() {
        parts.push(mutate.clone());
        vec![operations_of(mutate, scope)?]
    } else {
        parts
            .iter()
            .map(|entry| loop_operations(entry, scope))
            .collect::<Result<_>>()?
    };

    let patch = |(operations, origin)| {
        Ok(
            json!({"patchType": "JSONPatch", "jsonPatch": {"expression": source(operations, origin)?}}),
        )
    };
    patches.iter().zip(&parts).map(patch).collect()
}

/// The plainer form, for a patch that only sets scalars in maps which merge.
fn configuration(
    patch: &Node<'_>,
    shape: &Shape<'_>,
    type_name: &str,
    scope: &Scope<'_>,
) -> Result<Option<Cel>> {
    let types = shape.types();
    let is_root = matches!(shape, Shape::Object(..));
    if types.is_empty() || (!is_root && types.iter().any(|map| map.is_atomic_map())) {
        return Ok(None);
    }
    if types.iter().all(|map| map.is_dictionary()) {
        let is_plain = |(key, child): &(&str, Node<'_>)| {
            Anchor::of(key).0.is_none() && child.value.is_string()
        };
        if !patch.entries()?.iter().all(is_plain) {
            return Ok(None);
        }
        return Ok(Some(operand(patch, scope)?.value));
    }

    let mut fields = Vec::new();
    for (key, child) in patch.entries()? {
        let value = match child.value {
            _ if !is_identifier(key) => None,
            Value::Object(_) => configuration(
                &child,
                &shape.entry(key),
                &format!("{type_name}.{key}"),
                scope,
            )?,
            Value::Array(_) | Value::Null => None,
            _ => shape
                .entry(key)
                .is_scalar()
                .then(|| operand(&child, scope))
                .transpose()?
                .map(|term| term.required()),
        };
        let Some(value) = value else {
            return Ok(None);
        };
        fields.push((key.to_owned(), value));
    }
    Ok(Some(cel::structure(type_name.to_owned(), fields)))
}

fn operations_of(patch: &Node<'_>, scope: &Scope<'_>) -> Result<Cel> {
    let mut given = FORMS.split(' ').filter(|form| patch.get(form).is_set());
    let (Some(form), None) = (given.next(), given.next()) else {
        return patch.refuse("give one of patchStrategicMerge, patchesJson6902 and foreach");
    };

    let node = patch.get(form);
    match form {
        "patchStrategicMerge" => merge::translate(&node, scope),
        "patchesJson6902" => json_patch::translate(&node, scope),
        _ => {
            let entries = node.items()?;
            let loops = entries.iter().map(|entry| loop_operations(entry, scope));
            Ok(operations::in_turn(loops.collect::<Result<Vec<_>>>()?))
        }
    }
}

/// Whether a `+()` at a constant place has a value that depends on the element.
fn adds_computed_value_once(patch: &Value) -> bool {
    let mut at_constant_keys = patch.entries().filter(|(key, _)| !key.contains("{{"));
    at_constant_keys.any(|(key, child)| match Anchor::of(key).0 {
        Some(Anchor::AddIfAbsent) => {
            let text = child.to_string();
            text.contains("{{") && text.contains("element")
        }
        _ => adds_computed_value_once(child),
    })
}

fn loop_operations(entry: &Node<'_>, scope: &Scope<'_>) -> Result<Cel> {
    entry.only(&format!("{FORMS} list context preconditions order"))?;

    let merge = entry.get("patchStrategicMerge");
    if adds_computed_value_once(merge.value) {
        return merge.refuse("the first element would win here, and that is not translated; compute the one value outside the loop");
    }
    let patch = entry.get("patchesJson6902");
    if patch
        .optional_text()?
        .is_some_and(|text| text.contains("/-") && !text.contains("{{"))
    {
        return patch
            .refuse("this appends the same item for every element; move it out of the loop");
    }

    with_loop(entry, scope, |each| {
        let operations = operations_of(entry, &each.scope)?;
        let variables = [&each.index, &each.element.value];
        let is_single = operations.items().is_some_and(|items| items.len() == 1);

        // A merge into a list's items has no order. A JSON patch may remove items by their index.
        let all = if entry.get("order").value == "Descending" {
            let lists =
                operations::for_each(&each.list, variables, each.applies, cel::list([operations]));
            lists.method("reverse", []).method("flatten", [])
        } else {
            operations::for_each(&each.list, variables, each.applies, operations)
        };

        // Each element sees the object as it was, so several may make the same parent.
        Ok(if is_single {
            all
        } else {
            all.method("distinct", [])
        })
    })
}
