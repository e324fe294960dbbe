//! Follows what lookups return through a set of programs, to learn which fields they can read.
//!
//! Where it cannot follow a value, it takes all of that value to be read.

use std::collections::BTreeSet;

use crate::{
    compile::Environment,
    lookup::{Hop, Projection, Source, Wanted},
    operators::Operator,
    program::{Access, Lookup, Loop, LoopKind, Node, Program, Role, Verb},
};

/// Variables that build on each other could multiply the traces without end.
const MAX_TRACES: usize = 64;

/// A part of a looked-up object that a value may be. Optionals make no difference to it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Trace<'a> {
    source: &'a Source,
    path: Vec<Hop>,
    /// How many lists lie around that part.
    lists: usize,
    /// Whether the value is the map that `resource.List` returns, with the part in its `items`.
    is_envelope: bool,
}

type Traces<'a> = BTreeSet<Trace<'a>>;

impl Environment {
    /// What these programs, and the variables, read through lookups.
    pub fn lookups<'a>(&'a self, programs: impl IntoIterator<Item = &'a Program>) -> Wanted {
        let mut flow = Flow::default();
        for variable in &self.variables {
            let traces = flow.follow(&variable.program.root);
            flow.variables.push(traces);
        }
        for program in programs {
            flow.consume(&program.root);
        }
        flow.wanted
    }
}

#[derive(Default)]
struct Flow<'a> {
    wanted: Wanted,
    variables: Vec<Traces<'a>>,
    locals: Vec<Traces<'a>>,
}

impl<'a> Flow<'a> {
    fn follow(&mut self, node: &'a Node) -> Traces<'a> {
        match node {
            Node::Lookup(lookup) => self.lookup(lookup),
            Node::Variable(index) => self.variables[*index].clone(),
            Node::Local(distance) => self.locals[self.locals.len() - 1 - distance].clone(),
            Node::Select {
                operand,
                field,
                access: Access::Presence,
            } => {
                self.select(operand, field);
                Traces::new()
            }
            Node::Select { operand, field, .. } => self.select(operand, field),
            Node::Index { operand, key, .. } => match &**key {
                Node::Constant(key) if let Some(field) = key.as_str() => {
                    self.select(operand, field)
                }
                _ => {
                    self.consume(key);
                    self.each(operand)
                }
            },
            Node::List(elements) => {
                let items = self.any_of(elements.iter().map(|element| &element.node));
                self.in_list(items)
            }
            Node::Conditional {
                test,
                if_true,
                if_false,
            } => {
                self.consume(test);
                self.any_of([&**if_true, if_false])
            }
            Node::Fallback {
                optional, fallback, ..
            } => self.any_of([&**optional, fallback]),
            Node::Binary {
                operator: Operator::Add,
                left,
                right,
            } => {
                // A list is copied item by item, so its length must be kept.
                let traces = self.any_of([&**left, right]);
                self.items_of(traces.clone());
                traces
            }
            Node::Bind { value, body, .. } => {
                let value = self.follow(value);
                self.locals.push(value);
                let traces = self.follow(body);
                self.locals.pop();
                traces
            }
            Node::Loop(the_loop) => self.follow_loop(the_loop),
            Node::Call {
                role: Role::Identity,
                args,
                ..
            } => self.any_of(args),
            Node::Call {
                role: Role::Size,
                args,
                ..
            } => {
                self.each(&args[0]);
                Traces::new()
            }
            _ => {
                for child in node.children() {
                    self.consume(child);
                }
                Traces::new()
            }
        }
    }

    fn projection(&mut self, trace: &Trace<'_>) -> &mut Projection {
        let root = self.wanted.0.entry(trace.source.clone()).or_default();
        root.reach(&trace.path)
    }

    fn consume(&mut self, node: &'a Node) {
        let traces = self.follow(node);
        self.keep_whole(traces);
    }

    fn keep_whole(&mut self, traces: Traces<'a>) {
        for trace in traces {
            self.projection(&trace).keep_whole();
        }
    }

    fn any_of(&mut self, nodes: impl IntoIterator<Item = &'a Node>) -> Traces<'a> {
        let mut traces = Traces::new();
        for node in nodes {
            traces.extend(self.follow(node));
        }

        if traces.len() > MAX_TRACES {
            self.keep_whole(std::mem::take(&mut traces));
        }
        traces
    }

    fn lookup(&mut self, lookup: &'a Lookup) -> Traces<'a> {
        for arg in &lookup.args {
            self.consume(arg);
        }

        let trace = Trace {
            source: &lookup.source,
            path: Vec::new(),
            lists: 0,
            is_envelope: lookup.verb != Verb::Get,
        };
        let object = self.projection(&trace);
        if lookup.verb == Verb::ListByLabels {
            let labels = ["metadata", "labels"].map(|name| Hop::Field(name.to_owned()));
            object.reach(&labels).keep_whole();
        }
        Traces::from([trace])
    }

    fn select(&mut self, operand: &'a Node, field: &str) -> Traces<'a> {
        let mut selected = Traces::new();
        for mut trace in self.follow(operand) {
            if trace.lists > 0 {
                // A list has no fields, so this fails whatever is kept.
                continue;
            }

            if trace.is_envelope {
                trace.is_envelope = false;
                trace.lists = 1;
            } else {
                trace.path.push(Hop::Field(field.to_owned()));
                self.projection(&trace);
            }
            selected.insert(trace);
        }
        selected
    }

    fn each(&mut self, operand: &'a Node) -> Traces<'a> {
        let traces = self.follow(operand);
        self.items_of(traces)
    }

    fn items_of(&mut self, traces: Traces<'a>) -> Traces<'a> {
        let mut items = Traces::new();
        for mut trace in traces {
            if trace.lists > 0 {
                trace.lists -= 1;
            } else if trace.is_envelope {
                trace.is_envelope = false;
                trace.lists = 1;
            } else {
                trace.path.push(Hop::Each);
                self.projection(&trace);
            }
            items.insert(trace);
        }
        items
    }

    fn in_list(&mut self, items: Traces<'a>) -> Traces<'a> {
        let wrap = |item: Trace<'a>| Trace {
            lists: item.lists + 1,
            ..item
        };
        items.into_iter().map(wrap).collect()
    }

    fn follow_loop(&mut self, the_loop: &'a Loop) -> Traces<'a> {
        let item = self.each(&the_loop.range);
        let outer_count = self.locals.len();
        if the_loop.has_two_variables {
            self.locals.push(Traces::new());
        }
        self.locals.push(item.clone());

        if let Some(filter) = &the_loop.filter {
            self.consume(filter);
        }
        let body = self.follow(&the_loop.body);
        self.locals.truncate(outer_count);

        if the_loop.kind == LoopKind::ToList {
            return self.in_list(body);
        }
        self.keep_whole(body);
        match the_loop.kind {
            LoopKind::SortBy => self.in_list(item),
            _ => Traces::new(),
        }
    }
}
