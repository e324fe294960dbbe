//! `patchStrategicMerge`, as JSON Patch operations. An apply configuration could not set an atomic
//! field, such as `nodeSelector`.

use serde_json::{Value, json};
use windlass_api::{json::Lenient, openapi::ListKind};

use super::operations::{add, at, below, for_each, in_turn, operation, when};
use crate::{
    cel::{self, Cel, literal},
    kyverno::{
        anchor::Anchor,
        conditions::operand,
        pattern::{self, entry_of},
        values::{Scope, Shape, Term, substitute},
    },
    node::{Node, Result},
};

struct Merge {
    /// Unless it holds, the enclosing item of a list is left alone, or else the whole object.
    condition: Cel,
    /// Unless it holds, the whole object is left alone.
    global: Cel,
    operations: Cel,
    /// Whether it writes to a map that is absent, which must then be made.
    needs_parent: bool,
}

impl Merge {
    fn of(operations: Cel) -> Self {
        Self {
            condition: literal(true),
            global: literal(true),
            operations,
            needs_parent: true,
        }
    }

    fn within_existing(operations: Cel) -> Self {
        Self {
            needs_parent: false,
            ..Self::of(operations)
        }
    }

    fn and(self, next: Self) -> Self {
        Self {
            condition: cel::all([self.condition, next.condition]),
            global: cel::all([self.global, next.global]),
            operations: in_turn([self.operations, next.operations]),
            needs_parent: self.needs_parent || next.needs_parent,
        }
    }
}

/// A part of the object, and the pointer to it.
struct Place<'a> {
    term: Term<'a>,
    path: Cel,
}

pub(super) fn translate(patch: &Node<'_>, scope: &Scope<'_>) -> Result<Cel> {
    let root = Place {
        term: scope.object(),
        path: literal(""),
    };
    let merge = merge_map(patch, &root, &[], scope)?;
    Ok(when(
        &cel::all([merge.global, merge.condition]),
        merge.operations,
    ))
}

/// The `identifying` keys have found the map, and are not written again.
fn merge_map<'a>(
    patch: &Node<'_>,
    map: &Place<'a>,
    identifying: &[&str],
    scope: &Scope<'a>,
) -> Result<Merge> {
    let mut merge = Merge::within_existing(cel::empty_list());

    for (written, child) in patch.entries()? {
        let (anchor, key) = Anchor::of(written);
        if key.starts_with('$') {
            return child.refuse("directives are not translated; use patchesJson6902");
        }
        if identifying.contains(&written) {
            continue;
        }

        let name = substitute(key, scope)
            .map_err(|why| child.fault(why))?
            .as_text();
        let entry = Place {
            term: entry_of(&map.term, key, &child, scope)?,
            path: below(&map.path, &name),
        };
        let keys = list_keys(&map.term.shape, key);
        merge = merge.and(merge_entry(anchor, &child, &entry, keys, scope)?);
    }
    Ok(merge)
}

/// How the list at a key is merged. One whose type is not known is replaced, as in Kyverno.
fn list_keys<'a>(map: &Shape<'a>, key: &str) -> ListKind<'a> {
    let list = map.types().iter().find_map(|map| map.entry(key));
    list.map_or(ListKind::Atomic, |list| list.list_kind())
}

fn merge_entry<'a>(
    anchor: Option<Anchor>,
    patch: &Node<'_>,
    entry: &Place<'a>,
    list_kind: ListKind<'a>,
    scope: &Scope<'a>,
) -> Result<Merge> {
    let is_present = entry.term.is_present();
    match (anchor, patch.value) {
        (Some(anchor @ (Anchor::Condition | Anchor::Global)), _) => {
            let mut merge = Merge::within_existing(cel::empty_list());
            let mut holds = is_present;
            if patch.value.is_object() && Anchor::AddIfAbsent.is_within(patch.value) {
                merge.operations = merge_map(patch, entry, &[], scope)?.operations;
            } else {
                holds = cel::all([
                    holds,
                    pattern::check(patch, &entry.term.present(), scope)?.passes,
                ]);
            }

            match anchor {
                Anchor::Global => merge.global = holds,
                _ => merge.condition = holds,
            }
            Ok(merge)
        }
        (Some(Anchor::AddIfAbsent), _) => Ok(Merge::of(when(
            &is_present.not(),
            add(&entry.path, whole(patch, scope)?),
        ))),
        (Some(_), _) => patch.refuse("this anchor is only for patterns; remove it"),
        (None, Value::Null) => Ok(Merge::within_existing(when(
            &is_present,
            operation("remove", &entry.path, None),
        ))),
        (None, Value::Object(entries)) => {
            let mut merge = merge_map(patch, entry, &[], scope)?;
            merge.needs_parent |= entries.is_empty();
            Ok(with_parent(merge, entry, json!({})))
        }
        (None, Value::Array(_)) => merge_list(patch, entry, list_kind, scope),
        (None, _) => Ok(Merge::of(add(&entry.path, whole(patch, scope)?))),
    }
}

