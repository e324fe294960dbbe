//! String functions. Positions count code points.

use std::ops::Range;

use super::{Declaration, Occurrence, global, lists, method, scan};
use crate::{
    meter::{Meter, Result, failure},
    value::Val,
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    method("contains", 2..=2, |meter, args| {
        let text = scan(meter, &args[0])?;
        Ok(text.contains(scan(meter, &args[1])?).into())
    }),
    method("startsWith", 2..=2, |meter, args| {
        Ok(args[0].text()?.starts_with(scan(meter, &args[1])?).into())
    }),
    method("endsWith", 2..=2, |meter, args| {
        Ok(args[0].text()?.ends_with(scan(meter, &args[1])?).into())
    }),
    method("lowerAscii", 1..=1, |meter, args| {
        Ok(scan(meter, &args[0])?.to_ascii_lowercase().into())
    }),
    method("upperAscii", 1..=1, |meter, args| {
        Ok(scan(meter, &args[0])?.to_ascii_uppercase().into())
    }),
    method("trim", 1..=1, |meter, args| {
        Ok(scan(meter, &args[0])?.trim().to_owned().into())
    }),
    method("charAt", 2..=2, char_at),
    method("substring", 2..=3, substring),
    method("indexOf", 2..=3, |meter, args| {
        index_of(meter, args, Occurrence::First)
    }),
    method("lastIndexOf", 2..=3, |meter, args| {
        index_of(meter, args, Occurrence::Last)
    }),
    method("replace", 3..=4, replace),
    method("split", 2..=3, split),
    method("join", 1..=2, join),
    global("strings.quote", 1..=1, |meter, args| {
        Ok(quote(scan(meter, &args[0])?).into())
    }),
];

/// Reads an optional count. A negative count, or none, means that there is no limit.
pub(super) fn limit(count: Option<&Val<'_>>) -> Result<usize> {
    match count {
        Some(count) => Ok(usize::try_from(count.int()?).unwrap_or(usize::MAX)),
        None => Ok(usize::MAX),
    }
}

/// The byte offset of a code point, or of the end.
fn offset(text: &str, index: i64) -> Result<usize> {
    let mut offsets = text
        .char_indices()
        .map(|(offset, _)| offset)
        .chain([text.len()]);
    let found = usize::try_from(index)
        .ok()
        .and_then(|index| offsets.nth(index));
    found.ok_or_else(|| failure(format_args!("index out of range: {index}")))
}

fn char_at<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let text = scan(meter, &args[0])?;
    let start = offset(text, args[1].int()?)?;

    let character: String = text[start..].chars().take(1).collect();
    Ok(character.into())
}

fn substring<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let text = scan(meter, &args[0])?;
    let start = offset(text, args[1].int()?)?;
    let end = match args.get(2) {
        Some(end) => offset(text, end.int()?)?,
        None => text.len(),
    };

    match text.get(start..end) {
        Some(part) => Ok(part.to_owned().into()),
        None => Err(failure("invalid substring range")),
    }
}

/// Lists have methods of the same names, so this serves both.
fn index_of<'a>(meter: &mut Meter, args: &[Val<'a>], occurrence: Occurrence) -> Result<Val<'a>> {
    let found = if let [Val::List(list), wanted] = args {
        lists::index_of(meter, list, wanted, occurrence)?
    } else {
        let text = scan(meter, &args[0])?;
        let wanted = scan(meter, &args[1])?;
        match args.get(2) {
            Some(start) => find_from(text, wanted, start.int()?, occurrence)?,
            None => find_within(text, wanted, 0..text.len(), occurrence),
        }
    };

    Ok(Val::Int(found.map_or(-1, |index| index as i64)))
}

/// Finds the first match that begins at or after `start`, or the last one at or before it.
fn find_from(
    text: &str,
    wanted: &str,
    start: i64,
    occurrence: Occurrence,
) -> Result<Option<usize>> {
    let length = text.chars().count() as i64;
    if start >= 0 && wanted.is_empty() {
        return Ok(Some(start.min(length) as usize));
    }
    if start >= length {
        return Ok(None);
    }

    let start = offset(text, start)?;
    let bytes = match occurrence {
        Occurrence::First => start..text.len(),
        Occurrence::Last => 0..text.floor_char_boundary(start + wanted.len()),
    };
    Ok(find_within(text, wanted, bytes, occurrence))
}

/// Searches a range of bytes, and returns a position in code points from the start of the text.
fn find_within(
    text: &str,
    wanted: &str,
    bytes: Range<usize>,
    occurrence: Occurrence,
) -> Option<usize> {
    let skipped = bytes.start;
    let found = match occurrence {
        Occurrence::First => text[bytes].find(wanted)?,
        Occurrence::Last => text[bytes].rfind(wanted)?,
    };
    Some(text[..skipped + found].chars().count())
}

fn replace<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let text = scan(meter, &args[0])?;
    let old = scan(meter, &args[1])?;
    let new = args[2].text()?;
    let limit = limit(args.get(3))?;

    let replacements = text.matches(old).take(limit).count();
    meter.charge_bytes(replacements.saturating_mul(new.len()))?;
    Ok(text.replacen(old, new, limit).into())
}

fn split<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let text = scan(meter, &args[0])?;
    let separator = scan(meter, &args[1])?;
    let limit = limit(args.get(2))?;

    let copy = |piece: &str| -> Result<String> {
        meter.charge(1)?;
        Ok(piece.to_owned())
    };
    if separator.is_empty() {
        split_characters(text, limit).map(copy).collect()
    } else {
        text.splitn(limit, separator).map(copy).collect()
    }
}

/// Each piece is one character, but the piece that reaches the limit takes all that is left.
fn split_characters(text: &str, limit: usize) -> impl Iterator<Item = &str> {
    let characters = text.char_indices().take(limit).enumerate();
    characters.map(move |(index, (start, c))| {
        if index + 1 == limit {
            &text[start..]
        } else {
            &text[start..start + c.len_utf8()]
        }
    })
}

fn join<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let separator = args.get(1).map_or(Ok(""), Val::text)?;

    let mut joined = String::new();
    for (index, item) in args[0].list()?.iter().enumerate() {
        meter.charge(1 + separator.len() / 10)?;
        let piece = scan(meter, &item)?;
        if index > 0 {
            joined.push_str(separator);
        }
        joined.push_str(piece);
    }

    Ok(joined.into())
}

pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '\u{7}' => quoted.push_str(r"\a"),
            '\u{8}' => quoted.push_str(r"\b"),
            '\u{c}' => quoted.push_str(r"\f"),
            '\n' => quoted.push_str(r"\n"),
            '\r' => quoted.push_str(r"\r"),
            '\t' => quoted.push_str(r"\t"),
            '\u{b}' => quoted.push_str(r"\v"),
            '\\' | '"' => quoted.extend(['\\', c]),
            _ => quoted.push(c),
        }
    }

    quoted.push('"');
    quoted
}
