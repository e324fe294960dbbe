//! Output in which users' text stays text.

use std::io::{self, Write};

/// Control characters, and those that reorder a line, are written as escapes.
pub fn line(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn paragraph(text: &str) -> String {
    Vec::from_iter(text.lines().map(line)).join("\n")
}

/// A reader that has seen enough, as `head` does, is no error.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Columns as wide as their widest cell.
pub fn table(rows: &[Vec<String>]) -> Vec<String> {
    let width = |column: usize| {
        rows.iter().filter(|row| row.len() > column + 1).map(|row| row[column].chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let padded = |(column, cell): (usize, &String)| {
        format!("{cell:0$}  ", widths.get(column).copied().unwrap_or(0).min(300))
    };
    rows.iter()
        .map(|row| row.iter().enumerate().map(padded).collect::<String>().trim_end().to_owned())
        .collect()
}

pub fn say(text: &str) -> io::Result<()> {
    print(&(line(text) + "\n"))
}
