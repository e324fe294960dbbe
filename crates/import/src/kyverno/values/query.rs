//! Translates JMESPath, from the tree that its parser gives.

use std::rc::Rc;

use jmespath::ast::{Ast, Comparator};
use serde_json::{Value, json};

use super::{
    Translated, functions, images,
    scope::Scope,
    template::{Piece, pieces},
    term::{Presence, Shape, Term},
};
use crate::cel::{self, Cel, MAX_SIZE, literal};

/// The parser recurses once for each of these, at most.
const MAX_OPERATORS: usize = 200;
const MAX_NESTED_VARIABLES: usize = 4;
/// A nested variable is parsed as this word around its number.
const HOLE: &str = "_windlass_hole_";

/// A string with variables. One variable alone keeps its type, as it does in Kyverno.
pub(crate) fn substitute<'a>(template: &str, scope: &Scope<'a>) -> Translated<Term<'a>> {
    let mut terms = Vec::new();
    for piece in pieces(template)? {
        terms.push(match piece {
            Piece::Text(text) => Term::constant(text.into()),
            Piece::Variable(source) => query(source, None, scope)?,
        });
    }
    join(terms, scope)
}

fn join<'a>(mut terms: Vec<Term<'a>>, scope: &Scope<'a>) -> Translated<Term<'a>> {
    if terms.len() == 1 {
        return Ok(terms.remove(0));
    }

    let mut parts = Vec::new();
    for term in &terms {
        parts.push(term.cases(&mut |term| functions::to_text(term, scope))?);
    }
    Ok(Term::new(cel::concat(parts, literal("")), Shape::Text))
}

/// Without a `current` value, the expression begins with one of the scope's names.
pub(crate) fn query<'a>(
    source: &str,
    current: Option<&Term<'a>>,
    scope: &Scope<'a>,
) -> Translated<Term<'a>> {
    let (translator, tree) = parse(source, scope, 0)?;
    translator.term(&tree, current)
}

/// The list of a `foreach`. Kyverno passes over one that it cannot compute.
pub(crate) fn query_list<'a>(source: &str, scope: &Scope<'a>) -> Translated<Term<'a>> {
    let (translator, tree) = parse(source, scope, 0)?;
    translator.forgiving(&tree, None)
}

fn parse<'s, 'a>(
    source: &str,
    scope: &'s Scope<'a>,
    nesting: usize,
) -> Translated<(Translator<'s, 'a>, Ast)> {
    let operators = source.matches(|c| ".[{(|&!*<>=".contains(c)).count();
    if operators > MAX_OPERATORS || nesting > MAX_NESTED_VARIABLES || source.contains(HOLE) {
        return Err("the expression is too long, or too deeply nested; split it".to_owned());
    }

    // Kyverno pastes a nested variable into the source. Here it stays a value.
    let mut holes = Vec::new();
    let mut text = String::new();
    for piece in pieces(source)? {
        match piece {
            Piece::Text(part) => text += &part,
            Piece::Variable(inner) => {
                text += &format!("{HOLE}{}{HOLE}", holes.len());
                let (translator, tree) = parse(inner, scope, nesting + 1)?;
                holes.push(translator.term(&tree, None)?);
            }
        }
    }
    for number in 0..holes.len() {
        let hole = format!("{HOLE}{number}{HOLE}");
        let call = format!("{HOLE}(`{number}`)");
        text = text
            .replace(&format!("`{hole}`"), &call)
            .replace(&format!("[{hole}]"), &format!(".{HOLE}(`{number}`, @)"));
    }

    let tree = jmespath::parse(&text)
        .map_err(|_| format!("{source:?} is no valid JMESPath; correct it"))?;
    Ok((Translator { scope, holes }, tree))
}

struct Translator<'s, 'a> {
    scope: &'s Scope<'a>,
    holes: Vec<Term<'a>>,
}

