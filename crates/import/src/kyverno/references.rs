//! `$(../path)`, by which one part of a classic rule refers to another.

use serde_json::Value;

use crate::node::{Node, Result};

const ESCAPED: &str = r"\$(";
/// Kyverno looks for no reference in these fields.
const IN_CEL: [&str; 2] = ["cel", "celPreconditions"];

/// Returns the rules with each `\$(` as the `$(` that it stands for. Refuses a reference.
pub(super) fn unescape(node: &Node<'_>) -> Result<Value> {
    Ok(match node.value {
        Value::String(text) => {
            let unescaped = text.replace(ESCAPED, "");
            if ["$(./", "$(../", "$(/"]
                .iter()
                .any(|start| unescaped.contains(start))
            {
                return node.refuse(
                    "a $() reference is not translated; write the value out, or use a {{ variable }}",
                );
            }
            text.replace(ESCAPED, "$(").into()
        }
        Value::Array(_) => node.items()?.iter().map(unescape).collect::<Result<_>>()?,
        Value::Object(_) => {
            let mut copy = serde_json::Map::new();
            for (key, child) in node.entries()? {
                let value = if IN_CEL.contains(&key) {
                    child.value.clone()
                } else {
                    unescape(&child)?
                };
                copy.insert(key.to_owned(), value);
            }
            copy.into()
        }
        scalar => scalar.clone(),
    })
}
