//! Where in its file an object, or a field of it, was written.

use std::{
    fmt,
    ops::Range,
    sync::{Arc, OnceLock},
};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use crate::field::{enter_list, enter_map};

/// The text of one document of a file.
#[derive(Debug)]
struct DocumentText {
    file: Arc<String>,
    bytes: Range<usize>,
    first_line: u64,
    outline: OnceLock<Outline>,
}

impl DocumentText {
    /// Few callers ask for a field's line, so the text is parsed for its outline only on demand.
    fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| {
            let text = self.file.get(self.bytes.clone()).unwrap_or_default();
            let outlines: Vec<Outline> =
                serde_saphyr::from_multiple_with_options(text, options()).unwrap_or_default();
            outlines.into_iter().next().unwrap_or_default()
        })
    }
}

#[derive(Clone, Debug)]
pub struct Origin {
    text: Arc<DocumentText>,
    /// This goes before every field path. It is empty unless the object is an item of a `List`.
    path_prefix: String,
}

impl Origin {
    /// The document takes up `bytes` of `file`, and begins on `first_line`.
    pub(crate) fn new(file: &Arc<String>, bytes: Range<usize>, first_line: u64) -> Self {
        Self {
            text: Arc::new(DocumentText {
                file: Arc::clone(file),
                bytes,
                first_line,
                outline: OnceLock::new(),
            }),
            path_prefix: String::new(),
        }
    }

    pub(crate) fn item(&self, index: usize) -> Self {
        Self {
            text: Arc::clone(&self.text),
            path_prefix: format!("{}items[{index}].", self.path_prefix),
        }
    }

    /// The line of a field; if it is not written, of the nearest one around it that is.
    pub fn line_of(&self, field: &str) -> u64 {
        let path = format!("{}{field}", self.path_prefix);
        if path.is_empty() {
            return self.text.first_line;
        }

        let line_in_document = self.text.outline().line_of(&path).unwrap_or(1);
        self.text.first_line + line_in_document.saturating_sub(1)
    }
}

/// No budget is needed, because the document has already been read once within limits.
fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::PassThrough,
        emit_comments: false,
        with_snippet: false,
        budget: None,
    }
}

/// The keys or items of a value, each with its line.
#[derive(Debug, Default)]
struct Outline(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    /// The items of a list have no key.
    key: Option<String>,
    line: u64,
    children: Outline,
}

impl Outline {
    fn line_of(&self, path: &str) -> Option<u64> {
        let (entry, rest) = match enter_list(path) {
            Some((index, rest)) => (self.0.get(index)?, rest),
            None => enter_map(path, self.keyed_entries())?,
        };
        entry.children.line_of(rest).or(Some(entry.line))
    }

    fn keyed_entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.0
            .iter()
            .filter_map(|entry| Some((entry.key.as_deref()?, entry)))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

/// Writes the visitor methods for scalars, whose outline is empty.
macro_rules! scalars {
    ($($method:ident $kind:ty),*) => {
        $(fn $method<E: de::Error>(self, _: $kind) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64);
    scalars!(visit_str & str, visit_bytes & [u8]);

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push(Entry {
                key: None,
                line: item.referenced.line(),
                children: item.value,
            });
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push(Entry {
                key: Some(key.value),
                line: key.referenced.line(),
                children: value,
            });
        }
        Ok(self)
    }
}
