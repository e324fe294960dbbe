//! What `foreach` means to validating and to mutating rules alike.

use super::{
    conditions,
    values::{Scope, Shape, Term, declare, query_list},
};
use crate::{
    cel::{self, Cel},
    node::{Node, Result},
};

pub(super) struct Loop<'a> {
    /// It is empty where the policy's list is absent.
    pub list: Cel,
    pub index: Cel,
    pub element: Term<'a>,
    /// The preconditions, for one element.
    pub applies: Cel,
    pub scope: Scope<'a>,
}

/// Calls `build` with the variables of the loop.
pub(super) fn with_loop<'a, T>(
    entry: &Node<'_>,
    outer: &Scope<'a>,
    build: impl FnOnce(Loop<'a>) -> Result<T>,
) -> Result<T> {
    let written = entry.get("list");
    let source = written.text()?.trim();
    let source = source
        .strip_prefix("{{")
        .and_then(|inner| inner.strip_suffix("}}"))
        .unwrap_or(source);
    let term = query_list(source, outer).map_err(|why| written.fault(why))?;

    // Kyverno takes what is no list for a list of one.
    let (list, item) = match term.shape {
        Shape::List(_) | Shape::Any => (term.items(), term.shape.item()),
        _ => {
            let alone = cel::list([term.value.clone()]);
            (
                cel::choose(&term.is_present(), alone, cel::empty_list()),
                term.shape.clone(),
            )
        }
    };

    outer.variables.with("index", |index| {
        outer.variables.with(&term.label, |variable| {
            let element = Term::new(variable.clone(), item);
            let mut scope = outer.within(element.clone(), Some(index));
            declare(&entry.get("context"), &mut scope)?;

            build(Loop {
                applies: conditions::translate(&entry.get("preconditions"), &scope)?,
                index: index.clone(),
                list,
                element,
                scope,
            })
        })
    })
}
