//! From source to [`Program`]: every name, function and literal pattern is resolved here.

use cel::{
    common::ast::{
        CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators as op,
    },
    parser::PrattParser,
};
use serde_json::Value;
use windlass_api::decode::suggest;

use crate::{
    library::{self, Style, regex::Search},
    operators::Operator,
    pattern,
    program::{Access, Binding, Loop, LoopKind, Node, Program},
};

const MAX_SOURCE_BYTES: usize = 100_000;
const MAX_NODES: usize = 4096;
const MAX_DEPTH: usize = 128;
/// The parser's tree can be as deep as its source is long, and is walked and dropped recursively,
/// so a source longer than this is parsed on a stack of its own.
const SHALLOW_BYTES: usize = 256;
const DEEP_STACK: usize = 64 << 20;
const TYPES: [&str; 11] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
];
const QUALIFIED_TYPES: [&str; 4] = [
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
    "net.IP",
    "net.CIDR",
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CompileError {
    #[error("syntax error at line {line}, column {column}: {message}")]
    Syntax {
        line: isize,
        column: isize,
        message: String,
    },
    #[error("{0}")]
    Invalid(String),
}

type Result<T> = std::result::Result<T, CompileError>;

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(CompileError::Invalid(message.into()))
}

/// The names that expressions may use: globals, and `variables.<name>`.
#[derive(Debug)]
pub struct Environment {
    globals: &'static [&'static str],
    pub(crate) variables: Vec<(String, Program)>,
}

impl Environment {
    /// An activation gives the globals' values in this order. There can be 32.
    pub fn new(globals: &'static [&'static str]) -> Self {
        Self {
            globals,
            variables: Vec::new(),
        }
    }

    /// Adds a variable, which may read the earlier ones and is evaluated at most once, when read.
    pub fn define(&mut self, name: &str, source: &str) -> Result<()> {
        if self.variables.iter().any(|(known, _)| known == name) {
            return invalid(format!(
                "the variable {name:?} is defined twice; rename one"
            ));
        }
        let program = self.compile(source)?;
        self.variables.push((name.to_owned(), program));
        Ok(())
    }

    pub fn compile(&self, source: &str) -> Result<Program> {
        if source.len() > MAX_SOURCE_BYTES {
            return invalid(format!(
                "longer than {MAX_SOURCE_BYTES} bytes; split it into variables"
            ));
        }
        if source.len() <= SHALLOW_BYTES {
            return self.parse_and_lower(source);
        }
        std::thread::scope(|scope| {
            let roomy = std::thread::Builder::new().stack_size(DEEP_STACK);
            // Like a lack of memory, and no fault of the expression: a policy that was taken for broken would have no effect.
            let thread = roomy
                .spawn_scoped(scope, || self.parse_and_lower(source))
                .expect("the process cannot start a thread");
            thread.join().unwrap_or_else(|_| {
                invalid("the parser failed on this expression; write it another way")
            })
        })
    }

    fn parse_and_lower(&self, source: &str) -> Result<Program> {
        let parser = PrattParser::new()
            .enable_optional_syntax(true)
            .enable_ident_escape_syntax(true);
        let ast = parser
            .max_expression_node_count(MAX_NODES)
            .parse(source)
            .map_err(|failed| {
                let first = failed.errors.into_iter().next();
                let ((line, column), message) = first
                    .map(|error| (error.pos, error.msg))
                    .unwrap_or_default();
                CompileError::Syntax {
                    line,
                    column,
                    message: message.trim_start_matches("Syntax error: ").to_owned(),
                }
            })?;
        let mut lowering = Lowering {
            environment: self,
            locals: Vec::new(),
            depth: 0,
            deepest: 0,
            globals: 0,
        };
        let root = lowering.node(&ast)?;
        Ok(Program {
            root,
            depth: lowering.deepest,
            globals: lowering.globals,
        })
    }
}

struct Lowering<'a> {
    environment: &'a Environment,
    locals: Vec<&'a str>,
    depth: usize,
    deepest: usize,
    globals: u32,
}

fn dotted_name(ast: &IdedExpr, parts_left: usize) -> Option<String> {
    match &ast.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) if !select.test => Some(format!(
            "{}.{}",
            dotted_name(&select.operand, parts_left.checked_sub(1)?)?,
            select.field
        )),
        _ => None,
    }
}

