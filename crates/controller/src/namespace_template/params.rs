//! `$(params.<name>)` in a template's strings, with values from a namespace. Pure.

use regex::Regex;
use serde_json::Value;
use windlass_api::{
    decode::{FieldError, suggest},
    json::Lenient,
    v1alpha1::NamespaceParam,
};

const OPENING: &str = "$(params.";
const MAX_VALUE_BYTES: usize = 4096;

/// Why a namespace has no value for a parameter.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("the namespace has no {0}; set it, or give the parameter a default")]
    Missing(String),
    #[error("the namespace's {0} is longer than {MAX_VALUE_BYTES} bytes; shorten it")]
    TooLong(String),
    #[error("the namespace's {field} is not allowed; give one that matches {pattern:?}")]
    Mismatch { field: String, pattern: String },
}

/// The field of a namespace's metadata that a parameter reads.
enum Field {
    Name,
    Entry { map: &'static str, key: String },
}

impl Field {
    fn parse(path: &str) -> Option<Self> {
        let path = path.strip_prefix("metadata.")?;
        if path == "name" {
            return Some(Self::Name);
        }

        let (map, key) = path.strip_suffix("']")?.split_once("['")?;
        let map = ["labels", "annotations"]
            .into_iter()
            .find(|known| *known == map)?;
        let key = key.to_owned();
        Some(Self::Entry { map, key })
    }
}

pub struct Param {
    written: NamespaceParam,
    field: Field,
    pattern: Option<Regex>,
}

impl Param {
    fn compile(written: NamespaceParam) -> Result<Self, FieldError> {
        let Some(field) = Field::parse(&written.field_path) else {
            let fix = "give metadata.name, metadata.labels['KEY'] or metadata.annotations['KEY']";
            return Err(FieldError::new("fieldPath", fix));
        };

        let mut pattern = None;
        if let Some(source) = &written.pattern {
            // It is compiled alone first, so that it cannot close our group and escape the anchors.
            let anchored = windlass_expr::pattern::compile(source)
                .and_then(|_| windlass_expr::pattern::compile(&format!("^(?:{source})$")))
                .map_err(|error| FieldError::new("pattern", error))?;
            if let Some(default) = &written.default
                && !anchored.is_match(default)
            {
                let fix = format!("does not match {source:?}; change one of them");
                return Err(FieldError::new("default", fix));
            }
            pattern = Some(anchored);
        }

        Ok(Self {
            written,
            field,
            pattern,
        })
    }

    /// Whether the value is the namespace's name, which is never missing and never changes.
    pub fn is_name(&self) -> bool {
        matches!(self.field, Field::Name)
    }

    /// The value for the namespace that has this metadata, whether or not it is allowed.
    pub fn read<'a>(&'a self, namespace: &'a Value) -> Option<&'a str> {
        let value = match &self.field {
            Field::Name => &namespace["name"],
            Field::Entry { map, key } => &namespace[*map][key],
        };
        value.as_str().or(self.written.default.as_deref())
    }

    pub fn value<'a>(&'a self, namespace: &'a Value) -> Result<&'a str, ValueError> {
        let field = || self.written.field_path.clone();
        let Some(value) = self.read(namespace) else {
            return Err(ValueError::Missing(field()));
        };

        if value.len() > MAX_VALUE_BYTES {
            return Err(ValueError::TooLong(field()));
        }
        if self
            .pattern
            .as_ref()
            .is_some_and(|pattern| !pattern.is_match(value))
        {
            return Err(ValueError::Mismatch {
                field: field(),
                pattern: self.written.pattern.clone().unwrap_or_default(),
            });
        }
        Ok(value)
    }
}

/// A part of a string.
pub enum Piece<'a> {
    Text(&'a str),
    Reference(&'a Param),
}

pub struct Params(Vec<Param>);

impl Params {
    pub fn compile(written: Vec<NamespaceParam>) -> Result<Self, FieldError> {
        let mut params = Vec::new();
        for (index, param) in written.into_iter().enumerate() {
            let param = Param::compile(param);
            params.push(param.map_err(|error| error.under(&format!("params[{index}]")))?);
        }
        Ok(Self(params))
    }

    /// Splits `text` at its references. `$$(params.` stands for the text `$(params.`.
    ///
    /// Without parameters all is text, since a ConfigMap may hold another tool's references.
    pub fn split<'a>(&'a self, text: &'a str) -> Result<Vec<Piece<'a>>, FieldError> {
        if self.0.is_empty() {
            return Ok(vec![Piece::Text(text)]);
        }

        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some((before, opened)) = rest.split_once(OPENING) {
            if let Some(before) = before.strip_suffix('$') {
                pieces.extend([Piece::Text(before), Piece::Text(OPENING)]);
                rest = opened;
                continue;
            }

            let Some((name, after)) = opened.split_once(')') else {
                return Err(FieldError::new(".", "$(params. is not closed; add a )"));
            };
            pieces.extend([Piece::Text(before), Piece::Reference(self.find(name)?)]);
            rest = after;
        }

        pieces.push(Piece::Text(rest));
        Ok(pieces)
    }

    fn find(&self, name: &str) -> Result<&Param, FieldError> {
        let found = self.0.iter().find(|param| param.written.name == name);
        found.ok_or_else(|| {
            let advice = suggest(name, self.0.iter().map(|param| param.written.name.as_str()));
            let message = format!("$(params.{name:.64}) is not declared; declare it, or {advice}");
            FieldError::new(".", message)
        })
    }

    /// The parameters that the strings below `node` refer to. A fault names its field.
    pub fn used_in<'a>(&'a self, node: &'a Value) -> Result<Vec<&'a Param>, FieldError> {
        let mut used = Vec::new();
        for piece in self.split(node.text())? {
            if let Piece::Reference(param) = piece {
                used.push(param);
            }
        }

        for (index, item) in node.items().iter().enumerate() {
            let in_item = self.used_in(item);
            used.extend(in_item.map_err(|error| error.under(&format!("[{index}]")))?);
        }
        for (key, child) in node.entries() {
            if !self.0.is_empty() && key.contains(OPENING) {
                let fix = "a key takes no parameter; move the reference into a value";
                return Err(FieldError::new(key, fix));
            }
            used.extend(self.used_in(child).map_err(|error| error.under(key))?);
        }
        Ok(used)
    }

    /// Replaces the references below `node`, which has passed `used_in`. It makes one pass over
    /// each string, so a value stays text and brings in no other reference.
    pub fn fill(&self, node: &mut Value, namespace: &Value) {
        match node {
            Value::String(text) if text.contains(OPENING) => {
                let pieces = self.split(text).unwrap_or_default();
                let texts = pieces.into_iter().map(|piece| match piece {
                    Piece::Text(text) => text,
                    Piece::Reference(param) => param.read(namespace).unwrap_or_default(),
                });
                *text = texts.collect();
            }
            Value::Array(items) => {
                for item in items {
                    self.fill(item, namespace);
                }
            }
            Value::Object(map) => {
                for child in map.values_mut() {
                    self.fill(child, namespace);
                }
            }
            _ => {}
        }
    }
}
