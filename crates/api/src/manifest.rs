//! Reads YAML and JSON files the way kubectl does, however they were saved.

use std::{
    fs::File,
    io::{self, Read},
    num::NonZero,
    path::Path,
    sync::Arc,
    thread,
};

use serde_json::Value;

use crate::{json::Lenient, origin::Origin, yaml};

/// The largest file that is read.
const MAX_BYTES: usize = 256 << 20;
/// YAML that is longer than this is parsed in parts, on up to `MAX_THREADS` cores.
const SMALL_BYTES: usize = 256 << 10;
const MAX_THREADS: usize = 4;

/// One object of a file.
#[derive(Clone, Debug)]
pub struct Document {
    pub origin: Origin,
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
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}')
        .replace("\n\u{feff}", "\n");
    let text = if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text
    };
    let (text, mut documents) = (Arc::<str>::from(text), Vec::new());
    let parsed = parse_json(&text).map_or_else(|| parse_yaml(&text), Ok)?;
    let mut line_starts = [0]
        .into_iter()
        .chain(text.match_indices('\n').map(|(at, _)| at + 1))
        .zip(1..)
        .peekable();
    let mut start_of = |line: u64| {
        while line_starts.next_if(|(_, own)| *own < line).is_some() {}
        line_starts.peek().map_or(text.len(), |(at, _)| *at)
    };
    let starts = Vec::from_iter(
        parsed
            .iter()
            .map(|(line, _)| start_of(*line))
            .chain([text.len()]),
    );
    for ((line, object), bounds) in parsed.into_iter().zip(starts.windows(2)) {
        unpack(
            Document {
                origin: Origin::new(&text, bounds[0]..bounds[1], line),
                object,
            },
            &mut documents,
        )?;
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

/// One or more JSON objects, each with its line. Anything else, flow-style YAML included, is left to the YAML parser.
fn parse_json(text: &str) -> Option<Vec<(u64, Value)>> {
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
        documents.push((line, stream.next()?.ok()?));
    }
}

fn parse_yaml(text: &str) -> Result<Vec<(u64, Value)>, Error> {
    // Only the whole text gives an error its line.
    (text.len() > SMALL_BYTES)
        .then(|| parse_in_parts(text))
        .flatten()
        .map_or_else(|| parse_part(text, 0), Ok)
}

/// A line of three dashes begins a document wherever it stands.
fn parse_in_parts(text: &str) -> Option<Vec<(u64, Value)>> {
    let count = thread::available_parallelism()
        .map_or(1, NonZero::get)
        .min(MAX_THREADS);
    let cut = |part: usize| {
        let from = text.floor_char_boundary(text.len() / count * part);
        Some(from + text[from..].find("\n---\n")? + 1)
    };
    let cuts = Vec::from_iter(
        [0].into_iter()
            .chain((1..count).filter_map(cut))
            .chain([text.len()]),
    );
    (cuts.len() > 2).then_some(())?;
    thread::scope(|scope| {
        let start = |bounds: &[usize]| {
            let (before, part) = (&text[..bounds[0]], &text[bounds[0]..bounds[1]]);
            thread::Builder::new()
                .stack_size(8 << 20)
                .spawn_scoped(scope, || {
                    parse_part(part, before.matches('\n').count() as u64)
                })
        };
        let mut documents = Vec::new();
        for thread in Vec::from_iter(cuts.windows(2).map(start)) {
            documents.extend(thread.ok()?.join().ok()?.ok()?);
        }
        Some(documents)
    })
}

fn parse_part(text: &str, lines_before: u64) -> Result<Vec<(u64, Value)>, Error> {
    let mut documents = yaml::documents(text).map_err(Error::Syntax)?;
    documents
        .iter_mut()
        .for_each(|(line, _)| *line += lines_before);
    Ok(documents)
}

fn unpack(
    Document { origin, mut object }: Document,
    into: &mut Vec<Document>,
) -> Result<(), Error> {
    if object.is_null() {
        return Ok(());
    }
    if let Some(field) = ["apiVersion", "kind"]
        .into_iter()
        .find(|field| object[field].text().is_empty())
    {
        return Err(Error::Untyped {
            line: origin.line_of(""),
            field,
        });
    }
    let list = object["kind"]
        .text()
        .strip_suffix("List")
        .filter(|_| object.get("items").is_some());
    let Some(item_kind) = list.map(str::to_owned) else {
        into.push(Document { origin, object });
        return Ok(());
    };
    for (index, mut item) in std::mem::take(object["items"].list())
        .into_iter()
        .enumerate()
    {
        // The items of a PodList, as the API server sends it, name no type.
        if !item_kind.is_empty() {
            item.fill("apiVersion", object["apiVersion"].clone());
            item.fill("kind", item_kind.as_str());
        }
        unpack(
            Document {
                origin: origin.item(index),
                object: item,
            },
            into,
        )?;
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
    fn documents_know_their_line_and_are_not_limited_in_number() {
        let text = "apiVersion: v\nkind: X\n<<: {}\n---\n".repeat(10_001);
        let documents = read(text.as_bytes()).unwrap();
        assert!(
            documents
                .iter()
                .map(|own| own.origin.line_of(""))
                .eq((0..10_001).map(|index| index * 4 + 1))
        );
        assert!(
            read((text + "a: ]").as_bytes())
                .unwrap_err()
                .to_string()
                .contains("line 40005")
        );
    }

    #[test]
    fn a_field_knows_its_line_in_yaml_json_and_lists() {
        let yaml = "# a\n---\napiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: A}\n- apiVersion: v1\n  kind: B\n  a.b:\n    c: [1,\n      2]\n---\n";
        let item = &read(yaml.as_bytes()).unwrap()[1].origin;
        assert_eq!(
            ["", "kind", "a.b.absent", "[\"a.b\"].c[1]"].map(|field| item.line_of(field)),
            [7, 8, 9, 11]
        );
        let json = "{\"apiVersion\": \"v1\", \"kind\": \"A\"}\n{\n\t\"apiVersion\": \"v1\",\n\t\"kind\": \"B\"\n}";
        assert_eq!(read(json.as_bytes()).unwrap()[1].origin.line_of("kind"), 4);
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