fn literal_text(ast: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &ast.expr {
        Some(text.inner())
    } else {
        None
    }
}

fn arguments(ast: &IdedExpr) -> &[IdedExpr] {
    if let Expr::Call(call) = &ast.expr {
        &call.args
    } else {
        &[]
    }
}

impl<'a> Lowering<'a> {
    fn reach(&mut self, depth: usize) -> Result<()> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH {
            invalid(format!("nested more than {MAX_DEPTH} deep; simplify it"))
        } else {
            Ok(())
        }
    }

    fn node(&mut self, ast: &'a IdedExpr) -> Result<Node> {
        self.depth += 1;
        self.reach(self.depth)?;
        let node = match &ast.expr {
            Expr::Literal(literal) => Ok(match literal {
                LiteralValue::Null => Node::Constant(Value::Null),
                LiteralValue::Boolean(flag) => Node::Constant((**flag).into()),
                LiteralValue::Int(number) => Node::Constant((**number).into()),
                LiteralValue::Double(number) => Node::Constant((**number).into()),
                LiteralValue::String(text) => Node::Constant(text.inner().into()),
                LiteralValue::UInt(number) => Node::Uint(**number),
                LiteralValue::Bytes(bytes) => Node::Bytes(bytes.inner().into()),
            }),
            Expr::Ident(name) => self.identifier(name),
            Expr::Select(select) => {
                let name = dotted_name(ast, 2);
                match QUALIFIED_TYPES
                    .iter()
                    .find(|known| name.as_deref() == Some(known))
                {
                    Some(known) => Ok(Node::Type(known)),
                    None if select.test => {
                        self.select(&select.operand, &select.field, Access::Presence)
                    }
                    None => self.select(&select.operand, &select.field, Access::Required),
                }
            }
            Expr::List(list) => self.list(&list.elements, &list.optional_indices),
            Expr::Map(map) => {
                let entry = |entry: &'a cel::common::ast::IdedEntryExpr| match &entry.expr {
                    EntryExpr::MapEntry(entry) => Ok((
                        self.node(&entry.key)?,
                        self.node(&entry.value)?,
                        entry.optional,
                    )),
                    EntryExpr::StructField(_) => invalid("a map's keys must be expressions"),
                };
                map.entries
                    .iter()
                    .map(entry)
                    .collect::<Result<_>>()
                    .map(Node::Map)
            }
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(expanded) => self.standard_macro(expanded),
            Expr::Struct(object) => invalid(format!(
                "{}{{...}} is not supported; use a map",
                object.type_name
            )),
            Expr::Unspecified => invalid("the expression is empty"),
        };
        self.depth -= 1;
        node
    }

    fn nodes<const N: usize>(&mut self, asts: [&'a IdedExpr; N]) -> Result<Box<[Node; N]>> {
        let nodes: Vec<Node> = asts
            .into_iter()
            .map(|ast| self.node(ast))
            .collect::<Result<_>>()?;
        nodes
            .into_boxed_slice()
            .try_into()
            .or_else(|_| invalid("wrong number of operands"))
    }

    fn identifier(&mut self, name: &str) -> Result<Node> {
        let globals = self.environment.globals;
        if let Some(distance) = self.locals.iter().rev().position(|local| *local == name) {
            Ok(Node::Local(distance))
        } else if let Some(index) = globals.iter().position(|global| *global == name) {
            self.globals |= 1 << index;
            Ok(Node::Global(index))
        } else if let Some(known) = TYPES.iter().find(|known| **known == name) {
            Ok(Node::Type(known))
        } else if name == "authorizer" {
            invalid(
                "authorizer is not supported; test request.userInfo, or keep this rule as a ValidatingAdmissionPolicy",
            )
        } else {
            let known = globals.iter().chain(&self.locals).copied();
            invalid(format!(
                "undeclared reference to {name:?}; {}",
                suggest(name, known)
            ))
        }
    }

    fn select(&mut self, operand: &'a IdedExpr, field: &str, access: Access) -> Result<Node> {
        if !matches!(&operand.expr, Expr::Ident(name) if name == "variables" && !self.locals.contains(&"variables"))
        {
            return Ok(Node::Select(
                Box::new(self.node(operand)?),
                field.into(),
                access,
            ));
        }
        let variables = &self.environment.variables;
        let Some(index) = variables.iter().position(|(name, _)| name == field) else {
            let advice = suggest(field, variables.iter().map(|(name, _)| name.as_str()));
            return invalid(format!(
                "variables.{field} is not defined before this point; {advice}"
            ));
        };
        self.reach(self.depth + variables[index].1.depth)?;
        self.globals |= variables[index].1.globals;
        Ok(match access {
            Access::Required => Node::Variable(index),
            Access::Optional => Node::Call(library::OPTIONAL_OF, vec![Node::Variable(index)]),
            Access::Presence => Node::Constant(true.into()),
        })
    }

    fn list(&mut self, items: &'a [IdedExpr], optional: &[usize]) -> Result<Node> {
        let lower = |(index, item)| Ok((self.node(item)?, optional.contains(&index)));
        let items: Vec<(Node, bool)> =
            items.iter().enumerate().map(lower).collect::<Result<_>>()?;
        let constant = |item: &(Node, bool)| match item {
            (Node::Constant(value), false) => Some(value.clone()),
            _ => None,
        };
        Ok(items
            .iter()
            .map(constant)
            .collect::<Option<Value>>()
            .map_or_else(|| Node::List(items), Node::Constant))
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<Node> {
        let name = call.func_name.as_str();
        if let (Some(operator), [left, right]) = (Operator::named(name), &call.args[..]) {
            return Ok(Node::Binary(self.nodes([left, right])?, operator));
        }
        let target = call.target.as_deref();
        let namespace = target.and_then(|target| dotted_name(target, 0));
        let namespace = namespace.filter(|name| library::NAMESPACES.contains(&name.as_str()));
        let qualified = namespace
            .as_ref()
            .map(|namespace| format!("{namespace}.{name}"));
        // A macro's variable may be called `ip` or `format`; a function of that full name still wins.
        let shadowed = namespace.is_some_and(|namespace| self.locals.contains(&namespace.as_str()));
        let qualified =
            qualified.filter(|name| !shadowed || library::names().any(|known| known == name));
        let (name, target) = qualified
            .as_deref()
            .map_or((name, target), |name| (name, None));
        Ok(match (name, target, &call.args[..]) {
            (op::LOGICAL_AND, _, [left, right]) => Node::Logical(self.nodes([left, right])?, false),
            (op::LOGICAL_OR, _, [left, right]) => Node::Logical(self.nodes([left, right])?, true),
            (op::CONDITIONAL, _, [test, yes, no]) => {
                Node::Conditional(self.nodes([test, yes, no])?)
            }
            (op::INDEX, _, [operand, index]) => {
                Node::Index(self.nodes([operand, index])?, Access::Required)
            }
            (op::OPT_INDEX, _, [operand, index]) => {
                Node::Index(self.nodes([operand, index])?, Access::Optional)
            }
            (op::OPT_SELECT, _, [operand, field]) => self.select(
                operand,
                literal_text(field).unwrap_or_default(),
                Access::Optional,
            )?,
            ("or" | "orValue", Some(first), [other]) => {
                Node::Fallback(self.nodes([first, other])?, name == "orValue")
            }
            ("cel.bind", None, [local, value, body]) => {
                self.bind(local, value, body, Binding::Plain)?
            }
            ("optMap", Some(value), [local, body]) => {
                self.bind(local, value, body, Binding::OptMap)?
            }
            ("optFlatMap", Some(value), [local, body]) => {
                self.bind(local, value, body, Binding::OptFlatMap)?
            }
            ("sortBy", Some(range), [local, key]) => {
                self.repeat(LoopKind::SortBy, range, &[Self::local(local)?], None, key)?
            }
            (_, Some(range), [first, second, filter @ .., body])
                if let Some(kind) = pair_macro(name, filter.len()) =>
            {
                self.repeat(
                    kind,
                    range,
                    &[Self::local(first)?, Self::local(second)?],
                    filter.first(),
                    body,
                )?
            }
            _ => self.function(name, target, &call.args)?,
        })
    }

    fn function(
        &mut self,
        name: &str,
        target: Option<&'a IdedExpr>,
        args: &'a [IdedExpr],
    ) -> Result<Node> {
        let asts: Vec<&IdedExpr> = target.into_iter().chain(args).collect();
        let mut nodes: Vec<Node> = asts
            .iter()
            .map(|ast| self.node(ast))
            .collect::<Result<_>>()?;
        let style = if target.is_some() {
            Style::Method
        } else {
            Style::Global
        };
        let Some(function) = library::find(name, style, nodes.len()) else {
            return if library::names().any(|known| known == name) {
                invalid(format!(
                    "no overload of {name:?} is called this way; check its receiver and arguments"
                ))
            } else {
                let advice = suggest(name, library::names());
                let advice = if advice.len() < 80 {
                    &advice
                } else {
                    "use one from the Kubernetes CEL library"
                };
                invalid(format!("the function {name:?} is not supported; {advice}"))
            };
        };
        match (
            Search::named(name),
            asts.get(1).and_then(|ast| literal_text(ast)),
        ) {
            (Some(search), Some(source)) => {
                nodes.remove(1);
                Ok(Node::Search(
                    search,
                    Box::new(pattern::compile(source).or_else(invalid)?),
                    nodes,
                ))
            }
            _ => Ok(Node::Call(function, nodes)),
        }
    }

    fn local(ast: &'a IdedExpr) -> Result<&'a str> {
        if let Expr::Ident(name) = &ast.expr {
            Ok(name)
        } else {
            invalid("a macro's variable must be a plain name")
        }
    }

    fn scoped(&mut self, locals: &[&'a str], ast: &'a IdedExpr) -> Result<Node> {
        self.locals.extend(locals);
        let node = self.node(ast);
        self.locals.truncate(self.locals.len() - locals.len());
        node
    }

    fn bind(
        &mut self,
        local: &'a IdedExpr,
        value: &'a IdedExpr,
        body: &'a IdedExpr,
        how: Binding,
    ) -> Result<Node> {
        Ok(Node::Bind(
            Box::new([
                self.node(value)?,
                self.scoped(&[Self::local(local)?], body)?,
            ]),
            how,
        ))
    }

    fn repeat(
        &mut self,
        kind: LoopKind,
        range: &'a IdedExpr,
        locals: &[&'a str],
        filter: Option<&'a IdedExpr>,
        body: &'a IdedExpr,
    ) -> Result<Node> {
        Ok(Node::Loop(Box::new(Loop {
            kind,
            range: self.node(range)?,
            pair: locals.len() == 2,
            filter: filter
                .map(|filter| self.scoped(locals, filter))
                .transpose()?,
            body: self.scoped(locals, body)?,
        })))
    }

    /// The parser expands the standard macros into folds, whose accumulator would be copied at
    /// every step. The accumulator's first value tells which macro it was.
    fn standard_macro(&mut self, fold: &'a ComprehensionExpr) -> Result<Node> {
        let appended = |step: &'a IdedExpr| match arguments(step).get(1).map(|list| &list.expr) {
            Some(Expr::List(list)) => list.elements.first(),
            _ => None,
        };
        let (kind, filter, body) = match (&fold.accu_init.expr, arguments(&fold.loop_step)) {
            (Expr::Literal(LiteralValue::Boolean(start)), [_, test]) => (
                if **start {
                    LoopKind::All
                } else {
                    LoopKind::Exists
                },
                None,
                Some(test),
            ),
            (Expr::Literal(_), [test, _, _]) => (LoopKind::ExistsOne, None, Some(test)),
            (_, [filter, step, _]) => (LoopKind::ToList, Some(filter), appended(step)),
            _ => (LoopKind::ToList, None, appended(&fold.loop_step)),
        };
        let Some(body) = body else {
            return invalid("this macro is not supported");
        };
        self.repeat(kind, &fold.iter_range, &[&fold.iter_var], filter, body)
    }
}

/// The two-variable macro of this name that takes this many filters.
fn pair_macro(name: &str, filters: usize) -> Option<LoopKind> {
    Some(match (name, filters) {
        ("all", 0) => LoopKind::All,
        ("exists", 0) => LoopKind::Exists,
        ("existsOne" | "exists_one", 0) => LoopKind::ExistsOne,
        ("transformList", 0 | 1) => LoopKind::ToList,
        ("transformMap", 0 | 1) => LoopKind::ToMap,
        ("transformMapEntry", 0 | 1) => LoopKind::ToEntries,
        _ => return None,
    })
}
