//! kubectl's dialect of YAML: the scalars of YAML 1.1, and merges that go in the order of the text.
//!
//! `e2e/tests/oracle/explain.rs` compares this module with kubectl.

pub(crate) mod scalar;

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput};

use crate::packed::{Packed, Packer, Packing};

/// The deepest nesting of maps and lists.
const MAX_DEPTH: usize = 100;
/// What anchors and aliases may copy in one text, beyond four times its length.
const MAX_COPIED_BYTES: usize = 64 << 20;
/// About what a value takes in memory, without its text.
const NODE_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Syntax(ScanError),
    /// The text is YAML, but it cannot become JSON within the limits.
    #[error("line {line}: {problem}")]
    Refused { line: u64, problem: Problem },
}

impl Error {
    /// Moves the error's position, for a text that follows the whole lines of `earlier` in a file.
    pub(crate) fn after(self, earlier: &str) -> Self {
        let earlier_lines = earlier.matches('\n').count();

        match self {
            Self::Syntax(error) => {
                let marker = Marker::new(
                    error.marker().index() + earlier.chars().count(),
                    error.marker().line() + earlier_lines,
                    error.marker().col(),
                );
                Self::Syntax(ScanError::new(marker, error.info()))
            }
            Self::Refused { line, problem } => Self::Refused {
                line: line + earlier_lines as u64,
                problem,
            },
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Scalar(scalar::Error),
    #[error("anchors and aliases repeat too much; use fewer")]
    TooManyCopies,
    #[error("nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("an alias names no anchor that ends before it, in this document")]
    UnknownAnchor,
    #[error("a key is empty, null, a list or a map; put it in quotes")]
    BadKey,
    #[error("a key has no value")]
    MissingValue,
    #[error("<< needs a map, or a list of maps")]
    BadMerge,
}

/// One document of a text, and the line on which it begins.
pub struct ParsedDocument {
    pub line: u64,
    pub value: Value,
    /// Null stands in the place of each of these.
    pub packed: PackedParts,
}

#[derive(Default)]
pub struct PackedParts {
    pub whole: Option<Packed>,
    /// By their position among the document's `items`.
    pub items: HashMap<usize, Packed>,
}

/// A value of any kind, which YAML calls a node.
#[derive(Clone)]
struct Node {
    value: Value,
    size: Size,
}

/// What a node counts against the limits, wherever an alias repeats it.
#[derive(Clone, Copy)]
struct Size {
    bytes: usize,
    depth: usize,
}

impl Size {
    const EMPTY_COLLECTION: Self = Self {
        bytes: NODE_BYTES,
        depth: 1,
    };

    fn add_child(&mut self, child: Self) {
        self.bytes += child.bytes;
        self.depth = self.depth.max(child.depth + 1);
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: u64,
    anchors: HashMap<usize, Node>,
    /// How many more bytes anchors and aliases may copy.
    copy_budget: usize,
    packer: Packer,
    /// Whether the value that is being read is the `items` of the document.
    is_in_items: bool,
    packed: PackedParts,
}

pub fn documents(text: &str, packing: Packing) -> Result<Vec<ParsedDocument>, Error> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        line: 1,
        anchors: HashMap::new(),
        copy_budget: MAX_COPIED_BYTES + 4 * text.len(),
        packer: Packer::new(packing),
        is_in_items: false,
        packed: PackedParts::default(),
    };
    let mut documents = Vec::new();

    while let Some(event) = reader.next()? {
        let line = reader.line;
        reader.anchors.clear();
        reader.is_in_items = false;
        let mut value = reader.node(event, 0)?.value;

        let mut packed = std::mem::take(&mut reader.packed);
        packed.whole = reader.packer.pack(&mut value);
        documents.push(ParsedDocument {
            line,
            value,
            packed,
        });
    }
    Ok(documents)
}

impl<'a> Reader<'a> {
    /// The next event that begins a value; `None` at the end of a list, a map or the text.
    fn next(&mut self) -> Result<Option<Event<'a>>, Error> {
        for outcome in &mut self.parser {
            let (event, span) = outcome.map_err(Error::Syntax)?;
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

    fn error(&self, problem: Problem) -> Error {
        Error::Refused {
            line: self.line,
            problem,
        }
    }

    fn charge_for_copy(&mut self, size: Size) -> Result<(), Error> {
        if size.bytes > self.copy_budget {
            return Err(self.error(Problem::TooManyCopies));
        }
        self.copy_budget -= size.bytes;
        Ok(())
    }

    fn check_depth(&self, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH {
            return Err(self.error(Problem::TooDeep));
        }
        Ok(())
    }

    /// Reads the node that `event` begins, inside `level` lists and maps.
    fn node(&mut self, event: Event<'a>, level: usize) -> Result<Node, Error> {
        self.check_depth(level)?;

        let anchor = event.anchor_id();
        let node = match event {
            Event::Scalar {
                value: text,
                style,
                tag,
                ..
            } => {
                let value = scalar::read(&text, style, tag.as_deref())
                    .map_err(|error| self.error(Problem::Scalar(error)))?;
                let size = Size {
                    bytes: NODE_BYTES + text.len(),
                    depth: 0,
                };
                Node { value, size }
            }
            Event::Alias { anchor_id, .. } => self.alias(anchor_id)?,
            Event::SequenceStart { .. } => self.list(level + 1)?,
            _ => self.map(level + 1)?,
        };
        // An alias can bring in a deep node without any recursion here.
        self.check_depth(level + node.size.depth)?;

        if let Some(anchor) = anchor {
            self.charge_for_copy(node.size)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize) -> Result<Node, Error> {
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return Err(self.error(Problem::UnknownAnchor));
        };
        self.charge_for_copy(node.size)?;
        Ok(node)
    }

    /// Reads one value, and counts it towards the collection that holds it.
    fn child(&mut self, event: Event<'a>, level: usize, parent: &mut Size) -> Result<Value, Error> {
        let child = self.node(event, level)?;
        parent.add_child(child.size);
        Ok(child.value)
    }

    fn list(&mut self, level: usize) -> Result<Node, Error> {
        let mut size = Size::EMPTY_COLLECTION;
        let mut items = Vec::new();

        while let Some(event) = self.next()? {
            let mut item = self.child(event, level, &mut size)?;
            if self.is_in_items
                && level == 2
                && let Some(packed) = self.packer.pack(&mut item)
            {
                self.packed.items.insert(items.len(), packed);
            }
            items.push(item);
        }
        Ok(Node {
            value: items.into(),
            size,
        })
    }

    fn map(&mut self, level: usize) -> Result<Node, Error> {
        let mut size = Size::EMPTY_COLLECTION;
        let mut fields = Map::new();

        while let Some(key_event) = self.next()? {
            let is_merge = matches!(key_event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = match self.child(key_event, level, &mut size)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => return Err(self.error(Problem::BadKey)),
            };

            let Some(value_event) = self.next()? else {
                return Err(self.error(Problem::MissingValue));
            };
            if level == 1 {
                // An alias would repeat the nulls that packing leaves.
                self.is_in_items = key == "items" && value_event.anchor_id().is_none();
                if key == "items" {
                    self.packed.items.clear();
                }
            }
            let value = self.child(value_event, level, &mut size)?;

            if is_merge {
                self.merge(&mut fields, value)?;
            } else {
                fields.insert(key, value);
            }
        }
        Ok(Node {
            value: fields.into(),
            size,
        })
    }

    /// Applies the value of a `<<` key. It overwrites the fields that were written before it.
    fn merge(&self, fields: &mut Map<String, Value>, value: Value) -> Result<(), Error> {
        let sources = match value {
            Value::Array(sources) => sources,
            source => vec![source],
        };

        // The first of several maps wins, so it is applied last.
        for source in sources.into_iter().rev() {
            let Value::Object(source) = source else {
                return Err(self.error(Problem::BadMerge));
            };
            fields.extend(source);
        }
        Ok(())
    }
}
