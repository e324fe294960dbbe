//! CEL as a tree. Text from an input can only ever become a literal in it, never code.
//!
//! The constructors fold what is constant, so that callers need not treat simple cases apart.

mod print;

use std::{cell::RefCell, rc::Rc};

use serde_json::Value;

pub(crate) use self::print::is_identifier;

/// The evaluator takes 4,096 nodes. A tree shares its parts, so it can be far larger than its input.
pub(crate) const MAX_SIZE: usize = 4000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cel {
    kind: Rc<Kind>,
    /// How many nodes it has once it is written out.
    pub size: usize,
}

#[derive(Debug, PartialEq)]
enum Kind {
    Literal(Value),
    Name(String),
    /// `of.key` or `of[key]`, with a `?` if the result is optional.
    Member {
        of: Cel,
        key: Cel,
        is_optional: bool,
    },
    Call {
        target: Option<Cel>,
        name: &'static str,
        args: Vec<Cel>,
    },
    Not(Cel),
    /// One operator between two or more operands.
    Chain(&'static str, Vec<Cel>),
    Choice([Cel; 3]),
    List(Vec<Cel>),
    Map(Vec<(Cel, Cel)>),
    Struct(String, Vec<(String, Cel)>),
}

impl Kind {
    fn children(&self) -> Vec<&Cel> {
        match self {
            Self::Literal(_) | Self::Name(_) => Vec::new(),
            Self::Member { of, key, .. } => vec![of, key],
            Self::Call { target, args, .. } => target.iter().chain(args).collect(),
            Self::Not(operand) => vec![operand],
            Self::Chain(_, items) | Self::List(items) => items.iter().collect(),
            Self::Choice(parts) => parts.iter().collect(),
            Self::Map(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .collect(),
            Self::Struct(_, fields) => fields.iter().map(|(_, value)| value).collect(),
        }
    }
}

impl From<Kind> for Cel {
    fn from(kind: Kind) -> Self {
        let sizes = kind.children().into_iter().map(|child| child.size);
        Self {
            size: sizes.fold(1, usize::saturating_add),
            kind: Rc::new(kind),
        }
    }
}

pub(crate) fn literal(value: impl Into<Value>) -> Cel {
    Kind::Literal(value.into()).into()
}

pub(crate) fn empty_list() -> Cel {
    list([])
}

pub(crate) fn name(name: &str) -> Cel {
    Kind::Name(name.to_owned()).into()
}

pub(crate) fn call(name: &'static str, args: impl IntoIterator<Item = Cel>) -> Cel {
    let args = Vec::from_iter(args);
    Kind::Call {
        target: None,
        name,
        args,
    }
    .into()
}

pub(crate) fn list(items: impl IntoIterator<Item = Cel>) -> Cel {
    let items = Vec::from_iter(items);
    let constants = items.iter().map(|item| item.constant().cloned());
    match constants.collect::<Option<Vec<Value>>>() {
        Some(values) => literal(values),
        None => Kind::List(items).into(),
    }
}

pub(crate) fn map(entries: Vec<(Cel, Cel)>) -> Cel {
    Kind::Map(entries).into()
}

/// The names of the type and of the fields must be identifiers.
pub(crate) fn structure(type_name: String, fields: Vec<(String, Cel)>) -> Cel {
    Kind::Struct(type_name, fields).into()
}

pub(crate) fn all(operands: impl IntoIterator<Item = Cel>) -> Cel {
    logic("&&", true, operands)
}

pub(crate) fn any(operands: impl IntoIterator<Item = Cel>) -> Cel {
    logic("||", false, operands)
}

fn logic(operator: &'static str, neutral: bool, operands: impl IntoIterator<Item = Cel>) -> Cel {
    let mut kept = Vec::<Cel>::new();
    for operand in operands
        .into_iter()
        .flat_map(|operand| operand.operands(operator))
    {
        if operand.is(!neutral) {
            return operand;
        }
        let is_small = kept.len() < 64 && operand.size < 64;
        let is_repeated = is_small && kept.contains(&operand);
        if !operand.is(neutral) && !is_repeated {
            kept.push(operand);
        }
    }
    chain(operator, kept).unwrap_or_else(|| literal(neutral))
}

fn chain(operator: &'static str, mut operands: Vec<Cel>) -> Option<Cel> {
    if operands.len() > 1 {
        return Some(Kind::Chain(operator, operands).into());
    }
    operands.pop()
}

/// Joins strings, or lists. `empty` is the result if there is nothing to join.
pub(crate) fn concat(parts: impl IntoIterator<Item = Cel>, empty: Cel) -> Cel {
    let mut kept = Vec::<Cel>::new();
    for part in parts.into_iter().flat_map(|part| part.operands("+")) {
        let joined = kept.last().and_then(|last| last.joined(&part));
        match joined {
            _ if part == empty => {}
            Some(joined) => *kept.last_mut().expect("it was just read") = joined,
            None => kept.push(part),
        }
    }
    chain("+", kept).unwrap_or(empty)
}

pub(crate) fn choose(condition: &Cel, then: Cel, otherwise: Cel) -> Cel {
    match (condition.constant(), then.constant(), otherwise.constant()) {
        (Some(Value::Bool(true)), ..) => then,
        (Some(Value::Bool(false)), ..) => otherwise,
        (_, Some(Value::Bool(true)), _) => any([condition.clone(), otherwise]),
        (_, Some(Value::Bool(false)), _) => all([condition.not(), otherwise]),
        (_, _, Some(Value::Bool(true))) => any([condition.not(), then]),
        (_, _, Some(Value::Bool(false))) => all([condition.clone(), then]),
        _ => Kind::Choice([condition.clone(), then, otherwise]).into(),
    }
}

impl Cel {
    pub fn constant(&self) -> Option<&Value> {
        match &*self.kind {
            Kind::Literal(value) => Some(value),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        self.constant()?.as_str()
    }

    pub fn is(&self, flag: bool) -> bool {
        self.constant() == Some(&Value::Bool(flag))
    }

    /// The items, if it is written as a list.
    pub fn items(&self) -> Option<Vec<Self>> {
        match &*self.kind {
            Kind::List(items) => Some(items.clone()),
            Kind::Literal(Value::Array(items)) => {
                Some(items.iter().cloned().map(literal).collect())
            }
            _ => None,
        }
    }

    /// Whether it uses this name. One that is too large to be written is not searched.
    pub fn reads(&self, wanted: &str) -> bool {
        match &*self.kind {
            _ if self.size > MAX_SIZE => true,
            Kind::Name(name) => name == wanted,
            kind => kind.children().iter().any(|child| child.reads(wanted)),
        }
    }

    fn operands(self, wanted: &str) -> Vec<Self> {
        match &*self.kind {
            Kind::Chain(operator, operands) if *operator == wanted && self.size <= MAX_SIZE => {
                operands.clone()
            }
            _ => vec![self],
        }
    }

    fn joined(&self, next: &Self) -> Option<Self> {
        if let (Some(first), Some(second)) = (self.text(), next.text()) {
            return Some(literal(format!("{first}{second}")));
        }
        Some(list(self.items()?.into_iter().chain(next.items()?)))
    }

    pub fn member(&self, key: Self, is_optional: bool) -> Self {
        let of = self.clone();
        Kind::Member {
            of,
            key,
            is_optional,
        }
        .into()
    }

    /// Follows fields that are parted by dots.
    pub fn field(&self, path: &str) -> Self {
        path.split('.')
            .fold(self.clone(), |of, key| of.member(literal(key), false))
    }

    pub fn optional_field(&self, key: &str) -> Self {
        self.member(literal(key), true)
    }

    /// Whether an optional has a value.
    pub fn is_present(&self) -> Self {
        match &*self.kind {
            Kind::Member { of, key, .. } if key.text().is_some_and(print::is_identifier) => {
                call("has", [of.member(key.clone(), false)])
            }
            _ => self.method("hasValue", []),
        }
    }

    pub fn method(&self, name: &'static str, args: impl IntoIterator<Item = Self>) -> Self {
        let target = Some(self.clone());
        let args = Vec::from_iter(args);
        Kind::Call { target, name, args }.into()
    }

    pub fn binary(&self, operator: &'static str, right: Self) -> Self {
        let is_scalar = |value: &&Value| value.is_string() || value.is_boolean() || value.is_i64();
        let left_value = self.constant().filter(is_scalar);

        match (operator, left_value, right.constant()) {
            ("==", Some(left), Some(right)) if is_scalar(&right) => literal(left == right),
            ("in", Some(left), Some(Value::Array(items))) => literal(items.contains(left)),
            ("in", _, Some(Value::Array(items))) if items.len() == 1 => {
                self.binary("==", literal(items[0].clone()))
            }
            ("!=", ..) => self.binary("==", right).not(),
            _ => Kind::Chain(operator, vec![self.clone(), right]).into(),
        }
    }

    pub fn not(&self) -> Self {
        match &*self.kind {
            Kind::Literal(Value::Bool(flag)) => literal(!flag),
            Kind::Not(operand) => operand.clone(),
            Kind::Chain("&&", operands) if self.size <= MAX_SIZE => {
                any(operands.iter().map(Self::not))
            }
            Kind::Chain("||", operands) if self.size <= MAX_SIZE => {
                all(operands.iter().map(Self::not))
            }
            Kind::Chain(operator, operands) if let Some(opposite) = opposite(operator) => {
                Kind::Chain(opposite, operands.clone()).into()
            }
            _ => Kind::Not(self.clone()).into(),
        }
    }

    /// Applies a macro such as `all` or `map`, in which `variable` stands for each item.
    pub fn each(&self, macro_name: &'static str, variable: &Self, body: Self) -> Self {
        let is_empty = self.items().is_some_and(|items| items.is_empty());
        match macro_name {
            "all" if is_empty || body.is(true) => literal(true),
            "exists" if is_empty || body.is(false) => literal(false),
            "all" if body.is(false) => call("size", [self.clone()]).binary("==", literal(0)),
            "exists" if body.is(true) => call("size", [self.clone()]).binary(">", literal(0)),
            "filter" if body.is(true) => self.clone(),
            "map" if body == *variable => self.clone(),
            _ => self.method(macro_name, [variable.clone(), body]),
        }
    }
}

fn opposite(operator: &str) -> Option<&'static str> {
    let pairs = [("==", "!="), ("<", ">="), (">", "<=")];
    pairs.into_iter().find_map(|(one, other)| match operator {
        _ if operator == one => Some(other),
        _ if operator == other => Some(one),
        _ => None,
    })
}

/// The variables of the macros that enclose what is being built.
#[derive(Default)]
pub(crate) struct Variables(RefCell<Vec<String>>);

impl Variables {
    /// Calls `build` with a variable that hides no other, named after the items of `collection`.
    pub fn with<T>(&self, collection: &str, build: impl FnOnce(&Cel) -> T) -> T {
        let stem = item_name(collection);
        let is_free = |candidate: &String| !self.0.borrow().contains(candidate);
        let numbered = (2..).map(|number| format!("{stem}{number}"));
        let chosen = std::iter::once(stem.clone()).chain(numbered).find(is_free);
        let chosen = chosen.unwrap_or(stem);

        let variable = name(&chosen);
        self.0.borrow_mut().push(chosen);
        let built = build(&variable);
        self.0.borrow_mut().pop();
        built
    }
}

fn item_name(collection: &str) -> String {
    const TAKEN: [&str; 8] = [
        "object", "request", "resource", "variable", "json", "regex", "list", "type",
    ];
    let singular = match collection.strip_suffix("ies") {
        _ if collection.ends_with("ontainers") => "container".to_owned(),
        Some(stem) => format!("{stem}y"),
        None => collection.trim_end_matches('s').to_owned(),
    };

    let is_fit = print::is_identifier(&singular) && singular.len() <= 16;
    if is_fit && !TAKEN.contains(&singular.as_str()) {
        return singular;
    }
    "item".to_owned()
}
