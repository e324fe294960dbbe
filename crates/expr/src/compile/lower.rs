//! Lowers the parser's tree to a [`Program`], resolving every name, function and literal pattern.

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedEntryExpr, IdedExpr, LiteralValue,
    StructExpr, operators as op,
};
use serde_json::Value;
use windlass_api::decode::suggest;

use super::{Environment, Result, invalid, lookup};
use crate::{
    library::{self, Style, regex::Search},
    operators::Operator,
    pattern,
    program::{
        Access, Binding, Connective, Element, FallbackKind, Loop, LoopKind, MapEntry, Node,
        Program, Role,
    },
};

const MAX_DEPTH: usize = 128;
/// Advice this long is a list of every function, which helps nobody.
const MAX_ADVICE_BYTES: usize = 80;
/// Kyverno has these. Of `resource` we have only `Get` and `List`, and of `image` only `image()`.
const ABSENT_LIBRARIES: [&str; 8] = [
    "globalContext",
    "http",
    "image",
    "json",
    "resource",
    "time",
    "x509",
    "yaml",
];
const PATCH_FIELDS: [&str; 4] = ["op", "path", "from", "value"];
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

pub(super) fn lower(environment: &Environment, ast: &IdedExpr) -> Result<Program> {
    let mut lowering = Lowering {
        environment,
        locals: Vec::new(),
        depth: 0,
        deepest: 0,
        globals_read: 0,
        reads_authorizer: false,
    };
    let root = lowering.node(ast)?;

    Ok(Program {
        root,
        depth: lowering.deepest,
        globals_read: lowering.globals_read,
        reads_authorizer: lowering.reads_authorizer,
    })
}

struct Lowering<'a> {
    environment: &'a Environment,
    /// The variables of the enclosing macros, with the innermost last.
    locals: Vec<&'a str>,
    depth: usize,
    deepest: usize,
    globals_read: u32,
    reads_authorizer: bool,
}

impl<'a> Lowering<'a> {
    fn record_depth(&mut self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return invalid(format!("nested more than {MAX_DEPTH} deep; simplify it"));
        }

