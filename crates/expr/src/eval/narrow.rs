//! Spares a loop over looked-up objects those that cannot matter.
//!
//! In `items.exists(i, i.spec.host == object.spec.host)`, only an object that holds that host
//! somewhere can make the test true. So the loop's test is first read with the item left open, to
//! find such strings, and the loop then visits only the objects that hold one of them. An object
//! that is passed over gives no error for a field that it lacks.

use super::Activation;
use crate::{
    lookup::{Entry, Needle},
    meter::Result,
    operators::Operator,
    program::{Access, Loop, LoopKind, Node, Role},
    value::Val,
};

/// Searching this many objects for one string costs as much as one step.
const OBJECTS_PER_STEP: usize = 64;
/// So does comparing this many of their strings, where their filters could not tell.
const STRINGS_PER_STEP: usize = 8;

/// The positions of the objects that could give a test some value, sorted. `None` means any.
type Suspects = Option<Vec<usize>>;

struct Narrowing<'s, 'a> {
    activation: &'s mut Activation<'a>,
    entries: &'a [Entry],
    /// For each local that this has bound, whether it stands for a part of the open item.
    is_open: Vec<bool>,
}

impl<'a> Activation<'a> {
    /// The objects that `the_loop` must visit, or `None` if it must visit them all.
    pub(super) fn narrow(
        &mut self,
        the_loop: &'a Loop,
        entries: &'a [Entry],
    ) -> Result<Option<Val<'a>>> {
        let (test, matters_if) = match (the_loop.kind, &the_loop.filter) {
            _ if the_loop.has_two_variables => return Ok(None),
            (_, Some(filter)) => (filter, true),
            (LoopKind::Exists | LoopKind::ExistsOne, None) => (&the_loop.body, true),
            (LoopKind::All, None) => (&the_loop.body, false),
            _ => return Ok(None),
        };

        let mut narrowing = Narrowing {
            activation: self,
            entries,
            is_open: Vec::new(),
        };
        let suspects = narrowing.with_local(None, test, matters_if)?;
        Ok(suspects.map(|positions| positions.iter().map(|at| entries[*at].body()).collect()))
    }
}

