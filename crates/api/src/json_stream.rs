//! A file of JSON objects, one after another.

use std::collections::BTreeMap;

use serde_json::{Map, Value, value::RawValue};

use crate::{
    packed::{Packer, Packing},
    yaml::{PackedParts, ParsedDocument, scalar},
};

/// The parser allows 128 levels, and a field of a document begins at the second.
const MAX_DEPTH: usize = 127;

/// Returns `None` for any other text.
///
/// Only parsing tells JSON from YAML that begins like it, and kubectl reads both: JSON with a
/// comment, with a trailing comma or with `---` between its objects is YAML.
pub fn documents(text: &str, packing: Packing) -> Option<Vec<ParsedDocument>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Fields<'_>>();
    let mut packer = Packer::new(packing);
    let mut documents = Vec::new();
    let mut line = 1;
    let mut previous_start = 0;

    loop {
        let rest = text[stream.byte_offset()..].trim_start();
        if rest.is_empty() {
            return Some(documents);
        }

        let start = text.len() - rest.len();
        line += text[previous_start..start].matches('\n').count() as u64;
        previous_start = start;

        documents.push(document(stream.next()?.ok()?, line, &mut packer)?);
    }
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// The items of a list are read one by one, so that each can be packed before the next.
fn document(fields: Fields<'_>, line: u64, packer: &mut Packer) -> Option<ParsedDocument> {
    let mut value = Value::Object(Map::new());
    let mut packed = PackedParts::default();

    for (key, raw) in fields {
        if key != "items" || !raw.get().starts_with('[') {
            value[key] = parse(raw)?;
            continue;
        }

        let mut items = Vec::new();
        for raw_item in serde_json::from_str::<Vec<&RawValue>>(raw.get()).ok()? {
            let mut item = parse(raw_item)?;
            if let Some(item) = packer.pack(&mut item) {
                packed.items.insert(items.len(), item);
            }
            items.push(item);
        }
        value[key] = items.into();
    }

    packed.whole = packer.pack(&mut value);
    Some(ParsedDocument {
        line,
        value,
        packed,
    })
}

fn parse(raw: &RawValue) -> Option<Value> {
    let mut value = serde_json::from_str(raw.get()).ok()?;
    settle(&mut value, 1)?;
    Some(value)
}

/// Makes whole numbers integers. Returns `None` for a value that nests too deeply.
fn settle(value: &mut Value, depth: usize) -> Option<()> {
    if depth > MAX_DEPTH {
        return None;
    }

    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(read) = number.as_f64().and_then(scalar::from_float) {
                *number = read;
            }
            Some(())
        }
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| settle(item, depth + 1)),
        Value::Object(fields) => fields
            .values_mut()
            .try_for_each(|field| settle(field, depth + 1)),
        _ => Some(()),
    }
}