fn with_parent(mut merge: Merge, place: &Place<'_>, empty: Value) -> Merge {
    if merge.needs_parent {
        let making = when(
            &place.term.is_present().not(),
            add(&place.path, literal(empty)),
        );
        merge.operations = in_turn([making, merge.operations]);
    }
    merge
}

/// A value that is written as it is. Since it is new, all that `+()` marks in it is absent.
fn whole(patch: &Node<'_>, scope: &Scope<'_>) -> Result<Cel> {
    if Anchor::Condition.is_within(patch.value) || Anchor::Global.is_within(patch.value) {
        return patch.refuse("a condition inside a new value has nothing to test; move it out");
    }

    let plain = without_anchors(patch.value);
    let node = Node {
        value: &plain,
        field: patch.field.clone(),
    };
    Ok(operand(&node, scope)?.required())
}

fn without_anchors(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_anchors).collect(),
        Value::Object(entries) => {
            let plain = entries
                .iter()
                .map(|(key, child)| (Anchor::of(key).1.to_owned(), without_anchors(child)));
            Value::Object(plain.collect())
        }
        scalar => scalar.clone(),
    }
}

fn merge_list<'a>(
    patch: &Node<'_>,
    list: &Place<'a>,
    kind: ListKind<'a>,
    scope: &Scope<'a>,
) -> Result<Merge> {
    let mut merge = Merge::within_existing(cel::empty_list());
    let mut additions = Vec::new();

    for item in patch.items()? {
        let keys = match kind {
            ListKind::Keyed(keys) => keys
                .iter()
                .map(String::as_str)
                .filter(|key| !item.get(key).is_null())
                .collect(),
            _ => Vec::new(),
        };
        let is_conditional =
            Anchor::Condition.is_within(item.value) || Anchor::Global.is_within(item.value);

        let has_plain_value = |(key, child): (&String, &Value)| {
            Anchor::of(key).0.is_none() && !Anchor::any_is_within(child)
        };
        let is_chosen = !keys.is_empty() || Anchor::Condition.is_within(item.value);
        if !is_chosen
            && Anchor::any_is_within(item.value)
            && item.value.entries().any(has_plain_value)
        {
            return item.refuse("it is not clear which items this changes; choose them with a (condition), or use patchesJson6902");
        }

        if is_conditional || (Anchor::any_is_within(item.value) && keys.is_empty()) {
            merge = merge.and(merge_items(&item, list, &keys, scope)?.0);
        } else if !keys.is_empty() {
            let (existing, is_there) = merge_items(&item, list, &keys, scope)?;
            merge = merge.and(existing);
            additions.push((is_there, whole(&item, scope)?));
        } else if matches!(kind, ListKind::Set) {
            let value = whole(&item, scope)?;
            additions.push((value.binary("in", list.term.items()), value));
        } else {
            return Ok(Merge::of(add(&list.path, whole(patch, scope)?)));
        }
    }

    // Kyverno puts new items first. That shifts the others, so it is done last.
    for (is_there, value) in additions.into_iter().rev() {
        merge = merge.and(Merge::of(when(
            &is_there.not(),
            add(&at(&list.path, &literal(0)), value),
        )));
    }
    Ok(with_parent(merge, list, json!([])))
}

/// Merges a patch into the items that have its `keys` and meet its conditions. Also returns whether
/// there is such an item.
fn merge_items<'a>(
    patch: &Node<'_>,
    list: &Place<'a>,
    keys: &[&str],
    scope: &Scope<'a>,
) -> Result<(Merge, Cel)> {
    let items = list.term.items();

    scope.variables.with("index", |index| {
        scope.variables.with(&list.term.label, |variable| {
            let item = Place {
                term: list.term.item(variable),
                path: at(&list.path, index),
            };
            let mut conditions = Vec::new();
            for key in keys {
                let found = item.term.field(key).or_default(literal(Value::Null));
                conditions.push(found.binary("==", whole(&patch.get(key), scope)?));
            }

            let inner = merge_map(patch, &item, keys, scope)?;
            let condition = cel::all(
                conditions
                    .into_iter()
                    .chain([inner.condition, inner.global]),
            );
            let exists = items.each("exists", variable, condition.clone());

            let mut merge = Merge::within_existing(for_each(
                &items,
                [index, variable],
                condition,
                inner.operations,
            ));
            if Anchor::Global.is_within(patch.value) {
                merge.global = exists.clone();
            }
            Ok((merge, exists))
        })
    })
}
