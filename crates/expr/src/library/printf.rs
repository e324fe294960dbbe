//! `"%s has %d".format([...])`.

use super::{
    Declaration,
    conversions::{go_exponent, to_text},
    method, scan,
    strings::quote,
};
use crate::{
    meter::{Meter, Result, failure},
    value::Val,
};

const MAX_PRECISION: usize = 100;

pub(super) const FUNCTIONS: &[Declaration] = &[method("format", 2..=2, |meter, args| {
    let (mut rest, mut values) = (scan(meter, &args[0])?, args[1].list()?.iter());
    let mut out = String::new();
    while let Some((before, clause)) = rest.split_once('%') {
        out.push_str(before);
        let verb_at = clause.find(|c: char| c != '.' && !c.is_ascii_digit());
        let (precision, after) =
            clause.split_at(verb_at.ok_or_else(|| failure("unexpected end of format"))?);
        let mut after = after.chars();
        match after.next() {
            Some('%') => out.push('%'),
            verb => {
                let value = values
                    .next()
                    .ok_or_else(|| failure("too few arguments for the format"))?;
                let precision = precision
                    .trim_start_matches('.')
                    .parse()
                    .unwrap_or(6)
                    .min(MAX_PRECISION);
                let piece = clause_text(meter, verb.unwrap_or_default(), precision, &value)?;
                meter.charge(1 + piece.len() / 10)?;
                out.push_str(&piece);
            }
        }
        rest = after.as_str();
    }
    Ok((out + rest).into())
})];

fn clause_text(meter: &mut Meter, verb: char, precision: usize, value: &Val<'_>) -> Result<String> {
    let integer = match value {
        Val::Int(number) => Some((if *number < 0 { "-" } else { "" }, number.unsigned_abs())),
        Val::Uint(number) => Some(("", *number)),
        _ => None,
    };
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(match (verb, value, integer) {
        ('s', ..) => plain(meter, value, false)?,
        ('d', _, Some((sign, number))) => format!("{sign}{number}"),
        ('b', _, Some((sign, number))) => format!("{sign}{number:b}"),
        ('b', Val::Bool(flag), _) => u8::from(*flag).to_string(),
        ('o', _, Some((sign, number))) => format!("{sign}{number:o}"),
        ('x', _, Some((sign, number))) => format!("{sign}{number:x}"),
        ('x', Val::Text(text), _) => hex(text.as_bytes()),
        ('x', Val::Bytes(bytes), _) => hex(bytes),
        ('X', ..) => clause_text(meter, 'x', precision, value)?.to_ascii_uppercase(),
        ('f', Val::Double(number), _) => format!("{number:.precision$}"),
        ('e', Val::Double(number), _) => go_exponent(&format!("{number:.precision$e}")),
        _ => {
            return Err(failure(format_args!(
                "%{verb} cannot format a value of type {}",
                value.type_name()
            )));
        }
    })
}

fn plain(meter: &mut Meter, value: &Val<'_>, nested: bool) -> Result<String> {
    meter.charge(1 + value.weight())?;
    Ok(match value {
        Val::Null => "null".to_owned(),
        Val::Type(name) => (*name).to_owned(),
        Val::Text(text) if nested => quote(text),
        Val::Double(number) if nested => format!("{number:.6}"),
        Val::List(list) => {
            let items: Vec<String> = list
                .iter()
                .map(|item| plain(meter, &item, true))
                .collect::<Result<_>>()?;
            format!("[{}]", items.join(", "))
        }
        Val::Map(map) => {
            let entry = |(key, value)| {
                Ok(format!(
                    "{}:{}",
                    plain(meter, &key, true)?,
                    plain(meter, &value, true)?
                ))
            };
            format!(
                "{{{}}}",
                map.iter()
                    .map(entry)
                    .collect::<Result<Vec<_>>>()?
                    .join(", ")
            )
        }
        other => to_text(other)?,
    })
}