        self.deepest = self.deepest.max(depth);
        Ok(())
    }

    fn node(&mut self, ast: &'a IdedExpr) -> Result<Node> {
        self.depth += 1;
        self.record_depth(self.depth)?;

        let node = match &ast.expr {
            Expr::Literal(value) => Ok(literal(value)),
            Expr::Ident(name) => self.identifier(name),
            Expr::Select(_) if let Some(name) = qualified_type(ast) => Ok(Node::Type(name)),
            Expr::Select(select) => {
                let access = if select.test {
                    Access::Presence
                } else {
                    Access::Required
                };
                self.select(&select.operand, &select.field, access)
            }
            Expr::List(list) => self.list(&list.elements, &list.optional_indices),
            Expr::Map(map) => self.map(&map.entries),
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(fold) => self.standard_macro(fold),
            Expr::Struct(object) => self.object(object),
            Expr::Unspecified => invalid("the expression is empty"),
        };

        self.depth -= 1;
        node
    }

    fn boxed(&mut self, ast: &'a IdedExpr) -> Result<Box<Node>> {
        self.node(ast).map(Box::new)
    }

    fn identifier(&mut self, name: &str) -> Result<Node> {
        if let Some(distance) = self.locals.iter().rev().position(|local| *local == name) {
            return Ok(Node::Local(distance));
        }

        let globals = self.environment.globals;
        if let Some(index) = globals.iter().position(|global| *global == name) {
            self.globals_read |= 1 << index;
            return Ok(Node::Global(index));
        }

        if let Some(type_name) = TYPES.into_iter().find(|known| *known == name) {
            return Ok(Node::Type(type_name));
        }

        if name == "authorizer" {
            self.reads_authorizer = true;
            return Ok(Node::Authorizer);
        }

        if ABSENT_LIBRARIES.contains(&name) {
            return invalid(format!(
                "this function of the library {name:?} is not supported; do without it"
            ));
        }

        let advice = suggest(name, globals.iter().chain(&self.locals).copied());
        invalid(format!("undeclared reference to {name:?}; {advice}"))
    }

    fn select(&mut self, operand: &'a IdedExpr, field: &str, access: Access) -> Result<Node> {
        let names_variables = matches!(&operand.expr, Expr::Ident(name) if name == "variables");
        if names_variables && !self.locals.contains(&"variables") {
            return self.variable(field, access);
        }

        let operand = self.boxed(operand)?;
        if matches!(*operand, Node::Authorizer) && field == "requestResource" {
            return Ok(Node::Call {
                function: library::authorizer::request_resource,
                role: Role::Other,
                args: vec![self.identifier("request")?],
            });
        }

        Ok(Node::Select {
            operand,
            field: field.into(),
            access,
        })
    }

    fn variable(&mut self, name: &str, access: Access) -> Result<Node> {
        let variables = &self.environment.variables;
        let names = || variables.iter().map(|variable| variable.name.as_str());
        let Some(index) = names().position(|known| known == name) else {
            let advice = suggest(name, names());
            return invalid(format!(
                "variables.{name} is not defined before this point; {advice}"
            ));
        };

        let program = &variables[index].program;
        self.record_depth(self.depth + program.depth)?;
        self.globals_read |= program.globals_read;
        self.reads_authorizer |= program.reads_authorizer;

        Ok(match access {
            Access::Required => Node::Variable(index),
            Access::Optional => Node::Call {
                function: library::OPTIONAL_OF,
                role: Role::Identity,
                args: vec![Node::Variable(index)],
            },
            Access::Presence => Node::Constant(true.into()),
        })
    }

    fn list(&mut self, items: &'a [IdedExpr], optional_indices: &[usize]) -> Result<Node> {
        let mut elements = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            elements.push(Element {
                node: self.node(item)?,
                is_optional: optional_indices.contains(&index),
            });
        }

        // A list of constants is built here once, and not in every evaluation.
        let constants: Option<Value> = elements.iter().map(constant_of).collect();
        Ok(match constants {
            Some(list) => Node::Constant(list),
            None => Node::List(elements),
        })
    }

    fn map(&mut self, asts: &'a [IdedEntryExpr]) -> Result<Node> {
        let mut entries = Vec::with_capacity(asts.len());
        for ast in asts {
            let EntryExpr::MapEntry(entry) = &ast.expr else {
                return invalid("a map's keys must be expressions");
            };

            let key = self.node(&entry.key)?;
            let value = Element {
                node: self.node(&entry.value)?,
                is_optional: entry.optional,
            };
            entries.push(MapEntry { key, value });
        }

        Ok(Node::Map(entries))
    }

    /// `Object{}` and `JSONPatch{}` are maps. A schema checks an object's fields later.
    fn object(&mut self, object: &'a StructExpr) -> Result<Node> {
        let name = object.type_name.as_str();
        let is_patch_type = name == "JSONPatch" || name.split('.').next() == Some("Object");
        if !is_patch_type || !self.environment.has_patch_types {
            return invalid(format!("{name}{{...}} is not supported; use a map"));
        }

        let mut entries = Vec::with_capacity(object.entries.len());
        for ast in &object.entries {
            let EntryExpr::StructField(entry) = &ast.expr else {
                return invalid("an object's fields must be names");
            };
            let field = entry.field.as_str();
            if name == "JSONPatch" && !PATCH_FIELDS.contains(&field) {
                let advice = suggest(field, PATCH_FIELDS);
                return invalid(format!("JSONPatch has no field {field:?}; {advice}"));
            }

            let value = Element {
                node: self.node(&entry.value)?,
                is_optional: entry.optional,
            };
            entries.push(MapEntry {
                key: Node::Constant(field.into()),
                value,
            });
        }
        Ok(Node::Map(entries))
    }

    /// The parser gives operators, macros that it does not expand, and functions all as calls.
    fn call(&mut self, call: &'a CallExpr) -> Result<Node> {
        let qualified_name = self.qualified_name(call);
        let (name, receiver) = match &qualified_name {
            Some(name) => (name.as_str(), None),
            None => (call.func_name.as_str(), call.target.as_deref()),
        };

        match (name, receiver, &call.args[..]) {
            (_, _, [left, right]) if let Some(operator) = Operator::named(name) => {
                Ok(Node::Binary {
                    operator,
                    left: self.boxed(left)?,
                    right: self.boxed(right)?,
                })
            }
            (op::LOGICAL_AND, _, [left, right]) => self.logical(Connective::And, left, right),
            (op::LOGICAL_OR, _, [left, right]) => self.logical(Connective::Or, left, right),
            (op::CONDITIONAL, _, [test, if_true, if_false]) => Ok(Node::Conditional {
                test: self.boxed(test)?,
                if_true: self.boxed(if_true)?,
                if_false: self.boxed(if_false)?,
            }),
            (op::INDEX, _, [operand, key]) => self.index(operand, key, Access::Required),
            (op::OPT_INDEX, _, [operand, key]) => self.index(operand, key, Access::Optional),
            (op::OPT_SELECT, _, [operand, field]) => {
                let field = literal_text(field).unwrap_or_default();
                self.select(operand, field, Access::Optional)
            }
            ("or", Some(optional), [fallback]) => {
                self.fallback(FallbackKind::Or, optional, fallback)
            }
            ("orValue", Some(optional), [fallback]) => {
                self.fallback(FallbackKind::OrValue, optional, fallback)
            }
            ("check", Some(check), [verb]) => Ok(Node::Authorize {
                check: self.boxed(check)?,
                verb: self.boxed(verb)?,
            }),
            (_, None, args) if lookup::NAMES.contains(&name) => {
                let args = args.iter().map(|arg| self.node(arg));
                lookup::lower(name, args.collect::<Result<_>>()?)
            }
            ("cel.bind", None, [local, value, body]) => {
                self.bind(Binding::Plain, local, value, body)
            }
            ("optMap", Some(value), [local, body]) => {
                self.bind(Binding::OptMap, local, value, body)
            }
            ("optFlatMap", Some(value), [local, body]) => {
                self.bind(Binding::OptFlatMap, local, value, body)
            }
            ("sortBy", Some(range), [local, key]) => {
                self.loop_over(range, LoopKind::SortBy, &[local_name(local)?], None, key)
            }
            (_, Some(range), [first, second, filters @ .., body])
                if let Some(kind) = two_variable_macro(name, filters.len()) =>
            {
                let locals = [local_name(first)?, local_name(second)?];
                self.loop_over(range, kind, &locals, filters.first(), body)
            }
            _ => self.function(name, receiver, &call.args),
        }
    }

    /// The parser reads `sets.contains(a, b)` as a method of `sets`. This returns the full name
    /// when what looks like a receiver is a namespace.
    fn qualified_name(&self, call: &CallExpr) -> Option<String> {
        let Expr::Ident(namespace) = &call.target.as_deref()?.expr else {
            return None;
        };
        let name = format!("{namespace}.{}", call.func_name);
        if lookup::NAMES.contains(&name.as_str()) {
            return Some(name);
        }
        if !library::NAMESPACES.contains(&namespace.as_str()) {
            return None;
        }

        // A macro's variable may be called `ip` or `format`. It hides the namespace, unless a
        // function has the full name.
        if self.locals.contains(&namespace.as_str()) && !library::has_function(&name) {
            return None;
        }

        Some(name)
    }

    fn logical(
        &mut self,
        connective: Connective,
        left: &'a IdedExpr,
        right: &'a IdedExpr,
    ) -> Result<Node> {
        Ok(Node::Logical {
            connective,
            left: self.boxed(left)?,
            right: self.boxed(right)?,
        })
    }

    fn index(&mut self, operand: &'a IdedExpr, key: &'a IdedExpr, access: Access) -> Result<Node> {
        Ok(Node::Index {
            operand: self.boxed(operand)?,
            key: self.boxed(key)?,
            access,
        })
    }

    fn fallback(
        &mut self,
        kind: FallbackKind,
        optional: &'a IdedExpr,
        fallback: &'a IdedExpr,
    ) -> Result<Node> {
        Ok(Node::Fallback {
            kind,
            optional: self.boxed(optional)?,
            fallback: self.boxed(fallback)?,
        })
    }

    fn function(
        &mut self,
        name: &str,
        receiver: Option<&'a IdedExpr>,
        args: &'a [IdedExpr],
    ) -> Result<Node> {
        let asts: Vec<&IdedExpr> = receiver.into_iter().chain(args).collect();
        let mut args: Vec<Node> = asts
            .iter()
            .map(|ast| self.node(ast))
            .collect::<Result<_>>()?;

        let style = match receiver {
            Some(_) => Style::Method,
            None => Style::Global,
        };
        let Some(function) = library::find(name, style, args.len()) else {
            return invalid(explain_unknown_call(name));
        };

        // A literal pattern is compiled here once, so that a mistake in it is a compile error.
        if let Some(search) = Search::named(name)
            && let Some(source) = asts.get(1).and_then(|ast| literal_text(ast))
        {
            let regex = Box::new(pattern::compile(source).or_else(invalid)?);
            args.remove(1);
            return Ok(Node::Search {
                search,
                regex,
                args,
            });
        }

        let role = match name {
            op::LOGICAL_NOT => Role::Not,
            "dyn" | "value" | "optional.of" => Role::Identity,
            "size" => Role::Size,
            _ => Role::Other,
        };
        Ok(Node::Call {
            function,
            role,
            args,
        })
    }

    fn with_locals(&mut self, locals: &[&'a str], ast: &'a IdedExpr) -> Result<Node> {
        let outer_count = self.locals.len();
        self.locals.extend(locals);
        let node = self.node(ast);
        self.locals.truncate(outer_count);
        node
    }

    fn bind(
        &mut self,
        binding: Binding,
        local: &'a IdedExpr,
        value: &'a IdedExpr,
        body: &'a IdedExpr,
    ) -> Result<Node> {
        let value = self.boxed(value)?;
        let body = Box::new(self.with_locals(&[local_name(local)?], body)?);
        Ok(Node::Bind {
            binding,
            value,
            body,
        })
    }

    fn loop_over(
        &mut self,
        range: &'a IdedExpr,
        kind: LoopKind,
        locals: &[&'a str],
        filter: Option<&'a IdedExpr>,
        body: &'a IdedExpr,
    ) -> Result<Node> {
        let range = self.node(range)?;
        let filter = match filter {
            Some(filter) => Some(self.with_locals(locals, filter)?),
            None => None,
        };
        let body = self.with_locals(locals, body)?;

        Ok(Node::Loop(Box::new(Loop {
            kind,
            range,
            has_two_variables: locals.len() == 2,
            filter,
            body,
        })))
    }

    /// The parser expands the standard macros into folds, whose accumulator would be copied at
    /// every step. This recovers the macro from the accumulator's first value and the step's shape.
    fn standard_macro(&mut self, fold: &'a ComprehensionExpr) -> Result<Node> {
        let mut filter = None;
        let (kind, body) = match (&fold.accu_init.expr, arguments(&fold.loop_step)) {
            // The step is `result && test` from true, or `result || test` from false.
            (Expr::Literal(LiteralValue::Boolean(start)), [_, test]) => {
                let kind = if **start {
                    LoopKind::All
                } else {
                    LoopKind::Exists
                };
                (kind, Some(test))
            }
            // The step is `test ? result + 1 : result`.
            (Expr::Literal(_), [test, _, _]) => (LoopKind::ExistsOne, Some(test)),
            // The step is `test ? result + [item] : result`.
            (_, [test, append, _]) => {
                filter = Some(test);
                (LoopKind::ToList, appended_item(append))
            }
            // The step is `result + [item]`.
            _ => (LoopKind::ToList, appended_item(&fold.loop_step)),
        };

        let Some(body) = body else {
            return invalid("this macro is not supported");
        };
        self.loop_over(&fold.iter_range, kind, &[&fold.iter_var], filter, body)
    }
}

fn literal(value: &LiteralValue) -> Node {
    match value {
        LiteralValue::Null => Node::Constant(Value::Null),
        LiteralValue::Boolean(flag) => Node::Constant((**flag).into()),
        LiteralValue::Int(number) => Node::Constant((**number).into()),
        LiteralValue::Double(number) => Node::Constant((**number).into()),
        LiteralValue::String(text) => Node::Constant(text.inner().into()),
        LiteralValue::UInt(number) => Node::Uint(**number),
        LiteralValue::Bytes(bytes) => Node::Bytes(bytes.inner().into()),
    }
}

fn constant_of(element: &Element) -> Option<Value> {
    match &element.node {
        Node::Constant(value) if !element.is_optional => Some(value.clone()),
        _ => None,
    }
}

fn qualified_type(ast: &IdedExpr) -> Option<&'static str> {
    let name = dotted_name(ast, 2)?;
    QUALIFIED_TYPES.into_iter().find(|known| *known == name)
}

