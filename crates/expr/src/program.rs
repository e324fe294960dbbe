//! The compiled form of an expression.

use regex::Regex;
use serde_json::Value;

use crate::{
    library::{Function, regex::Search},
    operators::Operator,
};

/// An expression, compiled once and evaluated by any number of threads.
#[derive(Debug)]
pub struct Program {
    pub(crate) root: Node,
    /// How deep evaluation can recurse, through the variables that it reads too.
    pub(crate) depth: usize,
    /// One bit for each global that the program reads, directly or through a variable.
    pub(crate) globals_read: u32,
}

impl Program {
    /// Whether the program reads the global at this index, directly or through a variable.
    pub fn reads(&self, global: usize) -> bool {
        self.globals_read & (1 << global) != 0
    }
}

#[derive(Debug)]
pub(crate) enum Node {
    Constant(Value),
    Uint(u64),
    Bytes(Box<[u8]>),
    Type(&'static str),
    Global(usize),
    Variable(usize),
    /// A variable that a macro binds, counted from the innermost.
    Local(usize),
    Select {
        operand: Box<Node>,
        field: Box<str>,
        access: Access,
    },
    Index {
        operand: Box<Node>,
        key: Box<Node>,
        access: Access,
    },
    List(Vec<Element>),
    Map(Vec<MapEntry>),
    Logical {
        connective: Connective,
        left: Box<Node>,
        right: Box<Node>,
    },
    Conditional {
        test: Box<Node>,
        if_true: Box<Node>,
        if_false: Box<Node>,
    },
    Binary {
        operator: Operator,
        left: Box<Node>,
        right: Box<Node>,
    },
    Call {
        function: Function,
        args: Vec<Node>,
    },
    /// A search with a literal pattern. The arguments leave the pattern out.
    Search {
        search: Search,
        regex: Box<Regex>,
        args: Vec<Node>,
    },
    Fallback {
        kind: FallbackKind,
        optional: Box<Node>,
        fallback: Box<Node>,
    },
    Bind {
        binding: Binding,
        value: Box<Node>,
        body: Box<Node>,
    },
    Loop(Box<Loop>),
}

/// An item of a list literal, or a value of a map literal.
#[derive(Debug)]
pub(crate) struct Element {
    pub(crate) node: Node,
    /// An element that is written with `?` is unwrapped, and is left out if it holds nothing.
    pub(crate) is_optional: bool,
}

#[derive(Debug)]
pub(crate) struct MapEntry {
    pub(crate) key: Node,
    pub(crate) value: Element,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    /// `a.b` or `a[b]`.
    Required,
    /// `a.?b` or `a[?b]`.
    Optional,
    /// `has(a.b)`.
    Presence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Connective {
    And,
    Or,
}

impl Connective {
    /// One operand with this value decides the result, whatever the others are.
    pub(crate) fn deciding_value(self) -> bool {
        self == Self::Or
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FallbackKind {
    Or,
    OrValue,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binding {
    /// `cel.bind`.
    Plain,
    OptMap,
    OptFlatMap,
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub(crate) kind: LoopKind,
    pub(crate) range: Node,
    /// With two variables, a loop binds the index or key and then the value. With one, it binds a
    /// list's item or a map's key.
    pub(crate) has_two_variables: bool,
    pub(crate) filter: Option<Node>,
    pub(crate) body: Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LoopKind {
    All,
    Exists,
    ExistsOne,
    ToList,
    ToMap,
    ToEntries,
    SortBy,
}
