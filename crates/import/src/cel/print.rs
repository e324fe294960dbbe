//! Writes a tree out, on one line if it fits and else with one part to a line.

use std::fmt::Write;

use serde_json::Value;

use super::{Cel, Kind, literal, map};

const WIDTH: usize = 96;
const RESERVED: &str = "as break const continue else false for function if import in let loop \
    namespace null package return true var void while";

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !text.contains("__")
        && !RESERVED.split(' ').any(|word| word == text)
}

/// Kubernetes lets a field be called `namespace`, although a variable may not.
fn is_field_name(text: &str) -> bool {
    is_identifier(text) || text == "namespace"
}

fn quote(text: &str) -> String {
    let mut quoted = String::from("'");
    for letter in text.chars() {
        match letter {
            '\\' | '\'' => quoted.extend(['\\', letter]),
            '\n' => quoted += "\\n",
            ' '..='~' => quoted.push(letter),
            _ if letter.is_alphanumeric() => quoted.push(letter),
            _ => drop(write!(quoted, "\\U{:08x}", u32::from(letter))),
        }
    }
    quoted + "'"
}

/// The indentation of the lines of a part, or `None` if it is all on one line.
type Indent = Option<usize>;

impl Cel {
    pub fn source(&self) -> String {
        self.write(Some(0))
    }

    /// The higher it is, the more tightly it binds.
    fn precedence(&self) -> u8 {
        match &*self.kind {
            Kind::Choice(_) => 0,
            Kind::Chain("||", _) => 1,
            Kind::Chain("&&", _) => 2,
            Kind::Chain("+" | "-", _) => 4,
            Kind::Chain("*" | "/", _) => 5,
            Kind::Chain(..) => 3,
            Kind::Not(_) => 6,
            _ => 7,
        }
    }

    /// Puts it in parentheses unless it binds more tightly than `outer`.
    fn write_within(&self, outer: u8, indent: Indent) -> String {
        // People read `a || (b && c)` more easily than they recall the rule.
        let is_clear = self.precedence() > outer && !(outer == 1 && self.precedence() == 2);
        if is_clear {
            return self.write(indent);
        }
        format!("({})", self.write(indent.map(|indent| indent + 2)))
    }

    fn write(&self, indent: Indent) -> String {
        if let Some(used) = indent {
            let flat = self.write(None);
            if used + flat.len() <= WIDTH {
                return flat;
            }
        }

        match &*self.kind {
            Kind::Literal(value) => write_literal(value, indent),
            Kind::Name(name) => name.clone(),
            Kind::Member {
                of,
                key,
                is_optional,
            } => {
                let of = of.write_within(6, indent);
                let mark = if *is_optional { "?" } else { "" };
                match key.text() {
                    Some(field) if is_field_name(field) => format!("{of}.{mark}{field}"),
                    _ => format!("{of}[{mark}{}]", key.write(None)),
                }
            }
            Kind::Call { target, name, args } => write_call(target.as_ref(), name, args, indent),
            Kind::Not(operand) => format!("!{}", operand.write_within(6, indent)),
            Kind::Chain(operator, operands) => {
                let parts = operands
                    .iter()
                    .map(|part| part.write_within(self.precedence(), indent));
                let gap = if self.precedence() == 3 {
                    " ".to_owned()
                } else {
                    line_break(indent)
                };
                Vec::from_iter(parts).join(&format!(" {operator}{gap}"))
            }
            Kind::Choice([condition, then, otherwise]) => {
                let inner = indent.map(|indent| indent + 2);
                let gap = line_break(inner);
                format!(
                    "{}{gap}? {}{gap}: {}",
                    condition.write_within(0, indent),
                    then.write_within(0, inner),
                    otherwise.write(inner)
                )
            }
            Kind::List(items) => enclose("[", items, "]", indent, Self::write),
            Kind::Map(entries) => enclose("{", entries, "}", indent, |(key, value), inner| {
                format!("{}: {}", key.write_within(0, None), value.write(inner))
            }),
            Kind::Struct(type_name, fields) => enclose(
                &format!("{type_name}{{"),
                fields,
                "}",
                indent,
                |(field, value), inner| format!("{field}: {}", value.write(inner)),
            ),
        }
    }
}

fn write_literal(value: &Value, indent: Indent) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Array(items) => enclose("[", items, "]", indent, write_literal),
        Value::Object(entries) => {
            let entry =
                |(key, value): (&String, &Value)| (literal(key.as_str()), literal(value.clone()));
            map(entries.iter().map(entry).collect()).write(indent)
        }
        Value::Number(number) if !number.is_i64() => {
            format!("{:?}", number.as_f64().unwrap_or_default())
        }
        other => other.to_string(),
    }
}

/// The variables of a macro stay on the line of its name.
fn write_call(target: Option<&Cel>, name: &str, args: &[Cel], indent: Indent) -> String {
    let mut opening = match target {
        Some(target) => format!("{}.{name}(", target.write_within(6, indent)),
        None => format!("{name}("),
    };

    let flat = enclose(&opening, args, ")", None, Cel::write);
    let last_line = flat.lines().last().unwrap_or_default();
    if indent.is_none_or(|used| args.is_empty() || used + last_line.trim_start().len() <= WIDTH) {
        return flat;
    }

    let is_variable = |arg: &&Cel| target.is_some() && matches!(*arg.kind, Kind::Name(_));
    let (variables, rest) = args.split_at(
        args[..args.len() - 1]
            .iter()
            .take_while(is_variable)
            .count(),
    );
    opening +=
        &Vec::from_iter(variables.iter().map(|variable| variable.write(None) + ",")).join(" ");
    enclose(&opening, rest, ")", indent, Cel::write)
}

fn line_break(indent: Indent) -> String {
    indent.map_or(" ".to_owned(), |indent| format!("\n{:indent$}", ""))
}

fn enclose<T>(
    opening: &str,
    items: &[T],
    closing: &str,
    indent: Indent,
    write: impl Fn(&T, Indent) -> String,
) -> String {
    let inner = indent.map(|indent| indent + 2);
    let parts = Vec::from_iter(items.iter().map(|item| write(item, inner)));
    let body = parts.join(&format!(",{}", line_break(inner)));

    match indent {
        Some(_) if !items.is_empty() => {
            format!(
                "{opening}{}{body}{}{closing}",
                line_break(inner),
                line_break(indent)
            )
        }
        _ => format!("{opening}{body}{closing}"),
    }
}
