//! kubectl's dialect of YAML: the scalars of YAML 1.1, and merges that go in the order of the text.
//!
//! `e2e/tests/oracle/explain.rs` compares this module with kubectl.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Number, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

/// The deepest nesting of maps and lists.
const MAX_DEPTH: usize = 100;
/// What anchors and aliases may copy in one text, beyond four times its length.
const MAX_COPIED_BYTES: usize = 64 << 20;
/// About what a value takes in memory, without its text.
const NODE_BYTES: usize = 64;

#[derive(Clone)]
struct Node {
    value: Value,
    bytes: usize,
    depth: usize,
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: u64,
    anchors: HashMap<usize, Node>,
    copies_left: usize,
}

/// Each document with the line on which it begins.
pub fn documents(text: &str) -> Result<Vec<(u64, Value)>, String> {
    let copies_left = MAX_COPIED_BYTES + 4 * text.len();
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        line: 1,
        anchors: HashMap::new(),
        copies_left,
    };
    let mut documents = Vec::new();

    while let Some(event) = reader.next()? {
        let line = reader.line;
        reader.anchors.clear();
        documents.push((line, reader.node(event, 0)?.value));
    }
    Ok(documents)
}

impl<'a> Reader<'a> {
    /// The next event that begins a value; `None` at the end of a list, a map or the text.
    fn next(&mut self) -> Result<Option<Event<'a>>, String> {
        for outcome in &mut self.parser {
            let (event, span) = outcome.map_err(|error| error.to_string())?;
            self.line = span.start.line() as u64;
            match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                Event::Scalar { .. }
                | Event::Alias { .. }
                | Event::SequenceStart { .. }
                | Event::MappingStart { .. } => {
                    return Ok(Some(event));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn fault(&self, what: &str) -> String {
        format!("line {}: {what}", self.line)
    }

    fn copy(&mut self, bytes: usize) -> Result<(), String> {
        let left = self.copies_left.checked_sub(bytes);
        self.copies_left =
            left.ok_or_else(|| self.fault("anchors and aliases repeat too much; use fewer"))?;
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, level: usize) -> Result<Node, String> {
        let too_deep = |reader: &Self| reader.fault(&format!("nested more than {MAX_DEPTH} deep"));
        if level > MAX_DEPTH {
            return Err(too_deep(self));
        }

        let anchor = event.anchor_id();
        let node = match event {
            Event::Scalar {
                value, style, tag, ..
            } => {
                let read =
                    scalar(&value, style, tag.as_deref()).map_err(|what| self.fault(what))?;
                Node {
                    value: read,
                    bytes: NODE_BYTES + value.len(),
                    depth: 0,
                }
            }
            Event::Alias { anchor_id, .. } => {
                let unknown =
                    || self.fault("an alias names no anchor that ends before it, in this document");
                let node = self.anchors.get(&anchor_id).cloned().ok_or_else(unknown)?;
                self.copy(node.bytes)?;
                node
            }
            Event::SequenceStart { .. } => self.list(level + 1)?,
            _ => self.map(level + 1)?,
        };
        if level + node.depth > MAX_DEPTH {
            return Err(too_deep(self));
        }

        if let Some(anchor) = anchor {
            self.copy(node.bytes)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    /// Reads one value, and counts it towards the collection that holds it.
    fn child(
        &mut self,
        event: Event<'a>,
        level: usize,
        parent: &mut Node,
    ) -> Result<Value, String> {
        let child = self.node(event, level)?;
        parent.bytes += child.bytes;
        parent.depth = parent.depth.max(child.depth + 1);
        Ok(child.value)
    }

    fn list(&mut self, level: usize) -> Result<Node, String> {
        let mut node = Node {
            value: Value::Null,
            bytes: NODE_BYTES,
            depth: 1,
        };
        let mut items = Vec::new();
        while let Some(event) = self.next()? {
            items.push(self.child(event, level, &mut node)?);
        }
        Ok(Node {
            value: items.into(),
            ..node
        })
    }

    fn map(&mut self, level: usize) -> Result<Node, String> {
        let mut node = Node {
            value: Value::Null,
            bytes: NODE_BYTES,
            depth: 1,
        };
        let mut fields = Map::new();

        while let Some(event) = self.next()? {
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = match self.child(event, level, &mut node)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => {
                    return Err(
                        self.fault("a key is empty, null, a list or a map; put it in quotes")
                    );
                }
            };
            let event = self
                .next()?
                .ok_or_else(|| self.fault("a key has no value"))?;
            let value = self.child(event, level, &mut node)?;

            if !is_merge {
                fields.insert(key, value);
                continue;
            }
            // Among several, the first wins.
            let sources = if let Value::Array(sources) = value {
                sources
            } else {
                vec![value]
            };
            for source in sources.into_iter().rev() {
                let Value::Object(source) = source else {
                    return Err(self.fault("<< needs a map, or a list of maps"));
                };
                fields.extend(source);
            }
        }
        Ok(Node {
            value: fields.into(),
            ..node
        })
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, &'static str> {
    let Some(tag) = tag else {
        return if matches!(style, ScalarStyle::Plain { .. }) {
            plain(text)
        } else {
            Ok(text.into())
        };
    };
    let is_kind: fn(&Value) -> bool = match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref()
    {
        Some("int" | "float") => Value::is_number,
        Some("bool") => Value::is_boolean,
        Some("null") => Value::is_null,
        Some("binary") => {
            let bytes = STANDARD
                .decode(String::from_iter(text.split_whitespace()))
                .map_err(|_| "!!binary needs base64")?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        _ => return Ok(text.into()),
    };
    Some(plain(text)?)
        .filter(is_kind)
        .ok_or("a value is not what its tag says")
}

fn plain(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ if [".inf", ".Inf", ".INF", ".nan", ".NaN", ".NAN"]
            .contains(&text.trim_start_matches(['+', '-'])) =>
        {
            return Err("JSON has no infinity and no NaN; put it in quotes");
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "");
    if let Some(integer) = integer(&text).and_then(Number::from_i128) {
        return Some(integer);
    }

    // Helm prints a large integer as `1.000001e+06`, and kubectl reads that as an integer again.
    let float: f64 = text.parse().ok()?;
    if float.fract() == 0.0 && float.abs() < 9e18 {
        Some((float as i64).into())
    } else {
        Number::from_f64(float)
    }
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = i128::from(
        u64::from_str_radix(digits, radix)
            .ok()
            .filter(|_| !digits.starts_with('+'))?,
    );
    Some(if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    })
}
