//! Which parts of a global a program can read.

use crate::{
    Environment,
    program::{Node, Program},
};

/// The keys that lead to a value, all of which may be read.
pub type Path = Vec<String>;

impl Program {
    /// The result depends on nothing in the global at this index but the values at these paths.
    pub fn reach(&self, global: usize) -> Vec<Path> {
        let (mut paths, mut open) = (Vec::new(), vec![&self.root]);
        while let Some(node) = open.pop() {
            match path_of(node, global) {
                Some(path) => paths.push(path),
                None => open.extend(children(node)),
            }
        }
        paths
    }
}

impl Environment {
    /// As [`Program::reach`], for all of its variables.
    pub fn reach(&self, global: usize) -> Vec<Path> {
        self.variables
            .iter()
            .flat_map(|(_, program)| program.reach(global))
            .collect()
    }
}

fn path_of(node: &Node, global: usize) -> Option<Path> {
    let (parent, key) = match node {
        Node::Global(index) => return (*index == global).then(Vec::new),
        Node::Select(parent, key, _) => (&**parent, &**key),
        Node::Index(parts, _) => match &**parts {
            [parent, Node::Constant(key)] => (parent, key.as_str()?),
            _ => return None,
        },
        _ => return None,
    };
    path_of(parent, global).map(|path| [path, vec![key.to_owned()]].concat())
}

fn children(node: &Node) -> Vec<&Node> {
    match node {
        Node::Constant(_) | Node::Uint(_) | Node::Bytes(_) | Node::Type(_) => Vec::new(),
        Node::Global(_) | Node::Variable(_) | Node::Local(_) => Vec::new(),
        Node::Select(parent, ..) => vec![parent],
        Node::Index(pair, _)
        | Node::Logical(pair, _)
        | Node::Binary(pair, _)
        | Node::Fallback(pair, _)
        | Node::Bind(pair, _) => pair.iter().collect(),
        Node::Conditional(parts) => parts.iter().collect(),
        Node::List(items) => items.iter().map(|(item, _)| item).collect(),
        Node::Map(entries) => entries
            .iter()
            .flat_map(|(key, value, _)| [key, value])
            .collect(),
        Node::Call(_, args) | Node::Search(_, _, args) => args.iter().collect(),
        Node::Loop(own) => [&own.range, &own.body]
            .into_iter()
            .chain(&own.filter)
            .collect(),
    }
}
