//! Where in its file an object, or a field of it, was written.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use crate::field::{enter_list, enter_map};

/// One document of a file. Only when a line is asked for is it read again, for its outline.
#[derive(Debug)]
struct Text {
    file: Arc<str>,
    bytes: std::ops::Range<usize>,
    line: u64,
    outline: OnceLock<Outline>,
}

#[derive(Clone, Debug)]
pub struct Origin {
    text: Arc<Text>,
    /// For an item of a `List`, the path to it.
    item: String,
}

impl Origin {
    /// `bytes` are the document's in `file`, and begin on `line`.
    pub(crate) fn new(file: &Arc<str>, bytes: std::ops::Range<usize>, line: u64) -> Self {
        Self {
            text: Arc::new(Text {
                file: Arc::clone(file),
                bytes,
                line,
                outline: OnceLock::new(),
            }),
            item: String::new(),
        }
    }

    pub(crate) fn item(&self, index: usize) -> Self {
        Self {
            text: Arc::clone(&self.text),
            item: format!("{}items[{index}].", self.item),
        }
    }

    /// The line of a field; if it is not written, of the nearest one around it that is.
    pub fn line_of(&self, field: &str) -> u64 {
        let (
            Text {
                file,
                bytes,
                line,
                outline,
            },
            path,
        ) = (&*self.text, format!("{}{field}", self.item));
        if path.is_empty() {
            return *line;
        }
        let read = || {
            let text = file.get(bytes.clone()).unwrap_or_default();
            let documents = serde_saphyr::from_multiple_with_options(text, options());
            documents
                .ok()
                .and_then(|all: Vec<Outline>| all.into_iter().next())
                .unwrap_or_default()
        };
        line + outline
            .get_or_init(read)
            .line_of(&path)
            .unwrap_or(1)
            .saturating_sub(1)
    }
}

/// The document has been read once, within limits.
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
struct Outline(Vec<(String, u64, Outline)>);

impl Outline {
    fn line_of(&self, path: &str) -> Option<u64> {
        let ((_, line, child), rest) = match enter_list(path) {
            Some((index, rest)) => (self.0.get(index)?, rest),
            None => enter_map(path, self.0.iter().map(|entry| (entry.0.as_str(), entry)))?,
        };
        child.line_of(rest).or(Some(*line))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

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

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str, visit_bytes &[u8]);

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0
                .push((String::new(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.referenced.line(), value));
        }
        Ok(self)
    }
}