impl<'a> Translator<'_, 'a> {
    fn term(&self, tree: &Ast, current: Option<&Term<'a>>) -> Translated<Term<'a>> {
        let term = match current.map(|current| &current.presence) {
            Some(Presence::Either(condition, terms)) => Term::either(
                condition.clone(),
                self.term(tree, Some(&terms[0]))?,
                self.term(tree, Some(&terms[1]))?,
            ),
            _ => self.translate(tree, current)?,
        };

        if term.value.size > MAX_SIZE {
            return Err("the expression gives too much CEL; split it".to_owned());
        }
        Ok(term)
    }

    fn translate(&self, tree: &Ast, current: Option<&Term<'a>>) -> Translated<Term<'a>> {
        let part = |tree: &Ast| self.term(tree, current);
        let boolean = |value| Term::new(value, Shape::Bool);

        Ok(match tree {
            Ast::Identity { .. } => current
                .ok_or("@ has no value here; write the path in full")?
                .clone(),
            Ast::Field { name, .. } => match current {
                Some(current) => self.field(current, name)?,
                None => self.scope.find(name)?,
            },
            Ast::Literal { value, .. } => self.constant(json!(value))?,
            Ast::Subexpr { lhs, rhs, .. } => self.term(rhs, Some(&part(lhs)?))?,
            Ast::Index { idx, .. } => index(current.ok_or("an index needs a list")?, *idx),
            Ast::Projection { lhs, rhs, .. } => self.project(&part(lhs)?, rhs)?,
            Ast::Flatten { node, .. } => flatten(&self.forgiving(node, current)?),
            Ast::ObjectValues { node, .. } => match part(node)? {
                containers @ Term {
                    shape: Shape::ImagesOf,
                    ..
                } => images::all(&containers, &self.scope.variables),
                spec @ Term {
                    shape: Shape::Images,
                    ..
                } => images::lists(&spec)?,
                map => functions::values(&map, self.scope),
            },
            Ast::MultiList { elements, .. } => {
                tuple(elements.iter().map(part).collect::<Translated<_>>()?)
            }
            Ast::MultiHash { elements, .. } => {
                let mut entries = Vec::new();
                for pair in elements {
                    let value = part(&pair.value)?.or_default(literal(Value::Null));
                    entries.push((self.text(&pair.key)?.as_text(), value));
                }
                Term::new(cel::map(entries), Shape::Map(Vec::new()))
            }
            Ast::Not { node, .. } => boolean(part(node)?.is_truthy().not()),
            Ast::Or { lhs, rhs, .. } => or(part(lhs)?, part(rhs)?),
            Ast::And { lhs, rhs, .. } => {
                let left = part(lhs)?;
                Term::either(left.is_truthy(), part(rhs)?, left)
            }
            Ast::Comparison {
                comparator,
                lhs,
                rhs,
                ..
            } => boolean(compare(comparator, &part(lhs)?, &part(rhs)?)),
            Ast::Function { name, args, .. } => {
                self.function(name, args.iter().map(part).collect::<Translated<_>>()?)?
            }
            Ast::Slice { .. } | Ast::Expref { .. } | Ast::Condition { .. } => {
                return Err("slices and & are not translated; write the rule in CEL".to_owned());
            }
        })
    }

    /// Before `[]`, a function of a key that is missing gives null, and no error.
    fn forgiving(&self, tree: &Ast, current: Option<&Term<'a>>) -> Translated<Term<'a>> {
        let (subject, result) = match tree {
            Ast::Subexpr { lhs, rhs, .. } if matches!(**rhs, Ast::Function { .. }) => {
                let subject = self.term(lhs, current)?;
                let result = self.term(rhs, Some(&subject.present()))?;
                (subject, result)
            }
            Ast::Function { name, args, .. } if name != "not_null" && !args.is_empty() => {
                (self.term(&args[0], current)?, self.term(tree, current)?)
            }
            _ => return self.term(tree, current),
        };
        if !matches!(result.shape, Shape::List(_)) {
            return Ok(result);
        }

        let value = cel::choose(&subject.is_present(), result.items(), cel::empty_list());
        Ok(Term { value, ..result }.only_if(subject.is_present()))
    }

    /// Where only the truth of a value counts, `&&` and `||` need not give one of their operands.
    fn truth(&self, tree: &Ast, current: &Term<'a>) -> Translated<Cel> {
        Ok(match tree {
            Ast::And { lhs, rhs, .. } => {
                cel::all([self.truth(lhs, current)?, self.truth(rhs, current)?])
            }
            Ast::Or { lhs, rhs, .. } => {
                cel::any([self.truth(lhs, current)?, self.truth(rhs, current)?])
            }
            Ast::Not { node, .. } => self.truth(node, current)?.not(),
            _ => self.term(tree, Some(current))?.is_truthy(),
        })
    }

    fn function(&self, name: &str, mut args: Vec<Term<'a>>) -> Translated<Term<'a>> {
        if name == HOLE {
            let number = args
                .first()
                .and_then(|number| number.value.constant()?.as_u64());
            let hole = number.and_then(|number| self.holes.get(number as usize));
            let hole = hole.ok_or("a nested variable stands where it cannot be read")?;
            return Ok(match args.get(1) {
                Some(list) => list.member(hole.required(), list.shape.item()),
                None => hole.clone(),
            });
        }

        let Some(Presence::Either(condition, terms)) = args.first().map(|arg| arg.presence.clone())
        else {
            return functions::call(name, &args, self.scope);
        };
        let mut with = |term: &Term<'a>| {
            args[0] = term.clone();
            self.function(name, args.clone())
        };
        Ok(Term::either(condition, with(&terms[0])?, with(&terms[1])?))
    }

    fn constant(&self, value: Value) -> Translated<Term<'a>> {
        match &value {
            Value::String(text) => self.text(text),
            _ if value.to_string().contains(HOLE) => Err(
                "a variable inside a JSON literal is not translated; write the rule in CEL"
                    .to_owned(),
            ),
            _ => Ok(Term::constant(value)),
        }
    }

    /// A string in which holes may stand.
    fn text(&self, written: &str) -> Translated<Term<'a>> {
        let mut terms = Vec::new();
        for (position, part) in written.split(HOLE).enumerate() {
            let hole = part
                .parse()
                .ok()
                .and_then(|number: usize| self.holes.get(number));
            terms.push(match hole {
                Some(hole) if position % 2 == 1 => hole.clone(),
                _ => Term::constant(part.into()),
            });
        }
        join(terms, self.scope)
    }

    fn field(&self, of: &Term<'a>, name: &str) -> Translated<Term<'a>> {
        let key = self.text(name)?.value;
        match (&of.shape, key.text()) {
            (Shape::ImagesOf, _) => Ok(images::of_container(of, key, &self.scope.variables)),
            (Shape::Request, _) => self.scope.request_field(name),
            (Shape::Images, _) => images::list(of, name),
            (Shape::Image, _) => images::part(of, name),
            (shape, _) if shape.is_scalar() || matches!(shape, Shape::List(_)) => {
                Ok(Term::constant(Value::Null))
            }
            (_, Some(key)) => Ok(of.field(key)),
            (shape, None) => Ok(of.member(key, shape.entry(name))),
        }
    }

    /// A projection leaves out the items for which its right side is null.
    fn project(&self, list: &Term<'a>, right: &Ast) -> Translated<Term<'a>> {
        self.scope.variables.with(&list.label, |variable| {
            let item = list.item(variable);
            let (is_wanted, result) = match right {
                Ast::Condition {
                    predicate, then, ..
                } => (self.truth(predicate, &item)?, self.term(then, Some(&item))?),
                _ => (literal(true), self.term(right, Some(&item))?),
            };

            let kept = list.items().each(
                "filter",
                variable,
                cel::all([is_wanted, result.is_present()]),
            );
            let label = if result.value == *variable {
                &list.label
            } else {
                &result.label
            };
            Ok(Term {
                label: Rc::clone(label),
                ..Term::new(
                    kept.each("map", variable, result.value),
                    result.shape.list(),
                )
                .only_if(list.is_present())
            })
        })
    }
}

fn index<'a>(list: &Term<'a>, position: i32) -> Term<'a> {
    let key = if position < 0 {
        cel::call("size", [list.items()]).binary("-", literal(-i64::from(position)))
    } else {
        literal(position)
    };

    // An index past the end is null, and no error.
    let item = list.member(key, list.shape.item());
    let is_present = item.is_present();
    match item.shape {
        Shape::List(_) => Term::new(item.items(), item.shape).only_if(is_present),
        _ => item.present().only_if(is_present),
    }
}

