//! `patchesJson6902`. Unlike Kubernetes, Kyverno makes the parents of what it adds, and lets what
//! it removes be absent.

use serde_json::{Value, json};
use windlass_api::manifest;

use super::operations::{add, at, below, in_turn, operation, when};
use crate::{
    cel::{self, Cel, literal},
    kyverno::{
        conditions::operand,
        values::{Piece, Scope, Shape, Term, pieces, substitute},
    },
    node::{Node, Result},
};

/// While the YAML is parsed, each variable is this word around its number.
const HOLE: &str = "windlass0hole";

pub(super) fn translate(written: &Node<'_>, scope: &Scope<'_>) -> Result<Cel> {
    let parsed = parse(written)?;
    let mut earlier = Earlier::default();
    let mut operations = Vec::new();

    let list = Node {
        value: &parsed,
        field: written.field.clone(),
    };
    for entry in list.items()? {
        let translated = translate_one(&entry, &mut earlier, scope);
        operations.push(translated.map_err(|fault| written.fault(fault.message))?);
    }
    Ok(in_turn(operations))
}

/// Kyverno pastes the variables into the YAML. Here they stay values, of any content.
fn parse(written: &Node<'_>) -> Result<Value> {
    let mut text = String::new();
    let mut variables = Vec::new();
    for piece in pieces(written.text()?).map_err(|why| written.fault(why))? {
        match piece {
            Piece::Text(part) if part.contains(HOLE) => {
                return written.refuse(format!("remove the word {HOLE}"));
            }
            Piece::Text(part) => text += &part.replace("{{", r"\{{"),
            Piece::Variable(source) => {
                let is_quoted = text.ends_with(['"', '\'']);
                text += &format!("{HOLE}{}{HOLE}", variables.len());
                variables.push(if is_quoted {
                    format!("to_string({source})")
                } else {
                    source.to_owned()
                });
            }
        }
    }

    let parsed = manifest::read_value(text.as_bytes());
    Ok(fill_holes(
        parsed.map_err(|error| written.fault(error.to_string()))?,
        &variables,
    ))
}

fn fill_holes(value: Value, variables: &[String]) -> Value {
    let fill = |text: &str| -> String {
        let piece = |(position, part): (usize, &str)| match part
            .parse()
            .ok()
            .and_then(|number: usize| variables.get(number))
        {
            Some(source) if position % 2 == 1 => format!("{{{{ {source} }}}}"),
            _ => part.to_owned(),
        };
        text.split(HOLE).enumerate().map(piece).collect()
    };

    match value {
        Value::String(text) => fill(&text).into(),
        Value::Array(items) => items
            .into_iter()
            .map(|item| fill_holes(item, variables))
            .collect(),
        Value::Object(entries) => {
            let filled = entries
                .into_iter()
                .map(|(key, child)| (fill(&key), fill_holes(child, variables)));
            Value::Object(filled.collect())
        }
        scalar => scalar,
    }
}

/// One step of a pointer, with the part of the object that it leads to.
struct Step<'a> {
    term: Term<'a>,
    path: Cel,
    is_item: bool,
    /// Whether it is the `-` after a list's last item.
    is_new: bool,
}

/// What the operations so far have done. All of them are computed from the object as it came.
#[derive(Default)]
struct Earlier {
    /// The pointers that are known to lead somewhere.
    made: Vec<Cel>,
    /// The pointers below which the object as it came tells nothing.
    changed: Vec<Cel>,
}

