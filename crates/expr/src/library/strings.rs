//! String functions. Positions count code points.

use super::{Declaration, global, lists, method, scan};
use crate::{
    meter::{Meter, Result, failure},
    value::Val,
};

pub(super) const FUNCTIONS: &[Declaration] = &[
    method("contains", 2..=2, |meter, args| {
        Ok(scan(meter, &args[0])?
            .contains(scan(meter, &args[1])?)
            .into())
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
    method("charAt", 2..=2, |meter, args| {
        let text = scan(meter, &args[0])?;
        Ok(text[offset(text, args[1].int()?)?..]
            .chars()
            .take(1)
            .collect::<String>()
            .into())
    }),
    method("substring", 2..=3, |meter, args| {
        let text = scan(meter, &args[0])?;
        let start = offset(text, args[1].int()?)?;
        let end = args
            .get(2)
            .map_or(Ok(text.len()), |end| offset(text, end.int()?))?;
        Ok(text
            .get(start..end)
            .ok_or_else(|| failure("invalid substring range"))?
            .to_owned()
            .into())
    }),
    method("indexOf", 2..=3, |meter, args| index_of(meter, args, false)),
    method("lastIndexOf", 2..=3, |meter, args| {
        index_of(meter, args, true)
    }),
    method("replace", 3..=4, |meter, args| {
        let (text, old, new) = (
            scan(meter, &args[0])?,
            scan(meter, &args[1])?,
            args[2].text()?,
        );
        let limit = limit(args.get(3))?;
        meter.charge_bytes(
            text.matches(old)
                .take(limit)
                .count()
                .saturating_mul(new.len()),
        )?;
        Ok(text.replacen(old, new, limit).into())
    }),
    method("split", 2..=3, split),
    method("join", 1..=2, |meter, args| {
        let separator = args.get(1).map_or(Ok(""), Val::text)?;
        let mut joined = String::new();
        for (index, item) in args[0].list()?.iter().enumerate() {
            meter.charge(1 + separator.len() / 10)?;
            joined.extend([if index == 0 { "" } else { separator }, scan(meter, &item)?]);
        }
        Ok(joined.into())
    }),
    global("strings.quote", 1..=1, |meter, args| {
        Ok(quote(scan(meter, &args[0])?).into())
    }),
];

/// A count where a negative one, or none, means no limit.
pub(super) fn limit(count: Option<&Val<'_>>) -> Result<usize> {
    Ok(usize::try_from(count.map_or(Ok(-1), Val::int)?).unwrap_or(usize::MAX))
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

fn index_of<'a>(meter: &mut Meter, args: &[Val<'a>], last: bool) -> Result<Val<'a>> {
    if let [Val::List(list), wanted] = args {
        return lists::index_of(meter, list, wanted, last);
    }
    let (text, wanted) = (scan(meter, &args[0])?, scan(meter, &args[1])?);
    let from = match args.get(2).map(Val::int).transpose()? {
        Some(index) if index >= 0 && wanted.is_empty() => {
            return Ok(index.min(text.chars().count() as i64).into());
        }
        Some(index) if index >= text.chars().count() as i64 => return Ok(Val::Int(-1)),
        Some(index) => Some(offset(text, index)?),
        None => None,
    };
    let found = if last {
        text[..text.floor_char_boundary(from.map_or(text.len(), |from| from + wanted.len()))]
            .rfind(wanted)
    } else {
        text[from.unwrap_or(0)..]
            .find(wanted)
            .map(|at| at + from.unwrap_or(0))
    };
    Ok(found
        .map_or(-1, |at| text[..at].chars().count() as i64)
        .into())
}

fn split<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let (text, separator, limit) = (
        scan(meter, &args[0])?,
        scan(meter, &args[1])?,
        limit(args.get(2))?,
    );
    let piece = |piece: &str| meter.charge(1).map(|()| piece.to_owned());
    if !separator.is_empty() {
        return text.splitn(limit, separator).map(piece).collect();
    }
    let pieces = text.char_indices().take(limit).enumerate();
    let end = |index: usize, at: usize, c: char| {
        if index + 1 == limit {
            text.len()
        } else {
            at + c.len_utf8()
        }
    };
    pieces
        .map(|(index, (at, c))| &text[at..end(index, at, c)])
        .map(piece)
        .collect()
}

pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match "\u{7}\u{8}\u{c}\n\r\t\u{b}\\\"".find(c) {
            Some(index) => quoted.extend(['\\', char::from(b"abfnrtv\\\""[index])]),
            None => quoted.push(c),
        }
    }
    quoted + "\""
}
