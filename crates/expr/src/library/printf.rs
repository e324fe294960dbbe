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

const DEFAULT_PRECISION: usize = 6;
const MAX_PRECISION: usize = 100;

pub(super) const FUNCTIONS: &[Declaration] = &[method("format", 2..=2, format)];

fn format<'a>(meter: &mut Meter, args: &[Val<'a>]) -> Result<Val<'a>> {
    let mut rest = scan(meter, &args[0])?;
    let mut values = args[1].list()?.iter();
    let mut out = String::new();

    while let Some((literal, after_percent)) = rest.split_once('%') {
        out.push_str(literal);
        let (clause, after_clause) = Clause::parse(after_percent)?;
        rest = after_clause;

        if clause.verb == '%' {
            out.push('%');
            continue;
        }

        let Some(value) = values.next() else {
            return Err(failure("too few arguments for the format"));
        };
        let piece = clause_text(meter, clause.verb, clause.precision, &value)?;
        meter.charge(1 + piece.len() / 10)?;
        out.push_str(&piece);
    }

    out.push_str(rest);
    Ok(out.into())
}

/// What follows a `%`, such as `.2f`.
struct Clause {
    precision: usize,
    verb: char,
}

impl Clause {
    /// Returns the clause at the start of the text, and the rest of the text.
    fn parse(text: &str) -> Result<(Self, &str)> {
        let is_verb = |c: char| c != '.' && !c.is_ascii_digit();
        let Some((verb_at, verb)) = text.char_indices().find(|(_, c)| is_verb(*c)) else {
            return Err(failure("unexpected end of format"));
        };

        let digits = text[..verb_at].trim_start_matches('.');
        let precision = digits
            .parse()
            .unwrap_or(DEFAULT_PRECISION)
            .min(MAX_PRECISION);
        Ok((Self { precision, verb }, &text[verb_at + verb.len_utf8()..]))
    }
}

fn clause_text(meter: &mut Meter, verb: char, precision: usize, value: &Val<'_>) -> Result<String> {
    // Go prints a sign and a magnitude in every base, where Rust would print two's complement.
    let integer = match value {
        Val::Int(number) if *number < 0 => Some(("-", number.unsigned_abs())),
        Val::Int(number) => Some(("", number.unsigned_abs())),
        Val::Uint(number) => Some(("", *number)),
        _ => None,
    };
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();

    Ok(match (verb, value, integer) {
        ('s', ..) => display(meter, value, Nesting::TopLevel)?,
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

/// Strings and doubles are printed differently inside a list or a map.
#[derive(Clone, Copy, PartialEq)]
enum Nesting {
    TopLevel,
    Nested,
}

/// Prints a value for `%s`.
fn display(meter: &mut Meter, value: &Val<'_>, nesting: Nesting) -> Result<String> {
    meter.charge(1 + value.weight())?;

    Ok(match value {
        Val::Null => "null".to_owned(),
        Val::Type(name) => (*name).to_owned(),
        Val::Text(text) if nesting == Nesting::Nested => quote(text),
        Val::Double(number) if nesting == Nesting::Nested => format!("{number:.6}"),
        Val::List(list) => {
            let mut items = Vec::new();
            for item in list.iter() {
                items.push(display(meter, &item, Nesting::Nested)?);
            }
            format!("[{}]", items.join(", "))
        }
        Val::Map(map) => {
            let mut entries = Vec::new();
            for (key, value) in map.iter() {
                let key = display(meter, &key, Nesting::Nested)?;
                let value = display(meter, &value, Nesting::Nested)?;
                entries.push(format!("{key}:{value}"));
            }
            format!("{{{}}}", entries.join(", "))
        }
        other => to_text(other)?,
    })
}
