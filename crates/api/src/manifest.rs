//! Reads YAML and JSON files the way kubectl does, however they were saved.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde_json::Value;
use serde_saphyr::Spanned;

use crate::json::Lenient;

/// The largest file that is read.
pub const MAX_BYTES: usize = 256 << 20;
/// The deepest nesting of maps and lists.
pub const MAX_DEPTH: usize = 100;

/// One object of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// Where it starts; for an item of a `List`, where the list starts.
    pub line: u64,
    pub object: Value,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("larger than {} MiB; split the file", MAX_BYTES >> 20)]
    TooLarge,
    #[error("line {0}: not UTF-8 or UTF-16 text; save the file as UTF-8")]
    Encoding(usize),
    #[error("not valid YAML or JSON: {0}")]
    Syntax(String),
    #[error("line {line}: {field} is not set; every document needs apiVersion and kind")]
    Untyped { line: u64, field: &'static str },
}

pub fn read_file(path: &Path) -> Result<Vec<Document>, Error> {
    read(File::open(path)?)
}

/// The objects in a stream. Empty documents are skipped and lists are unpacked.
pub fn read(input: impl Read) -> Result<Vec<Document>, Error> {
    let mut bytes = Vec::new();
    if input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let text = decode(bytes)?;
    // Joined files keep their byte order marks, at the start of a line; DOS tools end with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}').replace("\n\u{feff}", "\n");
    let mut documents = Vec::new();
    for document in parse_json(&text).map_or_else(|| parse_yaml(&text), Ok)? {
        unpack(document, &mut documents)?;
    }
    Ok(documents)
}

fn decode(bytes: Vec<u8>) -> Result<String, Error> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                Error::Encoding(valid.split(|byte| *byte == b'\n').count())
            });
        }
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).map_err(|_| Error::Encoding(1))
}

/// One or more JSON objects. Anything else, flow-style YAML included, is left to the YAML parser.
fn parse_json(text: &str) -> Option<Vec<Document>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let rest = text[stream.byte_offset()..].trim_start();
        if !rest.starts_with('{') {
            return rest.is_empty().then_some(documents);
        }
        let start = text.len() - rest.len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        documents.push(Document { line, object: stream.next()?.ok()? });
    }
}

fn parse_yaml(text: &str) -> Result<Vec<Document>, Error> {
    // The file's size bounds what is written out; the alias limits bound what is repeated.
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        emit_comments: false,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    let parsed: Vec<Spanned<Value>> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| Error::Syntax(error.to_string()))?;
    Ok(parsed.into_iter().map(|item| Document { line: item.referenced.line(), object: item.value }).collect())
}

fn unpack(Document { line, mut object }: Document, into: &mut Vec<Document>) -> Result<(), Error> {
    if object.is_null() {
        return Ok(());
    }
    if let Some(field) = ["apiVersion", "kind"].into_iter().find(|field| object[field].text().is_empty()) {
        return Err(Error::Untyped { line, field });
    }
    let list = object["kind"].text().strip_suffix("List").filter(|_| object.get("items").is_some());
    let Some(item_kind) = list.map(str::to_owned) else {
        into.push(Document { line, object });
        return Ok(());
    };
    for mut item in std::mem::take(object["items"].list()) {
        // The items of a PodList, as the API server sends it, name no type.
        if !item_kind.is_empty() {
            item.fill("apiVersion", object["apiVersion"].clone());
            item.fill("kind", item_kind.as_str());
        }
        unpack(Document { line, object: item }, into)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const CLEAN: &str = "apiVersion: v1\nkind: Pod\nspec:\n  text: |\n    a\n    b\n";

    fn objects(bytes: impl AsRef<[u8]>) -> Vec<Value> {
        read(bytes.as_ref()).unwrap().into_iter().map(|document| document.object).collect()
    }

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let clean = objects(CLEAN);
        let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": clean});
        let typed_list =
            json!({"apiVersion": "v1", "kind": "PodList", "items": [{"spec": clean[0]["spec"]}]});
        assert_eq!(objects(utf16), clean);
        for variant in [
            CLEAN.replace('\n', "\r\n"),
            format!("\u{feff}{CLEAN}"),
            format!("---\n# nothing\n---\n\u{feff}{CLEAN}---\n---\n"),
            list.to_string(),
            typed_list.to_string(),
        ] {
            assert_eq!(objects(&variant), clean, "{variant}");
        }
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let read =
            objects("{apiVersion: v1, kind: X, v: [0644, yes, off, 'yes', 1e3, 0x10, 1Gi, 2024-01-01, ~]}");
        assert_eq!(read[0]["v"], json!([420, true, false, "yes", 1000.0, 16, "1Gi", "2024-01-01", null]));
    }

    #[test]
    fn documents_know_their_line_and_are_not_limited_in_number() {
        let documents = read(format!("{CLEAN}---\n").repeat(2000).as_bytes()).unwrap();
        assert_eq!((documents.len(), documents[1].line), (2000, 8));
    }

    #[test]
    fn alias_bombs_and_deep_nesting_are_refused() {
        let mut bomb = "a0: &a0 [x, x]\n".to_owned();
        (1..40).for_each(|n| bomb += &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        for text in [bomb, "[".repeat(100_000), "{\"a\":".repeat(100_000)] {
            assert!(matches!(read(text.as_bytes()), Err(Error::Syntax(_))));
        }
    }
}