fn tuple(terms: Vec<Term<'_>>) -> Term<'_> {
    let shapes = terms.iter().map(|term| term.shape.clone());
    let shape = shapes
        .reduce(|one, other| one.or(&other))
        .unwrap_or(Shape::Any);
    let values = terms
        .iter()
        .map(|term| term.or_default(literal(Value::Null)));

    let list = Term::new(cel::list(values), shape.list());
    Term {
        presence: Presence::Tuple(terms.into()),
        ..list
    }
}

fn flatten<'a>(list: &Term<'a>) -> Term<'a> {
    let item = list.shape.item();
    let shape = match item {
        Shape::List(_) => item.clone(),
        _ => item.clone().list(),
    };

    if let Presence::Tuple(terms) = &list.presence {
        let as_items = |term: &Term<'a>| match term.shape {
            Shape::List(_) => term.items(),
            _ => {
                let alone = cel::list([term.value.clone()]).method("flatten", []);
                cel::choose(&term.is_present(), alone, cel::empty_list())
            }
        };
        return Term {
            label: terms
                .first()
                .map_or("items".into(), |first| Rc::clone(&first.label)),
            ..Term::new(
                cel::concat(terms.iter().map(as_items), cel::empty_list()),
                shape,
            )
        };
    }

    let value = match item {
        Shape::List(_) | Shape::Any => list.items().method("flatten", []),
        _ => list.items(),
    };
    Term {
        label: Rc::clone(&list.label),
        ..Term::new(value, shape).only_if(list.is_present())
    }
}

