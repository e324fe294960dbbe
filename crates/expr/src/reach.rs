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
                None => unvisited.extend(node.children()),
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
