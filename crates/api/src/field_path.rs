//! The way from an object's root to one of its fields.

use std::{borrow::Cow, fmt};

use serde::{Serialize, Serializer};
use serde_json::Value;

/// No valid name or key is this long. A longer one is cut, so that input cannot swell a message.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// This is written `.name`.
    Field(Cow<'static, str>),
    /// This is written `["key"]`.
    Key(String),
    /// This is written `[0]`.
    Index(usize),
    /// An item that the author did not write is known only by its list and its name.
    Injected { list: String, name: String },
}

/// It prints as Kubernetes writes paths: `spec.containers[0].env`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FieldPath(Vec<Step>);

/// A path, parted at the first list item that it leads through.
pub struct ThroughItem {
    pub list: FieldPath,
    pub index: usize,
    pub rest: FieldPath,
}

fn clipped(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
}

impl FieldPath {
    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds one field, even if its name holds dots.
    pub fn field(mut self, name: &str) -> Self {
        self.0.push(Step::Field(clipped(name).into()));
        self
    }

    pub fn key(mut self, key: &str) -> Self {
        self.0.push(Step::Key(clipped(key)));
        self
    }

    pub fn index(mut self, index: usize) -> Self {
        self.0.push(Step::Index(index));
        self
    }

    pub fn join(mut self, rest: impl Into<Self>) -> Self {
        self.0.extend(rest.into().0);
        self
    }

    pub fn begins_with(&self, field: &str) -> bool {
        matches!(self.0.first(), Some(Step::Field(first)) if first == field)
    }

    pub fn strip_prefix(&self, prefix: &Self) -> Option<Self> {
        Some(Self(self.0.strip_prefix(&prefix.0[..])?.to_vec()))
    }

    pub fn through_item(&self) -> Option<ThroughItem> {
        self.0.iter().enumerate().find_map(|(depth, step)| {
            let Step::Index(index) = step else {
                return None;
            };
            Some(ThroughItem {
                list: Self(self.0[..depth].to_vec()),
                index: *index,
                rest: Self(self.0[depth + 1..].to_vec()),
            })
        })
    }

    /// The value that the path leads to in `root`.
    pub fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |parent, step| match step {
            Step::Field(name) => parent.get(&**name),
            Step::Key(key) => parent.get(key),
            Step::Index(index) => parent.get(index),
            Step::Injected { .. } => None,
        })
    }

    pub fn get_mut<'a>(&self, root: &'a mut Value) -> Option<&'a mut Value> {
        self.0.iter().try_fold(root, |parent, step| match step {
            Step::Field(name) => parent.get_mut(&**name),
            Step::Key(key) => parent.get_mut(key),
            Step::Index(index) => parent.get_mut(index),
            Step::Injected { .. } => None,
        })
    }
}

/// A literal is parted at its dots. Users' text goes through [`FieldPath::field`] instead.
impl From<&'static str> for FieldPath {
    fn from(dotted: &'static str) -> Self {
        let names = dotted.split('.').filter(|name| !name.is_empty());
        Self(names.map(|name| Step::Field(name.into())).collect())
    }
}

impl From<Step> for FieldPath {
    fn from(step: Step) -> Self {
        Self(vec![step])
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, step) in self.0.iter().enumerate() {
            match step {
                Step::Field(name) if depth == 0 => f.write_str(name)?,
                Step::Field(name) => write!(f, ".{name}")?,
                Step::Key(key) => write!(f, "[{key:?}]")?,
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Injected { list, name } => write!(f, "injected {list}[{name:?}]")?,
            }
        }
        Ok(())
    }
}

impl Serialize for FieldPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_with_dots_or_brackets_stays_one_step() {
        let path = FieldPath::from("spec.items").index(1).field("a.b[0]");
        let object = json!({"spec": {"items": [0, {"a.b[0]": 7, "a": {"b": [8]}}]}});

        assert_eq!(path.get(&object), Some(&json!(7)));
        assert_eq!(path.to_string(), "spec.items[1].a.b[0]");
        assert_eq!(path.through_item().unwrap().rest.steps().len(), 1);
    }
}
