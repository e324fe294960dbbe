//! The compiled form of an expression.

use regex::Regex;
use serde_json::Value;

use crate::{
    library::{Function, regex::Search},
    lookup::Source,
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
    pub(crate) reads_authorizer: bool,
}

impl Program {
    /// Whether the program uses `authorizer`, directly or through a variable.
    pub fn reads_authorizer(&self) -> bool {
        self.reads_authorizer
    }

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
        role: Role,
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
    Lookup(Box<Lookup>),
    Authorizer,
    /// The `check` method, which ends a chain that begins with `authorizer`.
    Authorize {
        check: Box<Node>,
        verb: Box<Node>,
    },
}

impl Node {
    pub(crate) fn children(&self) -> Vec<&Self> {
        match self {
            Self::Constant(_) | Self::Uint(_) | Self::Bytes(_) | Self::Type(_) => Vec::new(),
            Self::Authorizer | Self::Global(_) | Self::Variable(_) | Self::Local(_) => Vec::new(),
            Self::Select { operand, .. } => vec![operand],
            Self::Index { operand, key, .. } => vec![operand, key],
            Self::Logical { left, right, .. } | Self::Binary { left, right, .. } => {
                vec![left, right]
            }
            Self::Fallback {
                optional, fallback, ..
            } => vec![optional, fallback],
            Self::Bind { value, body, .. } => vec![value, body],
            Self::Conditional {
                test,
                if_true,
                if_false,
            } => vec![test, if_true, if_false],
            Self::List(elements) => elements.iter().map(|element| &element.node).collect(),
            Self::Map(entries) => entries
                .iter()
                .flat_map(|entry| [&entry.key, &entry.value.node])
                .collect(),
            Self::Call { args, .. } | Self::Search { args, .. } => args.iter().collect(),
            Self::Lookup(lookup) => lookup.args.iter().collect(),
            Self::Authorize { check, verb } => vec![check, verb],
            Self::Loop(the_loop) => {
                let mut children = vec![&the_loop.range, &the_loop.body];
                children.extend(&the_loop.filter);
                children
            }
        }
    }
}

/// What the analyses of a program must know about a function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Not,
    /// It returns its argument, but for an optional around it.
    Identity,
    Size,
    Other,
}

#[derive(Debug)]
pub(crate) struct Lookup {
    pub(crate) verb: Verb,
    pub(crate) source: Source,
    /// The namespace, and then the name or the labels.
    pub(crate) args: Vec<Node>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Get,
    List,
    ListByLabels,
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
