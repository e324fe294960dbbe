//! Reads YAML and JSON files the way kubectl does, however they were saved.

use std::{
    fs::File,
    io::{self, Read},
    num::NonZero,
    ops::Range,
    panic::resume_unwind,
    path::Path,
    sync::Arc,
    thread,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;

use crate::{
    json::Lenient,
    json_stream,
    origin::Origin,
    packed::{Packed, Packing},
    yaml::{self, PackedParts, ParsedDocument},
};

/// The largest file that is read.
const MAX_BYTES: usize = 256 << 20;
/// YAML that is longer than this is parsed in parts, on up to `MAX_THREADS` cores.
const SMALL_BYTES: usize = 256 << 10;
const MAX_THREADS: usize = 4;

/// One object of a file.
#[derive(Clone, Debug)]
pub struct Document {
    pub origin: Origin,
    /// It is null if the object is packed.
    pub object: Value,
    pub packed: Option<Packed>,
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
    Syntax(yaml::Error),
    #[error("line {line}: {field} is not set; every document needs apiVersion and kind")]
    Untyped { line: u64, field: &'static str },
    #[error("line {0}: a second document begins; join the two")]
    SeveralDocuments(u64),
}

pub fn read_file(path: &Path) -> Result<Vec<Document>, Error> {
    read(File::open(path)?)
}

/// The objects in a stream. Empty documents are skipped and lists are unpacked.
pub fn read(input: impl Read) -> Result<Vec<Document>, Error> {
    read_large(input, 0, Packing::Off)
}

/// As `read`, in less memory. `expected_bytes` spares the copies that a growing buffer needs.
pub fn read_large(
    input: impl Read,
    expected_bytes: u64,
    packing: Packing,
) -> Result<Vec<Document>, Error> {
    let text = Arc::new(text_of(input, expected_bytes)?);
    let parsed = parse(&text, packing)?;
    let boundaries = document_boundaries(&text, &parsed);

    let mut documents = Vec::new();
    for (document, bounds) in parsed.into_iter().zip(boundaries.windows(2)) {
        let origin = Origin::new(&text, bounds[0]..bounds[1], document.line);
        flatten(document.value, document.packed, origin, &mut documents)?;
    }
    Ok(documents)
}

/// The one value of a file that is no Kubernetes object, or null if the file is empty.
pub fn read_settings(path: &Path) -> Result<Value, Error> {
    read_value(File::open(path)?)
}

pub fn read_value(input: impl Read) -> Result<Value, Error> {
    let mut parsed = parse(&text_of(input, 0)?, Packing::Off)?;
    parsed.retain(|document| !document.value.is_null());

    if let Some(second) = parsed.get(1) {
        return Err(Error::SeveralDocuments(second.line));
    }
    Ok(parsed.pop().map(|only| only.value).unwrap_or_default())
}

fn text_of(input: impl Read, expected_bytes: u64) -> Result<String, Error> {
    let mut text = decode(input, expected_bytes)?;

    // Joined files keep their byte order marks, at the start of a line.
    for line_end in ["\r\n", "\n\u{feff}"] {
        if text.contains(line_end) {
            text = text.replace(line_end, "\n");
        }
    }
    Ok(text)
}

fn parse(text: &str, packing: Packing) -> Result<Vec<ParsedDocument>, Error> {
    json_stream::documents(text, packing).map_or_else(|| parse_yaml(text, packing), Ok)
}

/// Returns the offset of each document's first line, and then the offset of the end of the text.
fn document_boundaries(text: &str, documents: &[ParsedDocument]) -> Vec<usize> {
    let mut later_line_starts = text.match_indices('\n').map(|(newline, _)| newline + 1);
    let mut line = 1;
    let mut line_start = 0;

    let mut boundaries = Vec::with_capacity(documents.len() + 1);
    for document in documents {
        while line < document.line {
            line += 1;
            line_start = later_line_starts.next().unwrap_or(text.len());
        }
        boundaries.push(line_start);
    }
    boundaries.push(text.len());
    boundaries
}

/// The text is UTF-8, unless a byte order mark says that it is UTF-16.
fn decode(input: impl Read, expected_bytes: u64) -> Result<String, Error> {
    let decoder = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input);

    let mut bytes = Vec::with_capacity(expected_bytes.min(MAX_BYTES as u64) as usize);
    if decoder.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        Error::Encoding(valid.split(|byte| *byte == b'\n').count())
    })
}

fn parse_yaml(text: &str, packing: Packing) -> Result<Vec<ParsedDocument>, Error> {
    // A directive, such as `%TAG`, must not be cut off from the document that follows it.
    if text.len() <= SMALL_BYTES || text.contains("\n%") {
        return parse_part(text, 0..text.len(), packing);
    }

    thread::scope(|scope| {
        let mut threads = Vec::new();
        for bounds in part_boundaries(text).windows(2) {
            let part = bounds[0]..bounds[1];
            let builder = thread::Builder::new().stack_size(8 << 20);
            threads.push(builder.spawn_scoped(scope, move || parse_part(text, part, packing))?);
        }

        let mut documents = Vec::new();
        for thread in threads {
            let parsed = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            documents.extend(parsed?);
        }
        Ok(documents)
    })
}

