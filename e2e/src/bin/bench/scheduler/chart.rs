//! The comparison as bars, for the README.

const WIDTH: f64 = 860.0;
const TOP: f64 = 64.0;
const ROW: f64 = 48.0;
const BAR: f64 = 16.0;
const LONGEST_BAR: f64 = 250.0;
const CONTENDERS: [(&str, &str); 2] = [("Windlass", "#0b6bcb"), ("kube-scheduler", "#9aa4af")];

/// The medians of one scenario, Windlass's first.
pub struct Pair {
    pub name: String,
    pub cpu: [f64; 2],
    pub memory: [f64; 2],
}

struct Panel {
    title: &'static str,
    left: f64,
    digits: usize,
    values: fn(&Pair) -> [f64; 2],
}

const PANELS: [Panel; 2] = [
    Panel {
        title: "CPU per pod, ms",
        left: 230.0,
        digits: 2,
        values: |pair| pair.cpu,
    },
    Panel {
        title: "Peak memory, MiB",
        left: 555.0,
        digits: 0,
        values: |pair| pair.memory,
    },
];

fn text(x: f64, y: f64, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}">{words}</text>"#)
}

fn bar(x: f64, y: f64, length: f64, colour: &str) -> String {
    format!(r#"<rect x="{x:.0}" y="{y:.0}" width="{length:.1}" height="{BAR}" fill="{colour}"/>"#)
}

pub fn draw(pairs: &[Pair]) -> String {
    let height = TOP + ROW * pairs.len() as f64;
    let mut parts = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="14" fill="#1f2328">"##
        ),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.to_owned(),
    ];

    for (position, (name, colour)) in CONTENDERS.iter().enumerate() {
        let y = 10.0 + 20.0 * position as f64;
        parts.extend([bar(12.0, y, BAR, colour), text(34.0, y + 13.0, name)]);
    }
    for (row, pair) in pairs.iter().enumerate() {
        parts.push(text(12.0, TOP + ROW * row as f64 + 22.0, &pair.name));
    }
    for panel in &PANELS {
        parts.extend(panel.draw(pairs));
    }

    parts.push("</svg>\n".to_owned());
    parts.join("\n")
}

impl Panel {
    fn draw(&self, pairs: &[Pair]) -> Vec<String> {
        let most = pairs.iter().flat_map(self.values).fold(0.0, f64::max);
        let mut parts = vec![text(self.left, TOP - 14.0, self.title)];

        for (row, pair) in pairs.iter().enumerate() {
            for (position, value) in (self.values)(pair).into_iter().enumerate() {
                let y = TOP + ROW * row as f64 + (BAR + 2.0) * position as f64;
                let length = LONGEST_BAR * value / most;
                parts.push(bar(self.left, y, length, CONTENDERS[position].1));
                parts.push(text(
                    self.left + length + 6.0,
                    y + 13.0,
                    &format!("{value:.*}", self.digits),
                ));
            }
        }
        parts
    }
}