fn dotted_name(ast: &IdedExpr, max_dots: usize) -> Option<String> {
    match &ast.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) if !select.test && max_dots > 0 => {
            let prefix = dotted_name(&select.operand, max_dots - 1)?;
            Some(format!("{prefix}.{}", select.field))
        }
        _ => None,
    }
}

fn literal_text(ast: &IdedExpr) -> Option<&str> {
    match &ast.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn local_name(ast: &IdedExpr) -> Result<&str> {
    match &ast.expr {
        Expr::Ident(name) => Ok(name),
        _ => invalid("a macro's variable must be a plain name"),
    }
}

fn arguments(ast: &IdedExpr) -> &[IdedExpr] {
    match &ast.expr {
        Expr::Call(call) => &call.args,
        _ => &[],
    }
}

/// Returns the `item` of `result + [item]`.
fn appended_item(append: &IdedExpr) -> Option<&IdedExpr> {
    match &arguments(append).get(1)?.expr {
        Expr::List(list) => list.elements.first(),
        _ => None,
    }
}

fn explain_unknown_call(name: &str) -> String {
    if library::has_function(name) {
        return format!(
            "no overload of {name:?} is called this way; check its receiver and arguments"
        );
    }

    let mut advice = suggest(name, library::names());
    if advice.len() >= MAX_ADVICE_BYTES {
        advice = "use one from the Kubernetes CEL library".to_owned();
    }
    format!("the function {name:?} is not supported; {advice}")
}

fn two_variable_macro(name: &str, filter_count: usize) -> Option<LoopKind> {
    Some(match (name, filter_count) {
        ("all", 0) => LoopKind::All,
        ("exists", 0) => LoopKind::Exists,
        ("existsOne" | "exists_one", 0) => LoopKind::ExistsOne,
        ("transformList", 0 | 1) => LoopKind::ToList,
        ("transformMap", 0 | 1) => LoopKind::ToMap,
        ("transformMapEntry", 0 | 1) => LoopKind::ToEntries,
        _ => return None,
    })
}
