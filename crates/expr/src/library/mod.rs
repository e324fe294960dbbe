//! The functions, one file for each library. A method's receiver is its first argument.
//!
//! Each function charges the meter for its work, and before it allocates.

pub(crate) mod authorizer;
mod conversions;
mod format;
mod json;
pub(crate) mod lists;
mod names;
mod net;
mod numbers;
mod optionals;
mod printf;
pub(crate) mod regex;
mod strings;
mod time;
mod url;
mod wildcards;

use std::ops::RangeInclusive;

use crate::{
    meter::{Meter, Result},
    value::Val,
};

pub(crate) use optionals::OF as OPTIONAL_OF;

pub(crate) type Function = for<'a> fn(&mut Meter, &[Val<'a>]) -> Result<Val<'a>>;

/// The words before the dot in global functions such as `sets.contains`.
pub(crate) const NAMESPACES: [&str; 13] = [
    "cel",
    "format",
    "ip",
    "lists",
    "optional",
    "sets",
    "strings",
    "math",
    "base64",
    "jsonpatch",
    "json",
    "regex",
    "wildcard",
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Global,
    Method,
}

struct Declaration {
    name: &'static str,
    style: Style,
    /// Calls are checked against this when compiled, so the function may index its arguments.
    arity: RangeInclusive<usize>,
    function: Function,
}

const fn global(
    name: &'static str,
    arity: RangeInclusive<usize>,
    function: Function,
) -> Declaration {
    Declaration {
        name,
        style: Style::Global,
        arity,
        function,
    }
}

const fn method(
    name: &'static str,
    arity: RangeInclusive<usize>,
    function: Function,
) -> Declaration {
    Declaration {
        name,
        style: Style::Method,
        arity,
        function,
    }
}

fn declarations() -> impl Iterator<Item = &'static Declaration> {
    let libraries = [
        authorizer::FUNCTIONS,
        conversions::FUNCTIONS,
        format::FUNCTIONS,
        json::FUNCTIONS,
        lists::FUNCTIONS,
        names::FUNCTIONS,
        net::FUNCTIONS,
        numbers::FUNCTIONS,
        optionals::FUNCTIONS,
        printf::FUNCTIONS,
        regex::FUNCTIONS,
        strings::FUNCTIONS,
        time::FUNCTIONS,
        url::FUNCTIONS,
        wildcards::FUNCTIONS,
    ];
    libraries.into_iter().flatten()
}

pub(crate) fn find(name: &str, style: Style, arg_count: usize) -> Option<Function> {
    let fits = |known: &&Declaration| {
        known.name == name && known.style == style && known.arity.contains(&arg_count)
    };
    declarations().find(fits).map(|known| known.function)
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    declarations().map(|known| known.name)
}

pub(crate) fn has_function(name: &str) -> bool {
    names().any(|known| known == name)
}

/// Which match `indexOf` or `lastIndexOf` looks for.
#[derive(Clone, Copy)]
enum Occurrence {
    First,
    Last,
}

/// Returns a string argument, after charging for one pass over it.
fn scan<'v>(meter: &mut Meter, value: &'v Val<'_>) -> Result<&'v str> {
    meter.charge(value.weight())?;
    value.text()
}