impl Earlier {
    /// Whether the object has the last of the steps.
    fn finds(&self, steps: &[Step<'_>], entry: &Node<'_>) -> Result<Cel> {
        let Some((last, above)) = steps.split_last() else {
            return Ok(literal(true));
        };
        if self.made.contains(&last.path) {
            return Ok(literal(true));
        }

        // Items of one list may be removed one after another.
        let above = if last.is_item {
            &above[..above.len().saturating_sub(1)]
        } else {
            above
        };
        if above.iter().any(|step| self.changed.contains(&step.path)) {
            return entry.refuse(
                "an operation reaches into what an earlier one has changed; put it into a rule of its own",
            );
        }
        Ok(last.term.is_present())
    }

    fn record(&mut self, op: &str, steps: &[Step<'_>]) {
        match steps {
            _ if op == "test" => {}
            [.., list, item] if item.is_item && op != "replace" => {
                if !item.is_new {
                    self.changed.push(list.path.clone());
                }
            }
            [.., last] => {
                self.changed.push(last.path.clone());
                self.made.retain(|path| *path != last.path);
                if op != "remove" {
                    self.made.push(last.path.clone());
                }
            }
            [] => {}
        }
    }
}

fn translate_one(entry: &Node<'_>, earlier: &mut Earlier, scope: &Scope<'_>) -> Result<Cel> {
    entry.only("op path value from")?;
    let steps = follow(&entry.get("path"), scope)?;
    let Some(last) = steps.last() else {
        return entry.refuse("a patch of the whole object is not translated; name a field");
    };
    let op = entry.get("op").text()?;

    let mut parts = Vec::new();
    if op == "add" {
        parts = missing_parents(&steps, earlier, entry)?;
    }
    parts.push(match op {
        "add" | "replace" | "test" => {
            let value = pasted(&operand(&entry.get("value"), scope)?, &last.term.shape);
            operation(op, &last.path, Some(("value", value)))
        }
        "remove" => when(
            &earlier.finds(&steps, entry)?,
            operation(op, &last.path, None),
        ),
        "move" | "copy" => {
            let from = follow(&entry.get("from"), scope)?;
            if op == "move" {
                earlier.record("remove", &from);
            }
            let from = from.last().map_or(literal(""), |step| step.path.clone());
            operation(op, &last.path, Some(("from", from)))
        }
        _ => return entry.refuse(format!("{op:?} is no operation of JSON Patch; correct it")),
    });
    earlier.record(op, &steps);
    Ok(in_turn(parts))
}

/// The operations that make the maps and lists on the way to the last step.
fn missing_parents(
    steps: &[Step<'_>],
    earlier: &mut Earlier,
    entry: &Node<'_>,
) -> Result<Vec<Cel>> {
    let mut operations = Vec::new();
    for (depth, pair) in steps.windows(2).enumerate() {
        let [parent, child] = pair else { continue };
        if parent.is_item {
            continue;
        }

        let is_there = earlier.finds(&steps[..=depth], entry)?;
        let empty = if child.is_item { json!([]) } else { json!({}) };
        operations.push(when(&is_there.not(), add(&parent.path, literal(empty))));
        earlier.made.push(parent.path.clone());
    }
    Ok(operations)
}

/// Text that Kyverno pastes into the YAML becomes a number or a boolean there.
fn pasted(value: &Term<'_>, field: &Shape<'_>) -> Cel {
    match field {
        _ if !value.shape.is_text() || value.value.constant().is_some() => value.required(),
        Shape::Number => cel::call("int", [value.required()]),
        Shape::Bool => cel::call("bool", [value.required()]),
        _ => value.required(),
    }
}

fn follow<'a>(pointer: &Node<'_>, scope: &Scope<'a>) -> Result<Vec<Step<'a>>> {
    let mut steps = Vec::<Step<'a>>::new();

    for segment in segments(pointer)?.iter().skip(1) {
        let (parent, path) = match steps.last() {
            Some(step) => (step.term.clone(), step.path.clone()),
            None => (scope.object(), literal("")),
        };
        let key = substitute(segment, scope).map_err(|why| pointer.fault(why))?;
        let may_be_list = matches!(parent.shape, Shape::List(_) | Shape::Any);

        let index = match key.value.text() {
            Some(text) if may_be_list => text.parse::<i64>().ok().map(literal),
            _ => matches!(key.shape, Shape::Number).then(|| key.value.clone()),
        };
        steps.push(match index {
            Some(index) if index.constant().is_some_and(|index| !index.is_u64()) => {
                return pointer.refuse("a negative index is not translated; use - to append");
            }
            Some(index) => Step {
                path: at(&path, &index),
                term: parent.member(index, parent.shape.item()),
                is_item: true,
                is_new: false,
            },
            None => Step {
                path: below(&path, &key.as_text()),
                term: match key.value.text() {
                    Some(constant) => parent.field(constant),
                    None => parent.member(key.as_text(), Shape::Any),
                },
                is_item: may_be_list && segment == "-",
                is_new: segment == "-",
            },
        });
    }
    Ok(steps)
}

/// Splits at the slashes that lie outside variables, and undoes the pointer's escapes.
fn segments(pointer: &Node<'_>) -> Result<Vec<String>> {
    let mut segments = Vec::new();
    let mut current = String::new();

    for piece in pieces(pointer.text()?).map_err(|why| pointer.fault(why))? {
        match piece {
            Piece::Variable(source) => current += &format!("{{{{ {source} }}}}"),
            Piece::Text(text) => {
                for (position, part) in text.split('/').enumerate() {
                    if position > 0 {
                        segments.push(std::mem::take(&mut current));
                    }
                    current += &part.replace("~1", "/").replace("~0", "~");
                }
            }
        }
    }
    segments.push(current);
    Ok(segments)
}
