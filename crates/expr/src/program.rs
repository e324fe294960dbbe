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
    pub(crate) globals: u32,
}

impl Program {
    /// Whether the program itself names the global at this index.
    pub fn reads(&self, global: usize) -> bool {
        self.globals & (1 << global) != 0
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
    /// A macro's own variable, counted from the innermost.
    Local(usize),
    Select(Box<Node>, Box<str>, Access),
    Index(Box<[Node; 2]>, Access),
    /// `true` marks an item that is written `?item`.
    List(Vec<(Node, bool)>),
    Map(Vec<(Node, Node, bool)>),
    /// `&&` when the deciding value is false, `||` when it is true.
    Logical(Box<[Node; 2]>, bool),
    Conditional(Box<[Node; 3]>),
    Binary(Box<[Node; 2]>, Operator),
    Call(Function, Vec<Node>),
    /// A search with a literal pattern; the arguments leave the pattern out.
    Search(Search, Box<Regex>, Vec<Node>),
    /// `or`, or with `true`, `orValue`.
    Fallback(Box<[Node; 2]>, bool),
    Bind(Box<[Node; 2]>, Binding),
    Loop(Box<Loop>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    Required,
    Optional,
    Presence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binding {
    Plain,
    OptMap,
    OptFlatMap,
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub(crate) kind: LoopKind,
    pub(crate) range: Node,
    /// Whether it binds the index or key and the value, not just one of them.
    pub(crate) pair: bool,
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