impl<'a> Narrowing<'_, 'a> {
    /// Binds a local to `value`, or leaves it open, while `test` is read.
    fn with_local(
        &mut self,
        value: Option<Val<'a>>,
        test: &'a Node,
        wanted: bool,
    ) -> Result<Suspects> {
        self.is_open.push(value.is_none());
        self.activation.locals.push(value.unwrap_or(Val::Null));
        let suspects = self.suspects(test, wanted);
        self.activation.locals.pop();
        self.is_open.pop();
        suspects
    }

    /// The objects for which `test` could be `wanted`.
    fn suspects(&mut self, test: &'a Node, wanted: bool) -> Result<Suspects> {
        self.activation.meter.charge(1)?;

        match test {
            _ if let Some(known) = self.value_of(test) => {
                Ok((known.as_bool() == Some(!wanted)).then(Vec::new))
            }
            Node::Call {
                role: Role::Not,
                args,
                ..
            } => self.suspects(&args[0], !wanted),
            Node::Logical {
                connective,
                left,
                right,
            } => {
                let left = self.suspects(left, wanted)?;
                let right = self.suspects(right, wanted)?;
                if connective.deciding_value() == wanted {
                    Ok(either(left, right))
                } else {
                    Ok(both(left, right))
                }
            }
            Node::Binary {
                operator,
                left,
                right,
            } => match (operator, wanted) {
                (Operator::Equal, true) | (Operator::NotEqual, false) => self.equal(left, right),
                (Operator::In, true) => self.contained(left, right),
                _ => Ok(None),
            },
            Node::Loop(inner) if !inner.has_two_variables => match (inner.kind, wanted) {
                (LoopKind::Exists, true) | (LoopKind::All, false) => self.some_item(inner, wanted),
                _ => Ok(None),
            },
            _ => Ok(None),
        }
    }

    fn equal(&mut self, left: &'a Node, right: &'a Node) -> Result<Suspects> {
        for (part, other) in [(left, right), (right, left)] {
            if self.is_part_of_item(part)
                && let Some(known) = self.value_of(other)
            {
                return self.holding(&known);
            }
        }
        Ok(None)
    }

    fn contained(&mut self, element: &'a Node, container: &'a Node) -> Result<Suspects> {
        if self.is_part_of_item(container)
            && let Some(known) = self.value_of(element)
        {
            return self.holding(&known);
        }

        if self.is_part_of_item(element)
            && let Some(Val::List(known)) = self.value_of(container)
        {
            let mut suspects = Some(Vec::new());
            for value in known.iter() {
                suspects = either(suspects, self.holding(&value)?);
            }
            return Ok(suspects);
        }
        Ok(None)
    }

    /// The objects for which some item of an inner loop could make its body `wanted`.
    fn some_item(&mut self, inner: &'a Loop, wanted: bool) -> Result<Suspects> {
        if self.is_part_of_item(&inner.range) {
            return self.with_local(None, &inner.body, wanted);
        }
        let Some(Val::List(known)) = self.value_of(&inner.range) else {
            return Ok(None);
        };

        let mut suspects = Some(Vec::new());
        for value in known.iter() {
            suspects = either(suspects, self.with_local(Some(value), &inner.body, wanted)?);
        }
        Ok(suspects)
    }

    /// The empty string tells nothing, since `orValue('')` gives it for an object that lacks it.
    fn holding(&mut self, value: &Val<'a>) -> Result<Suspects> {
        let Some(text) = value.as_str().filter(|text| !text.is_empty()) else {
            return Ok(None);
        };

        let needle = Needle::new(text);
        let mut compared = 0;
        let positions: Vec<usize> = (0..self.entries.len())
            .filter(|at| self.entries[*at].holds(&needle, &mut compared))
            .collect();

        let search = self.entries.len() / OBJECTS_PER_STEP + compared / STRINGS_PER_STEP;
        let cost = value.weight() + search + positions.len();
        self.activation.meter.charge(cost)?;
        Ok(Some(positions))
    }

    /// The value of a node that does not depend on the open item, unless it gives an error.
    fn value_of(&mut self, node: &'a Node) -> Option<Val<'a>> {
        if self.reads_item(node, 0) {
            return None;
        }
        self.activation.node(node).ok()
    }

    fn is_open(&self, distance: usize) -> bool {
        self.is_open.iter().rev().nth(distance) == Some(&true)
    }

    /// Whether the node is something that the open item holds, or else empty.
    fn is_part_of_item(&self, node: &Node) -> bool {
        match node {
            Node::Local(distance) => self.is_open(*distance),
            Node::Select {
                operand, access, ..
            } => *access != Access::Presence && self.is_part_of_item(operand),
            Node::Index { operand, .. } => self.is_part_of_item(operand),
            Node::Fallback {
                optional, fallback, ..
            } => is_empty_literal(fallback) && self.is_part_of_item(optional),
            _ => false,
        }
    }

    /// `inner_locals` counts the locals that are bound between this node and the narrowing's own.
    fn reads_item(&self, node: &Node, inner_locals: usize) -> bool {
        let reads = |child: &Node, more_locals| self.reads_item(child, inner_locals + more_locals);

        match node {
            Node::Local(distance) => distance
                .checked_sub(inner_locals)
                .is_some_and(|distance| self.is_open(distance)),
            Node::Bind { value, body, .. } => reads(value, 0) || reads(body, 1),
            Node::Loop(inner) => {
                let bound = if inner.has_two_variables { 2 } else { 1 };
                reads(&inner.range, 0)
                    || reads(&inner.body, bound)
                    || inner.filter.iter().any(|filter| reads(filter, bound))
            }
            _ => node.children().into_iter().any(|child| reads(child, 0)),
        }
    }
}

fn is_empty_literal(node: &Node) -> bool {
    match node {
        Node::Constant(value) => value == "" || value.as_array().is_some_and(Vec::is_empty),
        Node::Map(entries) => entries.is_empty(),
        _ => false,
    }
}

fn either(left: Suspects, right: Suspects) -> Suspects {
    let mut all = left?;
    all.extend(right?);
    // A stable sort merges the two runs in one pass.
    all.sort();
    all.dedup();
    Some(all)
}

fn both(left: Suspects, right: Suspects) -> Suspects {
    match (left, right) {
        (Some(mut left), Some(right)) => {
            left.retain(|position| right.binary_search(position).is_ok());
            Some(left)
        }
        (left, right) => left.or(right),
    }
}
