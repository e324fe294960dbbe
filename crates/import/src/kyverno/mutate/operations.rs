//! Expressions that give a list of JSON Patch operations.

use crate::cel::{self, Cel, literal};

pub(super) fn operation(op: &str, path: &Cel, last: Option<(&str, Cel)>) -> Cel {
    let mut fields = vec![
        ("op".to_owned(), literal(op)),
        ("path".to_owned(), path.clone()),
    ];
    fields.extend(last.map(|(name, value)| (name.to_owned(), value)));
    cel::list([cel::structure("JSONPatch".to_owned(), fields)])
}

pub(super) fn add(path: &Cel, value: Cel) -> Cel {
    operation("add", path, Some(("value", value)))
}

pub(super) fn when(condition: &Cel, operations: Cel) -> Cel {
    if operations == cel::empty_list() {
        return operations;
    }
    cel::choose(condition, operations, cel::empty_list())
}

pub(super) fn in_turn(parts: impl IntoIterator<Item = Cel>) -> Cel {
    cel::concat(parts, cel::empty_list())
}

/// The operations for each item of a list that meets the condition.
pub(super) fn for_each(
    list: &Cel,
    [index, item]: [&Cel; 2],
    condition: Cel,
    operations: Cel,
) -> Cel {
    let mut args = vec![index.clone(), item.clone()];
    if !condition.is(true) {
        args.push(condition.clone());
    }

    match operations.items().as_deref() {
        _ if condition.is(false) => cel::empty_list(),
        Some([]) => operations,
        Some([only]) => list.method("transformList", args.into_iter().chain([only.clone()])),
        _ => list
            .method("transformList", args.into_iter().chain([operations]))
            .method("flatten", []),
    }
}

/// The pointer to an entry of a map.
pub(super) fn below(path: &Cel, key: &Cel) -> Cel {
    let escaped = match key.text() {
        Some(constant) => literal(constant.replace('~', "~0").replace('/', "~1")),
        None => cel::call("jsonpatch.escapeKey", [key.clone()]),
    };
    cel::concat([path.clone(), literal("/"), escaped], literal(""))
}

/// The pointer to an item of a list.
pub(super) fn at(path: &Cel, index: &Cel) -> Cel {
    let text = match index.constant() {
        Some(constant) => literal(constant.to_string()),
        None => cel::call("string", [index.clone()]),
    };
    cel::concat([path.clone(), literal("/"), text], literal(""))
}
