//! Writes a value as YAML in the many ways that people and tools do.

use serde_json::{Map, Value};

use super::Dice;

pub struct Speller<'a> {
    dice: &'a mut Dice,
    /// The maps that have an anchor, which is named by the position.
    anchored: Vec<Map<String, Value>>,
}

impl<'a> Speller<'a> {
    pub fn document(dice: &'a mut Dice, object: &Value) -> String {
        let mut speller = Self {
            dice,
            anchored: Vec::new(),
        };
        let fields = object.as_object().unwrap().iter();
        let lines =
            fields.map(|(key, value)| format!("{key}: {}\n", speller.value(value, Some(2))));
        format!("---\n{}", String::from_iter(lines))
    }

    /// Without an indent, it is in flow style.
    fn value(&mut self, value: &Value, indent: Option<usize>) -> String {
        let keeps_block_style = indent.is_some() && self.dice.chance(80);
        let indent = if keeps_block_style { indent } else { None };

        match value {
            Value::Null => self.dice.pick(&["null", "~", "Null"]).to_owned(),
            Value::Bool(true) => self
                .dice
                .pick(&["true", "True", "yes", "on", "Y", "TRUE"])
                .to_owned(),
            Value::Bool(false) => self
                .dice
                .pick(&["false", "False", "no", "OFF", "n"])
                .to_owned(),
            Value::Number(number) => number
                .as_u64()
                .map_or_else(|| number.to_string(), |whole| self.whole(whole)),
            Value::String(text) => self.text(text, indent),
            Value::Array(items) => {
                let items = Vec::from_iter(
                    items
                        .iter()
                        .map(|item| self.value(item, indent.map(|indent| indent + 2))),
                );
                collection(&items, indent, "- ", ['[', ']'])
            }
            Value::Object(fields) => self.map(fields, indent),
        }
    }

    fn whole(&mut self, number: u64) -> String {
        match self.dice.0.u8(..12) {
            0 => format!("0x{number:x}"),
            1 => format!("0{number:o}"),
            2 => format!("0o{number:o}"),
            3 => format!("0b{number:b}"),
            4 => format!("+{number}"),
            5 => format!("{number}.0"),
            6 => format!("{number:e}"),
            7 if number >= 10 => format!("{}_{}", number / 10, number % 10),
            _ => number.to_string(),
        }
    }

    fn text(&mut self, text: &str, indent: Option<usize>) -> String {
        let is_word = text.len() > 5
            && text.starts_with(char::is_alphabetic)
            && !text.contains([' ', '\n', ':', '*']);
        match (self.dice.0.u8(..6), indent) {
            (0, Some(indent)) if !text.is_empty() && !text.ends_with('\n') => {
                let lines = text.lines().map(|line| format!("\n{:indent$}{line}", ""));
                format!("|-{}", String::from_iter(lines))
            }
            (1, _) if !text.contains('\n') => format!("'{}'", text.replace('\'', "''")),
            (2, _) if is_word => format!("!!str {text}"),
            (3.., _) if is_word => text.to_owned(),
            _ => Value::from(text).to_string(),
        }
    }

    fn map(&mut self, fields: &Map<String, Value>, indent: Option<usize>) -> String {
        let is_part = |known: &Map<String, Value>| {
            !known.is_empty()
                && known
                    .iter()
                    .all(|(key, value)| fields.get(key) == Some(value))
        };
        let part = match self.anchored.iter().position(is_part) {
            Some(index) if self.dice.chance(70) => Some(index),
            _ => None,
        };
        let merged = part
            .map(|index| self.anchored[index].clone())
            .unwrap_or_default();
        if let Some(index) = part
            && merged == *fields
            && self.dice.chance(60)
        {
            return format!("*a{index} ");
        }

        let mut entries = Vec::from_iter(part.map(|index| format!("<<: *a{index} ")));
        for (key, value) in fields.iter().filter(|(key, _)| !merged.contains_key(*key)) {
            entries.push(format!(
                "{key}: {}",
                self.value(value, indent.map(|indent| indent + 2))
            ));
        }
        self.anchored.push(fields.clone());
        format!(
            "&a{} {}",
            self.anchored.len() - 1,
            collection(&entries, indent, "", ['{', '}'])
        )
    }
}

fn collection(
    entries: &[String],
    indent: Option<usize>,
    mark: &str,
    [open, close]: [char; 2],
) -> String {
    match indent {
        Some(indent) if !entries.is_empty() => entries
            .iter()
            .map(|entry| format!("\n{:indent$}{mark}{entry}", ""))
            .collect(),
        _ => format!("{open}{}{close}", entries.join(", ")),
    }
}
