//! Regular expressions with the meaning that they have in Kubernetes, which uses Go's RE2 syntax.

use regex::{Regex, RegexBuilder};

/// This is enough for 253 repetitions of a class such as `\p{L}`, which is compiled to bytes.
const MAX_COMPILED_BYTES: usize = 16 << 20;

/// The error says what is wrong with the pattern.
pub fn compile(source: &str) -> Result<Regex, String> {
    build(source, MAX_COMPILED_BYTES).map_err(|error| describe(source, &error))
}

pub(crate) fn describe(source: &str, error: &regex::Error) -> String {
    let report = error.to_string();
    let cause = report
        .lines()
        .last()
        .unwrap_or_default()
        .trim_start_matches("error: ");
    let excerpt = &source[..source.floor_char_boundary(128)];

    format!("invalid regular expression {excerpt:?}: {cause}")
}

pub(crate) fn build(source: &str, limit: usize) -> Result<Regex, regex::Error> {
    RegexBuilder::new(&translate(source))
        .size_limit(limit)
        .octal(true)
        .build()
}

/// Rewrites a pattern from Go's syntax to that of the `regex` crate.
///
/// In Go the Perl classes are ASCII, classes neither nest nor have set operators, `\Q...\E` quotes,
/// and a brace that starts no repetition stands for itself.
fn translate(source: &str) -> String {
    let mut out = String::new();
    let mut rest = source;
    // Inside a character class, this is where its members begin in `out`.
    let mut class_start = None;

    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        match (c, class_start) {
            ('\\', _) => rest = escape(rest, &mut out),
            ('[', None) => {
                out.push('[');
                if let Some(after) = rest.strip_prefix('^') {
                    out.push('^');
                    rest = after;
                }
                class_start = Some(out.len());
            }
            ('[', Some(_)) if let Some((name, after)) = delimited(rest, ':', ":]") => {
                out.extend(["[:", name, ":]"]);
                rest = after;
            }
            // A `]` that comes first in a class is a member of it.
            (']', Some(start)) if out.len() > start => {
                out.push(']');
                class_start = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => out.extend(['\\', c]),
            ('-', Some(_)) if out.ends_with(['-', ']']) => out.push_str(r"\-"),
            ('{', None) if !starts_repetition(rest) => out.push_str(r"\{"),
            _ => out.push(c),
        }
    }

    out
}

/// If the text starts with `open`, returns what stands before `close` and what follows it.
fn delimited<'a>(text: &'a str, open: char, close: &str) -> Option<(&'a str, &'a str)> {
    text.strip_prefix(open)?.split_once(close)
}

fn starts_repetition(rest: &str) -> bool {
    let after_counts = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
    rest.starts_with(|c: char| c.is_ascii_digit()) && after_counts.starts_with('}')
}

/// Translates what follows a backslash, and returns the rest.
fn escape<'a>(rest: &'a str, out: &mut String) -> &'a str {
    let (head, tail) = rest.split_at(rest.chars().next().map_or(0, char::len_utf8));

    match head {
        "d" => out.push_str("[0-9]"),
        "D" => out.push_str("[^0-9]"),
        "w" => out.push_str("[0-9A-Za-z_]"),
        "W" => out.push_str("[^0-9A-Za-z_]"),
        "s" => out.push_str(r"[\t\n\f\r ]"),
        "S" => out.push_str(r"[^\t\n\f\r ]"),
        "b" | "B" => out.extend([r"(?-u:\", head, ")"]),
        "<" | ">" => out.push_str(head),
        "Q" => {
            let (quoted, after) = tail.split_once(r"\E").unwrap_or((tail, ""));
            out.push_str(&regex::escape(quoted));
            return after;
        }
        "p" | "P" | "x" if let Some((name, after)) = delimited(tail, '{', "}") => {
            out.extend(["\\", head, "{", name, "}"]);
            return after;
        }
        _ => out.extend(["\\", head]),
    }

    tail
}
