//! Which parts of a global a program can read.

use crate::{
    compile::Environment,
    program::{Node, Program},
};

/// The keys that lead to a value, all of which may be read.
pub type Path = Vec<String>;

impl Program {
    /// The result depends on nothing in the global at this index but the values at these paths.
    pub fn reach(&self, global: usize) -> Vec<Path> {
        let mut paths = Vec::new();
        let mut unvisited = vec![&self.root];

        while let Some(node) = unvisited.pop() {
            match path_of(node, global) {
                Some(path) => paths.push(path),
                None => unvisited.extend(children(node)),
            }
        }

        paths
    }
}

impl Environment {
    /// Returns the paths of [`Program::reach`] for all of the variables together.
    pub fn reach(&self, global: usize) -> Vec<Path> {
        self.variables
            .iter()
            .flat_map(|variable| variable.program.reach(global))
            .collect()
    }
}

/// Returns a path if the node is the global, followed only by keys that are known at compile time.
fn path_of(node: &Node, global: usize) -> Option<Path> {
    let (parent, key) = match node {
        Node::Global(index) if *index == global => return Some(Path::new()),
        Node::Select { operand, field, .. } => (operand, &**field),
        Node::Index { operand, key, .. } => match &**key {
            Node::Constant(key) => (operand, key.as_str()?),
            _ => return None,
        },
        _ => return None,
    };

    let mut path = path_of(parent, global)?;
    path.push(key.to_owned());
    Some(path)
}

fn children(node: &Node) -> Vec<&Node> {
    match node {
        Node::Constant(_) | Node::Uint(_) | Node::Bytes(_) | Node::Type(_) => Vec::new(),
        Node::Global(_) | Node::Variable(_) | Node::Local(_) => Vec::new(),
        Node::Select { operand, .. } => vec![operand],
        Node::Index { operand, key, .. } => vec![operand, key],
        Node::Logical { left, right, .. } | Node::Binary { left, right, .. } => vec![left, right],
        Node::Fallback {
            optional, fallback, ..
        } => vec![optional, fallback],
        Node::Bind { value, body, .. } => vec![value, body],
        Node::Conditional {
            test,
            if_true,
            if_false,
        } => vec![test, if_true, if_false],
        Node::List(elements) => elements.iter().map(|element| &element.node).collect(),
        Node::Map(entries) => entries
            .iter()
            .flat_map(|entry| [&entry.key, &entry.value.node])
            .collect(),
        Node::Call { args, .. } | Node::Search { args, .. } => args.iter().collect(),
        Node::Loop(the_loop) => {
            let mut children = vec![&the_loop.range, &the_loop.body];
            children.extend(&the_loop.filter);
            children
        }
    }
}
