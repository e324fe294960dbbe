//! Walks a [`Program`].

mod ask;
mod narrow;

use serde_json::Value;
use smallvec::SmallVec;

use crate::{
    compile::Environment,
    host::Host,
    json::to_json,
    library::lists::{Keyed, sort_by_keys},
    meter::{ACTIVATION_BUDGET, EXPRESSION_BUDGET, Error, Meter, Result, failure, no_overload},
    program::{
        Access, Binding, Connective, Element, FallbackKind, Loop, LoopKind, MapEntry, Node, Program,
    },
    value::{Entries, Key, List, Map, Opaque, Val},
};

/// One set of inputs, with one budget and one cache of variables.
pub struct Activation<'a> {
    environment: &'a Environment,
    globals: &'a [&'a Value],
    /// The value of any global beyond those, for one that JSON cannot hold.
    built_global: Val<'a>,
    host: Option<&'a dyn Host>,
    /// A variable is `None` until it is first read.
    variables: Vec<Option<Result<Val<'a>>>>,
    locals: SmallVec<[Val<'a>; 4]>,
    meter: Meter,
    spent: u64,
}

impl<'a> Activation<'a> {
    pub fn new(environment: &'a Environment, globals: &'a [&'a Value]) -> Self {
        let variables = vec![None; environment.variables.len()];
        Self {
            environment,
            globals,
            built_global: Val::Null,
            host: None,
            variables,
            locals: SmallVec::new(),
            meter: Meter::new(0),
            spent: 0,
        }
    }

    /// For an environment with one global.
    pub(crate) fn of_built(environment: &'a Environment, global: Val<'a>) -> Self {
        Self {
            built_global: global,
            ..Self::new(environment, &[])
        }
    }

    /// Lets expressions use lookups and `authorizer`.
    pub fn with_host(self, host: &'a dyn Host) -> Self {
        Self {
            host: Some(host),
            ..self
        }
    }

    /// As [`Self::eval`], for a result that becomes part of an object.
    pub fn eval_to_json(&mut self, program: &'a Program) -> Result<Value> {
        let value = self.eval(program)?;
        to_json(&mut self.meter, &value, 0)
    }

    /// `program` must come from this activation's environment.
    pub fn eval(&mut self, program: &'a Program) -> Result<Val<'a>> {
        self.eval_within(program, &mut ACTIVATION_BUDGET.saturating_sub(self.spent))
    }

    /// What the evaluation costs is taken off `budget`.
    pub(crate) fn eval_within(
        &mut self,
        program: &'a Program,
        budget: &mut u64,
    ) -> Result<Val<'a>> {
        let allowed = EXPRESSION_BUDGET.min(*budget);
        self.meter.remaining = allowed;

        let outcome = self.node(&program.root);
        let cost = allowed - self.meter.remaining;
        self.spent += cost;
        *budget -= cost;
        outcome
    }

    /// Each variable has a separate budget, and takes nothing from the expression that reads it.
    fn variable(&mut self, index: usize) -> Result<Val<'a>> {
        if let Some(cached) = &self.variables[index] {
            return cached.clone();
        }

        // What the reader has used so far counts as spent meanwhile, so that a chain of variables
        // stays within the activation's budget.
        let reader_remaining = self.meter.remaining;
        let reader_used = EXPRESSION_BUDGET - reader_remaining;
        self.spent += reader_used;
        let outcome = self.eval(&self.environment.variables[index].program);
        self.spent -= reader_used;
        self.meter.remaining = reader_remaining;

        self.variables[index] = Some(outcome.clone());
        outcome
    }