/// A default is taken to say what type a value of unknown shape has.
fn or<'a>(left: Term<'a>, right: Term<'a>) -> Term<'a> {
    let default = right
        .value
        .constant()
        .filter(|_| matches!(right.presence, Presence::Always));
    let is_simple = !matches!(left.presence, Presence::Either(..));

    if let Some(default) = default
        && is_simple
    {
        let is_same_if_falsy = match &left.shape {
            Shape::Any => right.shape.falsy().is_none_or(|falsy| falsy == *default),
            Shape::Number => default.is_number(),
            // An operation is never empty.
            Shape::Word
                if left.value.reads("request") && matches!(left.presence, Presence::Always) =>
            {
                left.value == cel::name("request").field("operation") || *default == ""
            }
            shape => shape.falsy().as_ref() == Some(default),
        };
        if is_same_if_falsy {
            let shape = match (&left.shape, &right.shape) {
                (Shape::Any, Shape::List(_) | Shape::Map(_)) => right.shape.clone(),
                (shape, _) => shape.clone(),
            };
            return Term {
                label: Rc::clone(&left.label),
                ..Term::new(left.or_default(right.value), shape)
            };
        }
    }
    Term::either(left.is_truthy(), left.present(), right)
}

fn compare(comparator: &Comparator, left: &Term<'_>, right: &Term<'_>) -> Cel {
    let operator = match comparator {
        Comparator::Equal => "==",
        Comparator::NotEqual => "!=",
        Comparator::LessThan => "<",
        Comparator::LessThanEqual => "<=",
        Comparator::GreaterThan => ">",
        Comparator::GreaterThanEqual => ">=",
    };

    if matches!(comparator, Comparator::Equal | Comparator::NotEqual) {
        let or_null = |term: &Term<'_>| term.or_default(literal(Value::Null));
        return or_null(left).binary(operator, or_null(right));
    }
    if left.shape.is_text() || right.shape.is_text() {
        // JMESPath orders only numbers.
        return literal(false);
    }
    cel::all([
        left.is_present(),
        right.is_present(),
        left.value.binary(operator, right.value.clone()),
    ])
}
