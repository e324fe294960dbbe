//! Output in which users' text stays text.

use std::{
    io::{self, Write},
    sync::LazyLock,
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Output {
    /// The form of the answer
    #[arg(long = "output", short = 'o', value_enum, default_value = "text")]
    pub format: Format,
}

impl Format {
    pub fn print(
        self,
        answer: &impl Serialize,
        text: impl FnOnce(&mut Page),
    ) -> anyhow::Result<()> {
        let mut page = Page::default();
        match self {
            Self::Text => text(&mut page),
            Self::Json => return Ok(ignore_closed_pipe(print_json(answer))?),
            Self::Yaml => page.0 = serde_saphyr::to_string(answer)?,
        }
        Ok(print(&page.0)?)
    }
}

/// Lines in colour, if they go to a terminal that wants it.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn add(&mut self, parts: &[(Style, &str)]) {
        static IS_COLOURED: LazyLock<bool> = LazyLock::new(|| {
            anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
        });
        for (style, text) in parts {
            let style = if *IS_COLOURED { *style } else { PLAIN };
            self.0 += &format!("{style}{}{style:#}", line(text));
        }
        self.0.push('\n');
    }

    pub fn append(&mut self, other: &Self) {
        self.0 += &other.0;
    }

    /// An indented line with a word in the margin.
    pub fn note(&mut self, style: Style, label: &str, text: &str) {
        self.add(&[(style, &format!("  {label:<8} ")), (PLAIN, text)]);
    }
}

/// A spinner with a count, on standard error and only in a terminal. It goes when it is dropped.
pub fn progress() -> ProgressBar {
    // Reading files has no count.
    let count = |state: &ProgressState, line: &mut dyn std::fmt::Write| {
        if state.pos() > 0 {
            let _ = write!(line, "{} done, ", HumanCount(state.pos()));
        }
    };
    let style = ProgressStyle::with_template("{spinner} {msg} ({count}{elapsed})")
        .unwrap_or_else(|_| ProgressStyle::default_spinner())
        .with_key("count", count);
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(150));
    }
    spinner
}

pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "note: {}", line(text));
}

pub fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", line(text));
}

pub fn fail(text: &str) {
    let _ = writeln!(
        io::stderr(),
        "error: {}",
        Vec::from_iter(text.lines().map(line)).join("\n")
    );
}

/// Control characters, and those that reorder a line, are written as escapes.
pub fn line(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

pub fn print(text: &str) -> io::Result<()> {
    ignore_closed_pipe(io::stdout().lock().write_all(text.as_bytes()))
}

/// An answer can list every node for every object, so its text is never held whole.
fn print_json(answer: &impl Serialize) -> io::Result<()> {
    let mut output = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    serde_json::to_writer_pretty(&mut output, answer)?;
    writeln!(output)?;
    output.flush()
}

/// A reader that has seen enough, as `head` does, is no error.
fn ignore_closed_pipe(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Pads each column to its widest cell. The last cell of a row may be as long as it likes.
pub fn table(rows: &[Vec<String>]) -> Vec<String> {
    const MAX_WIDTH: usize = 300;

    let column_count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut widths = vec![0; column_count];
    for row in rows {
        let padded_cells = &row[..row.len().saturating_sub(1)];
        for (width, cell) in widths.iter_mut().zip(padded_cells) {
            *width = cell.chars().count().clamp(*width, MAX_WIDTH);
        }
    }

    let mut lines = Vec::new();
    for row in rows {
        let mut line = String::new();
        for (cell, &width) in row.iter().zip(&widths) {
            line += &format!("{cell:width$}  ");
        }
        lines.push(line.trim_end().to_owned());
    }
    lines
}

pub fn say(text: &str) -> io::Result<()> {
    print(&(line(text) + "\n"))
}