    fn node(&mut self, node: &'a Node) -> Result<Val<'a>> {
        self.meter.charge(1)?;

        match node {
            Node::Constant(value) => Ok(value.into()),
            Node::Global(index) => match self.globals.get(*index) {
                Some(&value) => Ok(value.into()),
                None => Ok(self.built_global.clone()),
            },
            Node::Local(distance) => Ok(self.locals[self.locals.len() - 1 - distance].clone()),
            // The first two arms are shortcuts for the commonest case, a field of a JSON object.
            Node::Select {
                operand,
                field,
                access,
            } => match (self.node(operand)?, access) {
                (Val::Map(Map::Json(map)), Access::Presence) => {
                    Ok(map.contains_key(&**field).into())
                }
                (Val::Map(Map::Json(map)), Access::Required)
                    if let Some(value) = map.get(&**field) =>
                {
                    Ok(value.into())
                }
                (operand, _) => look_up(&operand, &Val::from(&**field), *access),
            },
            Node::Logical {
                connective,
                left,
                right,
            } => {
                let mut logic = Logic::new(*connective);
                logic.add(self.test(left))?;
                if !logic.is_decided {
                    logic.add(self.test(right))?;
                }
                logic.finish()
            }
            Node::Binary {
                operator,
                left,
                right,
            } => {
                let left = self.node(left)?;
                let right = self.node(right)?;
                operator.apply(&mut self.meter, &left, &right)
            }
            Node::Call { function, args, .. } => self.call(args, function),
            Node::Loop(the_loop) => self.run_loop(the_loop),
            _ => self.rare_node(node),
        }
    }

    /// These cases are kept apart so that `node`, which recurses most, has a small stack frame.
    #[inline(never)]
    fn rare_node(&mut self, node: &'a Node) -> Result<Val<'a>> {
        match node {
            Node::Uint(number) => Ok(Val::Uint(*number)),
            Node::Bytes(bytes) => {
                self.meter.charge_bytes(bytes.len())?;
                Ok(Val::Bytes((**bytes).into()))
            }
            Node::Type(name) => Ok(Val::Type(name)),
            Node::Variable(index) => self.variable(*index),
            Node::Index {
                operand,
                key,
                access,
            } => self.index(operand, key, *access),
            Node::List(elements) => self.list(elements),
            Node::Map(entries) => self.map(entries),
            Node::Conditional {
                test,
                if_true,
                if_false,
            } => {
                let branch = if self.test(test)? { if_true } else { if_false };
                self.node(branch)
            }
            Node::Search {
                search,
                regex,
                args,
            } => self.call(args, |meter, args| {
                search.run(meter, regex, &args[0], args.get(1))
            }),
            Node::Fallback {
                kind,
                optional,
                fallback,
            } => match self.node(optional)? {
                Val::Optional(None) => self.node(fallback),
                Val::Optional(Some(value)) if *kind == FallbackKind::OrValue => {
                    Ok((*value).clone())
                }
                // As in cel-go, a value that is not optional stands for itself.
                value => Ok(value),
            },
            Node::Bind {
                binding,
                value,
                body,
            } => self.bind(*binding, value, body),
            Node::Lookup(lookup) => self.look_up(lookup),
            Node::Authorizer => Ok(Opaque::Check(Box::default()).into()),
            Node::Authorize { check, verb } => self.authorize(check, verb),
            _ => self.node(node),
        }
    }

    fn test(&mut self, node: &'a Node) -> Result<bool> {
        self.node(node)?.bool()
    }

    fn index(&mut self, operand: &'a Node, key: &'a Node, access: Access) -> Result<Val<'a>> {
        let operand = self.node(operand)?;
        if matches!(operand, Val::Optional(None)) {
            return Ok(operand);
        }

        let key = self.node(key)?;
        self.meter.charge(key.weight())?;
        look_up(&operand, &key, access)
    }

    fn list(&mut self, elements: &'a [Element]) -> Result<Val<'a>> {
        elements
            .iter()
            .filter_map(|element| self.element(element).transpose())
            .collect()
    }

    fn map(&mut self, entries: &'a [MapEntry]) -> Result<Val<'a>> {
        let mut map = Entries::new();
        for entry in entries {
            let key = self.node(&entry.key)?.key()?;
            if let Some(value) = self.element(&entry.value)? {
                map.insert(key, value);
            }
        }

        Ok(map.into())
    }

    /// Returns `None` for an optional element that is to be left out.
    fn element(&mut self, element: &'a Element) -> Result<Option<Val<'a>>> {
        let value = self.node(&element.node)?;
        if element.is_optional {
            value.inner()
        } else {
            Ok(Some(value))
        }
    }

    fn bind(&mut self, binding: Binding, value: &'a Node, body: &'a Node) -> Result<Val<'a>> {
        let mut value = self.node(value)?;
        if binding != Binding::Plain {
            match value.inner()? {
                Some(inner) => value = inner,
                None => return Ok(Val::Optional(None)),
            }
        }

        self.locals.push(value);
        let outcome = self.node(body);
        self.locals.pop();

        match binding {
            Binding::OptMap => Ok(Val::optional(Some(outcome?))),
            Binding::Plain | Binding::OptFlatMap => outcome,
        }
    }

    fn call(
        &mut self,
        args: &'a [Node],
        function: impl Fn(&mut Meter, &[Val<'a>]) -> Result<Val<'a>>,
    ) -> Result<Val<'a>> {
        let mut values = SmallVec::<[Val<'a>; 3]>::new();
        for arg in args {
            values.push(self.node(arg)?);
        }

        function(&mut self.meter, &values)
    }

    fn run_loop(&mut self, the_loop: &'a Loop) -> Result<Val<'a>> {
        match the_loop.kind {
            LoopKind::All => self.quantify(the_loop, Connective::And),
            LoopKind::Exists => self.quantify(the_loop, Connective::Or),
            _ => self.transform(the_loop),
        }
    }

    /// Joins the body's values with the connective, and stops as soon as the result is decided.
    fn quantify(&mut self, the_loop: &'a Loop, connective: Connective) -> Result<Val<'a>> {
        let mut logic = Logic::new(connective);
        self.iterate(the_loop, |this| {
            logic.add(this.test(&the_loop.body))?;
            Ok(if logic.is_decided {
                Flow::Stop
            } else {
                Flow::Continue
            })
        })?;

        logic.finish()
    }

    /// Evaluates the body for every item, and then builds the result.
    fn transform(&mut self, the_loop: &'a Loop) -> Result<Val<'a>> {
        let first_variable = self.locals.len();
        let mut iterations = Vec::new();
        self.iterate(the_loop, |this| {
            iterations.push(Iteration {
                result: this.node(&the_loop.body)?,
                first_variable: this.locals[first_variable].clone(),
            });
            Ok(Flow::Continue)
        })?;

        gather(&mut self.meter, the_loop.kind, iterations)
    }

    /// Runs `step` with the loop's variables bound to each item that passes the loop's filter.
    fn iterate(
        &mut self,
        the_loop: &'a Loop,
        mut step: impl FnMut(&mut Self) -> Result<Flow>,
    ) -> Result<()> {
        let mut range = self.node(&the_loop.range)?;
        if let Val::List(List::Objects(entries)) = range
            && let Some(fewer) = self.narrow(the_loop, entries)?
        {
            range = fewer;
        }
        let outer_count = self.locals.len();

        let mut visit = |first: Val<'a>, second: Option<Val<'a>>| {
            self.locals.push(first);
            self.locals.extend(second);
            let flow = match self.passes_filter(the_loop) {
                Ok(true) => step(self),
                Ok(false) => Ok(Flow::Continue),
                Err(error) => Err(error),
            };
            self.locals.truncate(outer_count);
            flow
        };

        match &range {
            Val::List(list) => {
                for (item, index) in list.iter().zip(0..) {
                    let flow = if the_loop.has_two_variables {
                        visit(Val::Int(index), Some(item))?
                    } else {
                        visit(item, None)?
                    };
                    if flow == Flow::Stop {
                        break;
                    }
                }
            }
            Val::Map(map) => {
                for (key, value) in map.iter() {
                    let second = the_loop.has_two_variables.then_some(value);
                    if visit(key, second)? == Flow::Stop {
                        break;
                    }
                }
            }
            other => {
                return Err(failure(format_args!(
                    "cannot loop over a value of type {}",
                    other.type_name()
                )));
            }
        }

        Ok(())
    }

    fn passes_filter(&mut self, the_loop: &'a Loop) -> Result<bool> {
        match &the_loop.filter {
            Some(filter) => self.test(filter),
            None => Ok(true),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Continue,
    Stop,
}

/// The result so far of `&&`, `||`, `all` or `exists`. In CEL, the error of one operand counts only
/// if no other operand decides the result.
struct Logic {
    deciding_value: bool,
    is_decided: bool,
    first_error: Option<Error>,
}

impl Logic {
    fn new(connective: Connective) -> Self {
        Self {
            deciding_value: connective.deciding_value(),
            is_decided: false,
            first_error: None,
        }
    }

    /// Fails only when the budget is exceeded.
    #[inline]
    fn add(&mut self, operand: Result<bool>) -> Result<()> {
        match operand {
            Ok(value) => self.is_decided |= value == self.deciding_value,
            Err(Error::Budget) => return Err(Error::Budget),
            Err(error) if self.first_error.is_none() => self.first_error = Some(error),
            Err(_) => {}
        }
        Ok(())
    }

    #[inline]
    fn finish<'a>(self) -> Result<Val<'a>> {
        if self.is_decided {
            return Ok(Val::Bool(self.deciding_value));
        }

        match self.first_error {
            Some(error) => Err(error),
            None => Ok(Val::Bool(!self.deciding_value)),
        }
    }
}

/// One turn of a loop.
struct Iteration<'a> {
    first_variable: Val<'a>,
    result: Val<'a>,
}

/// Builds a loop's result from its iterations.
fn gather<'a>(
    meter: &mut Meter,
    kind: LoopKind,
    iterations: Vec<Iteration<'a>>,
) -> Result<Val<'a>> {
    let iterations = iterations.into_iter();

    match kind {
        LoopKind::ExistsOne => {
            let mut matches = 0_usize;
            for iteration in iterations {
                if iteration.result.bool()? {
                    matches += 1;
                }
            }
            Ok((matches == 1).into())
        }
        LoopKind::SortBy => {
            let keyed = iterations.map(|iteration| Keyed {
                key: iteration.result,
                item: iteration.first_variable,
            });
            sort_by_keys(meter, keyed.collect())
        }
        LoopKind::ToMap => {
            let mut entries = Entries::new();
            for iteration in iterations {
                insert_new(&mut entries, &iteration.first_variable, iteration.result)?;
            }
            Ok(entries.into())
        }
        LoopKind::ToEntries => {
            let mut entries = Entries::new();
            for iteration in iterations {
                meter.charge(iteration.result.weight())?;
                let Val::Map(map) = iteration.result else {
                    return no_overload();
                };
                for (key, value) in map.iter() {
                    insert_new(&mut entries, &key, value)?;
                }
            }
            Ok(entries.into())
        }
        LoopKind::ToList | LoopKind::All | LoopKind::Exists => {
            Ok(iterations.map(|iteration| iteration.result).collect())
        }
    }
}

fn insert_new<'a>(entries: &mut Entries<'a>, key: &Val<'a>, value: Val<'a>) -> Result<()> {
    match entries.insert(key.key()?, value) {
        Some(_) => Err(failure("insert failed: the key already exists")),
        None => Ok(()),
    }
}

fn look_up<'a>(operand: &Val<'a>, key: &Val<'a>, access: Access) -> Result<Val<'a>> {
    let found = match operand {
        // Once a chain is optional, so is the rest of it.
        Val::Optional(inner) => {
            let access = match access {
                Access::Presence => Access::Presence,
                Access::Required | Access::Optional => Access::Optional,
            };
            return look_up(inner.as_deref().unwrap_or(&Val::Null), key, access);
        }
        Val::Map(map @ Map::OfMaps(_)) => map.get(key).or_else(|| Some(Entries::new().into())),
        Val::Map(map) => map.get(key),
        Val::List(list) => {
            let Key::Integer(index) = key.key()? else {
                return Err(failure(format_args!(
                    "unsupported index type {} in list",
                    key.type_name()
                )));
            };
            usize::try_from(index)
                .ok()
                .and_then(|index| list.get(index))
        }
        _ => None,
    };

    match access {
        Access::Presence => Ok(found.is_some().into()),
        Access::Optional => Ok(Val::optional(found)),
        Access::Required => found.ok_or_else(|| not_found(key)),
    }
}

fn not_found(key: &Val<'_>) -> Error {
    if let Val::Int(index) = key {
        return failure(format_args!("index out of bounds: {index}"));
    }

    let name = key.as_str().unwrap_or(key.type_name());
    failure(format_args!("no such key: {name}"))
}
