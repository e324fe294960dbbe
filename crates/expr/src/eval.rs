//! Walks a [`Program`].

use serde_json::Value;
use smallvec::SmallVec;

use crate::{
    compile::Environment,
    library::lists::sort_by_keys,
    meter::{ACTIVATION_BUDGET, EXPRESSION_BUDGET, Error, Meter, Result, failure, no_overload},
    program::{Access, Binding, Loop, LoopKind, Node, Program},
    value::{Entries, Key, Map, Val},
};

/// One set of inputs, with one budget and one cache of variables.
pub struct Activation<'a> {
    environment: &'a Environment,
    globals: &'a [&'a Value],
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
            variables,
            locals: SmallVec::new(),
            meter: Meter { left: 0 },
            spent: 0,
        }
    }

    /// `program` must come from this activation's environment.
    pub fn eval(&mut self, program: &'a Program) -> Result<Val<'a>> {
        let allowed = EXPRESSION_BUDGET.min(ACTIVATION_BUDGET.saturating_sub(self.spent));
        self.meter.left = allowed;
        let outcome = self.node(&program.root);
        self.spent += allowed - self.meter.left;
        outcome
    }

    /// A variable has a budget of its own, and leaves that of the expression which reads it alone.
    fn variable(&mut self, index: usize) -> Result<Val<'a>> {
        let left = self.meter.left;
        // What the reader has used counts meanwhile, so that a chain of variables stays within the whole.
        let used = EXPRESSION_BUDGET - left;
        self.spent += used;
        let outcome = self.eval(&self.environment.variables[index].1);
        self.spent -= used;
        self.meter.left = left;
        outcome
    }

    fn node(&mut self, node: &'a Node) -> Result<Val<'a>> {
        self.meter.charge(1)?;
        match node {
            Node::Constant(value) => Ok(value.into()),
            Node::Global(index) => Ok(self
                .globals
                .get(*index)
                .map_or(Val::Null, |value| (*value).into())),
            Node::Local(distance) => Ok(self.locals[self.locals.len() - 1 - distance].clone()),
            Node::Select(operand, field, access) => match (self.node(operand)?, access) {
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
            Node::Logical(operands, decides) => {
                let mut outcome = Ok(Val::Bool(!decides));
                for operand in operands.iter() {
                    if self.decides(operand, *decides, &mut outcome)? {
                        return Ok(Val::Bool(*decides));
                    }
                }
                outcome
            }
            Node::Binary(operands, operator) => {
                let (left, right) = (self.node(&operands[0])?, self.node(&operands[1])?);
                operator.apply(&mut self.meter, &left, &right)
            }
            Node::Call(function, args) => self.call(args, function),
            Node::Loop(repeat) => self.repeat(repeat),
            rare => self.rare(rare),
        }
    }

    /// Kept apart so that `node`, which recurses most, has a small stack frame.
    #[inline(never)]
    fn rare(&mut self, node: &'a Node) -> Result<Val<'a>> {
        match node {
            Node::Uint(number) => Ok(Val::Uint(*number)),
            Node::Bytes(bytes) => self
                .meter
                .charge_bytes(bytes.len())
                .map(|()| Val::Bytes((**bytes).into())),
            Node::Type(name) => Ok(Val::Type(name)),
            Node::Variable(index) => match &self.variables[*index] {
                Some(known) => known.clone(),
                None => {
                    let outcome = self.variable(*index);
                    self.variables[*index].insert(outcome).clone()
                }
            },
            Node::Index(operands, access) => match self.node(&operands[0])? {
                none @ Val::Optional(None) => Ok(none),
                operand => {
                    let key = self.node(&operands[1])?;
                    self.meter.charge(key.weight())?;
                    look_up(&operand, &key, *access)
                }
            },
            Node::List(items) => items
                .iter()
                .filter_map(|(item, maybe)| self.item(item, *maybe).transpose())
                .collect(),
            Node::Map(pairs) => {
                let mut entries = Entries::new();
                for (key, value, maybe) in pairs {
                    let key = self.node(key)?.key()?;
                    entries.extend(self.item(value, *maybe)?.map(|value| (key, value)));
                }
                Ok(entries.into())
            }
            Node::Conditional(parts) => {
                let branch = if self.node(&parts[0])?.bool()? { 1 } else { 2 };
                self.node(&parts[branch])
            }
            Node::Search(search, regex, args) => self.call(args, |meter, args| {
                search.run(meter, regex, &args[0], args.get(1))
            }),
            Node::Fallback(operands, unwrap) => match self.node(&operands[0])? {
                Val::Optional(None) => self.node(&operands[1]),
                Val::Optional(Some(value)) if *unwrap => Ok((*value).clone()),
                // As in cel-go, a value that is not optional stands for itself.
                value => Ok(value),
            },
            Node::Bind(parts, binding) => {
                let value = self.node(&parts[0])?;
                let value = if *binding == Binding::Plain {
                    Some(value)
                } else {
                    value.inner()?
                };
                let Some(value) = value else {
                    return Ok(Val::Optional(None));
                };
                self.locals.push(value);
                let outcome = self.node(&parts[1]);
                self.locals.pop();
                if *binding == Binding::OptMap {
                    Ok(Val::optional(Some(outcome?)))
                } else {
                    outcome
                }
            }
            common => self.node(common),
        }
    }

    fn item(&mut self, node: &'a Node, optional: bool) -> Result<Option<Val<'a>>> {
        let value = self.node(node)?;
        if optional {
            value.inner()
        } else {
            Ok(Some(value))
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

    /// Whether `test` has the value that settles a logical operator or a quantifier. Its error is
    /// kept in `outcome`, to count only if nothing settles it.
    fn decides(
        &mut self,
        test: &'a Node,
        decides: bool,
        outcome: &mut Result<Val<'a>>,
    ) -> Result<bool> {
        match self.node(test).and_then(|value| value.bool()) {
            Ok(value) => return Ok(value == decides),
            Err(Error::Budget) => return Err(Error::Budget),
            Err(error) if outcome.is_ok() => *outcome = Err(error),
            Err(_) => {}
        }
        Ok(false)
    }

    /// Runs `step` with the loop's variables bound to each item that passes its filter, until it
    /// returns true. `step` gets the first variable.
    fn each(
        &mut self,
        repeat: &'a Loop,
        mut step: impl FnMut(&mut Self, usize) -> Result<bool>,
    ) -> Result<()> {
        let (range, base) = (self.node(&repeat.range)?, self.locals.len());
        let mut visit = |first: Val<'a>, second: Option<Val<'a>>| -> Result<bool> {
            self.locals.push(first);
            self.locals.extend(second);
            let wanted = repeat
                .filter
                .as_ref()
                .map_or(Ok(true), |filter| self.node(filter)?.bool());
            let done = wanted.and_then(|wanted| if wanted { step(self, base) } else { Ok(false) });
            self.locals.truncate(base);
            done
        };
        match &range {
            Val::List(list) => {
                for (item, index) in list.iter().zip(0..) {
                    if if repeat.pair {
                        visit(Val::Int(index), Some(item))?
                    } else {
                        visit(item, None)?
                    } {
                        break;
                    }
                }
            }
            Val::Map(map) => {
                for (key, value) in map.iter() {
                    if visit(key, repeat.pair.then_some(value))? {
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

    fn repeat(&mut self, repeat: &'a Loop) -> Result<Val<'a>> {
        if let LoopKind::All | LoopKind::Exists = repeat.kind {
            let decides = repeat.kind == LoopKind::Exists;
            let mut outcome = Ok(Val::Bool(!decides));
            self.each(repeat, |this, _| {
                let settled = this.decides(&repeat.body, decides, &mut outcome)?;
                if settled {
                    outcome = Ok(Val::Bool(decides));
                }
                Ok(settled)
            })?;
            return outcome;
        }
        let mut results = Vec::new();
        self.each(repeat, |this, first| {
            results.push((this.node(&repeat.body)?, this.locals[first].clone()));
            Ok(false)
        })?;
        gather(&mut self.meter, repeat.kind, results)
    }
}

/// Builds a loop's result from each body's value and first variable.
fn gather<'a>(
    meter: &mut Meter,
    kind: LoopKind,
    results: Vec<(Val<'a>, Val<'a>)>,
) -> Result<Val<'a>> {
    let mut entries = Entries::new();
    let mut insert = |key: Key<'a>, value| match entries.insert(key, value) {
        Some(_) => Err(failure("insert failed: the key already exists")),
        None => Ok(()),
    };
    match kind {
        LoopKind::ExistsOne => {
            let count = results
                .iter()
                .map(|(test, _)| test.bool().map(usize::from))
                .sum::<Result<usize>>()?;
            return Ok((count == 1).into());
        }
        LoopKind::SortBy => return sort_by_keys(meter, results),
        LoopKind::ToMap => results
            .into_iter()
            .try_for_each(|(value, key)| insert(key.key()?, value))?,
        LoopKind::ToEntries => {
            for (map, _) in results {
                meter.charge(map.weight())?;
                let Val::Map(map) = map else {
                    return no_overload();
                };
                map.iter()
                    .try_for_each(|(key, value)| insert(key.key()?, value))?;
            }
        }
        LoopKind::ToList | LoopKind::All | LoopKind::Exists => {
            return Ok(results.into_iter().map(|(value, _)| value).collect());
        }
    }
    Ok(entries.into())
}

fn look_up<'a>(operand: &Val<'a>, key: &Val<'a>, access: Access) -> Result<Val<'a>> {
    let found = match operand {
        // Once a chain is optional, so is the rest of it.
        Val::Optional(inner) => {
            let access = if access == Access::Presence {
                access
            } else {
                Access::Optional
            };
            return look_up(inner.as_deref().unwrap_or(&Val::Null), key, access);
        }
        Val::Map(map) => map.get(key),
        Val::List(list) => match key.key()? {
            Key::Integer(index) => usize::try_from(index)
                .ok()
                .and_then(|index| list.get(index)),
            _ => {
                return Err(failure(format_args!(
                    "unsupported index type {} in list",
                    key.type_name()
                )));
            }
        },
        _ => None,
    };
    match (access, key) {
        (Access::Presence, _) => Ok(found.is_some().into()),
        (Access::Optional, _) => Ok(Val::optional(found)),
        (_, Val::Int(index)) => {
            found.ok_or_else(|| failure(format_args!("index out of bounds: {index}")))
        }
        _ => found.ok_or_else(|| {
            failure(format_args!(
                "no such key: {}",
                key.as_str().unwrap_or(key.type_name())
            ))
        }),
    }
}