/// Returns the offsets that cut the text into about one part for each core, with both ends. A line
/// of three dashes begins a document wherever it stands, so it is safe to cut there.
fn part_boundaries(text: &str) -> Vec<usize> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let parts = cores.min(MAX_THREADS);

    let mut boundaries = vec![0];
    for part in 1..parts {
        let even_cut = text.floor_char_boundary(text.len() / parts * part);
        if let Some(distance) = text[even_cut..].find("\n---\n") {
            boundaries.push(even_cut + distance + 1);
        }
    }
    boundaries.push(text.len());
    boundaries
}

/// Parses one part of a text. The lines of documents and errors count from the start of the text.
fn parse_part(
    text: &str,
    part: Range<usize>,
    packing: Packing,
) -> Result<Vec<ParsedDocument>, Error> {
    let earlier = &text[..part.start];
    let mut documents = yaml::documents(&text[part], packing)
        .map_err(|error| Error::Syntax(error.after(earlier)))?;

    let earlier_lines = count_newlines(earlier);
    for document in &mut documents {
        document.line += earlier_lines;
    }
    Ok(documents)
}

fn count_newlines(text: &str) -> u64 {
    text.matches('\n').count() as u64
}

/// Adds an object to `documents`, or each of its items if it is a list.
fn flatten(
    mut object: Value,
    mut packed: PackedParts,
    origin: Origin,
    documents: &mut Vec<Document>,
) -> Result<(), Error> {
    if packed.whole.is_some() {
        documents.push(Document {
            origin,
            object,
            packed: packed.whole,
        });
        return Ok(());
    }
    if object.is_null() {
        return Ok(());
    }
    for field in ["apiVersion", "kind"] {
        if object[field].text().is_empty() {
            let line = origin.line_of("");
            return Err(Error::Untyped { line, field });
        }
    }

    let is_list = object["kind"].text().ends_with("List") && object.get("items").is_some();
    if !is_list {
        for (index, item) in packed.items {
            if let Some(place) = object["items"].get_mut(index) {
                *place = item.unpack();
            }
        }
        documents.push(Document {
            origin,
            object,
            packed: None,
        });
        return Ok(());
    }

    let items = std::mem::take(object["items"].list());
    for (index, mut item) in items.into_iter().enumerate() {
        // The items of a PodList, as the API server sends it, name no type.
        if let Some(item_kind) = object["kind"].text().strip_suffix("List")
            && !item_kind.is_empty()
        {
            item.fill("apiVersion", object["apiVersion"].clone());
            item.fill("kind", item_kind);
        }

        let packed = PackedParts {
            // A merge may have replaced the items that were packed.
            whole: packed.items.remove(&index).filter(|_| item.is_null()),
            ..PackedParts::default()
        };
        flatten(item, packed, origin.item(index), documents)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const CLEAN: &str = "apiVersion: v1\nkind: Pod\nspec:\n  text: |\n    a\n    b\n";

    fn objects(bytes: impl AsRef<[u8]>) -> Vec<Value> {
        read(bytes.as_ref())
            .unwrap()
            .into_iter()
            .map(|document| document.object)
            .collect()
    }

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        let clean = objects(CLEAN);
        let utf16: Vec<u8> = format!("\u{feff}{CLEAN}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": clean});
        let typed_list =
            json!({"apiVersion": "v1", "kind": "PodList", "items": [{"spec": clean[0]["spec"]}]});

        assert_eq!(objects(utf16), clean);
        for variant in [
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace('\n', "\r"),
            format!("\u{feff}{CLEAN}"),
            format!("---\n# nothing\n---\n\u{feff}{CLEAN}---\n---\n"),
            list.to_string(),
            typed_list.to_string(),
        ] {
            assert_eq!(objects(&variant), clean, "{variant}");
        }
    }

    #[test]
    fn packing_loses_no_object_and_keeps_their_order() {
        let pod = |name: &str| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "resourceVersion": "1"}});
        let holder =
            |kind: &str, items: Value| json!({"apiVersion": "v1", "kind": kind, "items": items});
        let all = [
            pod("a"),
            holder("List", json!([pod("b"), objects(CLEAN)[0], pod("c")])),
            holder("Basket", json!([pod("d")])),
        ];

        for separator in ["\n", "\n---\n"] {
            let text = all.each_ref().map(Value::to_string).join(separator);
            let documents = read_large(text.as_bytes(), 0, Packing::On).unwrap();
            let are_packed =
                Vec::from_iter(documents.iter().map(|document| document.packed.is_some()));
            assert_eq!(are_packed, [true, true, false, true, false]);

            let whole = |document: Document| {
                document
                    .packed
                    .map_or(document.object, |packed| packed.unpack())
            };
            assert_eq!(
                Vec::from_iter(documents.into_iter().map(whole)),
                objects(&text)
            );
        }
    }

    #[test]
    fn items_that_replace_packed_ones_are_read_as_they_are() {
        let list = "apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: Pod, metadata: {resourceVersion: '1'}}]\n";
        for later in [
            "items: [{apiVersion: v1, kind: Secret}]",
            "<<: {items: [{apiVersion: v1, kind: Secret}]}",
        ] {
            let documents =
                read_large(format!("{list}{later}").as_bytes(), 0, Packing::On).unwrap();
            assert!(documents[0].packed.is_none());
            assert_eq!(documents[0].object["kind"], "Secret");
        }
    }

    #[test]
    fn no_encoding_is_guessed() {
        let unmarked_utf16 = Vec::from_iter(CLEAN.encode_utf16().flat_map(u16::to_le_bytes));
        assert!(read(unmarked_utf16.as_slice()).is_err());

        let latin1 = b"apiVersion: v1\nkind: Caf\xe9\n";
        assert!(matches!(read(&latin1[..]), Err(Error::Encoding(2))));
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let read = objects(
            "{apiVersion: v1, kind: X, v: [0644, yes, off, 'yes', 1e3, 0x10, 1Gi, 2024-01-01, ~]}",
        );
        assert_eq!(
            read[0]["v"],
            json!([420, true, false, "yes", 1000, 16, "1Gi", "2024-01-01", null])
        );
        assert_eq!(
            objects("{apiVersion: v1, kind: X, v: 1, v: 0.5}")[0]["v"],
            0.5
        );
    }

    #[test]
    fn a_whole_number_in_json_is_an_integer_however_it_is_written() {
        let read = objects(
            r#"{"apiVersion": "v1", "kind": "X",
                "v": [1.0, {"w": 3e1}, -2.0, 0.5, 1e30, "1.0", 9007199254740993]}"#,
        );
        assert_eq!(
            read[0]["v"],
            json!([1, {"w": 30}, -2, 0.5, 1e30, "1.0", 9_007_199_254_740_993_i64])
        );
    }

    #[test]
    fn documents_know_their_line_and_are_not_limited_in_number() {
        let text = "apiVersion: v\nkind: X\n<<: {}\n---\n".repeat(10_001);
        let documents = read(text.as_bytes()).unwrap();
        let lines = documents.iter().map(|document| document.origin.line_of(""));
        assert!(lines.eq((0..10_001).map(|index| index * 4 + 1)));

        let error = read((text + "a: ]").as_bytes()).unwrap_err();
        assert!(error.to_string().contains("line 40005"));
    }

    #[test]
    fn an_error_in_a_later_part_has_its_position_in_the_whole_text() {
        let earlier = "{apiVersion: v1, kind: Café}\n---\n".repeat(10_000);
        assert!(earlier.len() > SMALL_BYTES);

        for fault in ["a: ]", "a: .inf"] {
            let text = format!("{earlier}{fault}");
            let expected = Error::Syntax(yaml::documents(&text, Packing::Off).err().unwrap());
            assert_eq!(
                read(text.as_bytes()).unwrap_err().to_string(),
                expected.to_string()
            );
        }
    }

    #[test]
    fn yaml_that_begins_like_json_is_read() {
        let object = json!({"apiVersion": "v1", "kind": "A"});

        for text in [
            format!("{object}\n{object}"),
            format!("{object}\n---\n{object}"),
            format!("{object} # a comment\n---\napiVersion: v1\nkind: A"),
            format!("{object}\n---\n{object}").replace('}', ",}"),
        ] {
            assert_eq!(objects(&text), [object.clone(), object.clone()], "{text}");
        }
    }

    #[test]
    fn a_field_knows_its_line_in_yaml_json_and_lists() {
        let yaml = "\
# a
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: A}
- apiVersion: v1
  kind: B
  a.b:
    c: [1,
      2]
---
";
        let item = &read(yaml.as_bytes()).unwrap()[1].origin;
        assert_eq!(
            ["", "kind", "a.b.absent", "[\"a.b\"].c[1]"].map(|field| item.line_of(field)),
            [7, 8, 9, 11]
        );

        let json = concat!(
            "{\"apiVersion\": \"v1\", \"kind\": \"A\"}\n",
            "{\n",
            "\t\"apiVersion\": \"v1\",\n",
            "\t\"kind\": \"B\"\n",
            "}",
        );
        assert_eq!(read(json.as_bytes()).unwrap()[1].origin.line_of("kind"), 4);
    }

    #[test]
    fn alias_bombs_and_deep_nesting_are_refused() {
        let mut bomb = "a0: &a0 [x, x]\n".to_owned();
        for level in 1..40 {
            let below = level - 1;
            bomb += &format!("a{level}: &a{level} [*a{below}, *a{below}]\n");
        }

        for text in [bomb, "[".repeat(100_000), "{\"a\":".repeat(100_000)] {
            assert!(matches!(read(text.as_bytes()), Err(Error::Syntax(_))));
        }
    }
}
