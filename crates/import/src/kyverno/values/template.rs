//! Finds the `{{ variables }}` in a string.

use super::Translated;

#[derive(Debug, PartialEq)]
pub(crate) enum Piece<'t> {
    Text(String),
    /// What stands between the braces, which may have variables of its own.
    Variable(&'t str),
}

pub(crate) fn pieces(template: &str) -> Translated<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    let mut text = String::new();
    let mut rest = template;

    while let Some((before, after)) = rest.split_once("{{") {
        rest = after;
        if let Some(escaped) = before.strip_suffix('\\') {
            text.extend([escaped, "{{"]);
            continue;
        }

        text += before;
        if !text.is_empty() {
            pieces.push(Piece::Text(std::mem::take(&mut text)));
        }
        let end = closing_braces(after).ok_or("has {{ without }}; close it")?;
        pieces.push(Piece::Variable(after[..end].trim()));
        rest = &after[end + 2..];
    }

    text += rest;
    if !text.is_empty() || pieces.is_empty() {
        pieces.push(Piece::Text(text));
    }
    Ok(pieces)
}

/// Single braces may stand inside, as they do in a JSON literal.
fn closing_braces(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (position, letter) in text.char_indices() {
        match letter {
            '{' => depth += 1,
            '}' if depth == 0 && text[position..].starts_with("}}") => return Some(position),
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_nest_and_can_be_escaped() {
        let found = pieces(r#"a \{{ b }} {{ c."{{d}}" || `{}`}}!"#).unwrap();
        let expected = [
            Piece::Text("a {{ b }} ".to_owned()),
            Piece::Variable(r#"c."{{d}}" || `{}`"#),
            Piece::Text("!".to_owned()),
        ];
        assert_eq!(found, expected);
    }
}
